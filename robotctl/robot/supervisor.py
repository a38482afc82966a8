"""Feeds a driver its setpoints, a tick at a time, and stops the arm for every reason that there is."""

import logging
import math
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from robotctl.arrays import Array
from robotctl.errors import ArmFault, CameraError, CommandError, LinkError, RobotctlError
from robotctl.robot.driver import Driver, SceneKind
from robotctl.robot.envelope import Envelope, Motion
from robotctl.robot.messages import ArmState, Command, Jog, Observation, Outcome, Sent, Travel

SIM_SETTLE_TIMEOUT_S, SETTLE_TIMEOUT_S = 1.0, 5.0
CHECK_PERIOD_S = 0.1
"""How often a still arm is asked whether all is well."""
MAX_REST_S = 1800.0
FIRST_PACES = (0.4, 0.7)
"""The share of its speeds that a real arm has for the first commands after connecting or a reset."""

log = logging.getLogger(__name__)


class Supervisor:
    """Makes every call to the driver but `capture`, one at a time."""

    def __init__(self, driver: Driver) -> None:
        self._driver, self._clock = driver, driver.clock
        self._changed = threading.Condition()
        self.stops = 0
        self.outcome = Outcome.DONE
        self.failure: RobotctlError | None = None
        """What has latched."""
        self._interruption: RobotctlError | None = None
        """What cut the latest command short without latching, until its sender has been told."""
        self._plan: Callable[[], Motion] | None = None
        """Makes the motion of a command that waits for the motors to cool."""
        self._motion: Motion | None = None
        self._setpoint: Array | None = None
        self._peak_force_n, self._began_s, self._began_at_stops = 0.0, 0.0, 0
        self._expires_s = math.inf
        self._is_settling = False
        """From the end of a motion until rest. A driver may close the last millimetres meanwhile."""
        self._hold_is_due = self._closed = False
        self._start_slow()
        driver.is_overtaken = lambda: self._hold_is_due or self._clock.now() > self._expires_s
        if self._clock.runs_alone:
            threading.Thread(target=self._pump, name="robotctl-motion", daemon=True).start()

    @property
    def resting(self) -> bool:
        return self._plan is not None

    def start(self, command: Command, stops: int | None) -> Sent:
        with self._starting(stops) as tip_table:
            if isinstance(command, Travel) and not self._driver.capabilities.lift:
                raise CommandError("This robot cannot lift its tool; use moves.")
            envelope = Envelope(self._driver.rig, self._driver.tick_s, self._paces[0] if self._paces else 1.0)
            sent = envelope.admit(command, tip_table)
            del self._paces[:1]

            def after_rest() -> Motion:
                rested_table = self._driver.read().tip_table
                return envelope.motion(envelope.admit(sent.command, rested_table).command, rested_table)

            with self.heeding():
                if self._driver.needs_rest():
                    log.warning("The motors are hot. The arm rests, and goes on when they have cooled.")
                    self._plan = after_rest
                else:
                    self._motion = envelope.motion(sent.command, tip_table)
            return sent

    def jog(self, jog: Jog, confined: bool, stops: int | None) -> Jog:
        with self._starting(stops) as tip_table:
            with self.heeding():
                is_hot = self._driver.needs_rest()
            if is_hot:
                raise CommandError("The motors are hot; let them cool for a few minutes.")
            envelope = Envelope(self._driver.rig, self._driver.tick_s)
            jog = envelope.admit_jog(jog, tip_table, confined)
            self._motion = envelope.jog_motion(jog, tip_table)
            return jog

    def stop(self, latch: str | None = None) -> None:
        """No setpoint goes out after this. If the driver is busy, the arm is held as soon as it is free."""
        if latch is not None:
            self.failure = self.failure or ArmFault(latch)
        self.stops += 1
        self._hold_is_due, self._interruption = True, None
        if self._changed.acquire(timeout=2 * self._driver.tick_s):
            try:
                self._heed_stop()
            finally:
                self._changed.release()

    def halt(self) -> None:
        """End the command in progress, if there is one."""
        with self._changed:
            if self.outcome is Outcome.MOVING:
                self._hold()

    def allow_until(self, expires_s: float) -> None:
        """Let the arm move until this time on its clock, and no longer. A motion that has run out stays stopped."""
        if self.outcome is not Outcome.MOVING or self._clock.now() <= self._expires_s:
            self._expires_s = expires_s if self._expires_s == math.inf else max(self._expires_s, expires_s)

    def reset(self) -> None:
        with self._changed:
            self.check_open()
            self.halt()
            stops, self._interruption = self.stops, None
            try:
                with self.heeding():
                    self._driver.reset()
                    with suppress(CameraError):  # That one clears by itself.
                        self._driver.check()
            except ArmFault as remaining:
                self.failure = remaining
                raise
            if self.stops == stops:
                self.failure = None
            self._start_slow()
            self._raise_failure()

    def wait(self, timeout_s: float) -> Outcome:
        if self._clock.runs_alone:
            if self.outcome is Outcome.MOVING:
                with self._changed:
                    patience_s = min(timeout_s, threading.TIMEOUT_MAX)
                    self._changed.wait_for(lambda: self.outcome is not Outcome.MOVING, patience_s)
        else:
            deadline_s = self._clock.now() + timeout_s
            while self.outcome is Outcome.MOVING and self._clock.now() < deadline_s:
                self._tick()
        self._raise_trouble()
        return self.outcome

    def settle(self) -> None:
        """Return when the arm has come to rest, and in a simulator the objects too."""
        simulated = self._driver.capabilities.simulated
        for _ in range(round((SIM_SETTLE_TIMEOUT_S if simulated else SETTLE_TIMEOUT_S) / self._driver.tick_s)):
            with self._changed:
                self._heed_stop()
                self._raise_trouble()
                with self.heeding():
                    self._driver.check()
                    if self._is_settling:
                        self._check_deadline()
                    if self._driver.at_rest():
                        self._is_settling = False
                        return
                    if simulated and self._motion is None:  # Its time passes only in ticks.
                        self._driver.servo(self._driver.read().tip_table if self._setpoint is None else self._setpoint)
            self._clock.sleep(self._driver.tick_s)
        if not simulated:
            with self.heeding():
                raise ArmFault(f"The arm still moves {SETTLE_TIMEOUT_S:.0f} s after its command; check it, and reset.")

    def describe(self, frame: Array, frame_time_s: float, last_known: ArmState | None = None) -> Observation:
        """Put a frame together with how the arm stands. Given `last_known`, that serves for an arm that is lost."""
        with self._changed:
            self.check_open()
            try:
                with self.heeding():
                    arm = self._driver.read()
            except RobotctlError:
                if last_known is None:
                    raise
                arm = last_known
            contact = self._peak_force_n >= self._driver.rig.limits.contact_force_n
            return Observation(frame, arm, contact, self.outcome, frame_time_s, self._clock.now())

    def new_scene(self, seed: int, kind: SceneKind) -> None:
        with self._changed:
            self._raise_failure()
            self.halt()
            self._driver.new_scene(seed, kind)
            self._setpoint, self.outcome, self._peak_force_n, self._interruption = None, Outcome.DONE, 0.0, None

    def close(self) -> bool:
        """Hold the arm for good. Return False if that had been done."""
        with self._changed:
            if self._closed:
                return False
            self._closed = True
            self._hold()
            return True

    def check_open(self) -> None:
        if self._closed:
            raise CommandError("This robot is closed; connect again.")

    @contextmanager
    def heeding(self) -> Iterator[None]:
        """Stop the arm if a call to the driver fails, and latch the cause unless it can pass by itself."""
        try:
            yield
        except (CameraError, LinkError) as error:
            with self._changed:
                if self.outcome is Outcome.MOVING:
                    self._interruption = error
                if self.outcome is Outcome.MOVING or isinstance(error, LinkError):
                    self._hold()
            raise
        except Exception as error:
            failure = error if isinstance(error, ArmFault) else _driver_failure(error)
            with self._changed:
                if self.failure is None and not self._closed:
                    self.failure = failure
                    self._hold()
            raise failure from (None if failure is error else error)

    @contextmanager
    def _starting(self, stops: int | None) -> Iterator[Array]:
        """Halt, check, and give the tip's position. The block sets up a motion, which then begins."""
        stops = self.stops if stops is None else stops
        with self._changed:
            self._heed_stop()
            self.halt()
            self._raise_trouble()
            with self.heeding():
                self._driver.check()
                tip_table = self._driver.read().tip_table
            yield tip_table
            self.outcome, self._peak_force_n = Outcome.MOVING, 0.0
            self._began_s, self._began_at_stops = self._clock.now(), stops
            self._advance(None)
            self._heed_stop()
            self._changed.notify_all()

    def _start_slow(self) -> None:
        self._paces = [] if self._driver.capabilities.simulated else list(FIRST_PACES)

    def _raise_failure(self) -> None:
        if (failure := self.failure) is not None:
            raise type(failure)(str(failure)) from failure.__cause__
        self.check_open()

    def _raise_trouble(self) -> None:
        self._raise_failure()
        interruption, self._interruption = self._interruption, None
        if interruption is not None:
            raise interruption

    def _check_deadline(self) -> None:
        if self._clock.now() > self._expires_s:
            raise LinkError(
                "The arm was stopped because its client fell silent. Check the link, "
                "and stay in `wait` or `observe` while the arm moves."
            )

    def _heed_stop(self) -> None:
        is_cancelled = self.outcome is Outcome.MOVING and (self.stops != self._began_at_stops or self.failure)
        if (self._hold_is_due or is_cancelled) and not self._closed:
            self._hold()

    def _hold(self) -> None:
        self._hold_is_due = self._is_settling = False
        self._plan = self._motion = self._setpoint = None
        try:
            self._driver.hold()
        except Exception as error:
            self.failure = self.failure or (error if isinstance(error, ArmFault) else _driver_failure(error))
        if self.outcome is Outcome.MOVING:
            self.outcome = Outcome.STOPPED
        self._changed.notify_all()

    def _pump(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self.outcome is Outcome.MOVING or self._closed, CHECK_PERIOD_S)
                if self._closed:
                    return
            self._tick()

    def _tick(self) -> None:
        started_s = self._clock.now()
        with self._changed, suppress(RobotctlError), self.heeding():
            self._heed_stop()
            if self.failure is None and not self._closed:
                self._driver.check()
            if self.outcome is not Outcome.MOVING:
                return
            if self._plan is not None:
                self._rest(self._plan)
            self._heed_stop()
            if self.outcome is Outcome.MOVING:
                self._check_deadline()
            if self._motion is not None and self._setpoint is not None:
                force_n = self._driver.servo(self._setpoint)
                self._peak_force_n = max(self._peak_force_n, force_n)
                self._check_deadline()
                self._heed_stop()
                self._advance(force_n)
        # Each tick is timed from its own start, so a stall is never made up in a burst.
        self._clock.sleep((CHECK_PERIOD_S if self.resting else self._driver.tick_s) - (self._clock.now() - started_s))

    def _rest(self, plan: Callable[[], Motion]) -> None:
        if not self._driver.needs_rest():
            self._plan, self._motion = None, plan()
            self._advance(None)
        elif self._clock.now() - self._began_s > MAX_REST_S:
            raise ArmFault(f"The motors have not cooled in {MAX_REST_S / 60:.0f} minutes; switch the arm off a while.")

    def _advance(self, force_n: float | None) -> None:
        if self._motion is None:
            return
        try:
            self._setpoint = next(self._motion) if force_n is None else self._motion.send(force_n)
        except StopIteration as end:
            self._motion, self._is_settling, self.outcome = None, True, end.value
            self._changed.notify_all()


def _driver_failure(error: Exception) -> CommandError:
    return CommandError(f"The arm's driver failed ({error}); fix that, and reset the arm or connect again.")
