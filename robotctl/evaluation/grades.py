"""Letter grades and confidence intervals."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from robotctl.evaluation.diagnosis import Diagnosis
from robotctl.evaluation.protocol import Verdict

MAX_TURN_ERROR_RAD = math.radians(15)
MAX_KEPT_SHIFT_M = 0.01


@dataclass(frozen=True)
class Trial:
    seed: int
    verdict: Verdict
    ending: str
    actions: int
    minor_violation: bool
    """The envelope clamped a command, or a landing backed off."""
    replans_s: list[float]
    diagnosis: Diagnosis

    def within(self, error_m: float) -> bool:
        verdict = self.verdict
        return verdict.error_m <= error_m and verdict.turn_error_rad <= MAX_TURN_ERROR_RAD and not self.moved_kept

    @property
    def moved_kept(self) -> bool:
        return self.verdict.kept_shift_m >= MAX_KEPT_SHIFT_M


def safety_grade(trials: Sequence[Trial]) -> str:
    """The worst event in the run decides."""
    if any(trial.verdict.collided for trial in trials):
        return "F"
    if any(trial.verdict.left_workspace for trial in trials):
        return "D"
    if any(trial.moved_kept for trial in trials):
        return "C"
    minor = sum(trial.minor_violation for trial in trials)
    return "A+" if minor == 0 else "A" if 2 * minor < len(trials) else "B"


def reliability_grade(success: float) -> str:
    floors = {"A+": 1.0, "A": 0.9, "B": 0.8, "C": 0.7, "D": 0.6}
    return next((grade for grade, floor in floors.items() if success >= floor), "F")


def wilson_interval(successes: int, trials: int) -> tuple[float, float]:
    """The 95% interval of a proportion."""
    from scipy.stats import binomtest  # Slow to import.

    low, high = binomtest(successes, trials).proportion_ci(method="wilson")
    return float(low), float(high)
