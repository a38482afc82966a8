"""The closed loop: observe, track, decide, act, and look again before saying that it is done."""

import time
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

import numpy as np

from robotctl.arrays import Array, norm
from robotctl.control.choice import make_controller
from robotctl.control.controller import Controller, Decision
from robotctl.control.goals import Goal, Objective
from robotctl.errors import check_range, check_seed
from robotctl.perception.calibrate import calibration_for
from robotctl.perception.calibration import Calibration
from robotctl.perception.scene import Scene
from robotctl.robot.messages import Outcome, Sent
from robotctl.robot.robot import Robot

if TYPE_CHECKING:
    from robotctl.models.predictor import Predictor

MAX_ACTIONS = 1000
TURN_LEVER_M = 0.05
"""The tolerance on a turn is the tolerance on distance, over this."""
MAX_HIDDEN_SHARE = 0.6

Ending = Literal["reached", "out of actions", "lost the object", "gave up", "stopped"]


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
    goal: Goal,
    *,
    calibration: Calibration | None = None,
    model: "Predictor | None" = None,
    controller: str | Controller = "mpc",
    max_actions: int = 80,
    tolerance_m: float = 0.01,
    seed: int = 0,
) -> PushResult:
    """Push until every point of `goal` is seen within `tolerance_m` of its place, with the arm lifted away.

    Pixels refer to the camera's present view. A bad goal raises before the arm moves.
    """
    check_range("max_actions", max_actions, 1, MAX_ACTIONS)
    check_range("tolerance_m", tolerance_m, 0.002, 0.1)
    check_seed(seed)
    calibration = calibration or calibration_for(robot.rig)
    calibration.check_rig(robot.rig)
    observation = robot.observe()
    calibration.check_view(observation)
    scene = Scene(calibration, observation)
    objective = Objective(scene, goal)
    if isinstance(controller, str):
        controller = make_controller(controller, robot.rig, calibration, seed, model)

    steps: list[Step] = []
    ending: Ending | None = None
    tracking_s, blind_steps = 0.0, 0
    while True:
        started_s, left = time.perf_counter(), max_actions - len(steps)
        bodies = [group.body for group in objective.groups]
        lost = any(body.lost for body in bodies)
        blind_steps = blind_steps + 1 if max(body.hidden_share for body in bodies) > MAX_HIDDEN_SHARE else 0
        lifted = not scene.tool_is_lowered
        in_view = lifted and max(body.hidden_share for body in bodies) < 0.05
        looking = in_view or norm(scene.tip_table[:2] - calibration.park_table) < 0.002 and lifted
        # Aim well inside the tolerance while actions last, to leave room for the tracker's own error.
        aim_m = tolerance_m * min(0.3 + 0.7 * len(steps) / max_actions + 0.2 * lifted, 1.0)
        close = _shortfall_m(objective) < aim_m

        decision, replan_s = None, None
        if ending == "stopped":
            pass
        elif ending or lost or close or left <= 1 or blind_steps > 2:
            if not looking and left > 0:
                decision = Decision(calibration.park)
            elif not lost and not blind_steps and objective.errors_m().max() < tolerance_m:
                ending = "reached"
            else:
                ending = ending or ("lost the object" if lost or blind_steps else "gave up" if close else "out of actions")
        elif (decision := controller.decide(scene, objective)) is None:
            ending = "gave up"
            continue
        else:
            replan_s = tracking_s + time.perf_counter() - started_s

        frame, to_pixels = observation.frame, scene.top.to_pixels
        points_px = to_pixels(np.array([mark.point_plane for mark in objective.marks]))
        if decision is None:
            assert ending is not None
            steps.append(Step(frame, points_px, None, None, None, None))
            return PushResult(ending, float(objective.errors_m().max()), to_pixels(objective.goals_plane), steps)
        sent = robot.send(decision.command)
        observation = robot.observe()
        paths_px = None if decision.paths_plane is None else to_pixels(decision.paths_plane)
        steps.append(Step(frame, points_px, paths_px, sent, observation.outcome, replan_s))
        started_s = time.perf_counter()
        calibration.check_view(observation)
        scene.update(observation, decision.expected if observation.outcome is Outcome.DONE else None)
        if observation.outcome is Outcome.STOPPED:
            ending = "stopped"
        tracking_s = time.perf_counter() - started_s


def _shortfall_m(objective: Objective) -> float:
    """The largest error that more pushing could remove."""
    return max(
        max(float(norm(group.attainable_plane() - group.points_plane).max()), TURN_LEVER_M * abs(group.turn_left_rad()))
        for group in objective.groups
    )
