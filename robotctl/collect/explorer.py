"""Random pushes, aimed from the image alone."""

import cmath
import math

import cv2
import numpy as np

from robotctl.arrays import Array, as_xy
from robotctl.perception.calibration import Calibration
from robotctl.perception.detour import Detour, landing_map
from robotctl.perception.images import differs, grow
from robotctl.perception.topview import View, top_view
from robotctl.robot.messages import Command, Move, Observation, Outcome, Travel
from robotctl.robot.rig import Rig

CELL_M = 0.004
NEARBY_M = 0.035
CONTACT_REACH_M, CONTACT_CELLS, CONTACT_CHANGE = 0.09, 4, 25.0
"""A push moved something if, this near the tool, this many cells of objects changed colour by this much."""
SPOTS = 64


class Explorer:
    """Lands beside something that differs from the table, and pushes it about for a few moves.

    Points and steps are complex numbers, x + iy.
    """

    _edge_m = 0.0
    """The overhang past which it pushes nothing."""

    def __init__(self, rig: Rig, calibration: Calibration, rng: np.random.Generator) -> None:
        self._rig, self._calibration, self._rng = rig, calibration, rng
        self._top = top_view(calibration, CELL_M)
        self._origin = complex(*self._top.origin_plane)
        self._moves_left, self._heading_rad = 0, 0.0
        self._pushed_from: View | None = None
        self._detour, self._tip_table = Detour(self._top, rig.limits.step_m), np.zeros(3)
        self.contacts = 0
        """How many pushes were seen to move something."""

    def act(self, observation: Observation) -> Command:
        view, tip = self.look(observation), observation.arm.tip_table
        if (slide := self._detour.onward(view.visible, observation)) is not None:
            return slide
        if self._moves_left and observation.outcome is Outcome.DONE and self._rig.is_lowered(tip):
            self._moves_left -= 1
            if (step := self._push(view, complex(tip[0], tip[1]))) is not None:
                self._pushed_from = view
                return Move(step.real, step.imag)
        self._moves_left, self._tip_table = 0, tip
        spot = self._land(view) if view.visible.any() else None
        travel = self._calibration.park if spot is None else Travel(spot.real, spot.imag)
        return self._detour.instead_of(travel, view.visible, observation)

    def look(self, observation: Observation) -> View:
        """See the table, and count the latest push if it moved something. `act` does this itself."""
        view, before, self._pushed_from = self._top.see(observation), self._pushed_from, None
        if before is not None:
            near = self._window(complex(*observation.arm.tip_table[:2]), CONTACT_REACH_M)
            things = (before.visible[near] | view.visible[near]) & ~grow(before.hidden[near] | view.hidden[near], 1)
            changed = differs(before.rgb[near], view.rgb[near], CONTACT_CHANGE)
            self.contacts += cv2.countNonZero(things & changed) >= CONTACT_CELLS
        return view

    def _push(self, view: View, tip: complex) -> complex | None:
        rng, nearby = self._rng, self._things_near(view, tip, NEARBY_M)
        if not len(nearby):
            return None
        if rng.random() < 0.6:
            self._heading_rad = cmath.phase(nearby[rng.integers(len(nearby))] - tip)
        self._heading_rad += rng.normal(0, 0.3)
        return self._safe_step(tip, self._rig.limits.step_m * min(1.0, rng.uniform(0.1, 1.3)))

    def _land(self, view: View) -> complex | None:
        rng, things = self._rng, self._things(view.visible)
        targets = things[rng.integers(len(things), size=SPOTS)]
        ways = np.exp(1j * rng.uniform(-np.pi, np.pi, SPOTS))
        spots = targets - ways * (self._rig.tool.radius_m + rng.uniform(0.006, 0.02, SPOTS))
        usable = self._can_land(view, spots) & (
            self._rig.workspace.overhang(as_xy(targets + 0.07 * ways)) < self._edge_m
        )
        if not usable.any():
            return None
        choice = int(usable.argmax())
        self._moves_left, self._heading_rad = int(rng.integers(4, 12)), cmath.phase(ways[choice])
        return complex(spots[choice])

    def _safe_step(self, tip: complex, length_m: float) -> complex | None:
        """A step along the heading, unless it would drive what is ahead up the rim, or leave the tool's reach."""
        way, workspace = cmath.rect(1, self._heading_rad), self._rig.workspace
        here_m, end_m, ahead_m = workspace.overhang(as_xy(tip + way * np.array([0, length_m, length_m + 0.045])))
        return None if ahead_m > max(self._edge_m, here_m) or end_m > workspace.rim_reach_m else length_m * way

    def _can_land(self, view: View, spots: Array) -> Array:
        return landing_map(self._top, view.visible, view.hidden, self._tip_table).allows(as_xy(spots))

    def _things(self, mask: Array, corner: complex = 0) -> Array:
        """Where the cells of a top-view mask are. `corner` is the cell at which a cut-out begins."""
        rows, columns = mask.nonzero()
        return self._origin + CELL_M * (corner + columns + 1j * rows)

    def _things_near(self, view: View, tip: complex, reach_m: float) -> Array:
        rows, columns = self._window(tip, reach_m)
        things = self._things(view.visible[rows, columns], complex(columns.start, rows.start))
        return things[abs(things - tip) < reach_m]

    def _window(self, centre: complex, reach_m: float) -> tuple[slice, slice]:
        """The rows and columns of the top view around a point."""
        cell, cells = (centre - self._origin) / CELL_M, math.ceil(reach_m / CELL_M)
        rows, columns = (slice(max(int(at) - cells, 0), int(at) + cells + 2) for at in (cell.imag, cell.real))
        return rows, columns
