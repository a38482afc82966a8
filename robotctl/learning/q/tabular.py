"""Q as a table: from a known model by value iteration, or from experience by Q-learning."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from gymnasium import Env, Space, spaces
from scipy.sparse import csr_array

from robotctl.arrays import Array
from robotctl.errors import RobotctlError, check_range
from robotctl.files import publish
from robotctl.learning.q.config import QConfig
from robotctl.learning.q.playing import Step

MAX_ENTRIES = 10_000_000
MAX_SWEEPS = 100_000


def action_count(env: Env) -> int:
    if not isinstance(env.action_space, spaces.Discrete):
        raise RobotctlError(
            f"Q-learning needs Discrete actions, and these are {env.action_space}; wrap or change them."
        )
    return int(env.action_space.n)


def value_iteration(env: Env, discount: float = 0.99, tolerance: float = 1e-10) -> Array:
    """The optimal Q, (states, actions), of an environment that tells its model as Gymnasium's toy-text ones do.

    That is, `P[state][action]` lists (probability, next state, reward, terminated).
    """
    check_range("discount", discount, 0, 1)
    actions, space, model = action_count(env), env.observation_space, getattr(env.unwrapped, "P", None)
    if model is None or not isinstance(space, spaces.Discrete):
        raise RobotctlError("Value iteration needs Discrete states and a model `P`; use --method table or dqn.")
    first_state, first_action, states = int(space.start), int(env.action_space.start), int(space.n)  # type: ignore[attr-defined]
    outcomes = [
        (state * actions + action, *outcome)
        for state in range(states)
        for action in range(actions)
        for outcome in model[first_state + state][first_action + action]
    ]
    pairs, chances, ends, rewards, terminated = np.array(outcomes, float).T
    pairs, ends = pairs.astype(int), ends.astype(int) - first_state
    if not np.allclose(np.bincount(pairs, chances, states * actions), 1):
        raise RobotctlError("The probabilities in `P` do not add up to 1 for every state and action; fix the model.")
    earned = np.bincount(pairs, chances * rewards, states * actions)
    onward = csr_array((discount * chances * (1 - terminated), (pairs, ends)), shape=(states * actions, states))
    utilities = np.zeros(states)
    for _ in range(MAX_SWEEPS):
        q = (earned + onward @ utilities).reshape(states, actions)
        before, utilities = utilities, q.max(1)
        if np.abs(utilities - before).max() < tolerance:
            return q
    raise RobotctlError(f"The utilities still change after {MAX_SWEEPS:,} sweeps; use a lower --discount.")


def digits(space: Space) -> list[tuple[int, int]] | None:
    """The first value and the count of each whole number in an observation. None if it holds anything else."""
    match space:
        case spaces.Discrete():
            return [(int(space.start), int(space.n))]
        case spaces.MultiDiscrete():
            return list(zip(space.start.ravel().tolist(), space.nvec.ravel().tolist(), strict=True))
        case spaces.MultiBinary():
            return [(0, 2)] * math.prod(space.shape)
        case spaces.Tuple() if all(isinstance(part, spaces.Discrete) for part in space):
            return [digit for part in space for digit in digits(part) or []]
    return None


class QTable:
    """One-step Q-learning."""

    def __init__(self, env: Env, config: QConfig | None = None) -> None:
        self._config, self._digits = config or QConfig(), digits(env.observation_space) or []
        shape = (math.prod(count for _, count in self._digits), action_count(env))
        if not self._digits or math.prod(shape) > MAX_ENTRIES:
            raise RobotctlError(
                f"A table needs observations of whole numbers, and at most {MAX_ENTRIES:,} entries; use --method dqn."
            )
        self.q, self._visits = np.zeros(shape), np.zeros(shape, np.int64)

    def row(self, observation: Any) -> int:
        """Observations are in the order of `np.ravel_multi_index`."""
        row, numbers = 0, (observation,) if isinstance(observation, int) else np.ravel(observation).tolist()
        for number, (first, count) in zip(numbers, self._digits, strict=True):
            if not 0 <= number - first < count:
                raise RobotctlError(f"The observation {observation} is outside its space; fix the environment.")
            row = row * count + number - first
        return row

    def values(self, observations: Sequence[Any]) -> Array:
        return self.q.take([self.row(observation) for observation in observations], 0)

    def learn(self, copy: int, step: Step) -> None:
        config, entry = self._config, (self.row(step.observation), step.action)
        onward = 0.0 if step.terminated else config.discount * max(self.q[self.row(step.following)].tolist())
        self._visits[entry] = visits = self._visits.item(entry) + 1
        self.q[entry] += (config.step_size or visits**-config.step_decay) * (step.reward + onward - self.q.item(entry))

    def pace(self, budget_spent: float) -> None:
        """A table's step size goes by visits, and not by the budget."""

    def state(self) -> dict[str, Array]:
        return {"q": self.q, "visits": self._visits}

    def restore(self, state: dict[str, Array]) -> None:
        self.q[:], self._visits[:] = state["q"], state["visits"]

    def save(self, path: Path, provenance: dict[str, Any]) -> None:
        from robotctl.models.checkpoint import Header  # Slow to import.

        header = Header(arch="table", config={}, provenance=provenance)
        publish(path, safetensors.numpy.save({"q": self.q}, {"robotctl": header.model_dump_json()}))
