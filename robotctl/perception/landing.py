"""Where the tool can land, judged from the image."""

import numpy as np

from robotctl.arrays import Array
from robotctl.perception.images import distance_to
from robotctl.perception.topview import TopView

MARGIN_M = 0.005
OVERHANG_M = 0.012
"""Parts of objects may stand this far above the plane, and so nearer the camera than they appear."""


class LandingMap:
    def __init__(self, top: TopView, occupied: Array) -> None:
        """`occupied` is a top-view mask of objects, and of places that might hide one."""
        self._top = top
        self._distance_m = (distance_to(occupied).clip(max=1e3) - 0.5) * np.float32(top.cell_m)

    def allows(self, points_table: Array) -> Array:
        """Whether each of points (..., 2) is within reach and clear of everything."""
        calibration = self._top.calibration
        low, high = calibration.workspace.reach
        raised = points_table + OVERHANG_M * self._top.lean(points_table)
        gap_m = self._top.sample(self._distance_m, np.stack([points_table, raised])) - calibration.tool.radius_m
        return (gap_m[0] > MARGIN_M) & (gap_m[1] > 0) & ((low <= points_table) & (points_table <= high)).all(-1)

    def around(self, distance_m: Array) -> Array:
        """The allowed spots (S, 2) that are closest to a body, given the distance to it over the top view."""
        nearest_m = self._top.calibration.tool.radius_m + MARGIN_M
        spots = self._top.cells_plane[(nearest_m < distance_m) & (distance_m < nearest_m + 0.008)]
        return spots[self.allows(spots)] if len(spots) else spots
