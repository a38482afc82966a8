"""How far the network's motions are from the examples'."""

import math

import torch
from torch import Tensor

from robotctl.models.dynamics import Belief
from robotctl.models.examples import MOTION, SLIP, TURN_SEEN
from robotctl.models.probes import FEATURES, UNIT_M
from robotctl.models.rigid import RigidPredictor
from robotctl.models.runs import STEPS, Runs

INPUT_NOISE = 0.1
SIGMA_WEIGHT = 0.02


def training_loss(model: RigidPredictor, batch: Tensor, noise: torch.Generator) -> Tensor:
    batch = batch.float()
    features = batch[:, :FEATURES].clone()
    features[:, :-2] += INPUT_NOISE * torch.randn(len(batch), FEATURES - 2, generator=noise, device=batch.device)
    motion, sigma = model(features)
    return _loss(_misses(motion, batch), sigma, batch[:, SLIP], batch[:, TURN_SEEN]).mean()


def run_loss(model: RigidPredictor, runs: Runs) -> Tensor:
    """The model runs free on its own predictions, and is judged after each push."""
    miss, sigma = _run_free(model, runs)
    # Later steps are further off, and must not drown out the first.
    weights = runs.trusted / torch.arange(1, STEPS + 1, device=miss.device).sqrt()[:, None]
    losses = _loss(miss, sigma + 0.01, runs.slips_m / UNIT_M, runs.turn_seen)
    return (losses * weights).sum() / weights.sum().clamp(min=1)


@torch.no_grad()
def run_error_mm(model: RigidPredictor, runs: Runs) -> float | None:
    """As `error_mm`, after the last push of a run. None if no object was followed that far."""
    errors = _run_free(model, runs)[0][:, -1].norm(dim=-1)[runs.trusted[:, -1] > 0]
    return 1000 * UNIT_M * float(errors.mean()) if len(errors) else None


def _run_free(model: RigidPredictor, runs: Runs) -> tuple[Tensor, Tensor]:
    """Errors (N, T, B, 3) and sigmas (N, T, B, 2), in `UNIT_M`."""
    outlines, belief, steps = runs.outlines, Belief.at_start(runs.outlines), []
    for step, moves in enumerate(runs.moves.unbind(1)):
        belief = model.advance(outlines, belief, moves, moves != 0)
        shift = belief.placed.centres - outlines.centres - runs.shifts[:, step]
        turn_rad = (belief.placed.turns * torch.exp(-1j * runs.turns_rad[:, step])).angle() * runs.turn_seen[:, step]
        arcs_m = (turn_rad * outlines.radii_m, belief.turn_sigma_rad * outlines.radii_m)
        steps.append(torch.stack([shift.real, shift.imag, arcs_m[0], belief.shift_sigma_m, arcs_m[1]], -1))
    miss, sigma = (torch.stack(steps, 1) / UNIT_M).split([3, 2], -1)
    return miss, sigma


def _loss(miss: Tensor, sigma: Tensor, slip: Tensor, turn_seen: Tensor) -> Tensor:
    # The mean is fitted by distance, which a tracker's rare blunders cannot drag far. The sigmas are
    # those of Laplace distributions around it.
    size = miss.detach().abs()
    sizes = torch.stack([size[..., :2].mean(-1) + slip, size[..., 2]], -1) + 0.005
    surprise = math.sqrt(2) * sizes / sigma + sigma.log()
    return (miss.square().sum(-1) + 1e-4).sqrt() + SIGMA_WEIGHT * (surprise[..., 0] + surprise[..., 1] * turn_seen)


@torch.no_grad()
def error_mm(model: RigidPredictor | None, examples: Tensor) -> float:
    """The mean over examples of the RMS error in a body's pixels. With no model, nothing is predicted to move."""
    motion = torch.zeros_like(examples[:, MOTION]) if model is None else model(examples[:, :FEATURES])[0]
    return 1000 * UNIT_M * float(_misses(motion, examples).norm(dim=1).mean())


def _misses(motion: Tensor, examples: Tensor) -> Tensor:
    """Errors (R, 3) in shift and turn. A turn that could not be seen is no error."""
    miss = motion - examples[:, MOTION]
    return torch.cat([miss[:, :2], miss[:, 2:] * examples[:, TURN_SEEN, None]], 1)
