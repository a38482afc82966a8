"""The simulated camera. Its true geometry is for drawing and for the judge only."""

import math

import cv2
import numpy as np

from robotctl.arrays import Array
from robotctl_sim.bullet import Bullet, pybullet
from robotctl_sim.settings import CameraSettings

NEAR_M, FAR_M = 0.1, 4.0


class SimCamera:
    """Pixel (u, v) has its centre at whole numbers, with v down."""

    def __init__(self, settings: CameraSettings, target_table: Array) -> None:
        self.width, self.height = settings.width_px, settings.height_px
        azimuth, elevation = math.radians(settings.azimuth_deg), math.radians(settings.elevation_deg)
        outward = np.array([math.cos(azimuth), math.sin(azimuth), math.tan(elevation)]) * math.cos(elevation)
        self.eye_table = target_table + settings.distance_m * outward
        self._view = pybullet.computeViewMatrix(self.eye_table, target_table, [0, 0, 1])
        self._projection = pybullet.computeProjectionMatrixFOV(
            settings.vertical_fov_deg, self.width / self.height, NEAR_M, FAR_M
        )
        self._clip_from_table = (np.reshape(self._view, (4, 4)) @ np.reshape(self._projection, (4, 4))).T
        # The software renderer samples each pixel at its lower left corner.
        self._scale_px = np.array([self.width, -self.height]) / 2
        self._centre_px = np.array([self.width / 2, self.height / 2 - 1])

    def draw(self, bullet: Bullet, backdrop: Array | None = None) -> Array:
        """An RGB frame of the visible bodies, in front of `backdrop`."""
        rgba, depth, _ = self._render(bullet, bullet.ER_NO_SEGMENTATION_MASK)
        frame = cv2.cvtColor(np.asarray(rgba, np.uint8).reshape(self.height, self.width, 4), cv2.COLOR_RGBA2RGB)
        if backdrop is not None:
            cv2.copyTo(backdrop, (np.reshape(depth, frame.shape[:2]) > 0.9999).view(np.uint8), frame)
        return frame

    def survey(self, bullet: Bullet) -> tuple[Array, Array]:
        """For each pixel, the body seen there (or -1), and the point seen there in the table frame."""
        _, depth, bodies = self._render(bullet, 0)
        shape = (self.height, self.width)
        pixels = np.stack(np.meshgrid(np.arange(self.width), np.arange(self.height)), -1)
        return np.reshape(bodies, shape), self._unproject(pixels, np.reshape(depth, shape))

    def project(self, points_table: Array) -> Array:
        clip = points_table @ self._clip_from_table[:, :3].T + self._clip_from_table[:, 3]
        return clip[..., :2] / clip[..., 3:] * self._scale_px + self._centre_px

    def ray_at(self, pixels: Array, z_m: Array) -> Array:
        """Where the rays of pixels (..., 2) pass the heights (...), as x and y."""
        ray = self._unproject(pixels, np.full(pixels.shape[:-1], 0.9)) - self.eye_table
        return self.eye_table[:2] + ray[..., :2] * ((z_m - self.eye_table[2]) / ray[..., 2])[..., None]

    def _unproject(self, pixels: Array, depth: Array) -> Array:
        flat = (pixels - self._centre_px) / self._scale_px
        clip = np.concatenate([flat, 2 * depth[..., None] - 1, np.ones_like(depth)[..., None]], -1)
        points = clip @ np.linalg.inv(self._clip_from_table).T
        return points[..., :3] / points[..., 3:]

    def _render(self, bullet: Bullet, flags: int) -> tuple[Array, Array, Array]:
        return bullet.getCameraImage(
            self.width,
            self.height,
            self._view,
            self._projection,
            lightDirection=[0.35, -0.45, 1.0],
            lightAmbientCoeff=0.55,
            lightDiffuseCoeff=0.48,
            lightSpecularCoeff=0.0,
            renderer=bullet.ER_TINY_RENDERER,
            flags=flags,
        )[2:]
