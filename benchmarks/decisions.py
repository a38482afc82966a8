"""Each controller's CPU time for a decision, without tracking, while it drives the same tasks on one thread."""

import argparse
import time
from collections import defaultdict
from contextlib import closing

import numpy as np
import torch
from threadpoolctl import threadpool_limits

import robotctl
from robotctl.control.choice import load_for, make_controller
from robotctl.control.controller import Controller
from robotctl.evaluation.protocol import ACTIONS
from robotctl.evaluation.trials import FIRST_TEST_SEED
from robotctl_sim.benchmark import SimBenchmark


class Timed:
    def __init__(self, controller: Controller, times_ms: list[float]) -> None:
        self._controller, self._times_ms = controller, times_ms

    def decide(self, scene: robotctl.Scene, objective: object) -> robotctl.Decision | None:
        started_s = time.process_time()
        decision = self._controller.decide(scene, objective)
        self._times_ms.append(1000 * (time.process_time() - started_s))
        return decision


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--controllers", nargs="+", default=["mpc", "slq", "policy", "dqn", "servo"])
    parser.add_argument("--suite", default="point", choices=list(ACTIONS))
    parser.add_argument("--trials", type=int, default=30)
    given = parser.parse_args()
    torch.set_num_threads(1)
    threadpool_limits(1)
    rig, calibration = robotctl.load_rig().with_objects("flat"), robotctl.calibration_for("sim")
    models, times_ms = {name: load_for(name, device="cpu") for name in given.controllers}, defaultdict(list)
    with closing(SimBenchmark(rig)) as benchmark:
        for seed in range(FIRST_TEST_SEED, FIRST_TEST_SEED + given.trials):
            for name, model in models.items():
                goal = benchmark.start(given.suite, seed)
                timed = Timed(make_controller(name, rig, calibration, seed, model), times_ms[name])
                robotctl.push(
                    benchmark.robot, goal, calibration=calibration, controller=timed, max_actions=ACTIONS[given.suite]
                )
    print("| Controller | Decisions | CPU ms, mean | Median | 95th percentile |\n" + "|---" * 5 + "|")
    for name, times in times_ms.items():
        figures_ms = np.mean(times), *np.percentile(times, [50, 95])
        print(f"| {name} | {len(times)} | {' | '.join(f'{ms:.2f}' for ms in figures_ms)} |")
