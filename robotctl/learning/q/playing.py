"""Playing trials ε-greedily, in one environment or in a vector of them."""

import math
from collections.abc import Callable, Iterator, Sequence
from copy import deepcopy
from typing import Any, NamedTuple, Protocol

import numpy as np
from gymnasium import Env
from gymnasium.vector import VectorEnv
from gymnasium.vector.utils import iterate

from robotctl.arrays import Array
from robotctl.errors import ModelError, RobotctlError

MAX_STEPS = 10_000
"""A trial times out here, if its environment sets no limit."""


class Step(NamedTuple):
    """Actions count from 0."""

    observation: Any
    action: int
    reward: float
    following: Any
    terminated: bool
    """A real ending, after which nothing more is earned. A timeout is none."""
    is_last: bool


class Record(NamedTuple):
    """How one trial went."""

    reward: float
    steps: int
    violations: int
    """Steps whose `info["violation"]` was not 0."""
    worst_violation: int
    """-1 if the environment does not say."""
    success: float
    """The last `info["is_success"]`. NaN if the environment does not say."""
    epsilon: float


class Valuer(Protocol):
    def values(self, observations: Sequence[Any]) -> Array:
        """Q, (observations, actions). It is -inf for an action that is not on offer."""


def play(
    env: Env | VectorEnv,
    valuer: Valuer,
    rng: np.random.Generator,
    epsilon: float = 0.0,
    *,
    seed: int | None = None,
    on_step: Callable[[int, Step], None] | None = None,
) -> list[Record]:
    """One trial in each copy of the environment. `on_step` is told which copy took each step."""
    observations = _each(env, env.reset(seed=seed)[0])
    tallies = [(0.0, 0, -1)] * len(observations)
    records: dict[int, Record] = {}
    for steps in range(1, MAX_STEPS + 1):
        actions = [_choose(values, epsilon, rng) for values in valuer.values(observations).tolist()]
        for copy, (following, reward, terminated, truncated, info) in enumerate(_step(env, actions)):
            if copy in records:
                continue
            if not math.isfinite(reward):
                raise RobotctlError(f"The environment gave a reward of {reward}; fix it so that rewards are finite.")
            is_last, violation = terminated or truncated or steps == MAX_STEPS, int(info.get("violation", -1))
            if on_step:
                on_step(copy, Step(observations[copy], actions[copy], reward, following, terminated, is_last))
            observations[copy], (total, count, worst) = following, tallies[copy]
            tallies[copy] = total, count, worst = total + float(reward), count + (violation > 0), max(worst, violation)
            if is_last:
                records[copy] = Record(total, steps, count, worst, float(info.get("is_success", math.nan)), epsilon)
        if len(records) == len(observations):
            break
    return [records[copy] for copy in sorted(records)]


def _choose(values: list[float], epsilon: float, rng: np.random.Generator) -> int:
    """Ties are broken by chance, or an empty table would always give the first action."""
    best, explores = max(values), rng.random() < epsilon
    actions = [action for action, value in enumerate(values) if value == best or (explores and value > -math.inf)]
    if not actions:
        raise ModelError("Q is no longer finite; check that the observations are, or use a lower --step-size.")
    return actions[int(rng.random() * len(actions))]


def _each(env: Env | VectorEnv, observation: Any) -> list[Any]:
    observation = deepcopy(observation)  # An environment may write the next one over it.
    return list(iterate(env.observation_space, observation)) if isinstance(env, VectorEnv) else [observation]


def _step(env: Any, actions: list[int]) -> Iterator[tuple[Any, float, bool, bool, dict[str, Any]]]:
    if not isinstance(env, VectorEnv):
        following, *rest = env.step(actions[0] + int(env.action_space.start))
        return iter([(*_each(env, following), *rest)])
    following, rewards, terminated, truncated, info = env.step(np.add(actions, env.action_space.start))  # type: ignore[attr-defined]
    keys = info.keys() & {"violation", "is_success"}
    infos = [{key: info[key][copy] for key in keys} for copy in range(env.num_envs)]
    return zip(_each(env, following), rewards, terminated, truncated, infos, strict=True)
