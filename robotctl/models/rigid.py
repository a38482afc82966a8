"""The default predictor: each object is a layer of the image that a small network slides and turns."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn

from robotctl.arrays import Array, as_complex
from robotctl.models import layers
from robotctl.models.dynamics import Belief, Dynamics
from robotctl.models.predictor import Points, Predictor
from robotctl.models.probes import FEATURES, Outlines
from robotctl.models.tensors import as_tensor, fast_dtype
from robotctl.perception.mark import Spot
from robotctl.perception.scene import Scene
from robotctl.perception.topview import PLANE_Z_M
from robotctl.robot.rig import Settings


class RigidConfig(Settings):
    width: int = Field(128, ge=8, le=4096)
    blocks: int = Field(3, ge=1, le=16)
    error_correlation: float = Field(0.0, ge=0, le=1)
    """Between the error so far and the next step's."""


@dataclass(frozen=True)
class Riders:
    """Designated points, fixed to bodies."""

    owners: Tensor
    """(P,), the body that carries each."""
    arms: Tensor
    """(P,), complex: from the body's centre to the point. Turns with the body."""
    rises: Tensor
    """(P,), complex: how far the point's height shifts its image. Does not turn."""

    def points(self, centres: Tensor, turns: Tensor, shift_sigma_m: Tensor, turn_sigma_rad: Tensor) -> Points:
        """Given bodies (..., B)."""

        # With the points outermost in memory, each is one block to copy, and later sums run in long rows.
        def of_owners(values: Tensor) -> Tensor:
            return values.movedim(-1, 0).contiguous().index_select(0, self.owners).movedim(0, -1)

        mean = of_owners(centres) + of_owners(turns) * self.arms + self.rises
        variance = of_owners(shift_sigma_m).square() + of_owners(turn_sigma_rad).square() * (
            self.arms.abs().square() / 2
        )
        return Points(torch.view_as_real(mean), (variance + 1e-12).sqrt())


@dataclass(frozen=True)
class RigidState:
    layers: layers.Layers
    outlines: Outlines
    riders: Riders
    belief: Belief
    lowered: Tensor
    """(N,), whether sliding the tool can touch anything."""


@dataclass(frozen=True)
class RigidForecast:
    """All that planning needs of one scene, as tensors."""

    dynamics: Dynamics
    outlines: Outlines
    riders: Riders
    lowered: Tensor

    def __call__(self, actions: Tensor | Array) -> Points:
        actions = torch.as_tensor(actions, dtype=torch.float32, device=self.lowered.device)
        belief, lowered, steps = Belief.at_start(self.outlines), self.lowered, []
        for action in actions.unbind(1):
            belief, lowered = _act(self.dynamics, self.outlines, belief, lowered, action)
            steps.append(belief.bodies)
        return self.riders.points(*(torch.stack(values).transpose(0, 1) for values in zip(*steps, strict=True)))


def _act(
    dynamics: Dynamics, outlines: Outlines, belief: Belief, lowered: Tensor, actions: Tensor
) -> tuple[Belief, Tensor]:
    moves, lifted = torch.complex(actions[:, 0], actions[:, 1]), actions[:, 2] > 0.5
    return dynamics.advance(outlines, belief, moves, lowered & ~lifted), lowered | lifted


class RigidPredictor(Predictor[RigidState]):
    Config, arch = RigidConfig, "rigid"

    def __init__(self, config: RigidConfig | None = None) -> None:
        super().__init__()
        self.config = config = config or RigidConfig()
        self.stem = nn.Linear(FEATURES, config.width)
        self.blocks = nn.ModuleList(
            nn.Sequential(
                nn.LayerNorm(config.width),
                nn.Linear(config.width, config.width),
                nn.SiLU(),
                nn.Linear(config.width, config.width),
            )
            for _ in range(config.blocks)
        )
        self.head = nn.Linear(config.width, 5)
        nn.init.zeros_(self.head.weight)
        nn.init.zeros_(self.head.bias)

    @property
    def dynamics(self) -> Dynamics:
        return Dynamics(tuple(self.parameters()), self.config.error_correlation)

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        return self.dynamics(features)

    def advance(self, outlines: Outlines, belief: Belief, moves: Tensor, touching: Tensor) -> Belief:
        return self.dynamics.advance(outlines, belief, moves, touching)

    def encode(self, scene: Scene, spots: Sequence[Spot]) -> RigidState:
        device, outlines = self.device, Outlines.of(scene, self.device)
        owners = torch.tensor([scene.bodies.index(spot.body) for spot in spots], dtype=torch.long, device=device)
        seen = as_complex(np.reshape([spot.point_plane for spot in spots], (-1, 2)))
        rises = scene.top.lean_of(seen) * (np.array([spot.height_m for spot in spots]) - PLANE_Z_M)
        riders = Riders(owners, as_tensor(seen - rises, device) - outlines.centres[0, owners], as_tensor(rises, device))
        lowered = torch.tensor([scene.tool_is_lowered], device=device)
        return RigidState(layers.Layers(scene), outlines, riders, Belief.at_start(outlines), lowered)

    def forecast(self, scene: Scene, spots: Sequence[Spot]) -> RigidForecast:
        """As `rollout`, at the fastest precision that the device has. The last layer stays in float32."""
        state, dtype = self.encode(scene, spots), fast_dtype(self.device)
        *inner, weight, bias = (values.detach() for values in self.parameters())
        weights = (*(values.to(dtype) for values in inner), weight, bias)
        dynamics = Dynamics(weights, self.config.error_correlation, dense=self.device.type != "cpu")
        return RigidForecast(dynamics, state.outlines, state.riders, state.lowered)

    def step(self, state: RigidState, actions: Tensor) -> RigidState:
        belief, lowered = _act(self.dynamics, state.outlines, state.belief, state.lowered, actions)
        return replace(state, belief=belief, lowered=lowered)

    def points(self, state: RigidState) -> Points:
        return state.riders.points(*state.belief.bodies)

    def flow(self, state: RigidState) -> Array:
        return _for_each(state.layers.flow, *state.belief.bodies[:2])

    def masks(self, state: RigidState) -> Array:
        return _for_each(state.layers.masks, *state.belief.bodies[:2])

    def decode(self, state: RigidState) -> Array:
        return _for_each(state.layers.draw, *state.belief.bodies[:2], state.belief.placed.tool, state.lowered)


def _for_each(draw: Callable[..., Array], *columns: Tensor) -> Array:
    return np.stack(list(map(draw, *(values.numpy(force=True) for values in columns), strict=True)))
