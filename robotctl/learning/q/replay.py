"""DQN's memory of whole trials."""

from collections.abc import Mapping

import numpy as np

from robotctl.arrays import Array

MAX_BYTES = 1_000_000_000


class Replay:
    """A ring of rows. A trial takes one for each step and one for where it ended, so no observation is kept twice."""

    def __init__(self, capacity: int) -> None:
        self._capacity, self._written = capacity, 0
        self._columns: dict[str, Array] = {}
        self._starts = np.empty(0, int)

    def __len__(self) -> int:
        """How many steps can be drawn."""
        return len(self._starts)

    def add(self, trial: Mapping[str, Array]) -> None:
        """Take columns of equal length, whose last row begins no step."""
        self._write({**trial, "left": np.arange(len(next(iter(trial.values()))))[::-1]})

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        """Rows that begin a step."""
        return self._starts[rng.integers(len(self._starts), size=count)]

    def later(self, rows: Array, rng: np.random.Generator) -> Array:
        """For each row, any later one of its trial."""
        return rows + 1 + rng.integers(self.get("left", rows))

    def get(self, column: str, rows: Array) -> Array:
        return self._columns[column][rows % self._capacity]

    def state(self) -> dict[str, Array]:
        """The columns, oldest row first."""
        rows = np.arange(max(self._written - self._capacity, 0), self._written)
        return {name: self.get(name, rows) for name in self._columns}

    def restore(self, state: Mapping[str, Array]) -> None:
        if state:
            self._write(state)

    def _write(self, columns: Mapping[str, Array]) -> None:
        if not self._columns:
            self._capacity = min(self._capacity, MAX_BYTES // sum(values[0].nbytes for values in columns.values()))
            self._columns = {name: np.zeros((self._capacity, *v.shape[1:]), v.dtype) for name, v in columns.items()}
        count = min(len(columns["left"]), self._capacity)
        rows = (self._written + np.arange(count)) % self._capacity
        for name, values in columns.items():
            self._columns[name][rows] = values[-count:]
        self._written += count
        self._starts = np.flatnonzero(self._columns["left"][: self._written])
