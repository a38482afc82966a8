"""The policy's network. It scores candidate pushes, since the average of two good ones is seldom good."""

import itertools
from collections.abc import Callable

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn

from robotctl.arrays import Array
from robotctl.robot.rig import Settings

FEATURES = 59
"""What `control.candidates` tells of one push."""
DEPTHS_M = (0.002, 0.005, 0.009, 0.015, 0.1)
"""How far a push may go on once it meets the object's outline."""
GAIN = 4.0
"""The logits span tens, which a fresh layer takes long to reach."""


class PolicyConfig(Settings):
    width: int = Field(64, ge=8, le=4096)
    layers: int = Field(3, ge=1, le=16)


class PolicyNetwork(nn.Module):
    Config, arch = PolicyConfig, "policy"

    def __init__(self, config: PolicyConfig | None = None) -> None:
        super().__init__()
        self.config = config = config or PolicyConfig()
        sizes = [FEATURES, *[config.width] * config.layers, len(DEPTHS_M)]
        self.layers = nn.ModuleList(nn.Linear(*pair) for pair in itertools.pairwise(sizes))

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    def forward(self, features: Tensor) -> Tensor:
        """The logits (..., depths) of pushes (..., FEATURES)."""
        *hidden, head = self.layers
        for layer in hidden:
            features = layer(features).relu()
        return GAIN * head(features)

    def frozen(self) -> Callable[[Array], Array]:
        """`forward` for one state in NumPy, which has less overhead for each call."""
        *hidden, head = [[values.numpy(force=True).T.copy() for values in layer.parameters()] for layer in self.layers]

        def forward(features: Array) -> Array:
            for weights, biases in hidden:
                features = features @ weights
                features += biases
                np.maximum(features, 0, out=features)
            return GAIN * (features @ head[0] + head[1])

        return forward
