"""The simulated camera. Its true geometry is for drawing and for the judge only."""

import math

import cv2
import numpy as np

from robotctl.arrays import Array
from robotctl_sim.bullet import Bullet, pybullet

NEAR_M, FAR_M = 0.1, 4.0
LIGHT_DIRECTION = (0.35, -0.45, 1.0)
TOWARD_LIGHT = np.array(LIGHT_DIRECTION) / np.linalg.norm(LIGHT_DIRECTION)
AMBIENT, DIFFUSE = 0.55, 0.48


class Pinhole:
    """Raster coordinates are a pixel's u and v, whole at its centre with v down, and its depth-buffer value."""

    def __init__(
        self, eye_table: Array, target_table: Array, up: Array, fov_deg: float, width: int, height: int
    ) -> None:
        self.eye_table, self.width, self.height = eye_table, width, height
        self._view = pybullet.computeViewMatrix(eye_table, target_table, up)
        self._projection = pybullet.computeProjectionMatrixFOV(fov_deg, width / height, NEAR_M, FAR_M)
        # The software renderer samples each pixel at its lower left corner.
        raster_from_clip = np.diag([width / 2, -height / 2, 0.5, 1])
        raster_from_clip[:3, 3] = width / 2, height / 2 - 1, 0.5
        clip_from_table = (np.reshape(self._view, (4, 4)) @ np.reshape(self._projection, (4, 4))).T
        self.raster_from_table = raster_from_clip @ clip_from_table

    def render(self, bullet: Bullet, with_bodies: bool = False) -> tuple[Array, Array, Array]:
        """RGB, the depth buffer, and, if asked for, the body at each pixel or -1."""
        rgba, depth, bodies = bullet.getCameraImage(
            self.width,
            self.height,
            self._view,
            self._projection,
            lightDirection=LIGHT_DIRECTION,
            lightAmbientCoeff=AMBIENT,
            lightDiffuseCoeff=DIFFUSE,
            lightSpecularCoeff=0.0,
            renderer=bullet.ER_TINY_RENDERER,
            flags=0 if with_bodies else bullet.ER_NO_SEGMENTATION_MASK,
        )[2:]
        shape = (self.height, self.width)
        rgb = cv2.cvtColor(np.asarray(rgba, np.uint8).reshape(*shape, 4), cv2.COLOR_RGBA2RGB)
        return rgb, np.asarray(depth, np.float32).reshape(shape), np.reshape(bodies, shape if with_bodies else -1)

    @staticmethod
    def range_m(depth: Array) -> Array:
        return FAR_M * NEAR_M / (FAR_M - (FAR_M - NEAR_M) * depth)


class SimCamera(Pinhole):
    """A pinhole behind a lens. `render` is before the lens; the pixels of the other methods are after it."""

    def __init__(
        self, eye_table: Array, target_table: Array, up: Array, fov_deg: float, width: int, height: int, radial: float
    ) -> None:
        super().__init__(eye_table, target_table, up, fov_deg, width, height)
        self.pixels = np.stack(np.meshgrid(np.arange(width), np.arange(height)), -1)
        self._centre_px = np.array([width / 2, height / 2 - 1])
        self._radial_per_px2 = radial * (2 * math.tan(math.radians(fov_deg) / 2) / height) ** 2

    def survey(self, bullet: Bullet) -> tuple[Array, Array]:
        """For each pixel, the body seen there (or -1), and the point seen there in the table frame."""
        _, depth, bodies = self.render(bullet, with_bodies=True)
        ideal_px = self.undistort(self.pixels)
        u, v = np.moveaxis(ideal_px.round().astype(int).clip(0, (self.width - 1, self.height - 1)), -1, 0)
        return bodies[v, u], self._unproject(ideal_px, depth[v, u])

    def project(self, points_table: Array) -> Array:
        offset_px = _transform(self.raster_from_table, points_table)[..., :2] - self._centre_px
        return self._centre_px + offset_px * self._stretch(offset_px)

    def undistort(self, pixels: Array) -> Array:
        offset_px = pixels - self._centre_px
        for _ in range(8 if self._radial_per_px2 else 0):
            offset_px = (pixels - self._centre_px) / self._stretch(offset_px)
        return self._centre_px + offset_px

    def ray_at(self, pixels: Array, z_m: Array) -> Array:
        """Where the rays of pixels (..., 2) pass the heights (...), as x and y."""
        ray = self._unproject(self.undistort(pixels), np.full(pixels.shape[:-1], 0.9)) - self.eye_table
        return self.eye_table[:2] + ray[..., :2] * ((z_m - self.eye_table[2]) / ray[..., 2])[..., None]

    def _stretch(self, offset_px: Array) -> Array:
        return 1 + np.maximum(self._radial_per_px2 * (offset_px**2).sum(-1, keepdims=True), -0.1)

    def _unproject(self, ideal_px: Array, depth: Array) -> Array:
        return _transform(np.linalg.inv(self.raster_from_table), np.concatenate([ideal_px, depth[..., None]], -1))


def _transform(matrix: Array, points: Array) -> Array:
    homogeneous = points @ matrix[:, :3].T + matrix[:, 3]
    return homogeneous[..., :3] / homogeneous[..., 3:]
