"""A camera with square pixels and one term of radial distortion."""

from functools import cached_property
from typing import Self

import cv2
import numpy as np
from pydantic import Field, ValidationError

from robotctl.arrays import Array, as_complex, norm
from robotctl.errors import CalibrationError
from robotctl.robot.rig import Settings

MIN_POINTS = 12
SQUARE_ON_SHARE = 0.002
"""A view has no perspective if a turn and a scale explain it to within this share of its width."""
FAR_FOCAL_WIDTHS = 50.0


class Camera(Settings):
    """Pixel (u, v) has its centre at whole numbers, with v down. The optical axis is at the middle."""

    width_px: int = Field(gt=0, le=8192)
    height_px: int = Field(gt=0, le=8192)
    focal_px: float = Field(gt=0)
    radial: float
    rotation_camera_from_table: tuple[float, float, float]
    """A rotation vector, in radians."""
    translation_camera_from_table: tuple[float, float, float]

    @cached_property
    def _rotation(self) -> Array:
        return cv2.Rodrigues(np.array(self.rotation_camera_from_table))[0]

    @cached_property
    def eye_table(self) -> Array:
        return -self._rotation.T @ self.translation_camera_from_table

    @property
    def _centre_px(self) -> Array:
        return (np.array([self.width_px, self.height_px]) - 1) / 2

    def project(self, points_table: Array) -> Array:
        """The pixels (..., 2) of points (..., 3)."""
        points_camera = points_table @ self._rotation.T + self.translation_camera_from_table
        ideal = points_camera[..., :2] / np.maximum(points_camera[..., 2:], 0.01)
        return ideal * self._stretch(ideal) * self.focal_px + self._centre_px

    def ray_at(self, pixels: Array, z_m: float) -> Array:
        """Where the rays of pixels (..., 2) pass a height, as x and y in the table frame."""
        ideal = bent = (pixels - self._centre_px) / self.focal_px
        for _ in range(10):
            ideal = bent / self._stretch(ideal)
        ray = np.concatenate([ideal, np.ones_like(ideal[..., :1])], -1) @ self._rotation
        # A ray at or above the horizon ends up very far away.
        return self.eye_table[:2] + ray[..., :2] * (z_m - self.eye_table[2]) / np.minimum(ray[..., 2:], -1e-6)

    def contains(self, pixels: Array) -> Array:
        return (np.abs(pixels - self._centre_px) <= self._centre_px + 0.5).all(-1)

    def _stretch(self, ideal: Array) -> Array:
        return 1 + self.radial * np.minimum(ideal[..., :1] ** 2 + ideal[..., 1:] ** 2, 1.0)

    @classmethod
    def fit(cls, points_table: Array, pixels: Array, width_px: int, height_px: int) -> tuple[Self, Array]:
        """Fit to points, some wrongly matched. Also return which were kept."""
        if (overhead := cls._square_on(points_table, pixels, width_px, height_px)) is not None:
            return overhead
        tolerance_px = 0.01 * max(width_px, height_px)
        centre = (np.array([width_px, height_px]) - 1) / 2
        kept, lens = np.zeros(len(pixels), bool), np.eye(3)
        for focal_px in width_px * np.geomspace(0.5, 4, 14) if len(pixels) >= MIN_POINTS else []:
            guess = np.array([[focal_px, 0, centre[0]], [0, focal_px, centre[1]], [0, 0, 1]])
            found, _, _, inliers = cv2.solvePnPRansac(
                points_table, pixels, guess, np.zeros(5), reprojectionError=tolerance_px
            )
            if found and len(inliers) > kept.sum():
                kept, lens = np.isin(np.arange(len(pixels)), inliers), guess
        flags = cv2.CALIB_USE_INTRINSIC_GUESS | cv2.CALIB_FIX_PRINCIPAL_POINT | cv2.CALIB_FIX_ASPECT_RATIO
        flags |= cv2.CALIB_ZERO_TANGENT_DIST | cv2.CALIB_FIX_K2 | cv2.CALIB_FIX_K3
        for _ in range(3):
            if kept.sum() < MIN_POINTS:
                raise CalibrationError(
                    f"The tool was found in only {kept.sum()} frames. Clear the table, check that the "
                    "camera sees all of the workspace, and use a tool that stands out from the table."
                )
            matches = [points_table[kept].astype(np.float32)], [pixels[kept].astype(np.float32)]
            try:
                _, lens, distortion, rotations, translations = cv2.calibrateCamera(
                    *matches, (width_px, height_px), lens, np.zeros(5), flags=flags
                )
                camera = cls(
                    width_px=width_px,
                    height_px=height_px,
                    focal_px=lens[0, 0],
                    radial=distortion.ravel()[0],
                    rotation_camera_from_table=tuple(rotations[0].ravel()),
                    translation_camera_from_table=tuple(translations[0].ravel()),
                )
            except cv2.error, ValidationError:
                raise CalibrationError(
                    "No camera explains where the tool was seen. Clear the table, keep the camera still, "
                    "and use a tool that stands out from the table."
                ) from None
            error_px = norm(camera.project(points_table) - pixels)
            kept = error_px < min(tolerance_px, max(1.0, 4 * float(np.median(error_px[kept]))))
        return camera, kept

    @classmethod
    def _square_on(cls, points_table: Array, pixels: Array, width_px: int, height_px: int) -> tuple[Self, Array] | None:
        """Points at one height, seen from straight above, do not tell how far off the camera is. Take it to be far."""
        if len(pixels) < MIN_POINTS or np.ptp(points_table[:, 2]) > 0.005:
            return None
        # As complex numbers, with y turned over because v runs down.
        design = np.column_stack([as_complex(points_table).conj(), np.ones(len(pixels))])
        seen, kept = as_complex(pixels - (np.array([width_px, height_px]) - 1) / 2), np.ones(len(pixels), bool)
        for _ in range(3):
            scale, shift = solution = np.linalg.lstsq(design[kept], seen[kept])[0]
            error_px = np.abs(design @ solution - seen)
            kept = error_px < max(1.0, 3 * float(np.median(error_px)))
        if kept.sum() < MIN_POINTS or np.sqrt(np.mean(error_px[kept] ** 2)) > SQUARE_ON_SHARE * width_px or not scale:
            return None
        focal_px, half_rad, shift = FAR_FOCAL_WIDTHS * width_px, np.angle(scale) / 2, shift / abs(scale)
        camera = cls(
            width_px=width_px,
            height_px=height_px,
            focal_px=focal_px,
            radial=0.0,
            rotation_camera_from_table=(np.pi * np.cos(half_rad), np.pi * np.sin(half_rad), 0.0),
            translation_camera_from_table=(shift.real, shift.imag, focal_px / abs(scale) + points_table[:, 2].mean()),
        )
        return camera, kept
