"""Setting what the controller believed beside what the judge saw, to say why a trial failed."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from robotctl.arrays import Array, norm
from robotctl.control.loop import PushResult
from robotctl.evaluation.protocol import Verdict
from robotctl.perception.camera import Camera
from robotctl.perception.topview import PLANE_Z_M
from robotctl.robot.messages import Move

Cause = Literal["tracking", "prediction", "planning", "budget"]
RULES: dict[Cause, str] = {
    "tracking": "the goal was refused, the object was lost, or the tracker was off by 1 cm and half of the error",
    "budget": "the actions ran out while the error was still falling, by 5 mm over the last five",
    "prediction": "the model's one-step errors added up to over 60% of the motion that it predicted",
    "planning": "anything else",
}
"""In the order in which they are tried."""


@dataclass(frozen=True)
class Diagnosis:
    cause: Cause
    """What is to blame, should the trial count as a failure."""
    errors_m: list[float]
    """The worst point's true distance from its goal, before each action and at the end."""
    predicted_progress_m: float = 0.0
    """By how much the model expected the slides to bring the points nearer, in all."""
    achieved_progress_m: float = 0.0


def diagnose(result: PushResult | None, verdict: Verdict, true_px: Array, camera: Camera) -> Diagnosis:
    """`true_px` (frames, P, 2) is where the clicked points really were. No result means a refused goal."""
    if result is None:
        return Diagnosis("tracking", [verdict.error_m])
    true, goals = camera.ray_at(true_px, PLANE_Z_M), camera.ray_at(result.goals_px, PLANE_Z_M)
    errors_m = norm(true - goals)
    predicted_m = achieved_m = motion_m = missed_m = 0.0
    for number, step in enumerate(result.steps):
        if step.sent and isinstance(step.sent.command, Move) and step.paths_px is not None:
            here, there = camera.ray_at(step.paths_px[:2], PLANE_Z_M)
            predicted_m += float((norm(here - goals) - norm(there - goals)).sum())
            achieved_m += float((errors_m[number] - errors_m[number + 1]).sum())
            motion_m += float(norm(there - here).sum())
            missed_m += float(norm((there - here) - (true[number + 1] - true[number])).sum())
    worst_m = errors_m.max(1)
    tracker_m = float(norm(camera.ray_at(result.steps[-1].points_px, PLANE_Z_M) - true[-1]).max())
    cause: Cause = "planning"
    if result.ending == "lost the object" or tracker_m > max(0.01, verdict.error_m / 2):
        cause = "tracking"
    elif result.ending == "out of actions" and worst_m[-6:][0] - worst_m[-1] > 0.005:
        cause = "budget"
    elif missed_m > 0.6 * motion_m:
        cause = "prediction"
    return Diagnosis(cause, np.round(worst_m, 4).tolist(), predicted_m, achieved_m)
