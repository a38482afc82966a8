"""How far the network's motions are from the examples'."""

import math

import torch
from torch import Tensor

from robotctl.models.examples import MOTION, SLIP, TURN_SEEN
from robotctl.models.probes import FEATURES, UNIT_M
from robotctl.models.rigid import RigidPredictor

INPUT_NOISE = 0.1
SIGMA_WEIGHT = 0.02


def training_loss(model: RigidPredictor, batch: Tensor, noise: torch.Generator) -> Tensor:
    features = batch[:, :FEATURES].clone()
    features[:, :-2] += INPUT_NOISE * torch.randn(len(batch), FEATURES - 2, generator=noise, device=batch.device)
    motion, sigma = model(features)
    miss = _misses(motion, batch)
    # The mean is fitted by distance, which a tracker's rare blunders cannot drag far. The sigmas are
    # those of Laplace distributions around it.
    size = miss.detach().abs()
    sizes = torch.stack([size[:, :2].mean(1) + batch[:, SLIP], size[:, 2]], 1) + 0.005
    surprise = math.sqrt(2) * sizes / sigma + sigma.log()
    distance = (miss.square().sum(1) + 1e-4).sqrt()
    return (distance + SIGMA_WEIGHT * (surprise[:, 0] + surprise[:, 1] * batch[:, TURN_SEEN])).mean()


@torch.no_grad()
def error_mm(model: RigidPredictor | None, examples: Tensor) -> float:
    """The mean over examples of the RMS error in a body's pixels. With no model, nothing is predicted to move."""
    motion = torch.zeros_like(examples[:, MOTION]) if model is None else model(examples[:, :FEATURES])[0]
    return 1000 * UNIT_M * float(_misses(motion, examples).norm(dim=1).mean())


def _misses(motion: Tensor, examples: Tensor) -> Tensor:
    """Errors (R, 3) in shift and turn. A turn that could not be seen is no error."""
    miss = motion - examples[:, MOTION]
    return torch.cat([miss[:, :2], miss[:, 2:] * examples[:, TURN_SEEN, None]], 1)
