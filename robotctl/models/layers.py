"""Turning the motions of objects back into pixel motion and frames."""

from functools import cached_property

import cv2
import numpy as np

from robotctl.arrays import Array
from robotctl.perception.calibration import tool_mask
from robotctl.perception.images import interpolate
from robotctl.perception.scene import Scene
from robotctl.perception.template import as_complex, as_xy


class Layers:
    """A frame as a background, one layer for each body, and the tool. The rest of the arm is left out.

    Bodies are placed by their centres in the plane and their turns, as complex numbers (B,).
    """

    def __init__(self, scene: Scene) -> None:
        self._top, self._calibration = scene.top, scene.calibration
        self._observation, self._hidden = scene.observations[-1], scene.view.hidden
        self._bodies = [(body.mask, complex(*body.centre_plane)) for body in scene.bodies]

    @cached_property
    def _pixels(self) -> Array:
        height, width = self._observation.frame.shape[:2]
        return np.stack(np.meshgrid(np.arange(width), np.arange(height)), -1).astype(float)

    @cached_property
    def _pixels_plane(self) -> Array:
        return as_complex(self._top.from_pixels(self._pixels))

    @cached_property
    def _paint(self) -> Array:
        """The frame, with the arm painted over so that it does not ride along on objects."""
        arm = self._top.sample(self._hidden, as_xy(self._pixels_plane)) > 0
        on_objects = np.any([self._covers(mask, self._pixels_plane) for mask, _ in self._bodies], axis=0)
        return cv2.inpaint(self._observation.frame, (arm & on_objects).view(np.uint8), 3, cv2.INPAINT_TELEA)

    def flow(self, centres: Array, turns: Array) -> Array:
        flow_px = np.zeros(self._pixels.shape, np.float32)
        for (mask, start), centre, turn in zip(self._bodies, centres, turns, strict=True):
            on = self._covers(mask, self._pixels_plane)
            moved = centre + (self._pixels_plane[on] - start) * turn
            flow_px[on] = self._top.to_pixels(as_xy(moved)) - self._pixels[on]
        return flow_px

    def draw(self, centres: Array, turns: Array, tool: complex, lowered: bool) -> Array:
        calibration, frame = self._calibration, self._calibration.background.image.copy()
        eye = complex(*calibration.camera.eye_table[:2])
        for index in np.argsort(-np.abs(centres - eye)):
            mask, start = self._bodies[index]
            source = start + (self._pixels_plane - centres[index]) / turns[index]
            on = self._covers(mask, source)
            frame[on] = interpolate(self._paint, self._top.to_pixels(as_xy(source)).astype(np.float32))[on]
        tip_table = self._observation.arm.tip_table
        rod_now = tool_mask(calibration.camera, calibration.tool, tip_table, margin_px=0) > 0
        z_m = calibration.tool.push_height_m if lowered else tip_table[2]
        rod = tool_mask(calibration.camera, calibration.tool, np.array([tool.real, tool.imag, z_m]), margin_px=0)
        frame[rod > 0] = np.median(self._observation.frame[rod_now], axis=0) if rod_now.any() else 0
        return frame

    def _covers(self, mask: Array, points_plane: Array) -> Array:
        return self._top.sample(mask, as_xy(points_plane)) > 127
