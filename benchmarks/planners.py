"""Time to reach a plan cost: our planner beside pytorch-mppi, pytorch-icem and SLQ, all on our model and cost.

    pip install --no-deps pytorch-mppi pytorch-icem arm-pytorch-utilities pytorch-seed colorednoise

Each peer runs with several settings, from the object's middle ("alone") and from the best of our proposals ("seeded").
Its curve is the mean over situations of the best cost so far.
"""

import argparse
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from pytorch_icem import iCEM
from pytorch_mppi import MPPI
from situations import situations
from torch import Tensor

import robotctl
from robotctl.control.mpc import Mpc, MpcConfig
from robotctl.control.polish import polish
from robotctl.control.route import Router
from robotctl.control.search import Search
from robotctl.control.setbacks import Setbacks
from robotctl.evaluation.trials import FIRST_TEST_SEED

DEFAULT, ROUNDS = MpcConfig(), 10
STEPS = 1 + DEFAULT.horizon
Cost = Callable[[Tensor], Tensor]


def icem(samples: int, cost: Cost) -> Callable[[], object]:
    options = {"num_samples": samples, "num_elites": max(samples // 16, 4), "warmup_iters": 1, "online_iters": 1}
    peer = iCEM(lambda x, u: x, lambda x, u: cost(u), 1, 2, torch.ones(1, 2), horizon=STEPS, noise_beta=1, **options)
    return partial(peer.command, torch.zeros(1), shift_nominal_trajectory=False)


def mppi(samples: int, temperature_m: float, cost: Cost) -> Callable[[], object]:
    options = {"num_samples": samples, "lambda_": temperature_m, "U_init": torch.zeros(STEPS, 2), "horizon": STEPS}
    peer = MPPI(
        lambda x, u: x, lambda x, u: x[:, 0], 1, torch.eye(2), terminal_state_cost=lambda x, u: cost(u[0]), **options
    )
    return partial(peer.command, torch.zeros(1), shift_nominal_trajectory=False)


PEERS = {
    **{f"pytorch-icem, {n} samples": partial(icem, n) for n in (96, 320)},
    **{f"pytorch-mppi, {n} samples, λ {t}": partial(mppi, n, t) for n, t in ((96, 0.0003), (320, 0.001))},
}


class Race:
    """One situation. Each entrant gives rows of seconds and cost."""

    def __init__(self, rig: robotctl.Rig, model: robotctl.Predictor, scene: robotctl.Scene, objective: object) -> None:
        self.rig, self.model, self.scene, self.leg = rig, model, scene, Router().next_leg(scene, objective)
        self.search = Search(rig, model, scene, self.leg, Setbacks())

    def proposals(self, planner: Mpc) -> Tensor:
        return self.search.to_problem(planner.propose(self.scene, self.leg, self.search, self.scene.tool_is_lowered))

    def ours(self, config: MpcConfig) -> list[tuple[float, float]]:
        planner, started_s = Mpc(self.rig, self.model, np.random.default_rng(0), config), clock()
        found = planner.solve(self.search.problem, self.proposals(planner), 1 + config.landings)
        if config.polish:
            found = polish(self.search.problem, found, config.polish)
        return [(clock() - started_s, float(found.totals_m.min()))]

    @torch.inference_mode()
    def peer(self, make: Callable[[Cost], Callable[[], object]], seeded: bool) -> list[tuple[float, float]]:
        problem, started_s = self.search.problem, clock()
        middle, spread = torch.zeros(STEPS, 2), torch.full((STEPS, 1), 0.6 * problem.step_m)
        middle[0], spread[0] = torch.tensor(self.leg.group.body.centre_plane - self.search.tool), 0.04
        idle = problem.score(torch.zeros(1, STEPS, 2)).totals_m
        lowest = float(idle)
        if seeded:
            tried = problem.score(self.proposals(Mpc(self.rig, self.model, np.random.default_rng(0))))
            middle, lowest, spread = tried.plans[tried.totals_m.argmin()], float(tried.totals_m.min()), spread / 2
            spread[0] = 0.003 * middle[0].any()

        def cost(draws: Tensor) -> Tensor:
            nonlocal lowest
            plans = middle + spread * draws
            if not seeded and self.scene.tool_is_lowered:  # No sample would land exactly where the tool is.
                plans[:, 0] *= plans[:, :1].norm(dim=-1) > 0.012
            costs = problem.score(plans).totals_m.nan_to_num(posinf=float(idle) + 0.01)
            lowest = min(lowest, float(costs.min()))
            return costs

        step, curve = make(cost), []
        for _ in range(ROUNDS):
            step()
            curve.append((clock() - started_s, lowest))
        return curve


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--situations", type=int, default=40)
    parser.add_argument("--seed", type=int, default=FIRST_TEST_SEED)
    parser.add_argument("--objects", default="flat")
    given = parser.parse_args()
    torch.set_num_threads(1)
    torch.manual_seed(0)
    clock, model = time.process_time, robotctl.load_model(device="cpu")
    rig, states = situations(given.situations, objects=given.objects, seed=given.seed)
    own = {"default": {}, "1 round": {"iterations": 1}, "4 rounds": {"iterations": 4}, "6 rounds": {"iterations": 6}}
    own |= {f"default, then {count} of SLQ": {"polish": count} for count in (1, 2)}
    entrants = {f"ours, {name}": partial(Race.ours, config=replace(DEFAULT, **keys)) for name, keys in own.items()}
    for name, make in PEERS.items():
        for seeded in (False, True):
            entrants[f"{name}, {'seeded' if seeded else 'alone'}"] = partial(Race.peer, make=make, seeded=seeded)
    races = [Race(rig, model, *state) for state in states]
    curves = [[entrant(race) for entrant in entrants.values()] for race in races]
    means = {name: 1000 * np.mean([each[at] for each in curves], 0) for at, name in enumerate(entrants)}
    target_mm = means["ours, default"][0, 1]
    print("| Planner | ms to reach the default's cost | ms in all | Cost by then, mm |\n|---|---|---|---|")
    for name, curve in means.items():
        reached = curve[curve[:, 1] <= target_mm, 0]
        print(
            f"| {name} | {f'{reached[0]:.0f}' if len(reached) else 'never'} | {curve[-1, 0]:.0f} | {curve[-1, 1]:.2f} |"
        )
