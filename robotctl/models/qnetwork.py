"""The network that DQN learns."""

import itertools
from typing import Annotated

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn

from robotctl.arrays import Array
from robotctl.robot.rig import Settings

Width = Annotated[int, Field(ge=1, le=1_000_000)]


class QNetworkConfig(Settings):
    environment: str
    """The Gymnasium id of the task, which fixes what the inputs and the actions mean."""
    inputs: Width
    hidden: tuple[Annotated[int, Field(ge=1, le=4096)], ...] = Field(max_length=8)
    outputs: Width
    """How many actions each row of features is for."""


class QNetwork(nn.Module):
    """A perceptron over rows of features, (batch, rows, inputs).

    Most tasks have one row, for all actions. With a row for each action, what one action teaches holds for all.
    """

    Config, arch = QNetworkConfig, "dqn"

    def __init__(self, config: QNetworkConfig) -> None:
        super().__init__()
        self.config = config
        widths = (config.inputs, *config.hidden, config.outputs)
        self.layers = nn.ModuleList(itertools.starmap(nn.Linear, itertools.pairwise(widths)))

    def forward(self, features: Tensor) -> Tensor:
        """Q, (batch, actions)."""
        *hidden, last = self.layers
        values = features.flatten(0, 1)
        for layer in hidden:
            values = layer(values).relu_()
        return last(values).view(len(features), -1)

    def value_of(self, features: Tensor, actions: Tensor) -> Tensor:
        """Q of one action in each state, (batch,), at the cost of one row."""
        each, outputs = torch.arange(len(actions), device=actions.device), self.config.outputs
        return self(features[each, actions // outputs, None])[each, actions % outputs]

    @torch.inference_mode()
    def values(self, features: Array, offered: Array | None = None) -> Array:
        """Q, with -inf where the mask `offered` is 0."""
        values = self(torch.as_tensor(features, device=next(self.parameters()).device)).cpu().numpy()
        return values if offered is None else np.where(offered, values, -np.inf)
