"""The success tables of the docs. Trials are logged as they end, so a run can be stopped, resumed or extended.

They are the trials of `robotctl eval`, but each seed's rough rig is calibrated once for all cells.
"""

import argparse
import json
from collections import defaultdict
from contextlib import closing
from functools import partial
from pathlib import Path

import numpy as np
from pydantic import TypeAdapter

import robotctl
from robotctl.control.choice import load_for
from robotctl.evaluation.grades import Trial, safety_grade, wilson_interval
from robotctl.evaluation.trials import FIRST_TEST_SEED, run_trial
from robotctl.parallel import run_jobs, worker_count
from robotctl_sim.benchmark import SimBenchmark

# Each cell, and how near counts as success in it.
CELLS = {"point/flat": 0.01, "pose/flat": 0.01} | dict.fromkeys(
    ["point/blobs", "point/household", "pose/blobs", "clutter/flat", "pair/flat"], 0.02
)
TRIAL = TypeAdapter(Trial)


def run_seed(
    model_path: str | None, clean: robotctl.Calibration, job: tuple[str, int, list[tuple[str, str]]]
) -> list[str]:
    kind, seed, wanted = job
    rig = robotctl.load_rig() if kind == "clean" else SimBenchmark.roughened(robotctl.load_rig(), seed)
    calibration = clean if kind == "clean" else robotctl.calibrate(rig)
    lines = []
    for cell, controller in wanted:
        suite, objects = cell.split("/")
        with closing(SimBenchmark(rig.with_objects(objects))) as benchmark:
            trial = run_trial(benchmark, calibration, suite, seed, controller, load_for(controller, model_path))[0]
        lines.append(json.dumps([kind, cell, controller, TRIAL.dump_python(trial, mode="json")]) + "\n")
    return lines


def read(log: Path) -> dict[tuple[str, str, str], dict[int, Trial]]:
    done = defaultdict(dict)
    for *key, trial in map(json.loads, log.read_text().splitlines()):
        done[tuple(key)][trial["seed"]] = TRIAL.validate_python(trial)
    return done


def row(cell: str, trials: list[Trial]) -> str:
    within_m = CELLS[cell.removesuffix("-dev")]
    successes = sum(trial.within(within_m) for trial in trials)
    low, high = wilson_interval(successes, len(trials))
    predicted_m = sum(trial.diagnosis.predicted_progress_m for trial in trials)
    achieved_m = sum(trial.diagnosis.achieved_progress_m for trial in trials)
    columns = [
        f"`{cell.replace('/', '`, `')}`",
        f"{100 * within_m:.0f} cm",
        len(trials),
        f"{successes / len(trials):.1%} ({100 * low:.0f}–{100 * high:.0f})",
        f"{1000 * np.median([trial.verdict.error_m for trial in trials]):.1f}",
        f"{np.mean([trial.ending == 'reached' and trial.verdict.error_m > 0.02 for trial in trials]):.1%}",
        safety_grade(trials),
        f"{achieved_m / predicted_m:.0%}" if predicted_m else "–",
    ]
    return f"| {' | '.join(map(str, columns))} |"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cells", nargs="*", default=list(CELLS), metavar="SUITE/OBJECTS")
    parser.add_argument("--rigs", nargs="+", default=["clean", "rough"], choices=["clean", "rough"])
    parser.add_argument("--controllers", nargs="+", default=["mpc"])
    parser.add_argument("--trials", type=int, default=200)
    parser.add_argument("--seed", type=int, default=FIRST_TEST_SEED)
    parser.add_argument("--model")
    parser.add_argument("--workers", type=int)
    parser.add_argument("--log", type=Path, default=Path("runs/success.jsonl"), help="delete it after any change")
    given = parser.parse_args()
    given.log.parent.mkdir(parents=True, exist_ok=True)
    given.log.touch()
    done, seeds = read(given.log), range(given.seed, given.seed + given.trials)
    pairs = [(cell, controller) for cell in given.cells for controller in given.controllers]
    jobs = [(kind, seed, [p for p in pairs if seed not in done[kind, *p]]) for seed in seeds for kind in given.rigs]
    work = partial(run_seed, given.model, robotctl.calibrate("sim"))
    for lines in run_jobs(work, [job for job in jobs if job[2]], worker_count(given.workers)):
        with given.log.open("a") as file:
            file.writelines(lines)
    done = read(given.log)
    for controller in given.controllers:
        for kind in given.rigs:
            print(f"\n{controller}, {kind}\n")
            print(
                "| Cell | Within | Trials | Success (95% interval) | Median, mm | False reached | Safety | Progress |"
            )
            print("|---" * 8 + "|")
            for cell in given.cells:
                print(row(cell, [done[kind, cell, controller][seed] for seed in seeds]))
