"""Looking past the planner's horizon: which object to push next, and by which way around the others."""

import math
from dataclasses import dataclass

import numpy as np

from robotctl.arrays import Array, norm
from robotctl.control.goals import Group, Objective
from robotctl.perception.body import Body
from robotctl.perception.grid import grid_over
from robotctl.perception.scene import Scene
from robotctl.perception.topview import PLANE_Z_M

GRID_M = 0.01
PROTECTED_GAP_M = 0.015
# The toll, in metres of detour, for each metre travelled a centimetre too close to something.
PROTECTED_TOLL, BYSTANDER_TOLL, RIM_TOLL = 4.0, 0.25, 2.0
LOOK_AHEAD_M = 0.05
IN_THE_WAY_M, CLEARED_M = 0.012, 0.012
"""A bystander that reaches this far into an object's way is pushed aside first, to within this of a free place."""
MAX_CHORES, CHORE_ACTIONS = 3, 10


@dataclass(frozen=True)
class Leg:
    """The next stretch of work."""

    group: Group
    goals_plane: Array
    """The group's goals, or a waypoint on the way to them."""
    protected: list[Body]
    """Bodies to be kept still, and those that are already in place."""


@dataclass(frozen=True)
class _Middle:
    body: Body
    height_m: float = PLANE_Z_M

    @property
    def point_plane(self) -> Array:
        return self.body.centre_plane


class Router:
    def __init__(self) -> None:
        self._active: Group | None = None
        self._chores: list[Group] = []
        self._chore_actions = 0

    def next_leg(self, scene: Scene, objective: Objective) -> Leg:
        waiting = objective.unplaced() or objective.groups
        free = [g for g in waiting if not any(_is_in_the_way(scene, other, g) for other in waiting if other is not g)]
        if self._active not in (free or waiting):
            self._active = min(free or waiting, key=lambda group: norm(group.body.centre_plane - scene.tip_table[:2]))
        group = self._active
        protected = [*objective.kept, *(other.body for other in objective.groups if other not in waiting)]
        end = group.goal_centre_plane()
        chart = _Chart(scene, group.body, protected)
        # Shoving through a crowd is quicker, but not where something must stay still.
        if objective.kept and (chore := self._chore(scene, objective, chart, end, protected)):
            return Leg(chore, chore.goals_plane, protected)
        target = end if free else chart.lay_by(end, [other for other in waiting if other is not group])
        return Leg(group, group.attainable_plane() + chart.waypoint(target) - end, protected)

    def _chore(
        self, scene: Scene, objective: Objective, chart: _Chart, end: Array, protected: list[Body]
    ) -> Group | None:
        """The bystander to push aside before the active group goes on to `end`, if there is one."""
        self._chore_actions -= 1
        if self._chore_actions > 0:
            chore = self._chores[-1]
            if chore.body in scene.bodies and not chore.body.lost and chore.shortfall_m() > CLEARED_M:
                return chore
            self._chore_actions = 0
        spoken_for = [*protected, *(group.body for group in objective.groups + self._chores)]
        bystanders = [body for body in scene.bodies if body not in spoken_for and not body.lost]
        if len(self._chores) == MAX_CHORES or not bystanders:
            return None
        way, room_m = chart.way(end), _reach_m(chart.body)
        for body in sorted(bystanders, key=lambda body: norm(body.centre_plane - way[0])):
            if scene.top.sample(body.distance, way).min() < room_m - IN_THE_WAY_M:
                place = _Chart(scene, body, protected).siding(way, room_m)
                if norm(place - body.centre_plane) > 1.5 * CLEARED_M:
                    self._chores.append(Group(body, [_Middle(body)], place[None]))
                    self._chore_actions = CHORE_ACTIONS
                    return self._chores[-1]
        return None


def _reach_m(body: Body) -> float:
    """About how far the body extends from its centre, whichever way it turns."""
    return 1.25 * math.sqrt(body.spread_m2[0, 0] + body.spread_m2[1, 1])


def _is_in_the_way(scene: Scene, other: Group, group: Group) -> bool:
    return bool(scene.top.sample(other.body.distance, group.goal_centre_plane()) < _reach_m(group.body))


class _Chart:
    """The cost of carrying one body's centre across the table."""

    def __init__(self, scene: Scene, body: Body, protected: list[Body]) -> None:
        self._scene, self.body, self._protected = scene, body, protected
        self._grid = grid_over(scene.calibration.workspace, 0.0, GRID_M)
        self._reach_m = _reach_m(body)

    def waypoint(self, end: Array) -> Array:
        """The farthest point of the cheapest path that can be reached as cheaply in a straight line."""
        start = self.body.centre_plane
        if norm(end - start) < LOOK_AHEAD_M or self._tolls(np.linspace(start, end, 16)).max() < 1.05:
            return end
        costs, path = self._shortest_path(start, end)
        lines = np.linspace(start, path, 16, axis=1)
        straight = self._tolls(lines).mean(1) * norm(path - start)
        direct = (straight <= 1.05 * costs + GRID_M) | (norm(path - start) < LOOK_AHEAD_M)
        return end if direct[-1] else path[np.flatnonzero(direct)[-1]]

    def way(self, end: Array) -> Array:
        """The nodes of the cheapest path."""
        return self._shortest_path(self.body.centre_plane, end)[1]

    def siding(self, way: Array, room_m: float) -> Array:
        """The place off another body's way that is cheapest to reach in a straight line."""
        nodes, start = self._grid.nodes, self.body.centre_plane
        gap_m = norm(nodes[:, None] - way).min(1) - room_m - self._reach_m
        tolls = self._tolls(np.linspace(start, nodes, 6)[1:])
        return nodes[(norm(nodes - start) * tolls.mean(0) + 6 * np.maximum(-gap_m, 0)).argmin()]

    def lay_by(self, end: Array, others: list[Group]) -> Array:
        """A place to wait, near `end`, that is clear of the others and of their ways to their goals."""
        nodes = self._grid.nodes
        cost = norm(nodes - end) + norm(nodes - self.body.centre_plane) + 0.1 * self._tolls(nodes)
        for other in others:
            way = np.linspace(other.body.centre_plane, other.goal_centre_plane(), 12)
            gap_m = norm(nodes[:, None] - way).min(1) - _reach_m(other.body) - self._reach_m
            cost += 5 * np.maximum(0.01 - gap_m, 0)
        return nodes[cost.argmin()]

    def _tolls(self, points: Array) -> Array:
        scene, reach_m = self._scene, self._reach_m
        excess_m = RIM_TOLL * np.maximum(scene.calibration.workspace.overhang(points) + 0.7 * reach_m, 0)
        for other in scene.bodies:
            if other is not self.body:
                toll, gap_m = (PROTECTED_TOLL, PROTECTED_GAP_M) if other in self._protected else (BYSTANDER_TOLL, 0)
                excess_m += toll * np.maximum(reach_m + gap_m - scene.top.sample(other.distance, points), 0)
        return 1 + excess_m / 0.01

    def _shortest_path(self, start: Array, end: Array) -> tuple[Array, Array]:
        """The cost so far at each node of the path, and the nodes."""
        nodes = self._grid.nodes
        first, last = (int(norm(nodes - point).argmin()) for point in (start, end))
        costs, previous = self._grid.spread(first, self._tolls(nodes))
        path = [last]
        while path[-1] != first:
            path.append(previous[path[-1]])
        return costs[path[::-1]], nodes[path[::-1]]
