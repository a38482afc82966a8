"""Frames resampled onto a level plane just above the table, where sliding objects keep their shape.

"Plane" coordinates are the table-frame x and y at which a pixel's ray crosses that plane.
"""

import functools
from dataclasses import dataclass, replace

import cv2
import numpy as np

from robotctl.arrays import Array, as_complex, as_xy
from robotctl.perception.calibration import Calibration
from robotctl.perception.colour import flatten_shading
from robotctl.perception.grain import Grain
from robotctl.perception.images import distance_to, grow, interpolate
from robotctl.robot.messages import Observation

PLANE_Z_M = 0.01
MARGIN_M = 0.07
CELL_M = 0.002
FAR_M = 0.5
MAX_ROW = 32_000
"""OpenCV refuses to interpolate into an image with a side of 32,767 or more."""

Box = tuple[slice, slice]


@dataclass(frozen=True)
class View:
    """One frame from above. Rows run along y and columns along x; masks are 0 or 255."""

    rgb: Array
    visible: Array
    """Something other than the table or the arm."""
    hidden: Array
    """The arm, or else out of the camera's view."""

    @functools.cached_property
    def colour(self) -> Array:
        return flatten_shading(self.rgb)


class TopView:
    def __init__(self, calibration: Calibration, cell_m: float) -> None:
        self.calibration, self.cell_m = calibration, cell_m
        eye = calibration.camera.eye_table
        self.eye, self.eye_z_m = complex(*eye[:2]), float(eye[2])
        self.origin_plane, high = calibration.workspace.bounds(MARGIN_M)
        columns, rows = np.round((high - self.origin_plane) / cell_m).astype(int) + 1
        self.shape = (int(rows), int(columns))
        self.cells_plane = self.to_plane(np.stack(np.meshgrid(np.arange(columns), np.arange(rows)), -1))
        self._pixels = self.to_pixels(self.cells_plane).astype(np.float32)
        self._unseen = np.where(calibration.camera.contains(self._pixels), 0, 255).astype(np.uint8)
        background = calibration.background
        self._grain = Grain(replace(background, image=self.warp(background.image))) if background.shadow < 1 else None

    def see(self, observation: Observation) -> View:
        calibration = self.calibration
        gain = calibration.background.gain(observation.frame)
        changed = calibration.background.foreground(observation.frame, gain)
        # Where the table shows, nothing is hidden, however generous the arm's mask is.
        arm = calibration.hidden(observation.arm.tip_table) & grow(changed, 1)
        hidden = cv2.threshold(self.warp(arm), 40, 255, cv2.THRESH_BINARY)[1] | self._unseen
        # Four channels are warped in the time of one, and three take twice as long.
        both = cv2.cvtColor(observation.frame, cv2.COLOR_RGB2RGBA)
        both = self.warp(cv2.insertChannel(changed, both, 3))
        rgb = cv2.convertScaleAbs(cv2.cvtColor(both, cv2.COLOR_RGBA2RGB), alpha=1 / gain)
        found = cv2.threshold(cv2.extractChannel(both, 3), 127, 255, cv2.THRESH_BINARY)[1]
        if self._grain is not None:
            found |= self._grain.covered(rgb, found) & ~grow(hidden, 1)
        return View(rgb, found & ~hidden, hidden)

    def warp(self, image: Array) -> Array:
        return interpolate(image, self._pixels)

    def to_plane(self, cells: Array) -> Array:
        return self.origin_plane + cells * self.cell_m

    def to_cells(self, points_plane: Array) -> Array:
        return (points_plane - self.origin_plane) / self.cell_m

    def covers(self, point_plane: Array) -> bool:
        return bool(self.calibration.workspace.overhang(point_plane) < MARGIN_M)

    def to_pixels(self, points_plane: Array) -> Array:
        heights = np.full_like(points_plane[..., :1], PLANE_Z_M)
        return self.calibration.camera.project(np.concatenate([points_plane, heights], -1))

    def from_pixels(self, pixels: Array) -> Array:
        return self.calibration.camera.ray_at(pixels, PLANE_Z_M)

    def lean(self, points_plane: Array) -> Array:
        """How far, and which way, a point here appears to shift for each metre that it rises."""
        return as_xy(self.lean_of(as_complex(points_plane)))

    def magnification(self, z_m: Array | float) -> Array | float:
        """How many times larger than it is something at a height appears in the plane."""
        return (self.eye_z_m - PLANE_Z_M) / (self.eye_z_m - z_m)

    # These three take points as complex numbers, x + iy.

    def lean_of(self, points_plane: Array) -> Array:
        return (points_plane - self.eye) / (self.eye_z_m - PLANE_Z_M)

    def appear(self, points_table: Array, z_m: Array | float) -> Array:
        """Where points at a height appear in the plane."""
        return self.eye + (points_table - self.eye) * self.magnification(z_m)

    def locate(self, points_plane: Array, z_m: Array | float) -> Array:
        """Where points seen in the plane really are, if they are at a height."""
        return self.eye + (points_plane - self.eye) / self.magnification(z_m)

    def sample(self, field: Array, points_plane: Array) -> Array:
        """Interpolate a top-view image at points (..., 2). Past its edge, the edge's values go on."""
        cells = self.to_cells(points_plane).astype(np.float32).reshape(1, -1, 2)
        rows = [interpolate(field, cells[:, at : at + MAX_ROW]) for at in range(0, cells.shape[1], MAX_ROW)]
        values = rows[0] if len(rows) == 1 else np.hstack(rows)
        return values.reshape(points_plane.shape[:-1] + field.shape[2:])

    def signed_distance(self, mask: Array) -> Array:
        """Metres to the mask's outline: positive outside it, negative inside."""
        box, limit = box_around(mask, 1), FAR_M / self.cell_m + 0.5
        cells = np.minimum(distance_to(mask), limit)
        cells[box] -= distance_to(mask[box] == 0).clip(1, limit) - 1
        cells -= 0.5
        cells *= self.cell_m
        return cells


def sample_cells(image: Array, cells: Array) -> Array:
    """Interpolate an image at complex64 cells (A, B), column + i·row."""
    return interpolate(image, cells.view(np.float32).reshape(*cells.shape, 2))


def box_around(mask: Array, margin: int) -> Box:
    """The rows and columns that hold a mask, and `margin` more on each side where there are any."""
    left, low, width, height = cv2.boundingRect(mask)
    return np.s_[max(low - margin, 0) : low + height + margin, max(left - margin, 0) : left + width + margin]


@functools.lru_cache(maxsize=8)
def top_view(calibration: Calibration, cell_m: float = CELL_M) -> TopView:
    return TopView(calibration, cell_m)
