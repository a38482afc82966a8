"""Fitting a policy to labels."""

import numpy as np
import torch

from robotctl.learning.labels import Labels
from robotctl.models.policy import PolicyNetwork

BATCH = 32
BEST, OTHERS = 12, 28
"""Of each state's pushes, a step sees the expert's favourites and a sample of the rest."""
EPOCHS, MIN_STEPS = 16, 300
LEARNING_RATE, WEIGHT_DECAY = 1e-2, 0.05


def fit(network: PolicyNetwork, labels: Labels, rng: np.random.Generator) -> None:
    """Minimise the cross-entropy from the expert's choice of push to the policy's."""
    device, steps = network.device, max(EPOCHS * len(labels) // BATCH, MIN_STEPS)
    optimiser = torch.optim.AdamW(network.parameters(), LEARNING_RATE, weight_decay=WEIGHT_DECAY, fused=True)
    ranked = labels.regrets.amin(-1).argsort(stable=True)
    for step in range(steps):
        optimiser.param_groups[0]["lr"] = LEARNING_RATE * min((step + 1) / 20, 1 - step / steps)
        states = torch.from_numpy(rng.integers(len(labels), size=(BATCH, 1)))
        ranks = torch.from_numpy(np.r_[:BEST, BEST + rng.permutation(ranked.shape[1] - BEST)[:OTHERS]])
        at = states, ranked[states, ranks]
        features, regrets = (values[at].to(device).float() for values in (labels.features, labels.regrets))
        # What the expert could not pick, the controller rules out too.
        logits = network(features).masked_fill(regrets.isinf(), -1e4)
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(logits.flatten(1), regrets.flatten(1).neg().softmax(1)).backward()
        optimiser.step()
