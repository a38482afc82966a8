"""The statistics that LeRobot keeps of each feature, gathered in bounded memory."""

from typing import Any

import numpy as np

from robotctl.arrays import Array

QUANTILES = (1, 10, 50, 90, 99)
SAMPLE_ROWS = 100_000
"""Quantiles are exact up to twice this many rows. Beyond that they come from a uniform sample of at least this many."""


class Statistics:
    def __init__(self, shape: tuple[int, ...] = (-1,)) -> None:
        self._shape = shape
        self._frames = self._rows = 0
        self._mean: Any = 0.0
        self._squares: Any = 0.0
        self._low: Any = np.inf
        self._high: Any = -np.inf
        self._sample: list[Array] = []
        self._share = 1.0
        self._rng = np.random.default_rng(0)

    def add(self, rows: Array, frames: int) -> None:
        """Take in rows (N, D) that stand for so many frames."""
        mean, total = rows.mean(0), self._rows + len(rows)
        shift = mean - self._mean
        self._squares = self._squares + len(rows) * (rows.var(0) + shift**2 * self._rows / total)
        self._mean = self._mean + shift * len(rows) / total
        self._low, self._high = np.minimum(self._low, rows.min(0)), np.maximum(self._high, rows.max(0))
        self._frames, self._rows = self._frames + frames, total
        self._sample.append(rows[self._rng.random(len(rows)) < self._share])
        if self._rows * self._share > 2 * SAMPLE_ROWS:
            sample = np.concatenate(self._sample)
            self._sample, self._share = [sample[self._rng.random(len(sample)) < 0.5]], self._share / 2

    def summary(self) -> dict[str, list[Any]]:
        values = {"min": self._low, "max": self._high, "mean": self._mean, "std": np.sqrt(self._squares / self._rows)}
        quantiles = np.percentile(np.concatenate(self._sample), QUANTILES, axis=0)
        values |= {f"q{percent:02d}": value for percent, value in zip(QUANTILES, quantiles, strict=True)}
        return {name: value.reshape(self._shape).tolist() for name, value in values.items()} | {"count": [self._frames]}
