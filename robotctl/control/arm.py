"""The closed loop's hold on the robot: act and look, from one slide straight into the next, and through dropouts."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import replace
from typing import NamedTuple

from robotctl.arrays import norm
from robotctl.errors import CameraError, LinkError
from robotctl.perception.calibrate import MAX_SETBACKS, resume
from robotctl.perception.calibration import Calibration
from robotctl.robot.messages import Command, Move, Observation, Outcome, Sent
from robotctl.robot.robot import STREAM_PERIOD_S, Robot

STALE_S = 1.0
"""A frame this much older than the slide that followed it no longer vouches for the scene."""
ASTRAY_M = 0.005
"""A slide that ends this far from its aim was not the one that the next was planned to follow."""
LATE_S, PATIENCE_S = 0.1, 0.5
"""How long after the end of a slide its frame may be exposed, and may arrive."""


class Sequel(NamedTuple):
    """A slide to follow the one under way with no pause, if that goes as planned."""

    planned_from: Observation
    move: Move
    is_cleared: Callable[[], bool]
    """Asked last of all."""


class Arm:
    def __init__(self, robot: Robot, calibration: Calibration, stops: int) -> None:
        self._robot, self._calibration, self._stops = robot, calibration, stops
        self._setbacks = 0
        self._loss: CameraError | LinkError | None = None
        self._attendant: Future[Outcome] | None = None
        self.sent: Sent | None = None
        """The command under way, until `finish` has seen it out."""
        self.can_run_on = True
        """False once the camera has proved too slow to catch the moment between two slides."""
        self.checking_s = 0.0

    def is_stale(self, seen: Observation, allowed_s: float = 0.0) -> bool:
        return self._robot.clock.now() - seen.frame_time_s > STALE_S + allowed_s

    def start(self, command: Command) -> Sent:
        """A link that is lost meanwhile is for `finish` to deal with."""
        self.sent = Sent(command, clamped=False)
        try:
            self.sent = self._robot.send(command, self._stops)
        except (CameraError, LinkError) as loss:
            self._loss = loss
        return self.sent

    def attend(self) -> None:
        """Wait on the command in another thread, since a server halts an arm whose client falls silent."""
        if self._robot.clock.runs_alone and self._attendant is None and self._loss is None:
            self._attendant = attendant = Future[Outcome]()

            def wait() -> None:
                try:
                    attendant.set_result(self._robot.wait())
                except BaseException as error:
                    attendant.set_exception(error)

            threading.Thread(target=wait, name="robotctl-attendant", daemon=True).start()

    def finish(self, sequel: Sequel | None = None) -> Observation:
        """See the command out, and return how it left things. Afterwards `sent` is the sequel's move, or None."""
        (loss, self._loss), (attendant, self._attendant) = (self._loss, None), (self._attendant, None)
        ending, self.sent = self.sent, None
        try:
            if loss is not None:
                raise loss
            if attendant is not None:
                attendant.result()
            seen = self._run_on(ending.command, sequel) if ending and sequel else None
            seen, self._setbacks = seen or self._robot.observe(), 0
        except (CameraError, LinkError) as dropout:
            self._setbacks, self.sent = self._setbacks + 1, None
            if self._setbacks > MAX_SETBACKS:
                raise
            # How much of the command was carried out is unknown.
            seen = replace(resume(self._robot, None, dropout, self._stops), outcome=Outcome.STOPPED)
        started_s = time.perf_counter()
        self._calibration.check_view(seen)
        self.checking_s = time.perf_counter() - started_s
        return seen

    def _run_on(self, slide: Command, sequel: Sequel) -> Observation | None:
        """Send the sequel and return the view from between the two slides, or else send nothing."""
        robot, limits, (before, then, may) = self._robot, self._robot.rig.limits, sequel
        if robot.wait() is not Outcome.DONE or not isinstance(slide, Move):
            return None
        ended_s, sliding_s = robot.clock.now(), limits.step_m / limits.push_speed_m_s
        if self.is_stale(before, sliding_s):
            return None
        seen = robot.observe(settled=False)
        strayed_m = norm((seen.arm.tip_table - before.arm.tip_table)[:2] - (slide.dx_m, slide.dy_m))
        if strayed_m > ASTRAY_M or not may() or self.is_stale(before, sliding_s) or robot.stops != self._stops:
            return None
        self.sent, sent_s = robot.send(then, self._stops), robot.clock.now()
        # A real camera lags, so the frame of that moment arrives when the next slide has begun.
        while seen.frame_time_s < ended_s - STREAM_PERIOD_S / 2 and robot.clock.now() < sent_s + PATIENCE_S:
            newer = robot.observe(settled=False)
            seen = replace(seen, frame=newer.frame, frame_time_s=newer.frame_time_s)
        if not ended_s - STREAM_PERIOD_S / 2 <= seen.frame_time_s <= sent_s + LATE_S:
            # No frame shows the tool where it was, so this slide is cut short and the loop looks from rest.
            robot.send(Move(0.0, 0.0), self._stops)
            self.sent, self.can_run_on = None, False
            return replace(robot.observe(), outcome=Outcome.STOPPED)
        self.attend()
        return seen
