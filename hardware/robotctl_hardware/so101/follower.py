"""Making soft servos follow a path, and feeling through them what is in the way.

An STS3215 gives its motor a duty in proportion to its error, so it sags under the arm's weight, sticks, and lags.
The goals that it is sent make up for the first two, by a model and by a slow integral of what the model misses.
The constants are those that Rhoban's BAM project identified on the 7.4 V servo, scaled by the supply.
"""

import math
from dataclasses import dataclass, field

import numpy as np

from robotctl.arrays import Array
from robotctl.errors import ArmFault
from robotctl_hardware.so101.kinematics import DOWN_RAD, Kinematics
from robotctl_hardware.so101.servos import P_GAIN, Reading

DUTY_PER_RAD = 0.166 * P_GAIN
FRICTION_N_M, FRICTION_SHARE = 0.05, 0.2
"""Of the gears: when idle, and as a share of the load."""
DOUBT_N_M, DOUBT_SHARE = 0.08, 0.25
"""A torque within this much of the model's is not called a force."""
TRIM_PER_S, MAX_TRIM_RAD = 6.0, 0.08
REVERSAL_RAD, LEANING_S = 0.004, 0.08
LEARNING_PER_S, SOFTNESS = 3.0, (0.4, 2.5)
FORCE_SMOOTHING_S = 0.04
JOINT_SPEED_RAD_S, TURN_SPEED_RAD_S = 2.5, 1.0
"""The fastest that any joint is sent, and the speed at which the gripper is pointed down, straightened and closed."""
FLIP_RAD = 0.3
"""A posture this far from the last is another solution for the same tip."""
FREE_M = 0.002
_PITCH_STEPS = np.linspace(-1, 1, 41)


@dataclass
class Habits:
    """What one motion hands to the next."""

    ways: Array = field(default_factory=lambda: np.zeros(6))
    """Which way each joint last went, from -1 to 1."""
    softness: float = 1.0
    """The duty that this arm needs to carry itself, over the model's. Servos differ, and a wrist may hold a camera."""


class Follower:
    """One motion, from where the arm stands to its next rest. Arrays have an entry for each of the six servos."""

    def __init__(self, kinematics: Kinematics, closed_rad: float, reading: Reading, habits: Habits) -> None:
        self._kinematics, self._closed_rad, self._habits = kinematics, closed_rad, habits
        # Above 9 V these must be the 12 V servos, which have other motors.
        torque, speed = (0.53, 0.39) if reading.volts > 9 else (0.47, 0.76)
        self._n_m_per_duty, self._free_rad_s = torque * max(reading.volts, 4), speed * max(reading.volts, 4)
        self._path_rad = self._expected_rad = np.append(reading.joints_rad[:5], reading.goals_rad[5])
        pull_rad = reading.goals_rad - self._path_rad - self._allowance_rad()
        self._trim_rad = self._free_trim_rad = pull_rad.clip(-MAX_TRIM_RAD, MAX_TRIM_RAD)
        self._overrun_rad = kinematics.overrun_rad(self._path_rad[:5]) + 0.01  # A folded arm lies on its stops.
        self.force_n = self.behind_m = 0.0
        self.has_arrived = False
        """Whether the path has got to its target, with the gripper as it should be."""

    @property
    def goals_rad(self) -> Array:
        return self._path_rad + self._allowance_rad() + self._trim_rad

    def take_weight(self) -> None:
        """A limp arm rests on something. Half of its weight cannot lift it, and spares the trim that much."""
        self._trim_rad = self._free_trim_rad = -self._allowance_rad() / 2

    def feel(self, reading: Reading, elapsed_s: float, is_clear: bool) -> None:
        """`is_clear` says that the tool can be resting on nothing, so that the arm may weigh itself."""
        lag_s = 1 / (DUTY_PER_RAD * self._free_rad_s)
        self._expected_rad = self._path_rad + (self._expected_rad - self._path_rad) * math.exp(-elapsed_s / lag_s)
        joints_rad, kinematics = reading.joints_rad, self._kinematics
        self.behind_m = math.dist(kinematics.tip(self._expected_rad), kinematics.tip(joints_rad))
        error_rad = (self._expected_rad - joints_rad) * (1, 1, 1, 1, 1, 0)
        self._trim_rad = (self._trim_rad + error_rad * TRIM_PER_S * elapsed_s).clip(-MAX_TRIM_RAD, MAX_TRIM_RAD)
        if self.has_arrived:  # A joint that has stuck short of its place is leant on, by less than its friction.
            self._habits.ways = (self._habits.ways + error_rad / REVERSAL_RAD * elapsed_s / LEANING_S).clip(-1, 1)

        weight_n_m, friction_n_m = self._burden_n_m(joints_rad)
        needed_n_m = friction_n_m * self._habits.ways - weight_n_m
        drag_n_m = self._n_m_per_duty * reading.speeds_rad_s / self._free_rad_s
        motors_n_m = self._n_m_per_duty * reading.duties - drag_n_m
        if is_clear and not self.has_arrived and self.behind_m < 2 * FREE_M:
            self._learn(motors_n_m @ needed_n_m / (needed_n_m @ needed_n_m + 1e-6), elapsed_s)
        spare_n_m = motors_n_m / self._habits.softness - needed_n_m
        doubt_n_m = DOUBT_N_M + DOUBT_SHARE * (abs(weight_n_m) + abs(drag_n_m) / self._habits.softness)
        force_n = kinematics.force_n(joints_rad, spare_n_m - spare_n_m.clip(-doubt_n_m, doubt_n_m))
        self.force_n = force_n + (self.force_n - force_n) * math.exp(-elapsed_s / FORCE_SMOOTHING_S)
        if self.behind_m < FREE_M and force_n < 0.5:
            self._free_trim_rad = self._trim_rad

    def advance(self, target_base: Array, step_m: float, tick_s: float) -> None:
        """Move the path on by at most one step, however far the target is and however late the call."""
        kinematics, path_rad, turn_rad = self._kinematics, self._path_rad, TURN_SPEED_RAD_S * tick_s
        way = target_base - (tip_base := kinematics.tip(path_rad))
        tip_base = tip_base + way * step_m / max(math.hypot(*way), step_m)
        roll_rad, jaw_rad = np.clip((0.0, self._closed_rad), path_rad[4:] - turn_rad, path_rad[4:] + turn_rad)
        pitches_rad = path_rad[1:4].sum() + turn_rad * _PITCH_STEPS
        joints_rad = kinematics.solve(tip_base, pitches_rad[abs(pitches_rad - DOWN_RAD).argsort()], roll_rad)
        if joints_rad is not None and abs(joints_rad - path_rad[:5]).max() > FLIP_RAD:
            raise ArmFault("The SO-101 is bent over backwards; hold it up, switch it off, fold it, and reset.")
        if joints_rad is None or kinematics.overrun_rad(joints_rad) > self._overrun_rad:
            x_m, y_m, z_m = target_base
            raise ArmFault(
                f"The SO-101 cannot reach ({x_m:.3f}, {y_m:.3f}, {z_m:.3f}) m from its base. Reset, and keep to a "
                "smaller workspace or a lower travel height."
            )
        step_rad = np.append(joints_rad, jaw_rad) - path_rad
        largest_rad = abs(step_rad).max()
        step_rad *= min(1.0, JOINT_SPEED_RAD_S * tick_s / max(largest_rad, 1e-9))
        self._path_rad = path_rad + step_rad
        self._habits.ways = (self._habits.ways + step_rad / REVERSAL_RAD).clip(-1, 1)
        self.has_arrived = largest_rad < 1e-4

    def ease_off(self) -> None:
        """Drop what the trim has gathered against an obstacle."""
        self._trim_rad = self._free_trim_rad

    def halt(self, reading: Reading) -> None:
        """Stay where the arm is, and stop pressing on whatever it has met. A goal of just that place would sag."""
        self._path_rad, self._habits.ways = reading.joints_rad, np.zeros(6)
        self.ease_off()

    def _learn(self, softness: float, elapsed_s: float) -> None:
        """What the model takes over, the trim gives up."""
        habits, before_rad = self._habits, self._allowance_rad()
        habits.softness += (min(max(softness, SOFTNESS[0]), SOFTNESS[1]) - habits.softness) * LEARNING_PER_S * elapsed_s
        change_rad = self._allowance_rad() - before_rad
        self._trim_rad, self._free_trim_rad = self._trim_rad - change_rad, self._free_trim_rad - change_rad

    def _allowance_rad(self) -> Array:
        weight_n_m, friction_n_m = self._burden_n_m(self._path_rad)
        duties = (friction_n_m * self._habits.ways - weight_n_m) / self._n_m_per_duty
        return duties * self._habits.softness / DUTY_PER_RAD

    def _burden_n_m(self, joints_rad: Array) -> tuple[Array, Array]:
        weight_n_m = np.append(self._kinematics.weight_n_m(joints_rad), 0)
        return weight_n_m, (FRICTION_N_M + FRICTION_SHARE * abs(weight_n_m)) * (1, 1, 1, 1, 1, 0)
