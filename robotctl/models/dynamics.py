"""One push of the default predictor: what its network makes of it, and where that leaves the bodies."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor
from torch.nn.functional import layer_norm, linear, pad, silu

from robotctl.models.probes import UNIT_M, Outlines, Placement

ROW_BLOCK = 32
"""oneDNN generates a kernel for each new size of batch, in the time of ten products, so sizes are rounded up."""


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

    @property
    def bodies(self) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        return self.placed.centres, self.placed.turns, self.shift_sigma_m, self.turn_sigma_rad


@dataclass(frozen=True)
class Dynamics:
    """The network as a function of its weights, so that planning can run it at another precision."""

    weights: tuple[Tensor, ...]
    """In the order of `RigidPredictor.parameters`."""
    error_correlation: float
    dense: bool = False
    """Whether bodies out of reach go through the network too. A GPU is faster so, since no shape depends on a value."""

    def __call__(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """A body's motion in the push's frame (R, 3), and the sigmas of its shift and its turn (R, 2).

        All are in `UNIT_M`; a turn is given as the arc that it makes at the body's radius.
        """
        weights, hidden = self.weights, features.to(self.weights[0].dtype)
        if hidden.dtype == torch.bfloat16:
            hidden = pad(hidden, (0, 0, 0, -len(hidden) % ROW_BLOCK))
        hidden = linear(hidden, *weights[:2])
        for at in range(2, len(weights) - 2, 6):
            inner = linear(
                layer_norm(hidden, hidden.shape[1:], weights[at], weights[at + 1]), *weights[at + 2 : at + 4]
            )
            hidden = hidden + linear(silu(inner), *weights[at + 4 : at + 6])
        output = linear(silu(hidden[: len(features)].float()), *weights[-2:])
        # Motion scales with the push's length, so that no push means no motion.
        length = features[:, -2:-1].float()
        return output[:, :3] * length, (output[:, 3:] - 2).clamp(-6, 1).exp() * length.sqrt()

    def advance(self, outlines: Outlines, belief: Belief, moves: Tensor, touching: Tensor) -> Belief:
        """Move the tool by `moves` (N,), complex. It pushes things where `touching` (N,)."""
        count, before, pushes = len(moves), belief.placed, moves * touching
        placed = Placement(before.tool.expand(count), before.centres.expand(count, -1), before.turns.expand(count, -1))
        centres, turns = placed.centres, placed.turns
        sigmas = [belief.shift_sigma_m.expand(count, -1), belief.turn_sigma_rad.expand(count, -1)]
        if centres.numel() and (self.dense or touching.any()):
            in_reach = outlines.in_reach(placed, pushes).flatten()
            pairs = torch.arange(len(in_reach), device=moves.device) if self.dense else in_reach.nonzero()[:, 0]
            at = rows, bodies = pairs // centres.shape[1], pairs % centres.shape[1]
            if len(pairs):
                scale_m = UNIT_M * in_reach[pairs, None]
                motion, sigma = (scale_m * output for output in self(outlines.features(placed, pushes, rows, bodies)))
                radius_m = outlines.radii_m.expand(count, -1)[at]
                turn_rad = motion[:, 2] / radius_m
                shift = torch.complex(motion[:, 0], motion[:, 1]) * pushes[rows].sgn()
                centres = centres.index_put(at, centres[at] + shift)
                turns = turns.index_put(at, turns[at] * torch.complex(turn_rad.cos(), turn_rad.sin()))
                for index, new in enumerate((sigma[:, 0], sigma[:, 1] / radius_m)):
                    old = sigmas[index][at]
                    variance = old * old + new * (new + 2 * self.error_correlation * old)
                    sigmas[index] = sigmas[index].index_put(at, variance.sqrt())
        return Belief(Placement(placed.tool + moves, centres, turns), *sigmas)
