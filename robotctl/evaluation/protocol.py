"""What a simulator supplies to be benchmarked on, under the entry-point group `robotctl.benchmarks`."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

from robotctl.arrays import Array
from robotctl.control.controller import Controller
from robotctl.control.goals import Goal
from robotctl.perception.calibration import Calibration
from robotctl.perception.scene import Scene
from robotctl.robot.messages import Observation
from robotctl.robot.rig import Rig, Workspace
from robotctl.robot.robot import Robot

if TYPE_CHECKING:
    from robotctl.models.predictor import Predictor

ACTIONS = {"point": 40, "pose": 60, "clutter": 80, "pair": 100}
"""Each suite's budget."""
OBJECT_COUNTS = {"point": 3, "pose": 3, "clutter": 5, "pair": 3}
CLUTTER_DISTANCE_M = (0.15, 0.25)
TURN_RAD = (math.radians(45), math.radians(90))
POINTS_APART_M = 0.03
GAP_M = 0.01
"""The least room between an object at its goal and any other."""


def distance_m(workspace: Workspace) -> tuple[float, float]:
    """How far away the goals of `point` and `pose` are: nearer in a workspace under 20 cm, such as an SO-101's."""
    low, high = workspace.bounds()
    return (0.05, 0.10) if (high - low).max() < 0.199 else (0.08, 0.16)


@dataclass(frozen=True)
class Verdict:
    """The judge's findings, from the true state of the world."""

    subject: str
    """The object that was to be pushed."""
    error_m: float
    """The worst clicked point's horizontal distance from its goal pixel's ray."""
    turn_error_rad: float
    """0 where the task sets no turn."""
    kept_shift_m: float
    left_workspace: bool
    collided: bool
    """A link hit the table, the rim or an object (the rod on objects aside), or the force limit was passed."""


class Oracle(Controller, Protocol):
    def perceive(self, calibration: Calibration, observation: Observation) -> Scene: ...


class Benchmark(Protocol):
    robot: Robot

    def __init__(self, rig: Rig) -> None: ...

    @staticmethod
    def roughened(rig: Rig, seed: int) -> Rig:
        """The rig as rough as a real lab, with its camera knocked as this seed has it."""

    def start(self, suite: str, seed: int) -> Goal:
        """Lay out the task that these arguments and the rig determine."""

    def oracle(self, model: Predictor) -> Oracle:
        """A controller for the task in progress that knows the true poses and physics."""

    def seen_px(self) -> Array:
        """Where the clicked points really were in each frame taken since `start`, (frames, P, 2)."""

    def judge(self) -> Verdict:
        """Lift the arm away, let everything come to rest, and score the task."""

    def close(self) -> None: ...
