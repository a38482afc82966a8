"""The one interface to every arm."""

import atexit
import math
import threading
from collections.abc import Callable
from types import TracebackType
from typing import Self

from robotctl.arrays import Array
from robotctl.errors import CameraError, CommandError, check_seed
from robotctl.plugins import load_plugin
from robotctl.robot.bringup import why_not_brought_up
from robotctl.robot.clock import Clock, VirtualClock, WallClock
from robotctl.robot.driver import Capabilities, Driver, SceneKind
from robotctl.robot.messages import Command, Jog, Move, Observation, Outcome, Sent, Travel
from robotctl.robot.rig import Rig, RigSource, load_rig, transport_for
from robotctl.robot.supervisor import Supervisor

STREAM_PERIOD_S = 1 / 30
CAPTURE_ATTEMPTS = 8
"""Twice the frames that Video4Linux queues."""


class Robot:
    """A driver inside the safety envelope. Use it in a `with` block, so that leaving stops the arm.

    Commands return at once, and each replaces the one in progress. On a virtual clock the arm
    advances only inside `wait` and `observe`. `stop`, `watch` and the properties may be used from any thread.
    """

    driver: Driver | None = None
    """None for a robot behind a server."""

    def __init__(self, driver: Driver, unready: str | None = None) -> None:
        self.rig, self.clock, self.capabilities = driver.rig, driver.clock, driver.capabilities
        self.unready = unready
        """Why this arm takes nothing but jogs, if it has not been brought up."""
        self.driver = self._driver = driver
        self.supervisor = Supervisor(driver)
        # A slow camera must hold up neither setpoints nor a stop, so it has locks of its own.
        self._camera = threading.RLock()
        self._stream = self._camera if type(driver).latest is Driver.latest else threading.RLock()
        self._streamed_s = -math.inf
        self._newest: Observation | None = None
        self._newest_until_s = -math.inf
        self._observing = False
        if self.clock.runs_alone:
            atexit.register(self.close)

    @property
    def stops(self) -> int:
        """How often `stop` has been called, so that a loop can heed one that comes between its commands."""
        return self.supervisor.stops

    @property
    def fault(self) -> str | None:
        """The latched cause, if there is one. Until `reset`, commands, `wait` and `observe` raise it."""
        return None if (failure := self.supervisor.failure) is None else str(failure)

    @property
    def resting(self) -> bool:
        """Whether the latest command is waiting for hot motors to cool."""
        return self.supervisor.resting

    def move(self, dx_m: float, dy_m: float) -> Sent:
        """Slide the tool in the table frame."""
        return self.send(Move(dx_m, dy_m))

    def travel(self, x_m: float, y_m: float, lower: bool = True) -> Sent:
        """Lift, travel and, if `lower`, land. A landing that meets resistance goes back up."""
        return self.send(Travel(x_m, y_m, lower))

    def send(self, command: Command, stops: int | None = None) -> Sent:
        """Start a command, and return it as bounded. A refused command stops the arm.

        Give `stops` as it was when the command was decided, and a stop since then cancels the command too.
        """
        if self.unready is not None:
            self.supervisor.halt()
            raise CommandError(self.unready)
        return self.supervisor.start(command, stops)

    def jog(self, dx_m: float, dy_m: float, dz_m: float, stops: int | None = None) -> Jog:
        """Start a short, slow step that gives way on contact, and return it as bounded.

        Before bring-up nothing is known of the table, so only its length is bounded.
        """
        return self.supervisor.jog(Jog(dx_m, dy_m, dz_m), confined=self.unready is None, stops=stops)

    def stop(self) -> None:
        """Halt the command in progress."""
        self.supervisor.stop()

    def reset(self) -> None:
        """Clear a latched fault, without moving. It is for a person to ask for this, having seen to the cause."""
        self.supervisor.reset()

    def wait(self, timeout_s: float = math.inf) -> Outcome:
        """Let the command run until it ends, or for at most `timeout_s` on the robot's clock."""
        return self.supervisor.wait(timeout_s)

    def observe(self, settled: bool = True) -> Observation:
        """Take a frame and read the arm: once all is at rest, or else as the next frame of a stream."""
        self._observing = True
        try:
            self.wait(math.inf if settled else STREAM_PERIOD_S)
            if settled:
                self.supervisor.settle()
            with self._camera:
                frame, self._streamed_s = self._frame_after(self.clock.now()) if settled else self._next_frame()
                return self._keep(self.supervisor.describe(frame, self._streamed_s))
        finally:
            self._observing = False

    def watch(self) -> Observation:
        """The newest frame, with its `age_s`. It neither disturbs nor advances a command, and works in a fault."""
        newest = self._newest
        # On virtual time a picture takes time of its own, so a loop that takes pictures is left to take them all.
        if newest is not None and self._observing and not self.clock.runs_alone:
            return newest
        with self._stream:
            newest = self._newest
            if newest is not None and self.clock.now() <= self._newest_until_s:
                return self.supervisor.describe(newest.frame, newest.frame_time_s, newest.arm)
            last_known = None if newest is None else newest.arm
            return self._keep(self.supervisor.describe(*self._take(self._driver.latest), last_known))

    def new_scene(self, seed: int, kind: SceneKind = "test") -> None:
        """Simulated robots only: send the arm home and lay out objects."""
        check_seed(seed)
        with self._camera:
            self.supervisor.new_scene(seed, kind)
            self._newest_until_s = -math.inf

    def close(self) -> None:
        atexit.unregister(self.close)
        if self.supervisor.close():
            with self._camera, self._stream:
                self._driver.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self.close()

    def _take(self, camera: Callable[[], tuple[Array, float]]) -> tuple[Array, float]:
        self.supervisor.check_open()
        with self.supervisor.heeding():
            return camera()

    def _frame_after(self, since_s: float) -> tuple[Array, float]:
        for _ in range(CAPTURE_ATTEMPTS):
            if (shot := self._take(self._driver.capture))[1] >= since_s:
                return shot
        raise CameraError("The camera gives only frames from before the arm came to rest; reconnect it.")

    def _next_frame(self) -> tuple[Array, float]:
        shot = self._take(self._driver.latest)
        is_repeat = self.clock.runs_alone and shot[1] <= self._streamed_s
        return self._take(self._driver.capture) if is_repeat else shot

    def _keep(self, seen: Observation) -> Observation:
        self._newest = seen
        self._newest_until_s = seen.arm_time_s + (STREAM_PERIOD_S / 2 if self.clock.runs_alone else 0.0)
        return seen


def capabilities_of(rig: Rig) -> Capabilities:
    """What a rig's robot can do, without opening it."""
    if rig.address is not None:
        return transport_for(rig.address).capabilities_at(rig.address)
    return load_plugin("robots", rig.driver).capabilities


def connect(
    robot: RigSource = "sim", *, seed: int = 0, scene: SceneKind | None = "test", clock: Clock | None = None
) -> Robot:
    """Open a robot without moving it. A simulated one starts with the scene of `seed`.

    A served simulator keeps its scene if `scene` is None, or if another client controls it.
    """
    check_seed(seed)
    rig = load_rig(robot)
    if rig.address is not None:
        return transport_for(rig.address).connect(rig, seed, scene, clock)
    simulated = capabilities_of(rig).simulated
    clock = clock or (VirtualClock() if simulated else WallClock())
    unready = None if simulated else why_not_brought_up(rig)
    opened = Robot(load_plugin("robots", rig.driver)(rig, clock), unready)
    if simulated and scene is not None:
        try:
            opened.new_scene(seed, scene)
        except BaseException:
            opened.close()
            raise
    return opened
