"""Who sets up and scores a trial: an operator, who clicks where the points ended, or an emulator, which knows."""

from typing import Protocol
from urllib.parse import urlsplit

import numpy as np

from robotctl.arrays import Array, heading, norm, wrap
from robotctl.control.goals import Goal
from robotctl.control.loop import Glimpse, PushResult
from robotctl.errors import GoalError
from robotctl.evaluation.own_rig.operator import Answer, Operator, marked_px
from robotctl.evaluation.own_rig.tasks import draw_task
from robotctl.evaluation.protocol import OBJECT_COUNTS, Verdict
from robotctl.perception.calibration import Calibration
from robotctl.perception.camera import Camera
from robotctl.perception.detour import park
from robotctl.perception.scene import Scene
from robotctl.perception.topview import PLANE_Z_M
from robotctl.plugins import load_plugin
from robotctl.robot.messages import Outcome
from robotctl.robot.rig import Rig
from robotctl.robot.robot import Robot


class Emulator(Protocol):
    """What `emulator` in the entry-point group `robotctl.judges` returns for a rig that an emulator stands behind."""

    def start(self, suite: str, seed: int) -> Goal: ...

    def points_px(self) -> Array: ...

    def judge(self) -> Verdict: ...


def find_emulator(rig: Rig) -> Emulator | None:
    """An emulator listens on loopback, so one behind another computer's server is as good as a real arm."""
    if rig.address and urlsplit(rig.address).hostname not in ("127.0.0.1", "localhost", "::1"):
        return None
    return load_plugin("judges", "emulator")(rig)


class EmulatorJudge:
    """The tasks are those of the simulator's benchmark."""

    def __init__(self, emulator: Emulator, suite: str) -> None:
        self._emulator, self._suite = emulator, suite

    def start(self, seed: int) -> Goal | None:
        self._seen_px: list[Array] = []
        return self._emulator.start(self._suite, seed)

    def note(self, glimpse: Glimpse) -> None:
        self._seen_px.append(self._emulator.points_px())

    def judge(self, result: PushResult | None) -> tuple[Verdict, Array]:
        """The verdict, and where the points really were in each frame."""
        seen_px = np.array([*self._seen_px, self._emulator.points_px()])
        return self._emulator.judge(), seen_px[-len(result.steps) :] if result else seen_px


class OperatorJudge:
    def __init__(self, operator: Operator, robot: Robot, calibration: Calibration, suite: str) -> None:
        self._operator, self._robot, self._calibration, self._suite = operator, robot, calibration, suite
        self._scores: list[str] = []

    def start(self, seed: int) -> Goal | None:
        """The task is drawn only once the operator has said to push, so none can be turned down for its looks."""
        robot, note = self._robot, self._scores[-1] if self._scores else ""
        if robot.capabilities.simulated:
            robot.new_scene(seed)
        advice = f"Spread {OBJECT_COUNTS[self._suite]} objects over the workspace, apart from each other."
        while self._operator.may_start(f"{note} Trial {len(self._scores) + 1}. {advice}", robot.observe().frame):
            stops = robot.stops
            self._operator.show("moving", "Lifting away to look.")
            park(robot, self._calibration, stops)
            seen = robot.observe()
            self._calibration.check_view(seen)
            try:
                self._goal = draw_task(Scene(self._calibration, seen), self._suite, seed)
            except GoalError as error:
                note = str(error)
                continue
            self._before = seen.frame
            self._operator.show_task("Pushing. Keep clear of the arm.", seen.frame, self._goal)
            if seen.outcome is Outcome.DONE and robot.stops == stops:
                return self._goal
            note = "The arm was stopped on its way to look."
        return None

    def note(self, glimpse: Glimpse) -> None:
        """Nobody knows better than the tracker where the points are meanwhile."""

    def judge(self, result: PushResult | None) -> tuple[Verdict, Array]:
        """The verdict, and the points in each frame: by the tracker, but for the last, which is by the clicks."""
        answer = self._operator.ask_ends(self._before, marked_px(self._goal), self._robot.observe().frame)
        verdict, ends_px = score(self._goal, answer, self._calibration.camera, self._suite == "pose")
        self._scores.append(f"That was {1000 * verdict.error_m:.0f} mm off.")
        return verdict, np.array([*(step.points_px for step in (result.steps[:-1] if result else [])), ends_px])


def score(goal: Goal, answer: Answer, camera: Camera, has_turn: bool = False) -> tuple[Verdict, Array]:
    """The verdict on a goal, and the pixels where its moved points ended.

    Heights are not known, so distances are those on the level of a low object. A point that is nowhere to be seen has
    left the workspace, and counts as no nearer its goal than it began.
    """
    count = len(goal.moves)
    starts_px = np.array(marked_px(goal))
    ends_px = np.array([end or start for end, start in zip(answer.points_px, starts_px, strict=True)])
    starts, ends = camera.ray_at(starts_px, PLANE_Z_M), camera.ray_at(ends_px, PLANE_Z_M)
    goals = camera.ray_at(np.array([end for _, end in goal.moves]), PLANE_Z_M)
    turn_rad = wrap(heading(ends[count - 1] - ends[0]) - heading(goals[-1] - goals[0])) if has_turn else 0.0
    kept_shifts_m = np.where([end is None for end in answer.points_px], 1.0, norm(ends - starts))[count:]
    verdict = Verdict(
        subject="object at {:.0f},{:.0f}".format(*starts_px[0]),
        error_m=float(norm(ends[:count] - goals).max()),
        turn_error_rad=abs(float(turn_rad)),
        kept_shift_m=float(kept_shifts_m.max(initial=0)),
        left_workspace=answer.left_workspace or None in answer.points_px,
        collided=answer.collided,
    )
    return verdict, ends_px[:count]
