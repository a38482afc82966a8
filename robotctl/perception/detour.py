"""Going around things, for a robot that cannot lift its tool over them."""

from collections.abc import Iterable
from functools import cached_property

import numpy as np

from robotctl.arrays import Array, norm, polar
from robotctl.perception.calibration import Calibration
from robotctl.perception.grid import grid_over
from robotctl.perception.images import grow
from robotctl.perception.landing import MARGIN_M, LandingMap
from robotctl.perception.topview import TopView, View, top_view
from robotctl.robot.envelope import check_finite
from robotctl.robot.messages import Command, Move, Observation, Outcome
from robotctl.robot.rig import is_lowered
from robotctl.robot.robot import Robot

GRID_M = 0.005
GAP_M = 0.003
"""The room that the tool leaves as it passes something."""
SLACK_M = 0.0005
"""A slide may seem to lose this much of a smaller gap, since outlines are jagged."""
BACKED_OFF_M = 0.008
STRIDE_M = 0.023
"""What a slide of the usual length gains on a way that bends."""
MAX_SLIDES, MAX_PARKING_SLIDES = 200, 30
_FAN = polar(np.array([[1.0], [0.7], [0.4], [0.2]]), np.arange(48) * np.pi / 24).reshape(-1, 2)
_ALONG = np.linspace(0, 1, 9)[1:, None, None]


class SlidingMap(LandingMap):
    """Allows only the landings that the tool can slide to from where it is, and knows the way to them."""

    def __init__(self, top: TopView, things: Array, tip_table: Array, avoid_table: Iterable[Array] = ()) -> None:
        """`things` is a top-view mask of objects. The tool may pass places to avoid, but not stop there."""
        super().__init__(top, things)
        self._tool, self._avoid_table = tip_table[:2], list(avoid_table)
        self._workspace = workspace = top.calibration.workspace
        self._grid = grid_over(workspace, workspace.rim_reach_m, GRID_M)

    def allows(self, points_table: Array) -> Array:
        allowed = super().allows(points_table) & np.isfinite(self.way_m(points_table))
        for point in self._avoid_table:
            allowed &= norm(points_table - point) > self._top.calibration.tool.radius_m + MARGIN_M
        return allowed

    def actions_to(self, points_table: Array) -> Array:
        return np.maximum(self.way_m(points_table).clip(max=MAX_SLIDES * STRIDE_M) / STRIDE_M + 0.5, 1)

    def way_m(self, points_table: Array) -> Array:
        """The length of the way around to each of points (..., 2). Infinite where there is none."""
        return self._grid.cost_at(self._from_tool_m, points_table)

    def towards(self, end_table: Array, step_m: float) -> Array | None:
        """Where the next slide on the way to a place ends, or None if none gets nearer without touching something."""
        if norm(end_table - self._tool) <= step_m and self._shortfall_m(end_table[None])[0] == 0:
            return end_table
        places, to_end_m = self._fan(step_m), self._spread(end_table)
        left_m = np.where(self._shortfall_m(places) == 0, self._grid.cost_at(to_end_m, places), np.inf)
        gains = left_m.min() < self._grid.cost_at(to_end_m, self._tool) - SLACK_M
        return places[left_m.argmin()] if gains and self.gap_m(end_table) > 0 else None

    def away(self, step_m: float) -> Array:
        """Where a slide ends that takes the tool out of the picture: off what it touches, then towards its park."""
        if self.gap_m(self._tool) > BACKED_OFF_M:
            place = self.towards(np.array(self._top.calibration.park_table), step_m)
            return self._tool if place is None else place
        places = self._fan(step_m)
        return places[(self.gap_m(places) - 100 * self._shortfall_m(places)).argmax()]

    @cached_property
    def _from_tool_m(self) -> Array:
        return self._spread(self._tool)

    @cached_property
    def _tolls(self) -> Array:
        return np.where(self.gap_m(self._grid.nodes) > GAP_M, 1.0, np.inf)

    def _spread(self, start: Array) -> Array:
        distances_m = (norm(self._grid.nodes - start) + 1e-9) * self._tolls
        first = int(distances_m.argmin())
        return self._grid.spread(first, self._tolls)[0] + distances_m[first]

    def _fan(self, step_m: float) -> Array:
        return (self._tool + step_m * _FAN).clip(*self._workspace.reach)

    def _shortfall_m(self, places: Array) -> Array:
        """By how much the straight slide to each of places (N, 2) passes too close to something."""
        needed_m = min(GAP_M, float(self.gap_m(self._tool))) - SLACK_M
        return np.maximum(needed_m - self.gap_m(self._tool + _ALONG * (places - self._tool)).min(0), 0)


def landing_map(
    top: TopView, things: Array, unseen: Array, tip_table: Array, avoid_table: Iterable[Array] = ()
) -> LandingMap:
    """Where this robot can put its tool, given top-view masks of objects and of places that might hide one."""
    if not top.calibration.lifts:  # It cannot come down on anything, and it sees more as it goes.
        return SlidingMap(top, things, tip_table, avoid_table)
    occupied = things | unseen
    for point in avoid_table:
        occupied[norm(top.cells_plane - point) < top.cell_m] = 255
    return LandingMap(top, occupied)


def is_parked(top: TopView, view: View, tip_table: Array) -> bool:
    """Whether the arm is as far out of the picture as it need be. One that cannot lift need only cut off no object."""
    calibration = top.calibration
    is_there = bool(norm(tip_table[:2] - calibration.park_table) < 0.003)
    if calibration.lifts:
        return is_there and not is_lowered(calibration.workspace, calibration.tool, tip_table)
    cut_plane = top.cells_plane[view.visible & grow(view.hidden, 1) > 0]
    return is_there or not (calibration.workspace.overhang(cut_plane) < -GRID_M).any()


class Detour:
    """Turns each travel into slides, one for each frame. It leaves the commands of a robot that lifts as they are.

    `things` is the top-view mask of the objects in the frame `seen`.
    """

    def __init__(self, top: TopView, step_m: float) -> None:
        self._top, self._step_m = top, step_m
        self._end_table: Array | None = None
        self._slides_left = 0

    def instead_of(self, command: Command, things: Array, seen: Observation) -> Command:
        """What to send for a command. A travel that does not land becomes one slide out of the picture."""
        self._end_table, tool = None, seen.arm.tip_table[:2]
        if isinstance(command, Move) or self._top.calibration.lifts:
            return command
        check_finite(command)
        if not command.lower:
            return Move(*(SlidingMap(self._top, things, tool).away(self._step_m) - tool).tolist())
        self._end_table, self._slides_left = np.array([command.x_m, command.y_m]), MAX_SLIDES
        return self._slide(things, tool) or Move(0.0, 0.0)

    def onward(self, things: Array, seen: Observation) -> Move | None:
        """The next slide of the travel under way. None if there is none, the tool is there, or its way is barred."""
        if seen.outcome is not Outcome.DONE:
            self._end_table = None
        return self._slide(things, seen.arm.tip_table[:2])

    def _slide(self, things: Array, tool: Array) -> Move | None:
        end, self._end_table = self._end_table, None
        if end is None or not self._slides_left:
            return None
        if (place := SlidingMap(self._top, things, tool).towards(end, self._step_m)) is None:
            return None
        self._end_table, self._slides_left = None if place is end else end, self._slides_left - 1
        return Move(*(place - tool).tolist())


def park(robot: Robot, calibration: Calibration, stops: int | None = None) -> None:
    """Take the arm out of the picture, and wait for that. One that cannot lift slides clear of the objects."""
    stops = robot.stops if stops is None else stops
    if calibration.lifts:
        robot.send(calibration.park, stops)
        robot.wait()
        return
    top, seen = top_view(calibration), robot.observe()
    detour = Detour(top, robot.rig.limits.step_m)
    for _ in range(MAX_PARKING_SLIDES):
        if is_parked(top, view := top.see(seen), seen.arm.tip_table):
            return
        robot.send(detour.instead_of(calibration.park, view.visible, seen), stops)
        if (seen := robot.observe()).outcome is not Outcome.DONE:
            return
