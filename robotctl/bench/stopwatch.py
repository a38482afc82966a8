"""Timing repeated work, stage by stage."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

MIN_ROUNDS = 2


@dataclass(frozen=True)
class Timing:
    unit: str
    """What one is, such as "frame"."""
    count: int
    """How many were timed."""
    per_s: float
    median_ms: float
    p95_ms: float
    """For one. Where many are done in one call, this and the median are a call's time divided among them."""


class Stopwatch:
    def __init__(self, clock: Callable[[], float], seconds: float) -> None:
        self.clock, self._seconds = clock, seconds
        self._laps: dict[str, list[tuple[float, int]]] = defaultdict(list)

    def rounds(self, least: int = MIN_ROUNDS, share: float = 1.0) -> Iterator[int]:
        """Count up until a share of the time for a stage has gone."""
        until_s, done = self.clock() + share * self._seconds, 0
        while done < least or self.clock() < until_s:
            yield done
            done += 1

    @contextmanager
    def lap(self, stage: str, count: int = 1) -> Iterator[None]:
        started_s = self.clock()
        yield
        self.note(stage, started_s, count)

    def note(self, stage: str, started_s: float, count: int = 1) -> None:
        self._laps[stage].append((self.clock() - started_s, count))

    def timing(self, stage: str, unit: str) -> Timing:
        """The first lap only warms up."""
        durations_s, counts = np.array(self._laps[stage][1:] or self._laps[stage]).T
        median_ms, p95_ms = np.percentile(1000 * durations_s / counts, (50, 95)).tolist()
        return Timing(unit, int(counts.sum()), float(counts.sum() / durations_s.sum()), median_ms, p95_ms)
