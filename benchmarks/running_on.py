"""The benchmark with planning during slides, as on a real arm. On virtual time `eval` stops to look after each."""

import argparse
import itertools
from contextlib import closing

import numpy as np

import robotctl
from robotctl.evaluation.protocol import ACTIONS
from robotctl.evaluation.trials import FIRST_TEST_SEED, benchmark_rig, record_trial
from robotctl_sim.benchmark import SimBenchmark

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--suite", default="pose")
    parser.add_argument("--objects", default="flat")
    parser.add_argument("--trials", type=int, default=100)
    given = parser.parse_args()
    rig = benchmark_rig("sim", given.objects)
    options = {"calibration": robotctl.calibration_for(rig), "model": robotctl.load_model(), "plan_ahead": True}
    trials, ran_on = [], []
    with closing(SimBenchmark(rig)) as benchmark:
        for seed in range(FIRST_TEST_SEED, FIRST_TEST_SEED + given.trials):
            goal = benchmark.start(given.suite, seed)
            result = robotctl.push(benchmark.robot, goal, max_actions=ACTIONS[given.suite], seed=seed, **options)
            camera = options["calibration"].camera
            trials.append(record_trial(seed, result, benchmark.judge(), benchmark.seen_px(), camera))
            for pair in itertools.pairwise(result.steps[:-1]):
                if all(isinstance(step.sent.command, robotctl.Move) for step in pair):
                    ran_on.append(pair[1].ran_on)
    near, fair = (sum(trial.within(error_m) for trial in trials) for error_m in (0.01, 0.02))
    actions = np.mean([trial.actions for trial in trials])
    print(f"Of {len(trials)}, {near} within 1 cm and {fair} within 2 cm, in {actions:.1f} actions on average")
    print(f"{np.mean(ran_on):.0%} of the slides that follow a slide do so with no pause")
