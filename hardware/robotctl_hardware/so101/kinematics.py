"""The SO-101's geometry, from the joint table of its URDF.

Shoulder, elbow and wrist bend in one upright plane, which the first joint turns. A point in that plane is a complex
number: its distance out from the pan axis, and its height. Positive joints turn clockwise, and `pitch`, the sum of
the three bends, is how far the gripper points below the horizon.
"""

import cmath
import math

import numpy as np
from scipy.spatial.transform import Rotation

from robotctl.arrays import Array

DOWN_RAD = math.pi / 2
PAN_AXIS_X_M = 0.0388353
SHOULDER, UPPER_ARM, FOREARM = 0.0303992 + 0.1166j, 0.028 + 0.11257j, 0.1349 + 0.0052j
WRIST_M = 0.0611
"""From the wrist's bend to the flange, where its roll begins."""
ROLL_ZERO_RAD, ROLL_AXIS_ASIDE_M = 0.0486795, -0.0001778
TIP_OFF_AXIS = -0.0079 - 0.000218121j
"""Where the fingers meet, seen along the axis of the roll."""
LIMITS_RAD = np.array([(-1.91986, -1.74533, -1.69, -1.65806, -2.74385), (1.91986, 1.74533, 1.69, 1.65806, 2.84121)])
STRAIGHTEST_RAD = -0.78
"""Half a radian short of a straight elbow, which would have to move too fast."""
MARGIN_RAD = 0.03
"""The posture keeps this far from the limits where it can."""
MOMENTS_KG_M = np.array([0.103 * (0.0084 + 0.0898j) + 0.282 * UPPER_ARM, 0.104 * 0.0981 + 0.178 * FOREARM, 0.0121])
"""Mass times distance, that each of upper arm, forearm and hand carries."""


class Kinematics:
    """Positions are in the base's frame. Joints are the first five, in radians."""

    def __init__(self, tool_length_m: float, limits_rad: Array = LIMITS_RAD) -> None:
        self._hand_m = WRIST_M + tool_length_m
        self._low, self._high = np.maximum(limits_rad[0], LIMITS_RAD[0]), np.minimum(limits_rad[1], LIMITS_RAD[1])
        self._low[2] = STRAIGHTEST_RAD - MARGIN_RAD

    def tip(self, joints_rad: Array) -> Array:
        upright = SHOULDER + self._limbs(joints_rad).sum()
        level = complex(upright.real, self._hand(joints_rad[4])[1]) * cmath.rect(1, -joints_rad[0])
        return np.array([PAN_AXIS_X_M + level.real, level.imag, upright.imag])

    @staticmethod
    def base_from_tool(joints_rad: Array) -> Rotation:
        pitch_rad = joints_rad[1:4].sum()
        return Rotation.from_euler("ZYZ", [-joints_rad[0], DOWN_RAD + pitch_rad, ROLL_ZERO_RAD - joints_rad[4]])

    def solve(self, tip_base: Array, pitches_rad: Array, roll_rad: float) -> Array | None:
        """Joints with the elbow up that put the tip here, or None if it is too far.

        The pitch is the first of those given that keeps inside the limits, or else the one that is least outside.
        """
        hand, aside_m = self._hand(roll_rad)
        level = complex(tip_base[0] - PAN_AXIS_X_M, tip_base[1])
        out_m = math.sqrt(max(abs(level) ** 2 - aside_m**2, 0.0))
        wrists = complex(out_m, tip_base[2]) - SHOULDER - hand * np.exp(-1j * pitches_rad)
        cosines = (abs(wrists) ** 2 - abs(UPPER_ARM) ** 2 - abs(FOREARM) ** 2) / (2 * abs(UPPER_ARM * FOREARM))
        if not (within := abs(cosines) <= 1).any():
            return None
        elbows = np.arccos(cosines[within]) - cmath.phase(UPPER_ARM / FOREARM)
        lifts = np.angle((UPPER_ARM + FOREARM * np.exp(-1j * elbows)) / wrists[within])
        joints_rad = np.tile([math.atan2(aside_m, out_m) - cmath.phase(level), 0, 0, 0, roll_rad], (len(lifts), 1))
        joints_rad[:, 1:4] = np.array([lifts, elbows, pitches_rad[within] - lifts - elbows]).T
        return joints_rad[self.overrun_rad(joints_rad, MARGIN_RAD).argmin()]

    def overrun_rad(self, joints_rad: Array, margin_rad: float = 0.0) -> Array:
        """How far postures (..., 5) are past the limits, all joints together."""
        return abs(joints_rad - joints_rad.clip(self._low + margin_rad, self._high - margin_rad)).sum(-1)

    def weight_n_m(self, joints_rad: Array) -> Array:
        """The torque of the arm's own weight on each joint."""
        moments = (MOMENTS_KG_M * np.exp(-1j * np.cumsum(joints_rad[1:4]))).real
        return np.array([0, *9.81 * np.cumsum(moments[::-1])[::-1], 0])

    def force_n(self, joints_rad: Array, torques_n_m: Array) -> float:
        """The size of the force on the tip that best explains these torques."""
        levers = np.cumsum(self._limbs(joints_rad)[::-1])[::-1]
        rows = np.array([levers.imag, levers.real])
        # The added 2 cm keep noise from growing without bound in a direction that has no lever.
        in_plane_n = np.linalg.solve(rows @ rows.T + 0.02**2 * np.eye(2), rows @ torques_n_m[1:4])
        return math.hypot(*in_plane_n, torques_n_m[0] / math.hypot((SHOULDER + levers[0]).real, 0.02))

    def _limbs(self, joints_rad: Array) -> Array:
        return np.exp(-1j * np.cumsum(joints_rad[1:4])) * (UPPER_ARM, FOREARM, self._hand(joints_rad[4])[0])

    def _hand(self, roll_rad: float) -> tuple[complex, float]:
        """From the wrist to the tip at no pitch, and how far the tip is to the left of the plane."""
        off_axis = TIP_OFF_AXIS * cmath.rect(1, roll_rad - ROLL_ZERO_RAD)
        return complex(self._hand_m, off_axis.real), ROLL_AXIS_ASIDE_M + off_axis.imag
