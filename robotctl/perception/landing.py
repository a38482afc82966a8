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
        low, high = self._top.calibration.workspace.reach
        return (self.gap_m(points_table) > MARGIN_M) & ((low <= points_table) & (points_table <= high)).all(-1)

    def gap_m(self, points_table: Array) -> Array:
        """The room around a tool at each of points (..., 2). What may overhang counts as `MARGIN_M` farther off."""
        raised = points_table + OVERHANG_M * self._top.lean(points_table)
        low_m, high_m = self._top.sample(self._distance_m, np.stack([points_table, raised]))
        return np.minimum(low_m, high_m + MARGIN_M) - self._top.calibration.tool.radius_m

    def actions_to(self, points_table: Array) -> Array:
        """About how many actions it takes to put the tool at each of the allowed points (..., 2)."""
        return np.ones(points_table.shape[:-1])

    def around(self, distance_m: Array) -> Array:
        """The allowed spots (S, 2) that are closest to a body, given the distance to it over the top view."""
        nearest_m = self._top.calibration.tool.radius_m + MARGIN_M
        spots = self._top.cells_plane[(nearest_m < distance_m) & (distance_m < nearest_m + 0.008)]
        return spots[self.allows(spots)] if len(spots) else spots
