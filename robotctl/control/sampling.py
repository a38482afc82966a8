"""The cross-entropy method and model-predictive path integral control, run on several searches in one batch."""

from collections.abc import Callable

import numpy as np

from robotctl.arrays import Array

METHODS = ("cem", "mppi")
SHRINK = 0.85
"""What each round of MPPI leaves of the noise."""


def refine(
    cost: Callable[[Array], Array],
    best: Array,
    spread: Array,
    rng: np.random.Generator,
    *,
    method: str,
    samples: int,
    elites: int,
    iterations: int,
) -> tuple[Array, Array]:
    """Improve each of G starting points `best` (G, ...). Return the best of each search, and its cost.

    `cost` maps candidates (G, samples, ...) to (G, samples), and may change them in place to make them
    valid. NaN counts as infinite. A starting point is kept unless a candidate beats it.

    CEM refits the mean and the spread to the elites. MPPI weights every candidate by e^(-cost / temperature),
    at the temperature that gives the worst elite e^-2 of the best one's weight.
    """
    searches = np.arange(len(best))[:, None]
    mean, spread, floor = best, np.broadcast_to(spread, best.shape), 0.1 * spread
    lowest = np.full(len(best), np.inf)
    for _ in range(iterations):
        candidates = mean[:, None] + spread[:, None] * rng.standard_normal((len(best), samples, *best.shape[1:]))
        candidates[:, 0], candidates[:, 1] = best, mean
        costs = cost(candidates)
        costs = np.where(np.isfinite(costs), costs, np.inf)
        order = np.argsort(costs, axis=1, kind="stable")[:, :elites]
        elite = candidates[searches, order]
        best, lowest = elite[:, 0], costs[searches, order][:, 0]
        if method == "cem":
            mean, spread = elite.mean(1), np.maximum(0.7 * elite.std(1) + 0.3 * spread, floor)
        else:
            excess = costs.clip(max=1e9) - lowest.clip(max=1e9)[:, None]
            weights = np.exp(-2 * excess / (excess[searches, order][:, -1:] + 1e-12))
            mean = np.einsum("gs,gs...->g...", weights / weights.sum(1, keepdims=True), candidates)
            spread = np.maximum(SHRINK * spread, floor)
    return best, lowest
