"""The comparison of docs/predictors.md: every architecture trained on the same episodes, scored, and in closed loop.

Everything is kept in `--out` as it ends, so a run can be stopped, resumed or extended. It runs on one thread, and
budgets and speeds go by the process's CPU time, unless there is a GPU.
"""

import argparse
import json
import time
from collections import defaultdict
from contextlib import closing
from pathlib import Path

import numpy as np
import torch
from success import TRIAL

import robotctl
from robotctl.arrays import norm
from robotctl.control.foresight import BATCHES, Foresight, ForesightConfig
from robotctl.control.goals import Objective
from robotctl.evaluation.grades import Trial, wilson_interval
from robotctl.evaluation.predictions import score_predictions
from robotctl.evaluation.trials import FIRST_TEST_SEED, run_trial
from robotctl.models.checkpoint import PREDICTORS, read_header
from robotctl.models.predictor import Predictor
from robotctl_sim.benchmark import SimBenchmark

NAIVE = ["servo", "to-goal", "random"]
STAGES = ["train", "score", "trials", "table"]
REGIONS = ["moving", "objects"]
CLOCK = time.monotonic if torch.cuda.is_available() else time.process_time


def steps_per_s(model: Predictor) -> float:
    """Of four short pushes into an object, with one designated pixel, in batches of the planner's size."""
    with closing(SimBenchmark(robotctl.load_rig())) as benchmark:
        goal = benchmark.start("point", 0)
        scene = robotctl.Scene(robotctl.calibration_for("sim"), benchmark.robot.observe())
        (mark,) = Objective(scene, goal).marks
        spots = scene.landing_map().around(mark.body.distance)
        way = mark.point_plane - (spot := spots[norm(spots - mark.point_plane).argmin()])
        benchmark.robot.travel(*spot)
        scene.update(benchmark.robot.observe())
    count = 1000 if model.arch == "rigid" else BATCHES[model.device.type]
    actions = np.tile([*(0.02 * way / norm(way)), 0], (count, 4, 1))
    with torch.inference_mode():
        forecast, times_s = model.forecast(scene, [mark]), []
        for _ in range(8):
            started_s = CLOCK()
            forecast(actions).mean_plane.cpu()
            times_s.append(CLOCK() - started_s)
    return 4 * count / min(times_s)


def score(path: Path, seen: str, novel: str) -> dict:
    model = robotctl.load_model(path)
    return {
        "parameters": sum(weights.numel() for weights in model.parameters()),
        "steps_per_s": steps_per_s(model),
        "seen": score_predictions(seen, model, picture=path.with_suffix(".png")).summary(),
        "novel": score_predictions(novel, model, held_out=False).summary(),
    }


def read_trials(log: Path) -> dict[tuple[str, str, str], dict[int, Trial]]:
    done = defaultdict(dict)
    for *key, trial in map(json.loads, log.read_text().splitlines()):
        done[tuple(key)][trial["seed"]] = TRIAL.validate_python(trial)
    return done


def run_trials(given: argparse.Namespace, log: Path) -> None:
    """Seed by seed, so that a run cut short has the same tasks in every row."""
    rig, calibration, done = robotctl.load_rig().with_objects("flat"), robotctl.calibration_for("sim"), read_trials(log)
    config = ForesightConfig(given.cost, given.samples, given.iterations)
    models = {name: robotctl.load_model(given.out / f"{name}.safetensors") for name in given.rows if name not in NAIVE}
    for seed in range(given.seed, given.seed + given.trials):
        for suite, name in ((suite, name) for suite in given.suites for name in given.rows):
            planner, controller = "", name if name in NAIVE else "mpc"
            if name not in (*NAIVE, "rigid"):
                planner = f"{config.cost} {config.samples} × {config.iterations}"
                controller = Foresight(rig, models[name], np.random.default_rng([seed, 2]), config)
            if seed not in done[name, planner, suite]:
                with closing(SimBenchmark(rig)) as benchmark:
                    trial = run_trial(benchmark, calibration, suite, seed, controller, models.get(name))[0]
                with log.open("a") as file:
                    print(json.dumps([name, planner, suite, TRIAL.dump_python(trial, mode="json")]), file=file)


def print_tables(out: Path, log: Path) -> None:
    print("| Model | Parameters | Minutes, steps, episodes | Steps/s | Seen: whole, moving, objects | Novel |")
    for path in sorted(out.glob("*.json")):
        scores, trained = json.loads(path.read_text()), read_header(path.with_suffix(".safetensors")).provenance
        for name, prefix in ((path.stem, ""), ("repeat the last frame", "static_")):
            parts = [part for key in ("seen", "novel") for part in (scores[key], *map(scores[key].get, REGIONS))]
            fidelity = " | ".join(f"{part[prefix + 'psnr']:.1f} / {part[prefix + 'ssim']:.2f}" for part in parts)
            costs = "{parameters:,} | {minutes:.1f}, {steps:,}, {episodes} | {steps_per_s:,.0f}"
            print(f"| {name} | {'| |' if prefix else costs.format(**scores, **trained)} | {fidelity} |")
    print("\n| Controller | Planner | Suite | Within 2 cm (95% interval) | Within 1 cm | Median, mm | Actions |")
    for (name, planner, suite), by_seed in sorted(read_trials(log).items(), key=lambda item: item[0][::-1]):
        trials = list(by_seed.values())
        near, fair = (sum(trial.within(error_m) for trial in trials) for error_m in (0.01, 0.02))
        low, high = wilson_interval(fair, len(trials))
        median_mm = 1000 * np.median([trial.verdict.error_m for trial in trials])
        print(
            f"| {name} | {planner} | {suite} | {fair}/{len(trials)} ({100 * low:.0f}–{100 * high:.0f}%) | {near} "
            f"| {median_mm:.0f} | {np.mean([trial.actions for trial in trials]):.0f} |"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--stages", nargs="+", default=STAGES, choices=STAGES)
    parser.add_argument("--rows", nargs="+", default=[*PREDICTORS, *NAIVE], choices=[*PREDICTORS, *NAIVE])
    parser.add_argument("--data", help="default: 600 new episodes")
    parser.add_argument("--minutes", type=float, default=5.0, help="of training, for each model")
    parser.add_argument("--size", default="small")
    parser.add_argument("--suites", nargs="+", default=["point", "pose"])
    parser.add_argument("--trials", type=int, default=100)
    parser.add_argument("--seed", type=int, default=FIRST_TEST_SEED)
    parser.add_argument("--cost", default="distance")
    parser.add_argument("--samples", type=int, default=200)
    parser.add_argument("--iterations", type=int, default=3)
    parser.add_argument("--out", type=Path, default=Path("runs/predictors"))
    given = parser.parse_args()
    torch.set_num_threads(1)
    given.out.mkdir(parents=True, exist_ok=True)
    (log := given.out / "trials.jsonl").touch()
    data, novel = given.data or str(given.out / "seen"), str(given.out / "novel")
    for arch in (name for name in given.rows if name not in NAIVE):
        path = given.out / f"{arch}.safetensors"
        if "train" in given.stages and (not path.exists() or path.with_name(f"{path.name}.training").exists()):
            if given.data is None:
                robotctl.collect_episodes(data, 600)
            size = None if arch == "rigid" else given.size
            options = {"minutes": given.minutes, "workers": 1, "clock": CLOCK, "show_progress": True}
            print(arch, robotctl.train(data, path, arch=arch, size=size, **options), flush=True)
        if "score" in given.stages and not path.with_suffix(".json").exists():
            robotctl.collect_episodes(novel, 20, robotctl.load_rig().with_objects("blobs-dev"), seed=1, workers=1)
            path.with_suffix(".json").write_text(json.dumps(score(path, data, novel)))
    if "trials" in given.stages:
        run_trials(given, log)
    if "table" in given.stages:
        print_tables(given.out, log)
