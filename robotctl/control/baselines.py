"""Controllers without a model, to measure the planner against."""

import numpy as np

from robotctl.arrays import Array, heading, norm, shorten, wrap
from robotctl.collect.explorer import Explorer
from robotctl.control.controller import Decision
from robotctl.control.goals import Objective
from robotctl.control.route import Router
from robotctl.control.setbacks import Setbacks
from robotctl.perception.calibration import Calibration
from robotctl.perception.scene import Scene
from robotctl.robot.messages import Move, Travel
from robotctl.robot.rig import Rig


class Still:
    def decide(self, scene: Scene, objective: Objective) -> Decision | None:
        return None


class RandomPushes:
    """The collector's play, blind to the goal."""

    def __init__(self, rig: Rig, calibration: Calibration, rng: np.random.Generator) -> None:
        self._explorer = Explorer(rig, calibration, rng)

    def decide(self, scene: Scene, objective: Objective) -> Decision | None:
        return Decision(self._explorer.act(scene.observations[-1]))


class ToGoal:
    """Land near the clicked point, and take the tool straight to the goal pixel."""

    def __init__(self, rig: Rig) -> None:
        self._rig = rig

    def decide(self, scene: Scene, objective: Objective) -> Decision | None:
        mark, tool = objective.marks[0], scene.tip_table[:2]
        if not scene.tool_is_lowered:
            spots = scene.landing_map().around(mark.body.distance)
            return Decision(Travel(*spots[norm(spots - tool).argmin()].tolist())) if len(spots) else None
        way = objective.goals_plane[0].clip(*self._rig.workspace.reach) - tool
        return Decision(Move(*shorten(way, self._rig.limits.step_m).tolist())) if norm(way) > 0.002 else None


class Servo:
    """Get behind the point that is farthest off, push it at its goal, and repeat.

    It has the planner's routes and its memory of dead ends, which need no model.
    """

    OFF_LINE_RAD = 0.5
    CENTRING = 0.5
    """Pushing straight at an off-centre point spins the object, so the aim is drawn towards its centre."""
    TURNING_CENTRING, TURNING_RAD = -0.3, 0.6
    """With this much turn left, spinning is what is wanted, and the aim goes out past the point."""

    def __init__(self, rig: Rig) -> None:
        self._rig, self._router, self._setbacks = rig, Router(), Setbacks()

    def decide(self, scene: Scene, objective: Objective) -> Decision | None:
        leg, tool = self._router.next_leg(scene, objective), scene.tip_table[:2]
        group, body = leg.group, leg.group.body
        free = self._setbacks.review(scene, group) and scene.tool_is_lowered
        index = int(norm(leg.goals_plane - group.points_plane).argmax())
        point, error = group.points_plane[index], (leg.goals_plane - group.points_plane)[index]
        centring = np.interp(abs(group.turn_left_rad()), (0, self.TURNING_RAD), (self.CENTRING, self.TURNING_CENTRING))
        inner = scene.top.cells_plane[body.distance <= max(-0.003, body.distance.min())]
        aim = point + (centring if len(group.marks) > 1 else 1) * (body.centre_plane - point)
        aim = inner[norm(inner - aim).argmin()]

        def off_line_rad(places: Array) -> Array:
            return np.abs(wrap(heading(aim - places) - heading(error)))

        gap_m = float(scene.top.sample(body.distance, tool)) - self._rig.tool.radius_m
        spots = scene.landing_map(self._setbacks.dead_ends).around(body.distance)
        best_rad = off_line_rad(spots).min() if len(spots) else np.pi
        if free and gap_m < 0.02 and off_line_rad(tool) < max(self.OFF_LINE_RAD, best_rad + 0.1):
            ahead = error / max(norm(error), 1e-9)
            aside = (aim - tool) - (aim - tool) @ ahead * ahead
            length_m = min(0.8 * float(norm(error)) + max(gap_m, 0.001), self._rig.limits.step_m)
            step = shorten(length_m * ahead + shorten(aside, 0.5 * length_m), self._rig.limits.step_m)
            return Decision(Move(*((tool + step).clip(*self._rig.workspace.reach) - tool).tolist()))
        if not len(spots):
            return None
        self._setbacks.landing = spots[off_line_rad(spots).argmin()]
        return Decision(Travel(*self._setbacks.landing.tolist()))
