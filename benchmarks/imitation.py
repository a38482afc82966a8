"""Cloning and DAgger against the number of labels, over three seeds. It can be stopped, resumed and extended.

The policy of each round runs `pose` tasks on `flat` test objects. Each seed has tasks of its own, which both methods
and all rounds share.
"""

import argparse
import itertools
import json
from contextlib import closing
from functools import partial
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import robotctl
from robotctl.control.choice import load_for
from robotctl.evaluation.trials import FIRST_TEST_SEED, run_trial
from robotctl.parallel import run_jobs, worker_count
from robotctl_sim.benchmark import SimBenchmark

METHODS, SEEDS, TASKS_APART = {"cloning": "Cloning", "dagger": "DAgger"}, range(3), 1000


def run_task(calibration: robotctl.Calibration, job: tuple[int, list[Path]]) -> list[str]:
    task, policies = job
    with closing(SimBenchmark(robotctl.load_rig().with_objects("flat"))) as benchmark:
        trials = [run_trial(benchmark, calibration, "pose", task, "policy", load_for("policy", p))[0] for p in policies]
    return [json.dumps([str(p), task, t.within(0.01), t.actions]) + "\n" for p, t in zip(policies, trials, strict=True)]


def read(log: Path) -> dict[tuple[Path, int], list[float]]:
    return {(Path(policy), task): rest for policy, task, *rest in map(json.loads, log.read_text().splitlines())}


def plot(counts: list[int], scores: np.ndarray, out: Path) -> None:
    """`scores` are (methods, seeds, rounds, 2)."""
    figure = Figure((9, 3.4), layout="constrained")
    for column, axes in enumerate(figure.subplots(1, 2)):
        for name, curves, colour in zip(METHODS.values(), scores[..., column], ("C0", "C1"), strict=True):
            axes.plot(counts, curves.T, color=colour, alpha=0.3, linewidth=1)
            axes.plot(counts, curves.mean(0), "o-", color=colour, label=name)
        axes.set(xscale="log", xlabel="Labels", ylabel=("Within 1 cm, %", "Actions a task")[column])
        axes.set_xticks(counts, [f"{count:,}" for count in counts])
        axes.minorticks_off()
    axes.legend(title="Mean, and each seed", frameon=False)
    figure.savefig(out, dpi=90)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--labels", type=int, default=4000)
    parser.add_argument("--trials", type=int, default=200, help="for each seed")
    parser.add_argument("--workers", type=int)
    parser.add_argument("--out", type=Path, default=Path("runs/imitation"), help="delete it after any change")
    given = parser.parse_args()
    rounds = {}
    for seed, method in itertools.product(SEEDS, METHODS):
        options = {"method": method, "labels": given.labels, "seed": seed, "workers": given.workers}
        rounds[method, seed] = robotctl.distill(
            given.out / f"{method}-{seed}.safetensors", **options, show_progress=True
        ).rounds
    counts = list(rounds["dagger", 0])
    for seed in SEEDS:  # The planner drives the first round of both.
        rounds["dagger", seed][counts[0]] = rounds["cloning", seed][counts[0]]

    (log := given.out / "trials.jsonl").touch()
    done, jobs = read(log), []
    for trial, seed in itertools.product(range(given.trials), SEEDS):
        task = FIRST_TEST_SEED + TASKS_APART * seed + trial
        policies = dict.fromkeys(policy for method in METHODS for policy in rounds[method, seed].values())
        if missing := [policy for policy in policies if (policy, task) not in done]:
            jobs.append((task, missing))
    for lines in run_jobs(partial(run_task, robotctl.calibration_for("sim")), jobs, worker_count(given.workers)):
        with log.open("a") as file:
            file.writelines(lines)

    done, shape = read(log), (len(METHODS), len(SEEDS), len(counts), given.trials, 2)
    cells = itertools.product(METHODS, SEEDS, counts, range(given.trials))
    results = [done[rounds[m, seed][count], FIRST_TEST_SEED + TASKS_APART * seed + n] for m, seed, count, n in cells]
    results = np.reshape(results, shape) * (100, 1)
    plot(counts, results.mean(3), given.out / "imitation.png")
    print("| Labels | Cloning, within 1 cm | Actions | DAgger, within 1 cm | Actions |\n" + "|---" * 5 + "|")
    for count, row in zip(counts, results.mean((1, 3)).swapaxes(0, 1), strict=True):
        print(f"| {count:,} | {' | '.join(f'{success:.1f}% | {actions:.1f}' for success, actions in row)} |")
    gains = (results[1] - results[0])[:, 1:].mean(1).reshape(-1, 2)
    for name, gain in zip(("points", "actions"), gains.T, strict=True):
        margin = 1.96 * gain.std() / len(gain) ** 0.5
        print(f"DAgger less cloning, after the first round: {gain.mean():+.1f} ± {margin:.1f} {name} (95%, over tasks)")
