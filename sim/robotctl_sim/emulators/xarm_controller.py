"""What an xArm's control box does: modes, states, latched errors, and joints that follow their targets."""

import math
from collections import deque

import numpy as np

from robotctl.arrays import Array
from robotctl_sim.emulators import xarm_chain as chain
from robotctl_sim.world import TICK_S

PLANNED, SERVO = 0, 1
MOVING, READY, PAUSED, STOPPED, CHANGED = 1, 2, 3, 4, 5
EMERGENCY_STOP, SERVO_ERROR, KINEMATICS, JOINT_LIMIT, OVERSPEED, COLLISION = 1, 12, 21, 23, 24, 31
MAX_SERVO_STEP_M, MAX_SERVO_TURN_RAD = 0.01, 0.05

# The vendor publishes none of the figures below. They are of a plausible size.
LAG_S = 0.01
COLLISION_N = (math.inf, 120.0, 100.0, 80.0, 60.0, 45.0)
"""By sensitivity."""
FRICTION_N_M = np.array([3.0, 3.0, 2.0, 1.0, 1.0, 0.5])
FRICTION_TURNS_RAD = 0.0005
"""How far a joint must turn for its friction to change sides."""
TORQUE_NOISE = 0.04
"""As a share of the friction."""


class Controller:
    """As after power-up: stopped, with the brakes on. One thread at a time."""

    def __init__(self) -> None:
        self.mode, self.error, self.warning, self.sensitivity = PLANNED, 0, 0, 3
        self.enabled = self.emergency_stop = self.jammed = False
        self.lag_s = LAG_S
        self.flange_from_tcp, self.world_from_base = np.eye(4), np.eye(4)
        self.lines: deque[tuple[Array, float]] = deque()
        """Planned moves: where to, and how fast."""
        self._state, self._force_n = STOPPED, 0.0
        self._friction_n_m, self._rng = np.zeros(6), np.random.default_rng(0)
        self.put(np.zeros(6))

    def put(self, joints_rad: Array) -> None:
        self.joints_rad, self.target_rad, self.speeds_rad_s = joints_rad, joints_rad, np.zeros(6)
        self.lines.clear()

    @property
    def state(self) -> int:
        return MOVING if self._state == READY and self.is_moving else self._state

    @property
    def is_moving(self) -> bool:
        has_goal = self.joints_rad is not self.target_rad or (bool(self.lines) and self._state == READY)
        return has_goal and not self.jammed

    def set_state(self, wanted: int) -> None:
        if wanted == 0:
            self._state = READY if self.enabled and not self.error else STOPPED
        elif wanted != PAUSED:
            self.stop()
        elif self._state == READY:
            self._state = PAUSED

    def stop(self, state: int = STOPPED) -> None:
        self._state = state
        self.put(self.joints_rad)

    def reconfigured(self) -> None:
        """A new mode or setting ends all motion, until the state is set again."""
        self.stop(STOPPED if self.error or not self.enabled else CHANGED)

    def trip(self, error: int) -> None:
        self.error = self.error or error
        self.enabled &= error not in (EMERGENCY_STOP, SERVO_ERROR)
        self.stop()

    def tcp(self, joints_rad: Array) -> Array:
        return self.world_from_base @ chain.frames(joints_rad)[-1] @ self.flange_from_tcp

    def solve(self, tcp: Array) -> Array | None:
        flange = np.linalg.solve(self.world_from_base, tcp) @ np.linalg.inv(self.flange_from_tcp)
        return chain.solve(flange, self.target_rad)

    def head_for(self, tcp: Array) -> None:
        """Take a new target, with no regard for speed or acceleration."""
        before = self.tcp(self.target_rad)
        turn_rad = np.linalg.norm(tcp[:3, :3] - before[:3, :3]) / math.sqrt(2)
        if not (math.dist(tcp[:3, 3], before[:3, 3]) < MAX_SERVO_STEP_M and turn_rad < MAX_SERVO_TURN_RAD):
            self.trip(OVERSPEED)
        elif (joints_rad := self.solve(tcp)) is None:
            self.trip(KINEMATICS)
        elif (joints_rad != joints_rad.clip(*chain.LIMITS_RAD)).any():
            self.trip(JOINT_LIMIT)
        else:
            self.target_rad = joints_rad

    def tick(self, force_n: float) -> None:
        """`force_n` is what the tool met in the tick before."""
        if self.lines and self._state == READY:
            self._follow_line()
        before_rad = self.joints_rad
        if not self.jammed:
            left_rad = (self.target_rad - before_rad) * math.exp(-TICK_S / self.lag_s)
            self.joints_rad = self.target_rad - left_rad if np.abs(left_rad).max() > 1e-6 else self.target_rad
        turned_rad = self.joints_rad - before_rad
        self.speeds_rad_s = turned_rad / TICK_S * self.is_moving
        sliding_n_m = FRICTION_N_M * np.sign(turned_rad)
        self._friction_n_m += (sliding_n_m - self._friction_n_m) * -np.expm1(-np.abs(turned_rad) / FRICTION_TURNS_RAD)
        # An arm that has stopped while pressed against something may still back away from it.
        if force_n > COLLISION_N[self.sensitivity] and force_n > self._force_n + 0.01 and turned_rad.any():
            self.trip(COLLISION)
        self._force_n = force_n

    def torques_n_m(self, tool_length_m: float, force_base: Array) -> Array:
        """As estimated from the motors' currents: the load, under friction and noise."""
        noise_n_m = TORQUE_NOISE * FRICTION_N_M * self._rng.standard_normal(6)
        return chain.holding_torques(self.joints_rad, tool_length_m, force_base) + self._friction_n_m + noise_n_m

    def _follow_line(self) -> None:
        (end, speed_m_s), here = self.lines[0], self.tcp(self.target_rad)
        left_m = math.dist(end[:3, 3], here[:3, 3])
        step_m = min(speed_m_s, 1.0) * TICK_S
        if left_m <= step_m:
            self.lines.popleft()
        self.head_for(here + (end - here) * (step_m / max(left_m, step_m)))
