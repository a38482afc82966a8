"""Labels: for one state, how much worse than the best each of the policy's candidate pushes is."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import safetensors.torch
import torch
from torch import Tensor

from robotctl.arrays import Array
from robotctl.errors import DataError
from robotctl.files import publish


@dataclass(frozen=True)
class Labels:
    features: Tensor
    """(N, pushes, features)"""
    regrets: Tensor
    """(N, pushes, depths). The expert picks each in proportion to e^-regret. Infinite where it could not be picked."""

    @classmethod
    def of(cls, pairs: Iterable[tuple[Array, Array]]) -> Self:
        features, regrets = (np.array(column) for column in zip(*pairs, strict=True))
        regrets = np.where(np.isfinite(regrets), regrets.clip(max=1e3), np.inf)
        return cls(torch.tensor(features).half().contiguous(), torch.tensor(regrets).half().contiguous())

    @classmethod
    def load(cls, files: Iterable[Path]) -> Self:
        parts = []
        for file in files:
            try:
                parts.append(cls(**safetensors.torch.load_file(file)))
            except safetensors.SafetensorError, TypeError:
                raise DataError(f"The labels in {file} are damaged; delete it, and they are gathered again.") from None
        return cls(torch.cat([part.features for part in parts]), torch.cat([part.regrets for part in parts]))

    def save(self, path: Path) -> None:
        publish(path, safetensors.torch.save(vars(self)))

    def __len__(self) -> int:
        return len(self.features)
