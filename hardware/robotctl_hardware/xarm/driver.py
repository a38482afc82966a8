"""The driver. It streams poses in servo mode, each so near to where the arm really is that none is dangerous alone."""

import math
from contextlib import ExitStack, suppress

import numpy as np
from scipy.spatial.transform import Rotation

from robotctl.arrays import Array
from robotctl.errors import ArmFault
from robotctl.robot.clock import Clock
from robotctl.robot.driver import Driver
from robotctl.robot.messages import ArmState
from robotctl.robot.rig import Rig
from robotctl_hardware.cameras import open_camera
from robotctl_hardware.xarm.gauge import Reading, TorqueGauge
from robotctl_hardware.xarm.link import Link, claim_arm
from robotctl_hardware.xarm.settings import XArmSettings

PLANNED_MODE, SERVO_MODE = 0, 1
GO, PAUSED, STOP = 0, 3, 4

LEAD_M, LEAD_RAD = 0.0045, 0.004
"""The most that a setpoint is ahead of the encoders, and so the most that the arm moves after this process dies."""
STEP_M, SEND_PERIOD_S = 0.003, 0.004
"""The controller rushes to each pose. It takes 250 a second, and trips at 1 m/s."""
NEAR_M = 0.012
ATTEMPTS = 75
"""An arm that does not come within `LEAD_M` of a near goal in this many steps is blocked."""
MAX_TILT_RAD = math.radians(15)
CHECK_PERIOD_S = 0.05
REST_S, REST_M = 0.03, 1e-4


class XArmDriver(Driver):
    _tare_n: Array | None

    def __init__(self, rig: Rig, clock: Clock) -> None:
        super().__init__(rig, clock)
        self._settings = rig.driver_options(XArmSettings)
        self._armed = self._under_way = False
        self._checked_s = self._sent_s = -math.inf
        with ExitStack() as undo:
            self._claim = claim_arm(self._settings)
            undo.callback(self._claim.release)
            self._link = Link(self._settings)
            undo.callback(self._link.close)
            self._camera = open_camera(self._settings.camera, clock)
            undo.callback(self._camera.close)
            self._still = self._measure()
            if not self._link.error_code():  # An error is for a person to reset.
                self._arm()
            undo.pop_all()

    def read(self) -> ArmState:
        reading, mount = self._measure(), self.rig.mount
        table_from_tool = Rotation.from_matrix(mount.base_from_table.T) * reading.base_from_tool
        return ArmState(mount.to_table(reading.tip_base), table_from_tool.as_quat(), reading.joints_rad)

    def servo(self, tip_table: Array) -> float:
        if not self._armed:
            raise self._link.fault()
        goal, force_n = self.rig.mount.to_base(tip_table), 0.0
        for attempt in range(ATTEMPTS):
            reading = self._measure_to_send()
            if attempt == 0 and math.dist(goal, reading.tip_base) > NEAR_M:
                goal = _toward(reading.tip_base, goal, self.rig.limits.travel_speed_m_s * self.tick_s)
            force_n = max(force_n, self._force_n(reading))
            base_from_tool = self._more_upright(reading.base_from_tool)
            if self.is_overtaken():
                return force_n
            self._step(reading, goal, base_from_tool)
            if math.dist(goal, self._setpoint_base) < 1e-9:
                return force_n
        self._link.call("set_state", STOP)
        raise ArmFault("The xArm is blocked: it does not follow its setpoints. Free it, then reset.")

    def hold(self) -> None:
        if self._under_way:
            # A controller that refuses this has stopped by itself, and `check` says why.
            with suppress(ArmFault):
                reading = self._measure_to_send()
                self._step(reading, reading.tip_base, reading.base_from_tool)
            self._under_way = False

    def at_rest(self) -> bool:
        reading = self._measure()
        if math.dist(reading.tip_base, self._still.tip_base) > REST_M or self._still.time_s < self._sent_s:
            self._still = reading
        return reading.time_s - self._still.time_s >= REST_S

    def capture(self) -> tuple[Array, float]:
        return self._camera.capture()

    def latest(self) -> tuple[Array, float]:
        return self._camera.latest()

    def check(self) -> None:
        if not self._armed or self._link.is_lost or self.clock.now() - self._checked_s >= CHECK_PERIOD_S:
            self._check_arm()
        self._camera.check()

    def reset(self) -> None:
        self._armed = self._under_way = False
        try:
            self._link.call("set_state", STOP)
        except ArmFault:
            self._link.close()
            self._link = Link(self._settings)
        self._link.call("clean_error")
        self._link.call("clean_warn")
        self._arm()

    def close(self) -> None:
        with suppress(ArmFault):
            self._link.call("set_state", STOP)
        self._link.close()
        self._claim.release()
        self._camera.close()

    def _arm(self) -> None:
        call, settings = self._link.call, self._settings
        call("set_state", STOP)  # This empties the queue. Going on from a pause would run another program's moves.
        call("motion_enable", True)
        call("set_mode", PLANNED_MODE)
        # None of these is saved in the controller. Each stops it, until the state is set again.
        for method, offset in (
            ("set_world_offset", [0] * 6),
            ("set_tcp_offset", [0, 0, 1000 * self.rig.tool.length_m, 0, 0, 0]),
        ):
            call("set_state", GO)
            call(method, offset, wait=False)
        call("set_state", GO)
        call("set_collision_sensitivity", settings.collision_sensitivity)
        call("set_report_tau_or_i", 0)
        if settings.force_from == "sensor":
            call("set_ft_sensor_enable", 1)
        call("set_mode", SERVO_MODE)
        call("set_state", GO)
        self.clock.sleep(0.1)  # As the vendor's examples do after a change of mode.
        reading = self._measure()
        if math.dist(1000 * reading.tip_base, call("get_position")[:3]) > 1000 * STEP_M:
            call("set_state", STOP)
            raise ArmFault("The xArm's encoders disagree with its pose; restart its control box, then reset.")
        self._gauge, self._tare_n, self._setpoint_base = TorqueGauge(reading), None, reading.tip_base
        # The tool keeps its turn about its own axis.
        down = -self.rig.mount.base_from_table[:, 2]
        self._upright = (
            Rotation.align_vectors(down, reading.base_from_tool.apply([0, 0, 1]))[0] * reading.base_from_tool
        )
        self._armed = True
        self._check_arm()

    def _check_arm(self) -> None:
        if self._link.call("get_state") >= PAUSED or not self._armed:
            self._armed = False  # Whoever sets it going again, this driver waits for a reset.
            raise self._link.fault()
        self._checked_s = self.clock.now()

    def _measure(self) -> Reading:
        """From the encoders. `get_position` gives the pose that was planned, which a lagging arm has not reached."""
        joints_rad, _, torques_n_m = self._link.call("get_joint_states")
        pose, count = np.array(self._link.call("get_forward_kinematics", joints_rad)), self._link.joint_count
        if not np.isfinite([*pose, *torques_n_m]).all():
            raise ArmFault("The xArm reports a pose or a torque that is not a number; restart it, then reset.")
        turn = Rotation.from_euler("xyz", pose[3:])
        return Reading(self.clock.now(), pose[:3] / 1000, turn, *np.array([joints_rad, torques_n_m])[:, :count])

    def _more_upright(self, base_from_tool: Rotation) -> Rotation:
        left_rad = (base_from_tool.inv() * self._upright).as_rotvec()
        if math.hypot(*left_rad) <= LEAD_RAD:
            return self._upright
        if (tilt_rad := math.hypot(*left_rad[:2])) > MAX_TILT_RAD:
            raise ArmFault(
                f"The xArm's tool is {math.degrees(tilt_rad):.0f}° from pointing at the table; "
                "point it down with UFactory Studio, then reset."
            )
        return base_from_tool * Rotation.from_rotvec(_toward(np.zeros(3), left_rad, LEAD_RAD))

    def _measure_to_send(self) -> Reading:
        self.clock.sleep(self._sent_s + SEND_PERIOD_S - self.clock.now())
        return self._measure()

    def _step(self, reading: Reading, goal_base: Array, base_from_tool: Rotation) -> None:
        if math.dist(self._setpoint_base, reading.tip_base) > LEAD_M + 0.001:  # The arm was moved by hand.
            self._setpoint_base = reading.tip_base
        self._setpoint_base = _toward(reading.tip_base, _toward(self._setpoint_base, goal_base, STEP_M), LEAD_M)
        self._under_way = True
        self._link.call("set_servo_cartesian", [*1000 * self._setpoint_base, *base_from_tool.as_euler("xyz")])
        self._sent_s = self.clock.now()

    def _force_n(self, reading: Reading) -> float:
        if self._settings.force_from == "torques":
            return max(self._gauge.force_n(reading) - self._settings.torque_margin_n, 0.0)
        force_n = np.array(self._link.call("get_ft_sensor_data")[:3])
        # The sensor drifts, so it is zeroed whenever a command starts where the tool can touch nothing.
        is_aloft = self.rig.mount.to_table(reading.tip_base)[2] > self.rig.tool.travel_height_m - 0.001
        if self._tare_n is None or (is_aloft and reading.time_s - self._sent_s > 10 * self.tick_s):
            self._tare_n = force_n
        return math.dist(force_n, self._tare_n)


def _toward(start: Array, end: Array, limit: float) -> Array:
    return start + (end - start) * (limit / max(math.dist(start, end), limit))
