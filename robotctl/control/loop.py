"""The closed loop: observe, track, decide, act, and look again before saying that it is done."""

from __future__ import annotations  # Or `inspect.signature` fails on names that only the type checker imports.

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
from threadpoolctl import threadpool_limits

from robotctl.arrays import Array, norm
from robotctl.control.arm import Arm, Sequel
from robotctl.control.around import GoingAround, look_away
from robotctl.control.choice import make_controller
from robotctl.control.controller import Controller, Decision
from robotctl.control.goal_image import goal_from_image
from robotctl.control.goals import Goal, Objective
from robotctl.control.referee import Ending, Referee
from robotctl.errors import RobotctlError, check_range, check_seed
from robotctl.perception.calibrate import calibration_for
from robotctl.perception.calibration import Calibration
from robotctl.perception.scene import Scene
from robotctl.robot.messages import Move, Observation, Outcome, Sent
from robotctl.robot.robot import Robot

if TYPE_CHECKING:
    from torch.nn import Module

MAX_ACTIONS = 1000
UNMOVED_M, TURN_LEVER_M = 0.004, 0.02
MAX_OUTDATED = 20
"""How many slow plans in a row the scene may change under."""


@dataclass(frozen=True)
class Step:
    """One frame, and what was made of it."""

    frame: Array
    points_px: Array
    """(P, 2), the tracked points."""
    paths_px: Array | None
    """(T, P, 2), where the plan expected them to go."""
    sent: Sent | None
    """None for the last frame."""
    outcome: Outcome | None
    replan_s: float | None = None
    """Tracking and deciding. None where the controller was not asked."""
    ran_on: bool = False
    """Whether the command was planned during the one before, and followed it with no pause."""


@dataclass(frozen=True)
class Glimpse:
    """A push in progress, just before it sends `decision.command`. The scene and the objective change afterwards."""

    scene: Scene
    objective: Objective
    decision: Decision
    replan_s: float | None = None
    is_ahead: bool = False
    """Whether it was planned during the slide that has just ended, which the scene does not show yet."""


@dataclass(frozen=True)
class PushResult:
    ending: Ending
    error_m: float
    """The worst point's distance from its goal, by the tracker."""
    goals_px: Array
    steps: list[Step]

    @property
    def reached(self) -> bool:
        return self.ending == "reached"

    @property
    def actions(self) -> int:
        return len(self.steps) - 1


def push(
    robot: Robot,
    goal: Goal | Array,
    *,
    calibration: Calibration | None = None,
    model: Module | None = None,
    controller: str | Controller = "mpc",
    max_actions: int = 80,
    tolerance_m: float = 0.01,
    seed: int = 0,
    on_step: Callable[[Glimpse], bool | None] | None = None,
    perceive: Callable[[Calibration, Observation], Scene] = Scene,
    plan_ahead: bool | None = None,
) -> PushResult:
    """Push until every point of `goal` is seen within `tolerance_m` of its place, with the arm lifted away.

    Pixels refer to the camera's present view. An RGB frame of how things should be is a goal too.
    A bad goal raises before the arm moves.
    `robot.stop()`, from any thread, ends the push.
    `on_step` is called before each command, and may block. If it returns True, the loop looks and decides afresh.
    `perceive` puts another tracker in place of `Scene`.
    With `plan_ahead` the next slide is planned during this one. That is the default unless time is virtual.
    """
    check_range("max_actions", max_actions, 1, MAX_ACTIONS)
    check_range("tolerance_m", tolerance_m, 0.002, 0.1)
    check_seed(seed)
    stops = robot.stops
    calibration = calibration or calibration_for(robot.rig)
    calibration.check_rig(robot.rig)
    arm = Arm(robot, calibration, stops)
    scene = perceive(calibration, arm.finish())
    goal = goal if isinstance(goal, Goal) else goal_from_image(scene, goal)
    objective = Objective(scene, goal)
    if isinstance(controller, str):
        controller = make_controller(controller, robot.rig, calibration, seed, model)
    if check := getattr(controller, "check", None):
        check(objective)
    if not calibration.lifts:
        controller = GoingAround(controller, robot.rig, scene)
    run = _Push(robot, arm, scene, objective, controller, max_actions, tolerance_m, stops, on_step)
    try:
        if seen := run.clear_the_view(goal):
            run.scene = perceive(calibration, seen)
            run.objective = Objective(run.scene, goal)
        with threadpool_limits(1, "blas"):  # NumPy's idle threads would spin on the cores that torch needs.
            return run.carry_out(robot.clock.runs_alone if plan_ahead is None else plan_ahead)
    except BaseException:
        if arm.sent:  # Nothing is watching the command that is under way.
            with suppress(RobotctlError):
                robot.stop()
        raise


@dataclass
class _Push:
    robot: Robot
    arm: Arm
    scene: Scene
    objective: Objective
    controller: Controller
    max_actions: int
    tolerance_m: float
    stops: int
    on_step: Callable[[Glimpse], bool | None] | None
    steps: list[Step] = field(default_factory=list)
    gave_up: bool = False
    outdated: int = 0

    @property
    def is_stopped(self) -> bool:
        return self.robot.stops != self.stops

    @property
    def left(self) -> int:
        return self.max_actions - len(self.steps)

    def clear_the_view(self, goal: Goal) -> Observation | None:
        """Lift away from objects that the arm cuts off, lest they be remembered so. Return the new view, if any."""
        if not self.scene.arm_is_in_the_way:
            return None
        away, before = Decision(look_away(self.robot.rig, self.scene)), self.scene.observations[-1]
        while not self._is_cleared(Glimpse(self.scene, self.objective, away)):
            pass  # Lifting away does not depend on the view, so there is nothing to look at afresh.
        if self.is_stopped:
            return None
        sent, seen = self.arm.start(away.command), self.arm.finish()
        self.steps.append(Step(before.frame, np.array([start for start, _ in goal.moves]), None, sent, seen.outcome))
        if seen.outcome is Outcome.DONE:
            return seen
        self.scene.update(seen)
        return None

    def carry_out(self, plan_ahead: bool) -> PushResult:
        scene, objective, arm, to_pixels = self.scene, self.objective, self.arm, self.scene.top.to_pixels
        referee, tracking_s = Referee(scene, objective, self.tolerance_m), 0.0
        follow_on = getattr(self.controller, "follow_on", None) if plan_ahead else None
        ahead: Glimpse | None = None
        while True:
            started_s = time.perf_counter() - tracking_s
            points_px = to_pixels(np.array([mark.point_plane for mark in objective.marks]))
            # The last action is kept for lifting away.
            pushes = not (self.is_stopped or self.gave_up or self.left <= 1)
            pushes = pushes and not referee.should_pause(len(self.steps) / self.max_actions)
            if arm.sent and ahead:
                now, sent = ahead, arm.sent
            else:
                decided = self._decide(referee, pushes, started_s)
                if decided and not self._still_holds(decided):
                    continue
                if self.is_stopped or decided is None:
                    self.steps.append(Step(scene.observations[-1].frame, points_px, None, None, None))
                    ending = "stopped" if self.is_stopped else referee.ending(self.left <= 0 and not self.gave_up)
                    error_m = float(objective.errors_m().max())
                    return PushResult(ending, error_m, to_pixels(objective.goals_plane), self.steps)
                now, sent, started_s = decided, arm.start(decided.decision.command), time.perf_counter()

            before, ahead, sequel = scene.observations[-1], None, None
            if follow_on and arm.can_run_on and pushes and self.left > 2 and isinstance(sent.command, Move):
                arm.attend()
                if onward := follow_on(scene, objective, sent.command):
                    ahead = Glimpse(scene, objective, onward, time.perf_counter() - started_s, is_ahead=True)
                    sequel = Sequel(before, onward.command, partial(self._is_cleared, ahead))
            seen, paths_plane = arm.finish(sequel), now.decision.paths_plane
            paths_px = None if paths_plane is None else to_pixels(paths_plane)
            self.steps.append(Step(before.frame, points_px, paths_px, sent, seen.outcome, now.replan_s, now.is_ahead))
            started_s = time.perf_counter()
            scene.update(seen, now.decision.expected if seen.outcome is Outcome.DONE else None)
            tracking_s = arm.checking_s + time.perf_counter() - started_s

    def _decide(self, referee: Referee, pushes: bool, started_s: float) -> Glimpse | None:
        """The next command, from rest: a push, or else one that clears the view, or else none."""
        decision = self.controller.decide(self.scene, self.objective) if pushes else None
        replan_s = time.perf_counter() - started_s if pushes else None
        self.gave_up |= pushes and decision is None
        if decision is None and not (self.left == 0 or self._is_jammed() or referee.has_clear_view()):
            decision = Decision(look_away(self.robot.rig, self.scene))
        return None if decision is None else Glimpse(self.scene, self.objective, decision, replan_s)

    def _is_cleared(self, glimpse: Glimpse) -> bool:
        return not (self.on_step and not self.is_stopped and self.on_step(glimpse))

    def _still_holds(self, glimpse: Glimpse) -> bool:
        """Whether a decision may be sent. If not, the scene has taken in a fresh frame."""
        scene, is_cleared = self.scene, self._is_cleared(glimpse)
        holds = is_cleared and (self.is_stopped or not self.arm.is_stale(scene.observations[-1]))
        if not holds:
            holds = self._looks_the_same() and is_cleared
        self.outdated = self.outdated + 1 if is_cleared and not holds else 0
        if self.outdated >= MAX_OUTDATED:
            raise RobotctlError(
                f"The scene changed during each of {MAX_OUTDATED} plans in a row, so none was carried out; "
                "keep hands and moving shadows out of the picture, or use a quicker controller."
            )
        return holds

    def _looks_the_same(self) -> bool:
        """Take in a fresh frame, and return whether every body is as it was."""
        scene = self.scene
        before = {body: (body.centre_plane, body.lost) for body in scene.bodies}
        scene.update(self.arm.finish())
        return before.keys() == set(scene.bodies) and all(
            body.lost == lost and norm(body.centre_plane - centre) + TURN_LEVER_M * abs(body.motion[2]) < UNMOVED_M
            for body, (centre, lost) in before.items()
        )

    def _is_jammed(self) -> bool:
        """An arm that met resistance on its way to look is not sent there again."""
        calibration = self.scene.calibration
        blocked = bool(self.steps) and self.steps[-1].outcome is Outcome.BLOCKED
        return blocked and (self.steps[-1].sent == Sent(calibration.park, False) or not calibration.lifts)
