"""The settings of Q-learning, and the schedules by which it stops exploring."""

import math
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from robotctl.robot.rig import Lowered, Settings

LAST_EPSILON = 0.05
SCHEDULES = {
    "linear": lambda a, t: 1 - a * t,
    "power": lambda a, t: a**t,
    "inverse-square": lambda a, t: 1 / max(t, 1) ** 2,
    "exponential": lambda a, t: math.exp(-a * t),
    "cosine": lambda a, t: math.cos(min(a * t, math.pi / 2)),
}
"""ε after t trials."""
_RATES = {
    "linear": 1 - LAST_EPSILON,
    "power": LAST_EPSILON,
    "exponential": -math.log(LAST_EPSILON),
    "cosine": math.acos(LAST_EPSILON),
}
"""The a that gives `LAST_EPSILON` at t = 1."""


class QConfig(Settings):
    """An environment may suggest its own values, as `metadata["qlearn"]`."""

    discount: float = Field(0.99, ge=0, le=1)
    schedule: Annotated[Literal["linear", "power", "inverse-square", "exponential", "cosine"], Lowered] = "exponential"
    rate: float | None = Field(None, gt=0, le=1)
    """The schedule's a. By default, whatever takes ε to 0.05 as the budget runs out."""
    step_size: float | None = Field(None, gt=0, le=1)
    """A table's α, by default one that falls with each entry's visits. DQN's first learning rate, by default 0.001."""
    step_decay: float = Field(0.55, gt=0.5, le=1)
    """With no `step_size`, α is visits ** -step_decay. A higher power averages better, and forgets its start slower."""

    # The rest is for DQN.
    hidden: tuple[Annotated[int, Field(ge=1, le=4096)], ...] = Field((128, 128), max_length=8)
    batch: int = Field(128, ge=1, le=65_536)
    updates_per_step: float = Field(0.25, gt=0, le=1000)
    warm_up: int = Field(500, ge=1)
    """Steps before the first update."""
    replay: int = Field(200_000, ge=100)
    """How many of the latest steps are remembered."""
    target_lag: int = Field(50, ge=1)
    """Updates between copies to the target network."""
    hindsight: float = Field(0.8, ge=0, le=1)
    """The share of replayed steps whose goal is swapped for one that the trial went on to reach."""
    copies: int = Field(1, ge=1, le=4096)
    """How many trials run side by side, in a vector environment."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.rate is not None and self.schedule not in _RATES:
            raise ValueError(f"the schedule {self.schedule} has no rate")
        return self

    def epsilon(self, trials: int, budget_spent: float) -> float:
        """The chance of a random action after this many trials, which have used this share of the budget."""
        if self.rate is None and self.schedule in _RATES:
            return SCHEDULES[self.schedule](_RATES[self.schedule], min(budget_spent, 1))
        return max(SCHEDULES[self.schedule](self.rate, trials), 0.0)
