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
"""The start of a stroke, in which the arm speeds up."""
BLIND_RAD = 0.002
"""How far a joint turns after reversing, while its friction changes sides."""
SEGMENT_M = 0.0005
"""Long enough for the encoders to give its direction."""
DRIFT_N_M_PER_M = 70.0
"""A joint's torque that changes more slowly than this is put down to gravity."""
SAME_STROKE_COS, JUMP_M = math.cos(math.radians(30)), 0.008
"""A stroke ends with a turn, or with a move by hand."""
PAUSE_S = 0.1


@dataclass(frozen=True)
class Reading:
    time_s: float
    tip_base: Array
    base_from_tool: Rotation
    joints_rad: Array
    torques_n_m: Array


class TorqueGauge:
    """A stroke may take several commands, so that small jogs into the table add up."""

    def __init__(self, first: Reading) -> None:
        self._anchor, self._time_s, self._direction = first, first.time_s, np.zeros(3)
        self._unloaded_n_m, self._turns_rad_m = first.torques_n_m.copy(), np.zeros_like(first.joints_rad)
        self._one_way_rad = np.zeros_like(first.joints_rad)
        self._covered_m = self._resumed_m = self._resting_n = 0.0

    def force_n(self, reading: Reading) -> float:
        """Give it every reading of a motion, in order."""
        has_advanced, idle_s, self._time_s = self._advance(reading), reading.time_s - self._time_s, reading.time_s
        if idle_s > PAUSE_S:
            self._resumed_m, self._resting_n = 0.0, self._load_n(reading)
            return 0.0  # The arm may be about to back away.
        if self._resumed_m >= BLIND_M:
            return self._load_n(reading)
        # The arm's inertia is in the torques now, and only an advance shows that the stroke has not turned.
        return min(self._resting_n, self._load_n(reading)) * has_advanced

    def _advance(self, reading: Reading) -> bool:
        segment = reading.tip_base - self._anchor.tip_base
        if (length_m := math.hypot(*segment)) < SEGMENT_M:
            return False
        direction = segment / length_m
        if direction @ self._direction < SAME_STROKE_COS or length_m > JUMP_M:
            self._covered_m = self._resumed_m = self._resting_n = 0.0
        if self._covered_m < BLIND_M:
            self._direction = direction
        turned_rad = reading.joints_rad - self._anchor.joints_rad
        self._one_way_rad *= self._one_way_rad * turned_rad > 0
        is_steady = (np.abs(self._one_way_rad) >= BLIND_RAD) & (self._covered_m >= BLIND_M)
        drift_n_m = np.where(is_steady, DRIFT_N_M_PER_M * length_m, math.inf)
        self._unloaded_n_m += np.clip(reading.torques_n_m - self._unloaded_n_m, -drift_n_m, drift_n_m)
        self._one_way_rad += turned_rad
        self._anchor, self._turns_rad_m = reading, turned_rad / length_m * is_steady
        if length_m <= JUMP_M:
            self._covered_m, self._resumed_m = self._covered_m + length_m, self._resumed_m + length_m
        return True

    def _load_n(self, reading: Reading) -> float:
        return max(float((reading.torques_n_m - self._unloaded_n_m) @ self._turns_rad_m), 0.0)
