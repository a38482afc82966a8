"""The closed loop: observe, track, decide, act, and look again before saying that it is done."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Literal

import numpy as np

from robotctl.arrays import Array
from robotctl.control.choice import make_controller
from robotctl.control.controller import Controller, Decision
from robotctl.control.goal_image import goal_from_image
from robotctl.control.goals import Goal, Objective
from robotctl.errors import CameraError, LinkError, check_range, check_seed
from robotctl.perception.calibrate import MAX_SETBACKS, calibration_for, resume
from robotctl.perception.calibration import Calibration
from robotctl.perception.scene import Scene
from robotctl.robot.messages import Command, Observation, Outcome, Sent
from robotctl.robot.robot import Robot

if TYPE_CHECKING:
    from torch.nn import Module

MAX_ACTIONS = 1000
MAX_HIDDEN_SHARE = 0.6

Ending = Literal["reached", "unsure", "moved a kept object", "out of actions", "lost the object", "gave up", "stopped"]
"""`unsure` means that the points seem to be in place, but their object tumbled or spun unseen on the way."""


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
    replan_s: float | None
    """Tracking and deciding. None where the controller was not asked."""


@dataclass(frozen=True)
class Glimpse:
    """A push in progress, just before it sends `decision.command`. The scene and the objective change afterwards."""

    scene: Scene
    objective: Objective
    decision: Decision
    replan_s: float | None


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
    model: "Module | None" = None,
    controller: str | Controller = "mpc",
    max_actions: int = 80,
    tolerance_m: float = 0.01,
    seed: int = 0,
    on_step: Callable[[Glimpse], bool | None] | None = None,
    perceive: Callable[[Calibration, Observation], Scene] = Scene,
) -> PushResult:
    """Push until every point of `goal` is seen within `tolerance_m` of its place, with the arm lifted away.

    Pixels refer to the camera's present view. An RGB frame of how things should be is a goal too.
    A bad goal raises before the arm moves.
    `robot.stop()`, from any thread, ends the push.
    `on_step` is called before each command, and may block. If it returns True, the loop looks and decides afresh.
    `perceive` puts another tracker in place of `Scene`.
    """
    check_range("max_actions", max_actions, 1, MAX_ACTIONS)
    check_range("tolerance_m", tolerance_m, 0.002, 0.1)
    check_seed(seed)
    stops = robot.stops
    calibration = calibration or calibration_for(robot.rig)
    calibration.check_rig(robot.rig)
    arm = _Arm(robot, calibration, stops)
    observation = arm.carry_out(None)[1]
    scene = perceive(calibration, observation)
    goal = goal if isinstance(goal, Goal) else goal_from_image(scene, goal)
    objective = Objective(scene, goal)
    if isinstance(controller, str):
        controller = make_controller(controller, robot.rig, calibration, seed, model)
    if check := getattr(controller, "check", None):
        check(objective)

    to_pixels, steps = scene.top.to_pixels, []

    def is_held_up(decision: Decision, replan_s: float | None = None) -> bool:
        return bool(on_step and robot.stops == stops and on_step(Glimpse(scene, objective, decision, replan_s)))

    while scene.arm_is_in_the_way and is_held_up(Decision(calibration.park)):
        pass  # Lifting away does not depend on the view, so there is nothing to look at afresh.
    if scene.arm_is_in_the_way and robot.stops == stops:
        # Objects that the arm cuts off would be remembered with the wrong shape, so start from a clear view.
        frame, (sent, observation) = observation.frame, arm.carry_out(calibration.park)
        steps.append(Step(frame, np.array([start for start, _ in goal.moves]), None, sent, observation.outcome, None))
        if observation.outcome is Outcome.DONE:
            scene = perceive(calibration, observation)
            objective = Objective(scene, goal)
    referee = _Referee(scene, objective, tolerance_m)
    tracking_s, gave_up = 0.0, False
    while True:
        started_s, left = time.perf_counter(), max_actions - len(steps)
        points_px = to_pixels(np.array([mark.point_plane for mark in objective.marks]))
        decision, replan_s = None, None
        # The last action is kept for lifting away.
        if not (robot.stops > stops or gave_up or left <= 1 or referee.should_pause(len(steps) / max_actions)):
            decision = controller.decide(scene, objective)
            gave_up, replan_s = decision is None, tracking_s + time.perf_counter() - started_s
        # An arm that met resistance on its way to look is not sent there again.
        jammed = (
            bool(steps) and steps[-1].sent == Sent(calibration.park, False) and steps[-1].outcome is Outcome.BLOCKED
        )
        if decision is None and not (left == 0 or jammed or referee.has_clear_view()):
            decision = Decision(calibration.park)
        if decision is not None and is_held_up(decision, replan_s):
            scene.update(observation := arm.carry_out(None)[1])
            continue
        if (stopped := robot.stops > stops) or decision is None:
            steps.append(Step(observation.frame, points_px, None, None, None, None))
            ending = "stopped" if stopped else referee.ending(out_of_actions=left <= 1 and not gave_up)
            return PushResult(ending, float(objective.errors_m().max()), to_pixels(objective.goals_plane), steps)

        frame, (sent, observation) = observation.frame, arm.carry_out(decision.command)
        paths_px = None if decision.paths_plane is None else to_pixels(decision.paths_plane)
        steps.append(Step(frame, points_px, paths_px, sent, observation.outcome, replan_s))
        started_s = time.perf_counter()
        scene.update(observation, decision.expected if observation.outcome is Outcome.DONE else None)
        tracking_s = arm.checking_s + time.perf_counter() - started_s


class _Arm:
    """Acts and looks, through a camera or a link that drops and returns."""

    def __init__(self, robot: Robot, calibration: Calibration, stops: int) -> None:
        self._robot, self._calibration, self._stops = robot, calibration, stops
        self._setbacks, self.checking_s = 0, 0.0

    def carry_out(self, command: Command | None) -> tuple[Sent | None, Observation]:
        sent = None if command is None else Sent(command, clamped=False)
        try:
            if command is not None:
                sent = self._robot.send(command, self._stops)
            observation, self._setbacks = self._robot.observe(), 0
        except (CameraError, LinkError) as loss:
            self._setbacks += 1
            if self._setbacks > MAX_SETBACKS:
                raise
            # How much of the command was carried out is unknown.
            observation = replace(resume(self._robot, None, loss, self._stops), outcome=Outcome.STOPPED)
        started_s = time.perf_counter()
        self._calibration.check_view(observation)
        self.checking_s = time.perf_counter() - started_s
        return sent, observation


class _Referee:
    """Says, from the tracker alone, when to stop pushing and look, and how a push has ended."""

    def __init__(self, scene: Scene, objective: Objective, tolerance_m: float) -> None:
        self._scene, self._objective, self._tolerance_m = scene, objective, tolerance_m
        self._bodies = [group.body for group in objective.groups]
        self._blind_steps = 0

    def should_pause(self, budget_spent: float) -> bool:
        objective = self._objective
        self._blind_steps = self._blind_steps + 1 if self._hidden_share() > MAX_HIDDEN_SHARE else 0
        # Aim well inside the tolerance while actions last, to leave room for the tracker's own error.
        share = 0.3 + 0.7 * budget_spent + 0.2 * (not self._scene.tool_is_lowered)
        objective.aim_m = self._tolerance_m * min(share, 0.9)
        in_place = all(group.shortfall_m() < objective.aim_m for group in objective.groups)
        return in_place or self._blind_steps > 2 or any(body.lost for body in self._bodies)

    def has_clear_view(self) -> bool:
        """Whether lifting away to look could show nothing more."""
        scene = self._scene
        return scene.arm_is_parked or (not scene.tool_is_lowered and self._hidden_share() < 0.05)

    def ending(self, out_of_actions: bool) -> Ending:
        objective = self._objective
        if any(body.lost for body in self._bodies) or self._hidden_share() > MAX_HIDDEN_SHARE:
            return "lost the object"
        if max(objective.errors_m().max(), *(group.shortfall_m() for group in objective.groups)) >= self._tolerance_m:
            return "out of actions" if out_of_actions else "gave up"
        if objective.kept_shift_m() >= self._tolerance_m:
            return "moved a kept object"
        return "reached" if all(mark.doubt_m < self._tolerance_m for mark in objective.marks) else "unsure"

    def _hidden_share(self) -> float:
        return max(body.hidden_share for body in self._bodies)
