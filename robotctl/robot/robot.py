"""The one interface to every arm."""

import math
import threading
from types import TracebackType
from typing import Self

from robotctl.arrays import Array
from robotctl.errors import CommandError, check_seed
from robotctl.plugins import load_plugin
from robotctl.robot.clock import Clock, VirtualClock, WallClock
from robotctl.robot.driver import Capabilities, Driver, SceneKind
from robotctl.robot.envelope import Envelope, Motion
from robotctl.robot.messages import Command, Move, Observation, Outcome, Sent, Travel
from robotctl.robot.rig import Rig, RigSource, load_rig

SETTLE_TIMEOUT_S = 1.0
STREAM_PERIOD_S = 1 / 30


class Robot:
    """A driver inside the safety envelope. Use it in a `with` block, so that leaving stops the arm.

    Commands return at once, and each replaces the one in progress. On a virtual clock the arm
    advances only inside `wait` and `observe`.
    """

    def __init__(self, driver: Driver) -> None:
        self.rig, self.clock, self.capabilities = driver.rig, driver.clock, driver.capabilities
        self._driver = driver
        self._envelope = Envelope(driver.rig, driver.tick_s)
        self._changed = threading.Condition()
        self._motion: Motion | None = None
        self._setpoint: Array | None = None
        self._outcome, self._peak_force_n = Outcome.DONE, 0.0
        self._failure: Exception | None = None
        self._closed = False
        self.stops = 0
        """How often `stop` has been called, so that a loop can heed one that comes between its commands."""
        if self.clock.runs_alone:
            threading.Thread(target=self._pump, name="robotctl-motion", daemon=True).start()

    def move(self, dx_m: float, dy_m: float) -> Sent:
        """Slide the tool in the table frame."""
        return self.send(Move(dx_m, dy_m))

    def travel(self, x_m: float, y_m: float, lower: bool = True) -> Sent:
        """Lift, travel and, if `lower`, land. A landing that meets resistance goes back up."""
        return self.send(Travel(x_m, y_m, lower))

    def send(self, command: Command) -> Sent:
        """Start a command, and return it as bounded. A refused command stops the arm."""
        with self._changed:
            self._check_alive()
            self._halt()
            if isinstance(command, Travel) and not self.capabilities.lift:
                raise CommandError("This robot cannot lift its tool; use moves.")
            tip_table = self._driver.read().tip_table
            sent = self._envelope.admit(command, tip_table)
            self._motion = self._envelope.motion(sent.command, tip_table)
            self._outcome, self._peak_force_n = Outcome.MOVING, 0.0
            self._advance(None)
            self._changed.notify_all()
            return sent

    def stop(self) -> None:
        """Halt the command in progress. Any thread may call this."""
        with self._changed:
            self.stops += 1
            self._halt()

    def wait(self, timeout_s: float = math.inf) -> Outcome:
        """Let the command run until it ends, or for at most `timeout_s` on the robot's clock."""
        deadline_s = self.clock.now() + timeout_s
        while self._motion is not None and self.clock.now() < deadline_s:
            if self.clock.runs_alone:
                self.clock.sleep(self._driver.tick_s)
            else:
                self._tick()
        self._check_alive()
        return self._outcome

    def observe(self, settled: bool = True) -> Observation:
        """Take a frame and read the arm: once all is at rest, or else as the next frame of a stream."""
        self.wait(math.inf if settled else STREAM_PERIOD_S)
        for _ in range(round(SETTLE_TIMEOUT_S / self._driver.tick_s) if settled else 0):
            with self._changed:
                if self._driver.at_rest():
                    break
                if self.capabilities.simulated and self._motion is None:  # Its time passes only in ticks.
                    self._driver.servo(self._driver.read().tip_table if self._setpoint is None else self._setpoint)
            self.clock.sleep(self._driver.tick_s)
        # A slow camera must not hold up setpoints or a stop, so this is outside the lock.
        frame, frame_time_s = self._driver.capture()
        with self._changed:
            contact = self._peak_force_n >= self.rig.limits.contact_force_n
            arm = self._driver.read()
            return Observation(frame, arm, contact, self._outcome, frame_time_s, self.clock.now())

    def new_scene(self, seed: int, kind: SceneKind = "test") -> None:
        """Simulated robots only: send the arm home and lay out objects."""
        check_seed(seed)
        with self._changed:
            self._check_alive()
            self._halt()
            self._driver.new_scene(seed, kind)
            self._setpoint, self._outcome, self._peak_force_n = None, Outcome.DONE, 0.0

    def close(self) -> None:
        with self._changed:
            if self._closed:
                return
            self._closed = True
            try:
                self._finish(Outcome.STOPPED)
            finally:
                self._driver.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self.close()

    def _halt(self) -> None:
        if self._motion is not None:
            self._finish(Outcome.STOPPED)

    def _check_alive(self) -> None:
        if self._failure is not None:
            raise CommandError(f"The arm's driver failed ({self._failure}); fix that and connect again.")
        if self._closed:
            raise CommandError("This robot is closed; connect again.")

    def _pump(self) -> None:
        while not self._closed:
            with self._changed:
                self._changed.wait_for(lambda: self._motion is not None or self._closed)
            self._tick()

    def _tick(self) -> None:
        started_s = self.clock.now()
        with self._changed:
            if self._motion is None or self._setpoint is None:
                return
            try:
                force_n = self._driver.servo(self._setpoint)
            except Exception as error:
                self._failure = error
                self._finish(Outcome.STOPPED)
                return
            self._peak_force_n = max(self._peak_force_n, force_n)
            self._advance(force_n)
        # Each tick is timed from its own start, so a stall is never made up in a burst.
        self.clock.sleep(self._driver.tick_s - (self.clock.now() - started_s))

    def _advance(self, force_n: float | None) -> None:
        assert self._motion is not None
        try:
            self._setpoint = next(self._motion) if force_n is None else self._motion.send(force_n)
        except StopIteration as end:
            self._motion, self._outcome = None, end.value

    def _finish(self, outcome: Outcome) -> None:
        self._motion, self._setpoint, self._outcome = None, None, outcome
        self._changed.notify_all()
        self._driver.hold()


def capabilities_of(rig: Rig) -> Capabilities:
    """What a rig's robot can do, without connecting to it."""
    return load_plugin("robots", rig.driver).capabilities


def connect(robot: RigSource = "sim", *, seed: int = 0, scene: SceneKind = "test", clock: Clock | None = None) -> Robot:
    """Open a robot without moving it. A simulated one starts with the scene of `seed`."""
    check_seed(seed)
    rig = load_rig(robot)
    simulated = capabilities_of(rig).simulated
    clock = clock or (VirtualClock() if simulated else WallClock())
    opened = Robot(load_plugin("robots", rig.driver)(rig, clock))
    if simulated:
        try:
            opened.new_scene(seed, scene)
        except BaseException:
            opened.close()
            raise
    return opened
