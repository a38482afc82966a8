"""The policy's network. It scores candidate pushes, since the average of two good ones is seldom good."""

from pydantic import Field
from torch import Tensor, nn

from robotctl.robot.rig import Settings

FEATURES = 59
"""What `control.candidates` tells of one push."""
DEPTHS_M = (0.002, 0.005, 0.009, 0.015, 0.1)
"""How far a push may go on once it meets the object's outline."""


class PolicyConfig(Settings):
    width: int = Field(96, ge=8, le=4096)
    layers: int = Field(3, ge=1, le=16)


class PolicyNetwork(nn.Module):
    Config, arch = PolicyConfig, "policy"

    def __init__(self, config: PolicyConfig | None = None) -> None:
        super().__init__()
        self.config = config = config or PolicyConfig()
        sizes = [FEATURES] + [config.width] * (config.layers - 1)
        self.hidden = nn.ModuleList(nn.Linear(size, config.width) for size in sizes)
        self.head = nn.Linear(config.width, len(DEPTHS_M))

    def forward(self, features: Tensor) -> Tensor:
        """The logits (..., depths) of pushes (..., FEATURES)."""
        for layer in self.hidden:
            features = nn.functional.silu(layer(features))
        return 4 * self.head(features)
