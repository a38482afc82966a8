"""Turning the motions of objects back into pixel motion and frames."""

from functools import cached_property

import cv2
import numpy as np

from robotctl.arrays import Array, as_complex, as_xy
from robotctl.perception.calibration import tool_mask
from robotctl.perception.images import grow, interpolate
from robotctl.perception.scene import Scene

Box = tuple[slice, slice]


class Layers:
    """A frame as a background, one layer for each body, and the tool. The rest of the arm is left out.

    Bodies are placed by their centres in the plane and their turns, as complex numbers (B,).
    """

    def __init__(self, scene: Scene) -> None:
        self._top, self._calibration = scene.top, scene.calibration
        self._observation, self._hidden = scene.observations[-1], scene.view.hidden
        self._bodies = [(body.mask, complex(*body.centre_plane)) for body in scene.bodies]

    @cached_property
    def _paint(self) -> Array:
        """The frame, with the arm painted over so that it does not ride along on objects."""
        frame = self._observation.frame
        covered = np.zeros(frame.shape[:2], np.uint8)
        for mask, start in self._bodies:
            box, source, on = self._place(mask, start, start, 1)
            covered[box] |= on & (self._top.sample(self._hidden, as_xy(source)) > 0)
        return cv2.inpaint(frame, covered, 3, cv2.INPAINT_TELEA) if covered.any() else frame

    def flow(self, centres: Array, turns: Array) -> Array:
        flow_px = np.zeros((*self._observation.frame.shape[:2], 2), np.float32)
        for (mask, start), centre, turn in zip(self._bodies, centres, turns, strict=True):
            box, source, on = self._place(mask, start, start, 1)
            moved = centre + (source[on] - start) * turn
            flow_px[box][on] = self._top.to_pixels(as_xy(moved)) - _pixels(box)[on]
        return flow_px

    def masks(self, centres: Array, turns: Array) -> Array:
        owners = np.zeros(self._observation.frame.shape[:2], int)
        for index in self._back_to_front(centres):
            box, _, on = self._place(*self._bodies[index], centres[index], turns[index])
            owners[box][on] = 1 + index
        return np.eye(1 + len(self._bodies), dtype=np.float32)[owners]

    def _back_to_front(self, centres: Array) -> list[int]:
        return np.argsort(-np.abs(centres - complex(*self._calibration.camera.eye_table[:2]))).tolist()

    def draw(self, centres: Array, turns: Array, tool: complex, lowered: bool) -> Array:
        calibration, frame = self._calibration, self._calibration.background.image.copy()
        for index in self._back_to_front(centres):
            box, source, on = self._place(*self._bodies[index], centres[index], turns[index])
            frame[box][on] = interpolate(self._paint, self._top.to_pixels(as_xy(source)).astype(np.float32))[on]
        tip_table = self._observation.arm.tip_table
        rod_now = tool_mask(calibration.camera, calibration.tool, tip_table, margin_px=0) > 0
        z_m = calibration.tool.push_height_m if lowered else tip_table[2]
        rod = tool_mask(calibration.camera, calibration.tool, np.array([tool.real, tool.imag, z_m]), margin_px=0)
        frame[rod > 0] = np.median(self._observation.frame[rod_now], axis=0) if rod_now.any() else 0
        return frame

    def _place(self, mask: Array, start: complex, centre: complex, turn: complex) -> tuple[Box, Array, Array]:
        """A box of the frame around a moved body, where in the plane each pixel came from, and which show the body."""
        top, size = self._top, np.array(self._observation.frame.shape[1::-1])
        cells_px = top.to_pixels(as_xy(centre + (as_complex(top.cells_plane[grow(mask, 1) > 0]) - start) * turn))
        low = np.nan_to_num(cells_px.min(0)).clip(0, size - 1).astype(int)
        high = np.nan_to_num(cells_px.max(0)).clip(0, size - 1).astype(int) + 1
        box = slice(low[1], high[1]), slice(low[0], high[0])
        source = start + (as_complex(top.from_pixels(_pixels(box))) - centre) / turn
        return box, source, top.sample(mask, as_xy(source)) > 127


def _pixels(box: Box) -> Array:
    return np.moveaxis(np.mgrid[box][::-1], 0, -1).astype(float)
