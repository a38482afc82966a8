"""The default predictor: each object is a layer of the image that a small network slides and turns."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn

from robotctl.arrays import Array, as_complex
from robotctl.models import layers
from robotctl.models.predictor import Points, Predictor
from robotctl.models.probes import FEATURES, UNIT_M, Outlines, Placement
from robotctl.perception.mark import Spot
from robotctl.perception.scene import Scene
from robotctl.perception.topview import PLANE_Z_M
from robotctl.robot.rig import Settings

_HAS_BFLOAT16 = bool(torch.cpu.get_capabilities().get("avx512_bf16"))


class RigidConfig(Settings):
    width: int = Field(128, ge=8, le=4096)
    blocks: int = Field(3, ge=1, le=16)
    error_correlation: float = Field(0.0, ge=0, le=1)
    """Between the error so far and the next step's."""


@dataclass(frozen=True)
class Belief:
    """Where N futures have taken B bodies, and how surely."""

    placed: Placement
    shift_sigma_m: Tensor
    """(N, B), along each axis."""
    turn_sigma_rad: Tensor

    @classmethod
    def at_start(cls, outlines: Outlines) -> Self:
        return cls(outlines.start, torch.zeros_like(outlines.radii_m), torch.zeros_like(outlines.radii_m))


@dataclass(frozen=True)
class RigidState:
    layers: layers.Layers
    outlines: Outlines
    owners: Tensor
    """(P,), the body that carries each designated point."""
    arms: Tensor
    """(P,), complex: from the body's centre to the point. Turns with the body."""
    rises: Tensor
    """(P,), complex: how far the point's height shifts its image. Does not turn."""
    belief: Belief
    lowered: Tensor
    """(N,), whether sliding the tool can touch anything."""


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

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """A body's motion in the push's frame (R, 3), and the sigmas of its shift and its turn (R, 2).

        All are in `UNIT_M`; a turn is given as the arc that it makes at the body's radius.
        """
        with torch.autocast("cpu", torch.bfloat16, enabled=_HAS_BFLOAT16 and torch.is_inference_mode_enabled()):
            hidden = self.stem(features)
            for block in self.blocks:
                hidden = hidden + block(hidden)
        output = self.head(nn.functional.silu(hidden).float())
        # Motion scales with the push's length, so that no push means no motion.
        length = features[:, -2:-1].float()
        return output[:, :3] * length, (output[:, 3:] - 2).clamp(-6, 1).exp() * length.sqrt()

    def encode(self, scene: Scene, spots: Sequence[Spot]) -> RigidState:
        def points(xy: Array) -> Tensor:
            return torch.tensor(as_complex(xy), dtype=torch.complex64, device=self.device)

        outlines = Outlines.of(scene, self.device)
        owners = torch.tensor([scene.bodies.index(spot.body) for spot in spots], dtype=torch.long, device=self.device)
        seen = np.reshape([spot.point_plane for spot in spots], (-1, 2))
        rises = scene.top.lean(seen) * (np.array([spot.height_m for spot in spots]) - PLANE_Z_M)[:, None]
        arms = points(seen - rises) - outlines.centres[0, owners]
        lowered = torch.tensor([scene.tool_is_lowered], device=self.device)
        belief = Belief.at_start(outlines)
        return RigidState(layers.Layers(scene), outlines, owners, arms, points(rises), belief, lowered)

    def step(self, state: RigidState, actions: Tensor) -> RigidState:
        moves, lifted = torch.complex(actions[:, 0], actions[:, 1]), actions[:, 2] > 0.5
        belief = self.advance(state.outlines, state.belief, moves, state.lowered & ~lifted)
        return replace(state, belief=belief, lowered=state.lowered | lifted)

    def advance(self, outlines: Outlines, belief: Belief, moves: Tensor, touching: Tensor) -> Belief:
        """Move the tool by `moves` (N,), complex. It pushes things where `touching` (N,)."""
        count, before, pushes = len(moves), belief.placed, moves * touching
        placed = Placement(before.tool.expand(count), before.centres.expand(count, -1), before.turns.expand(count, -1))
        rows, bodies = outlines.reachable(placed, pushes)
        centres, turns = placed.centres, placed.turns
        sigmas = [belief.shift_sigma_m.expand(count, -1), belief.turn_sigma_rad.expand(count, -1)]
        if len(rows):
            motion, sigma = (UNIT_M * output for output in self(outlines.features(placed, pushes, rows, bodies)))
            at, radius_m = (rows, bodies), outlines.radii_m.expand(count, -1)[rows, bodies]
            shift = torch.complex(motion[:, 0], motion[:, 1]) * pushes[rows].sgn()
            centres = centres.index_put(at, centres[at] + shift)
            turns = turns.index_put(at, turns[at] * torch.exp(1j * motion[:, 2] / radius_m))
            for index, new in enumerate((sigma[:, 0], sigma[:, 1] / radius_m)):
                old = sigmas[index][at]
                variance = old * old + new * (new + 2 * self.config.error_correlation * old)
                sigmas[index] = sigmas[index].index_put(at, variance.sqrt())
        return Belief(Placement(placed.tool + moves, centres, turns), *sigmas)

    def points(self, state: RigidState) -> Points:
        owners, belief = state.owners, state.belief
        mean = belief.placed.centres[:, owners] + belief.placed.turns[:, owners] * state.arms + state.rises
        variance = belief.shift_sigma_m[:, owners] ** 2 + (belief.turn_sigma_rad[:, owners] * state.arms.abs()) ** 2 / 2
        return Points(torch.view_as_real(mean), (variance + 1e-12).sqrt())

    def flow(self, state: RigidState) -> Array:
        placed = state.belief.placed
        centres, turns = (values.numpy(force=True) for values in (placed.centres, placed.turns))
        return np.stack(list(map(state.layers.flow, centres, turns)))

    def decode(self, state: RigidState) -> Array:
        placed = state.belief.placed
        columns = (placed.centres, placed.turns, placed.tool, state.lowered)
        return np.stack(list(map(state.layers.draw, *(values.numpy(force=True) for values in columns))))
