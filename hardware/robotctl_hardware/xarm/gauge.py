"""The force against the tool, from motor torques alone.

The torques are mostly gravity and friction, which no model here knows. But both change slowly along a straight
stroke, and a contact makes them rise fast. By virtual work, that rise times each joint's turn for a metre of the
stroke is the force against the motion, on an arm of any shape.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy.spatial.transform import Rotation

from robotctl.arrays import Array

BLIND_M = 0.002
"""The start of a stroke, in which friction changes sides and the arm speeds up."""
SEGMENT_M = 0.0005
"""Long enough for the encoders to give its direction."""
DRIFT_N_M_PER_M = 70.0
"""A joint's torque that changes more slowly than this is put down to gravity."""
SAME_STROKE_COS, SAME_STROKE_S, JUMP_M = math.cos(math.radians(30)), 0.1, 0.008
"""A stroke ends with a turn, a pause, or a move by hand."""


@dataclass(frozen=True)
class Reading:
    time_s: float
    tip_base: Array
    base_from_tool: Rotation
    joints_rad: Array
    torques_n_m: Array


class TorqueGauge:
    def __init__(self, first: Reading) -> None:
        self._restart(first)

    def force_n(self, reading: Reading) -> float:
        """Give it every reading of a motion, in order."""
        if reading.time_s - self._time_s > SAME_STROKE_S or math.dist(reading.tip_base, self._anchor.tip_base) > JUMP_M:
            self._restart(reading)
        self._time_s, segment = reading.time_s, reading.tip_base - self._anchor.tip_base
        if (length_m := math.hypot(*segment)) >= SEGMENT_M:
            direction = segment / length_m
            self._covered_m = length_m + self._covered_m * (direction @ self._direction > SAME_STROKE_COS)
            self._turns_rad_m = (reading.joints_rad - self._anchor.joints_rad) / length_m
            self._anchor, self._direction = reading, direction
            drift_n_m = math.inf if self._covered_m - length_m < BLIND_M else DRIFT_N_M_PER_M * length_m
            self._unloaded_n_m += np.clip(reading.torques_n_m - self._unloaded_n_m, -drift_n_m, drift_n_m)
        if self._covered_m < BLIND_M:
            return 0.0
        return max(float((reading.torques_n_m - self._unloaded_n_m) @ self._turns_rad_m), 0.0)

    def _restart(self, reading: Reading) -> None:
        self._anchor, self._time_s, self._covered_m, self._direction = reading, reading.time_s, 0.0, np.zeros(3)
        self._unloaded_n_m, self._turns_rad_m = reading.torques_n_m.copy(), np.zeros_like(reading.joints_rad)
