"""Does seeking out what the model predicts badly teach it more than random pushes do, at equal data?

Each replicate fits models to some random episodes. Every strategy then adds the same number of episodes, on the same
scenes, and new models are fitted to all of them for a fixed number of steps. They are scored on the same random
episodes, which none has seen.
"""

import argparse
import functools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

import robotctl
from robotctl import Observation, Scene
from robotctl.collect.explorer import Explorer
from robotctl.collect.play import Player
from robotctl.models.examples import episode_examples
from robotctl.models.loss import error_mm, training_loss
from robotctl.models.probes import Outlines
from robotctl.models.rigid import RigidPredictor
from robotctl.perception.topview import View
from robotctl.robot.messages import Command

CANDIDATES, MODELS = 8, 2
Score = Callable[[list[RigidPredictor], Tensor], Tensor]


def expected_error(models: list[RigidPredictor], features: Tensor) -> Tensor:
    """The errors that the model has learned to expect of itself."""
    return models[0](features)[1].norm(dim=1)


def disagreement(models: list[RigidPredictor], features: Tensor) -> Tensor:
    """Unlike the expected error, this ignores what nobody can predict, such as a tumble."""
    return torch.stack([model(features)[0] for model in models]).std(0).norm(dim=1)


STRATEGIES: dict[str, Score | None] = {"random": None, "expected error": expected_error, "disagreement": disagreement}


class Curious(Explorer):
    """Draws several of the explorer's pushes, and takes the one that scores highest."""

    score: Callable[[Tensor], Tensor]
    _scene: Scene | None = None

    def act(self, observation: Observation) -> Command:
        if self._scene is None:
            self._scene = Scene(self._calibration, observation)
        else:
            self._scene.update(observation)
        return super().act(observation)

    @torch.no_grad()
    def _push(self, view: View, tip: complex) -> complex | None:
        heading_rad, steps = self._heading_rad, []
        for _ in range(CANDIDATES):
            self._heading_rad = heading_rad
            steps.append(super()._push(view, tip))
            if steps[0] is None:  # Strokes end as often as the explorer's do.
                return None
        steps = list(filter(None, steps))
        outlines, pushes = Outlines.of(self._scene, torch.device("cpu")), torch.tensor(steps, dtype=torch.complex64)
        start, scores = outlines.start, torch.zeros(len(steps))
        placed = type(start)(*(values.expand(len(steps), *values.shape[1:]) for values in vars(start).values()))
        if self._scene.bodies and len((reached := outlines.reachable(placed, pushes))[0]):
            scores.index_add_(0, reached[0], self.score(outlines.features(placed, pushes, *reached)))
        self._heading_rad = float(np.angle(best := steps[int(scores.argmax())]))
        return best


@dataclass(frozen=True)
class CuriousPlayer(Player):
    score: Callable[[Tensor], Tensor]

    def explorer(self, rng: np.random.Generator) -> Explorer:
        curious = Curious(self.rig, self.calibration, rng)
        curious.score = self.score
        return curious


def examples(player: Player, indices: range) -> Tensor:
    with robotctl.connect(player.rig, scene=None) as robot:
        return torch.cat([episode_examples(player.play(robot, index, 0)[0])["pushes"] for index in indices]).float()


def fit(rows: Tensor, steps: int, seed: int) -> RigidPredictor:
    torch.manual_seed(seed)
    model, noise = RigidPredictor(), torch.Generator().manual_seed(seed)
    optimiser = torch.optim.AdamW(model.parameters(), weight_decay=0.2, fused=True)
    for step in range(steps):
        optimiser.param_groups[0]["lr"] = 2e-3 * min((step + 1) / 100, 1 - step / steps)
        optimiser.zero_grad()
        training_loss(model, rows[torch.randint(len(rows), (256,))], noise).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 2.0)
        optimiser.step()
    return model


def replicate(player: Player, first: int, more: int, steps: int, test: Tensor) -> dict[str, float]:
    common = examples(player, range(first))
    models = [fit(common, steps // 2, seed) for seed in range(MODELS)]
    errors_mm = {"before": float(np.mean([error_mm(model, test) for model in models]))}
    for name, score in STRATEGIES.items():
        own = CuriousPlayer(**vars(player), score=functools.partial(score, models)) if score else player
        rows = torch.cat([common, examples(own, range(first, first + more))])
        errors_mm[name] = float(np.mean([error_mm(fit(rows, steps, seed), test) for seed in range(MODELS)]))
        print(f"seed {player.seed}, {name}: {errors_mm[name]:.3f} mm, from {len(rows):,} examples", flush=True)
    return errors_mm


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first", type=int, default=25, help="random episodes that all strategies share")
    parser.add_argument("--more", type=int, default=50, help="episodes that each adds")
    parser.add_argument("--test", type=int, default=80)
    parser.add_argument("--steps", type=int, default=1200)
    parser.add_argument("--replicates", type=int, default=3)
    parser.add_argument("--seed", type=int, default=1_000_000)
    given = parser.parse_args()
    rig, calibration = robotctl.load_rig(), robotctl.calibration_for()
    tester, *players = (Player(rig, calibration, given.seed + n, 40, True) for n in range(given.replicates + 1))
    test = examples(tester, range(given.test))
    print(f"nothing moves: {error_mm(None, test):.3f} mm", flush=True)
    results = [replicate(player, given.first, given.more, given.steps, test) for player in players]
    for name in results[0]:
        changes = ", ".join(f"{result[name] / result['random'] - 1:+.1%}" for result in results)
        print(f"{name:15} {np.mean([result[name] for result in results]):.3f} mm; against random {changes}")
