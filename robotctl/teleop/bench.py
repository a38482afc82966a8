"""What every part of a console works with."""

import threading
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

from robotctl.control.goals import Goal
from robotctl.errors import CameraError, GoalError
from robotctl.models.predictor import Predictor
from robotctl.perception.calibration import Calibration
from robotctl.perception.scene import Scene
from robotctl.robot.robot import Robot
from robotctl.teleop.board import Board
from robotctl.teleop.library import Library
from robotctl.teleop.messages import Sketch

STALE_S = 1.0


@dataclass(frozen=True)
class Bench:
    robot: Robot
    calibration: Calibration
    model: Predictor
    seed: int
    library: Library
    push_options: tuple[str, ...]
    board: Board

    def scene(self) -> Scene:
        """The table as the stream shows it now."""
        seen = self.robot.watch()
        if seen.age_s > STALE_S:
            raise CameraError(f"The newest picture is {seen.age_s:.0f} s old; check the camera and the link.")
        self.calibration.check_view(seen)
        return Scene(self.calibration, seen)

    def goal(self, sketch: Sketch) -> Goal:
        if not sketch.moves:
            raise GoalError("There is no goal yet; drag from an object to where it should go.")
        return Goal(sketch.moves, sketch.keep, self.size_px)

    @property
    def size_px(self) -> tuple[int, int]:
        return self.calibration.camera.width_px, self.calibration.camera.height_px


@dataclass
class Job(ABC):
    """Something that moves the arm. One runs at a time, on the arm's thread."""

    bench: Bench
    activity: ClassVar[str] = "moving"
    needs_a_person: ClassVar[bool] = True
    """Whether it ends when the controlling tab goes."""

    def __post_init__(self) -> None:
        self.changed, self._cancelled, self.stops = threading.Condition(), False, self.bench.robot.stops

    @abstractmethod
    def run(self) -> None: ...

    @property
    def cancelled(self) -> bool:
        """Also true after a stop that did not come through this console."""
        return self._cancelled or self.bench.robot.stops != self.stops

    def cancel(self) -> None:
        """Let no further command be sent. Stopping the one in progress is the caller's job."""
        with self.changed:
            self._cancelled = True
            self.changed.notify_all()
