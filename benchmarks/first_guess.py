"""What the policy's favourite plans add to the planner's search.

`mpc` drives through `point` and `pose` tasks, and every contestant decides in each of its states.
"""

import argparse
import time
from collections import defaultdict
from contextlib import closing

import numpy as np
import torch

import robotctl
from robotctl import Mpc, MpcConfig
from robotctl.control.choice import load_for
from robotctl.control.policy import PolicyController
from robotctl.control.route import Router
from robotctl.control.search import Search
from robotctl.control.setbacks import Setbacks
from robotctl.evaluation.protocol import ACTIONS
from robotctl.evaluation.trials import FIRST_TEST_SEED
from robotctl_sim.benchmark import SimBenchmark

SEARCHES = {"mpc": MpcConfig(), "small search": MpcConfig(proposals=32, iterations=1)}


class Contest:
    def __init__(self, rig: robotctl.Rig, seed: int, log: dict[str, dict[str, list[float]]]) -> None:
        rng = np.random.default_rng(seed)
        self._rig, self._log, self._router, self._setbacks = rig, log, Router(), Setbacks()
        self._controllers, policy = {}, PolicyController(rig, NETWORK, rng)
        for name, config in SEARCHES.items():
            self._controllers[name] = Mpc(rig, MODEL, rng, config)
            self._controllers[f"{name} with the guess"] = Mpc(rig, MODEL, rng, config, policy.guess)

    def decide(self, scene: robotctl.Scene, objective: object) -> robotctl.Decision | None:
        decisions = {}
        for name, controller in self._controllers.items():
            started_s = time.process_time()
            decisions[name] = controller.decide(scene, objective)
            self._log["ms"][name].append(1000 * (time.process_time() - started_s))
        leg = self._router.next_leg(scene, objective)
        self._setbacks.review(scene, leg.group)
        if all(decisions.values()):
            plans = np.array([decision.actions[:, :2] for decision in decisions.values()])
            plans[:, 0] += scene.tip_table[:2]
            costs_m = Search(self._rig, MODEL, scene, leg, self._setbacks).score(plans)
            for name, cost_m in zip(decisions, costs_m, strict=True):
                self._log["excess"][name].append(1000 * float(cost_m - costs_m[0]))
        return decisions["mpc"]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=12, help="of each suite")
    parser.add_argument("--seed", type=int, default=FIRST_TEST_SEED)
    parser.add_argument("--objects", default="flat")
    parser.add_argument("--policy")
    given = parser.parse_args()
    torch.set_num_threads(1)
    MODEL, NETWORK = load_for("mpc", device="cpu"), load_for("policy", given.policy, "cpu")
    rig, calibration = robotctl.load_rig().with_objects(given.objects), robotctl.calibration_for("sim")
    log = defaultdict(lambda: defaultdict(list))
    with closing(SimBenchmark(rig)) as benchmark:
        for suite in ("point", "pose"):
            for seed in range(given.seed, given.seed + given.trials):
                goal, contest = benchmark.start(suite, seed), Contest(rig, seed, log)
                robotctl.push(
                    benchmark.robot, goal, calibration=calibration, controller=contest, max_actions=ACTIONS[suite]
                )
    print(f"{len(log['ms']['mpc'])} states, one thread\n")
    print("| Controller | CPU ms, mean | Median | 95th percentile | Plan cost over `mpc`'s, mm (95% interval) |")
    print("|---" * 5 + "|")
    for name, times_ms in log["ms"].items():
        excess = log["excess"][name]
        cost = f"{np.mean(excess):+.2f} ± {1.96 * np.std(excess) / len(excess) ** 0.5:.2f}"
        median_ms, slow_ms = np.percentile(times_ms, [50, 95])
        print(f"| {name} | {np.mean(times_ms):.2f} | {median_ms:.2f} | {slow_ms:.2f} | {cost} |")
