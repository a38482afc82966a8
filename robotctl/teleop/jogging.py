"""Moving the tool by hand, and recording that as episodes."""

import math
import time
from dataclasses import dataclass

import numpy as np

from robotctl.arrays import Array, norm, shorten
from robotctl.data.episode import Episode
from robotctl.errors import CommandError
from robotctl.perception.detour import park
from robotctl.perception.images import differs
from robotctl.perception.landing import LandingMap
from robotctl.perception.scene import Scene
from robotctl.robot.messages import Command, Move, Observation, Outcome, Travel
from robotctl.teleop import drawing
from robotctl.teleop.bench import Bench, Job
from robotctl.teleop.messages import Jog

KEY_STEP_M, FINE_STEP_M, NEAR_M = 0.01, 0.002, 0.001
EXPIRY_S = 0.3
"""A jog that the page has not repeated for this long gives no further step."""
MAX_EPISODE_ACTIONS = 100
"""Frames wait in memory for the end of their episode, so a longer recording becomes several."""
CHANGED_SHARE = 0.001
SETBACKS = {
    Outcome.BLOCKED: "The tool met too much resistance, and gave way.",
    Outcome.LANDING_BLOCKED: "The tool met something on its way down, and went back up.",
}


class Recording:
    """Demonstration episodes. Only the arm's thread uses one."""

    def __init__(self, bench: Bench) -> None:
        self._bench, self._total = bench, 0
        self._observations: list[Observation] = []
        self._commands: list[Command] = []

    def add(self, before: Observation, sent: Command, after: Observation) -> None:
        if self._observations and self._has_changed(self._observations[-1], before):
            self.cut()
        self._observations = [*(self._observations or [before]), after]
        self._commands.append(sent)
        self._total += 1
        self._bench.board.post("recorded", self._total)
        if len(self._commands) >= MAX_EPISODE_ACTIONS:
            self.cut()

    def cut(self) -> None:
        """Publish the episode so far, if it has an action. The next step begins another."""
        bench = self._bench
        if self._commands:
            rig, calibration = bench.robot.rig, bench.calibration
            episode = Episode(0, bench.seed, rig, calibration, self._observations, self._commands)
            folder = bench.library.keep_demonstration(episode)
            bench.board.tell(f"Saved a demonstration of {len(self._commands)} actions in {folder}.")
            bench.board.shelved()
        self._observations, self._commands = [], []

    def _has_changed(self, last: Observation, now: Observation) -> bool:
        """Whether something moved between two commands. A model must not learn that the next push did it."""
        changed = differs(last.frame, now.frame, 1.5 * self._bench.calibration.threshold)
        moved_m = math.dist(last.arm.tip_table, now.arm.tip_table)
        return bool(moved_m > FINE_STEP_M or np.count_nonzero(changed) > CHANGED_SHARE * changed.size)


@dataclass
class _ByHand(Job):
    recording: Recording | None

    def _look(self) -> Observation:
        seen = self.bench.robot.observe()
        self.bench.calibration.check_view(seen)
        return seen

    def _do(self, command: Command, before: Observation) -> Observation:
        """Carry out a command. One that is cut short cancels the job."""
        if self.cancelled:
            return before
        sent = self.bench.robot.send(command, self.stops)
        after = self._look()
        if self.recording is not None:
            self.recording.add(before, sent.command, after)
        if after.outcome in SETBACKS:
            self.bench.board.tell(SETBACKS[after.outcome])
        if after.outcome is not Outcome.DONE:
            self.cancel()
        return after


@dataclass
class Jogging(_ByHand):
    """One step for each press, and then more for as long as the page keeps asking."""

    activity = "jogging"
    _press: Jog | None = None
    _held: Jog | None = None
    _held_s: float = 0.0
    _over: bool = False

    def wish(self, jog: Jog | None) -> bool:
        """Say what is held down now. False if that came too late for this job."""
        with self.changed:
            self._press = self._press or (None if self._held else jog)
            self._held, self._held_s = jog, time.monotonic()
            self.changed.notify_all()
            return not self._over

    def run(self) -> None:
        seen = self._look()
        while (jog := self._next()) is not None:
            step = self._step(jog, seen.arm.tip_table[:2])
            if norm(step) >= NEAR_M:
                seen = self._do(Move(*step.tolist()), seen)
            else:
                with self.changed:
                    self.changed.wait(EXPIRY_S / 3)

    def _next(self) -> Jog | None:
        with self.changed:
            held = self._held if time.monotonic() - self._held_s < EXPIRY_S else None
            jog, self._press = None if self.cancelled else self._press or held, None
            self._over = jog is None
            return jog

    def _step(self, jog: Jog, here: Array) -> Array:
        rig, calibration = self.bench.robot.rig, self.bench.calibration
        pixel = drawing.on_table(calibration, here) + jog.direction if jog.pixel is None else np.array(jog.pixel)
        towards = calibration.camera.ray_at(pixel, calibration.tool.push_height_m) - here
        if jog.pixel is None:
            towards *= any(jog.direction) * (FINE_STEP_M if jog.fine else KEY_STEP_M) / (norm(towards) + 1e-12)
        return shorten((here + towards).clip(*rig.workspace.reach) - here, rig.limits.step_m)


@dataclass
class Hop(_ByHand):
    """`lift` or `lower` the tool where it is, or `park` it where it hides least. A robot with no lift backs off."""

    kind: str

    def run(self) -> None:
        calibration, seen = self.bench.calibration, self._look()
        if not calibration.lifts:
            if self.kind != "park":
                raise CommandError("This robot cannot lift its tool; jog it, or press Back off.")
            park(self.bench.robot, calibration, self.stops)
            return
        here = seen.arm.tip_table[:2].clip(*calibration.workspace.reach)
        if self.kind == "lower":
            scene = Scene(calibration, seen)
            if not LandingMap(scene.top, scene.view.visible).allows(here[None])[0]:
                raise CommandError("There is an object under the tool; jog to a clear place before lowering it.")
        x_m, y_m = here.tolist()
        self._do(calibration.park if self.kind == "park" else Travel(x_m, y_m, lower=self.kind == "lower"), seen)
