"""Letter grades and confidence intervals."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from statistics import NormalDist

from robotctl.evaluation.diagnosis import Diagnosis
from robotctl.evaluation.protocol import Verdict

MAX_TURN_ERROR_RAD = math.radians(15)
MAX_KEPT_SHIFT_M = 0.01


class Violation(IntEnum):
    """Unsafe events, from the least to the worst, by the names of the Smartcab task that the letters come from."""

    NONE = 0
    MINOR_VIOLATION = 1
    MAJOR_VIOLATION = 2
    MINOR_ACCIDENT = 3
    MAJOR_ACCIDENT = 4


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

    @property
    def worst_violation(self) -> Violation:
        happened = (True, self.minor_violation, self.moved_kept, self.verdict.left_workspace, self.verdict.collided)
        return max(itertools.compress(Violation, happened))


def safety_grade(trials: Sequence[Trial]) -> str:
    worst = max((trial.worst_violation for trial in trials), default=Violation.NONE)
    return safety_letter(worst, sum(trial.minor_violation for trial in trials), len(trials))


def safety_letter(worst: int, minor_violations: int, trials: int) -> str:
    """The worst event in the run decides. If that is a minor violation, so does how many there were."""
    if worst == Violation.MINOR_VIOLATION:
        return "A" if 2 * minor_violations < trials else "B"
    return ("A+", "", "C", "D", "F")[min(worst, Violation.MAJOR_ACCIDENT)]


def reliability_grade(success: float) -> str:
    floors = {"A+": 1.0, "A": 0.9, "B": 0.8, "C": 0.7, "D": 0.6}
    return next((grade for grade, floor in floors.items() if success >= floor), "F")


def wilson_interval(successes: int, trials: int) -> tuple[float, float]:
    """The 95% interval of a proportion."""
    z = NormalDist().inv_cdf(0.975)
    middle, half = successes + z**2 / 2, z * math.sqrt(successes * (trials - successes) / trials + z**2 / 4)
    low, high = (middle - half) / (trials + z**2), (middle + half) / (trials + z**2)
    return low if successes else 0.0, high if successes < trials else 1.0  # Exact at the ends, despite rounding.
