"""The cross-entropy method and model-predictive path integral control, run on several searches in one batch."""

from collections.abc import Callable

import torch
from torch import Tensor

METHODS = ("cem", "mppi")
SHRINK = 0.85
"""What each round of MPPI leaves of the noise."""


def refine(
    score: Callable[[Tensor], tuple[Tensor, ...]], best: Tensor, spread: Tensor, noise: Tensor, method: str, elites: int
) -> tuple[Tensor, ...]:
    """Improve each of G starting points `best` (G, ...), with standard normal `noise` (rounds, G, samples, ...).

    `score` maps candidates (G, samples, ...) to the nearest valid ones, their costs (G, samples), and whatever else
    it knows of each. All of these come back for the best of each search. NaN counts as infinite. A starting point is
    kept unless a candidate beats it.

    CEM refits the mean and the spread to the elites. MPPI weights every candidate by e^(-cost / temperature),
    at the temperature that gives the worst elite e^-2 of the best one's weight.
    """
    searches, mean, floor = torch.arange(len(best), device=best.device), best, 0.1 * spread
    for draws in noise:
        candidates = torch.addcmul(mean[:, None], spread[:, None], draws)
        candidates[:, 0], candidates[:, 1] = best, mean
        candidates, costs, *rest = score(candidates)
        costs = costs.nan_to_num(torch.inf, torch.inf, torch.inf)
        ranked, order = costs.sort(dim=1, stable=True)
        elite = candidates[searches[:, None], order[:, :elites]]
        best = elite[:, 0]
        if method == "cem":
            mean, spread = elite.mean(1), torch.maximum(0.7 * elite.std(1, correction=0) + 0.3 * spread, floor)
        else:
            lowest, worst = ranked[:, :1].clamp(max=1e9), ranked[:, elites - 1, None].clamp(max=1e9)
            weights = (-2 * (costs.clamp(max=1e9) - lowest) / (worst - lowest + 1e-12)).softmax(1)
            mean, spread = torch.einsum("gs,gs...->g...", weights, candidates), torch.maximum(SHRINK * spread, floor)
    return best, ranked[:, 0], *(values[searches, order[:, 0]] for values in rest)
