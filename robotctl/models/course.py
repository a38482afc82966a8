"""What the training loop needs to know about an architecture."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor, nn

from robotctl.data.shard import Shard
from robotctl.errors import DataError
from robotctl.models.examples import HELD_OUT_EVERY, Preparation

VALIDATION_BYTES = 10_000_000


@dataclass(frozen=True)
class Errors:
    step: float
    """What is reported."""
    run: float | None
    """After several steps, each predicted from the prediction before. None if the data has no such run."""
    total: float
    """What the best model has least of."""


class Course(nn.Module, ABC):
    """A model with its examples. Calling it gives the next batch's loss, so DistributedDataParallel can wrap it."""

    model: Any
    preparing: str
    """What the progress bar calls the preparation."""
    unit: str
    """Of the errors."""
    learning_rate: float
    weight_decay: float
    betas = (0.9, 0.999)
    static_loss: float
    """The error of the guess that nothing moves, once the examples are open."""

    @abstractmethod
    def preparation(self, shard: Shard, folder: Path, deadline_s: float) -> Preparation: ...

    @abstractmethod
    def open(self, files: list[Path], rng: np.random.Generator, is_new: bool) -> None:
        """Start to read the prepared files. `is_new` if the model has learned nothing yet."""

    @abstractmethod
    def forward(self, share: float) -> Tensor:
        """`share` is how much of the time for fitting has gone."""

    @abstractmethod
    def validate(self, model: Any) -> Errors:
        """Of any model of this architecture, on held-out episodes."""


def too_few(what: str) -> DataError:
    return DataError(
        f"Too few {what} to train on, with 1 episode in {HELD_OUT_EVERY} held out. "
        "Collect more episodes, or allow more --minutes."
    )
