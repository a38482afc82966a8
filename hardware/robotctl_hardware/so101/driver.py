"""The driver. The servos have no watchdog, so it only ever sends them goals a few millimetres ahead."""

import math
from contextlib import ExitStack, suppress
from typing import Annotated, Any, ClassVar

import numpy as np
from pydantic import StringConstraints
from scipy.spatial.transform import Rotation

from robotctl.arrays import Array
from robotctl.errors import ArmFault, RigError
from robotctl.robot.clock import Clock
from robotctl.robot.driver import Driver
from robotctl.robot.messages import ArmState
from robotctl.robot.rig import Rig, Settings
from robotctl_hardware.cameras import CameraSettings, open_camera
from robotctl_hardware.so101.bus import Bus
from robotctl_hardware.so101.follower import Follower, Habits
from robotctl_hardware.so101.kinematics import Kinematics
from robotctl_hardware.so101.lerobot import find_calibration, load_joints
from robotctl_hardware.so101.servos import RESTART, Reading, Servos

MAX_SPEED_M_S = 0.06
"""The servos lag by about 50 ms, which is the way that they still have to go if this process dies."""
JAW_GAP_RAD = 0.02
HOT_C, COOL_C = 60, 52
"""The servos cut out at 70°C, which drops the arm."""
FRESH_S, UNATTENDED_S = 0.004, 0.25
REST_S, REST_M, CLOSE_ENOUGH_M, TRIMMING_S = 0.04, 0.0004, 0.001, 0.4
BLOCKED_M = 0.015
STRAINS, STRAIN_S, FREED_M = 3, 0.4, 0.015
"""So many strains, each of at most this long, without getting this far, also mean that the arm is blocked."""
JUMP_RAD, FASTEST_RAD_S = 0.15, 6.0

Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]


class So101Settings(Settings):
    port: Text
    calibration: Text | None = None
    """LeRobot's id for the arm, or the path of its calibration file."""
    camera: CameraSettings = CameraSettings()


class So101Driver(Driver):
    _highest_m: float
    _still_base: Array
    rig_defaults: ClassVar[dict[str, dict[str, Any]]] = {
        "tool": {"radius_m": 0.009, "length_m": 0.1044, "push_height_m": 0.009, "travel_height_m": 0.05},
        "limits": {
            "push_speed_m_s": 0.06,
            "travel_speed_m_s": 0.06,
            "landing_speed_m_s": 0.05,
            "acceleration_m_s2": 0.6,
            "contact_force_n": 1.5,
            "force_n": 12,
        },
    }

    def __init__(self, rig: Rig, clock: Clock) -> None:
        super().__init__(rig, clock)
        self._settings = settings = rig.driver_options(So101Settings)
        for key in ("push_speed_m_s", "travel_speed_m_s", "landing_speed_m_s"):
            if getattr(rig.limits, key) > MAX_SPEED_M_S:
                raise RigError(f"An SO-101 cannot stop in time from limits.{key}; give at most {MAX_SPEED_M_S}.")
        self._follower: Follower | None = None
        self._habits, self._is_hot = Habits(), False
        self._strains_s: list[float] = []
        self._strained_base = np.zeros(3)
        self._joints = load_joints(find_calibration(settings.calibration, rig.path))
        with ExitStack() as undo:
            self._servos = Servos(Bus(settings.port, clock), self._joints)
            undo.callback(self._servos.close)
            self._take_stock()
            self._camera = open_camera(settings.camera, clock)
            undo.pop_all()
        self._kinematics = Kinematics(rig.tool.length_m, self._servos.limits_rad[:, :5])

    def read(self) -> ArmState:
        joints_rad, mount = self._poll().joints_rad[:5], self.rig.mount
        table_from_tool = Rotation.from_matrix(mount.base_from_table.T) * Kinematics.base_from_tool(joints_rad)
        return ArmState(mount.to_table(self._kinematics.tip(joints_rad)), table_from_tool.as_quat(), joints_rad)

    def servo(self, tip_table: Array) -> float:
        follower = self._follower = self._follower or self._set_off()
        self._target_base, self._highest_m = self.rig.mount.to_base(tip_table), max(self._highest_m, tip_table[2])
        self._is_aloft = abs(tip_table[2] - self.rig.tool.travel_height_m) < 0.002
        self._is_clear = self._is_aloft or (
            tip_table[2] > self._highest_m - 1e-5 and not self.rig.is_lowered(tip_table)
        )
        self._step(follower)
        self._under_way_s = self.clock.now()
        return follower.force_n

    def hold(self) -> None:
        """Without a good reading nothing is sent: the last goals are near, and any others might not be."""
        if (follower := self._follower) is not None:
            try:
                follower.halt(self._poll())
                self._servos.aim_surely(follower.goals_rad)
            finally:
                self._follower = None

    def at_rest(self) -> bool:
        """While it is asked this, the arm closes in on its last setpoint."""
        now_s, tip_base = self.clock.now(), self._kinematics.tip(self._poll().joints_rad)
        if math.dist(tip_base, self._still_base) > REST_M:
            self._still_base, self._still_s = tip_base, now_s
        is_still = now_s - self._still_s >= REST_S
        if (follower := self._follower) is None:
            return is_still
        if follower.has_arrived and is_still and math.dist(tip_base, self._target_base) < CLOSE_ENOUGH_M:
            self._follower = None
            return True
        is_resisted = follower.force_n >= self.rig.limits.contact_force_n
        if follower.has_arrived and (is_resisted or now_s - self._under_way_s > TRIMMING_S):
            self.hold()
        else:
            self._step(follower)
            self._under_way_s = self._under_way_s if follower.has_arrived else now_s
        return False

    def capture(self) -> tuple[Array, float]:
        return self._camera.capture()

    def latest(self) -> tuple[Array, float]:
        return self._camera.latest()

    def check(self) -> None:
        reading = self._poll()
        if reading.complaint is not None:
            raise ArmFault(f"The SO-101's {reading.complaint}. See to that, {RESTART}.")
        for servo in np.flatnonzero(~reading.powered) if self._is_engaged else ():
            raise ArmFault(f"The SO-101's {self._servos.names[servo]} has gone limp; check the supply, then reset.")
        if self._follower is not None and self.clock.now() - self._stepped_s > UNATTENDED_S:
            self.hold()
        self._camera.check()

    def reset(self) -> None:
        self._follower, self._strains_s = None, []
        self._servos.close()
        self._servos = Servos(Bus(self._settings.port, self.clock), self._joints)
        self._take_stock()

    def needs_rest(self) -> bool:
        was_hot, self._is_hot = self._is_hot, self._poll().hottest_c >= (COOL_C if self._is_hot else HOT_C)
        if self._is_hot and not was_hot and self._is_engaged:  # Motors that still lean on their gears cool slowly.
            self._follower = self._follower or self._set_off()
            self.hold()
        return self._is_hot

    def close(self) -> None:
        """The servos stay powered, since a limp arm would fall."""
        with suppress(ArmFault):
            self.hold()
        self._servos.close()
        self._camera.close()

    def _take_stock(self) -> None:
        self._servos.verify()
        self._reading, self._read_s, self._is_engaged = self._servos.read(), self.clock.now(), False
        self._still_base, self._still_s = np.zeros(3), self._read_s

    def _poll(self) -> Reading:
        if self.clock.now() - self._read_s >= FRESH_S:
            reading = self._servos.read()
            moved_rad = abs(reading.joints_rad - self._reading.joints_rad)
            if self._follower and moved_rad.max() > JUMP_RAD + FASTEST_RAD_S * (self.clock.now() - self._read_s):
                self._follower = None
                raise ArmFault(
                    f"The reading of {self._servos.names[moved_rad.argmax()]} jumped by "
                    f"{math.degrees(moved_rad.max()):.0f}°; {RESTART}."
                )
            self._reading, self._read_s = reading, self.clock.now()
        return self._reading

    def _set_off(self) -> Follower:
        was_limp = not self._servos.engage().powered.any()
        self._reading, self._read_s, self._is_engaged = self._servos.read(), self.clock.now(), True
        self._stepped_s = self._read_s
        self._highest_m = self.rig.mount.to_table(self._kinematics.tip(self._reading.joints_rad))[2]
        closed_rad = self._servos.limits_rad[0, 5] + JAW_GAP_RAD
        follower = Follower(self._kinematics, closed_rad, self._reading, self._habits)
        if was_limp:
            follower.take_weight()
        return follower

    def _step(self, follower: Follower) -> None:
        reading, now_s = self._poll(), self.clock.now()
        elapsed_s, self._stepped_s = min(now_s - self._stepped_s, 4 * self.tick_s), now_s
        follower.feel(reading, elapsed_s, self._is_clear)
        self._check_free(follower, self._kinematics.tip(reading.joints_rad), now_s)
        follower.advance(self._target_base, 1.1 * MAX_SPEED_M_S * self.tick_s, self.tick_s)
        if not self.is_overtaken():
            self._servos.aim(follower.goals_rad)

    def _check_free(self, follower: Follower, tip_base: Array, now_s: float) -> None:
        """A push may meet resistance and give way. An arm that is held back, or gets nowhere again, is blocked."""
        if not self._strains_s or math.dist(tip_base, self._strained_base) > FREED_M:
            self._strains_s, self._strained_base = [], tip_base
        if is_strained := follower.force_n >= self.rig.limits.force_n / 3:
            follower.ease_off()
            if not self._strains_s or now_s - self._strains_s[-1] > STRAIN_S:
                self._strains_s.append(now_s)
        if follower.behind_m > BLOCKED_M or len(self._strains_s) >= STRAINS or (is_strained and self._is_aloft):
            raise ArmFault("The SO-101 is blocked: it does not follow its setpoints. Free it, then reset.")
