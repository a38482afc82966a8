"""Running the benchmark: independent trials in parallel, and their summary."""

import itertools
import tempfile
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any

import numpy as np

from robotctl.arrays import Array
from robotctl.control.animation import encode_gif
from robotctl.control.choice import BASELINES, CONTROLLERS, load_for
from robotctl.control.loop import PushResult, push
from robotctl.errors import GoalError, RobotctlError, check_choice, check_range, check_seed
from robotctl.evaluation.diagnosis import RULES, Cause, diagnose
from robotctl.evaluation.grades import Trial, reliability_grade, safety_grade, wilson_interval
from robotctl.evaluation.protocol import ACTIONS, Benchmark, Verdict
from robotctl.parallel import open_crew
from robotctl.perception.calibrate import calibrate, calibration_for
from robotctl.perception.calibration import Calibration
from robotctl.perception.camera import Camera
from robotctl.perception.scene import Scene
from robotctl.plugins import load_plugin
from robotctl.progress import progress
from robotctl.robot.messages import Outcome
from robotctl.robot.rig import Rig, RigSource, load_rig
from robotctl.robot.robot import capabilities_of

FIRST_TEST_SEED = 1_000_000
"""Lower seeds are for development."""
MAX_TRIALS = 100_000
TRIALS_PER_JOB = 5
JOBS_PER_WORKER = 100
"""PyBullet leaks a little with each trial, so a worker is replaced after this many."""
REPLAYS = 3
CONTESTANTS = (*CONTROLLERS, "oracle")


@dataclass(frozen=True)
class Evaluation:
    suite: str
    objects: str
    rig: str
    controller: str
    first_seed: int
    trials: int
    success_1cm: float
    success_2cm: float
    success_1cm_interval: tuple[float, float]
    """95%, Wilson."""
    success_2cm_interval: tuple[float, float]
    median_error_mm: float
    false_reached: float
    """The share of trials that claimed "reached" while more than 2 cm off."""
    mean_actions: float
    replan_ms_p95: float
    """Tracking and deciding, on one thread if there are several workers. 0 if nothing was decided."""
    safety_grade: str
    reliability_grade: str
    failures: dict[Cause, int]
    """Trials that missed 2 cm, by cause."""
    progress_ratio: float | None
    """The progress that slides achieved, over what the model predicted for them."""
    model: str | None
    rig_settings: dict[str, Any]
    details: list[Trial] = field(repr=False)
    replays: dict[int, bytes] = field(repr=False)
    """GIFs of the worst failures, by seed."""

    def summary(self) -> dict[str, Any]:
        """All but the details and replays."""
        return {item.name: getattr(self, item.name) for item in fields(self) if item.repr}


def evaluate(
    suite: str = "point",
    objects: Path | str = "flat",
    controller: str = "mpc",
    trials: int = 100,
    *,
    rig: str = "clean",
    robot: RigSource = "sim",
    model: Path | str | None = None,
    seed: int = FIRST_TEST_SEED,
    device: str = "auto",
    workers: int | None = None,
    ray: str | None = None,
    show_progress: bool = False,
) -> Evaluation:
    """Run the tasks of seeds `seed` to `seed + trials - 1`, which are the same for every controller.

    They run in local workers, or on the Ray cluster at the address `ray`.
    """
    suite, controller, rig = check_trials(suite, controller, rig, trials, seed)
    base, seeds = load_rig(robot), range(seed, seed + trials)
    results: Iterator[tuple[Trial, bytes]]
    if base.address is None and capabilities_of(base).simulated:
        base = base.with_objects(objects)
        calibration = calibration_for(base) if rig == "clean" else None
        results = _simulate(_Trials(base, calibration, suite, controller, model, device), seeds, workers, ray)
    else:
        if rig != "clean" or controller == "oracle":
            raise RobotctlError("Only a simulator in this process has a rough rig and an oracle; leave those out.")
        if ray is not None:
            raise RobotctlError("A real or served arm runs one trial at a time; leave out --ray.")
        from robotctl.evaluation import own_rig

        results = own_rig.run_trials(robot, suite, objects, controller, model, device, seeds)
        rig = objects = "own"
    done: list[Trial] = []
    worst: list[tuple[Trial, bytes]] = []
    with progress("Evaluating", trials, show_progress) as advance:
        for trial, gif in results:
            done.append(trial)
            if gif:
                worst = sorted([*worst, (trial, gif)], key=lambda pair: pair[0].verdict.error_m)[-REPLAYS:]
            advance(1, f"{sum(trial.within(0.02) for trial in done)} of {len(done)} within 2 cm")
    if not done:
        raise RobotctlError("No trial was finished, so there is nothing to report.")
    trials = len(done)
    done.sort(key=lambda trial: trial.seed)
    near, fair = (sum(trial.within(error_m) for trial in done) for error_m in (0.01, 0.02))
    causes = [trial.diagnosis.cause for trial in done if not trial.within(0.02)]
    predicted_m = sum(trial.diagnosis.predicted_progress_m for trial in done)
    achieved_m = sum(trial.diagnosis.achieved_progress_m for trial in done)
    return Evaluation(
        suite=suite,
        objects=str(objects),
        rig=rig,
        controller=controller,
        first_seed=seed,
        trials=trials,
        success_1cm=near / trials,
        success_2cm=fair / trials,
        success_1cm_interval=wilson_interval(near, trials),
        success_2cm_interval=wilson_interval(fair, trials),
        median_error_mm=1000 * float(np.median([trial.verdict.error_m for trial in done])),
        false_reached=sum(trial.ending == "reached" and trial.verdict.error_m > 0.02 for trial in done) / trials,
        mean_actions=sum(trial.actions for trial in done) / trials,
        replan_ms_p95=1000 * float(np.percentile([s for trial in done for s in trial.replans_s] or [0], 95)),
        safety_grade=safety_grade(done),
        reliability_grade=reliability_grade(fair / trials),
        failures={cause: causes.count(cause) for cause in RULES},
        progress_ratio=achieved_m / predicted_m if predicted_m > 0 else None,
        model=None if controller in BASELINES else str(model or "shipped"),
        rig_settings=base.model_dump(mode="json"),
        details=done,
        replays={trial.seed: gif for trial, gif in worst},
    )


def check_trials(suite: str, controller: str, rig: str, trials: int, seed: int) -> tuple[str, str, str]:
    """Return the three names in lower case."""
    check_range("trials", trials, 1, MAX_TRIALS)
    check_seed(seed)
    suite, controller = check_choice("suite", suite, ACTIONS), check_choice("controller", controller, CONTESTANTS)
    if controller == "dqn" and suite in ("pose", "clutter"):
        raise RobotctlError("dqn can neither turn an object nor keep one still; use the suite point or pair.")
    return suite, controller, check_choice("rig", rig, ("clean", "rough"))


def benchmark_rig(robot: RigSource, objects: Path | str) -> Rig:
    return load_rig(robot).with_objects(objects)


def run_trial(
    benchmark: Benchmark, calibration: Calibration, suite: str, seed: int, controller: str, model: Any
) -> tuple[Trial, PushResult | None]:
    """One task. Any controller but the oracle gets the robot and the goal's pixels, and nothing else."""
    goal = benchmark.start(suite, seed)
    oracle = benchmark.oracle(model) if controller == "oracle" and model else None
    try:
        result = push(
            benchmark.robot,
            goal,
            calibration=calibration,
            model=model,
            controller=oracle or controller,
            max_actions=ACTIONS[suite],
            seed=seed,
            perceive=oracle.perceive if oracle else Scene,
        )
    except GoalError:
        result = None
    return record_trial(seed, result, benchmark.judge(), benchmark.seen_px(), calibration.camera), result


def record_trial(seed: int, result: PushResult | None, verdict: Verdict, seen_px: Array, camera: Camera) -> Trial:
    """No result means a refused goal. `seen_px` (frames, P, 2) is where the clicked points really were."""
    steps = result.steps if result else []
    return Trial(
        seed=seed,
        verdict=verdict,
        ending=result.ending if result else "refused",
        actions=result.actions if result else 0,
        minor_violation=any(s.sent.clamped or s.outcome is Outcome.LANDING_BLOCKED for s in steps if s.sent),
        replans_s=[step.replan_s for step in steps if step.replan_s is not None],
        diagnosis=diagnose(result, verdict, seen_px, camera),
    )


@dataclass(frozen=True)
class _Trials:
    rig: Rig
    calibration: Calibration | None
    """With none, each seed gets a rough rig of its own, and calibrates it."""
    suite: str
    controller: str
    model: Path | str | bytes | None
    """A checkpoint's path, or its content for machines that cannot see the file."""
    device: str

    def run(self, seeds: range) -> list[tuple[Trial, bytes]]:
        """Each trial, with a replay if it is the worst failure among them."""
        make_benchmark: type[Benchmark] = load_plugin("benchmarks", self.rig.driver)
        network, done = self._network(), []
        for seed in seeds:
            rig = self.rig if self.calibration else make_benchmark.roughened(self.rig, seed)
            with closing(make_benchmark(rig)) as benchmark:
                calibration = self.calibration or calibrate(rig)
                done.append(run_trial(benchmark, calibration, self.suite, seed, self.controller, network))
        failed = [trial for trial, result in done if result and not trial.within(0.02)]
        worst = max(failed, key=lambda trial: trial.verdict.error_m, default=None)
        return [(trial, encode_gif(result) if result and trial is worst else b"") for trial, result in done]

    def _network(self) -> Any:
        if not isinstance(self.model, bytes):
            return load_for(self.controller, self.model, self.device)
        with tempfile.TemporaryDirectory() as scratch:
            (path := Path(scratch, "model.safetensors")).write_bytes(self.model)
            return load_for(self.controller, path, self.device)


def _simulate(trials: _Trials, seeds: range, workers: int | None, ray: str | None) -> Iterator[tuple[Trial, bytes]]:
    if ray is not None and isinstance(trials.model, Path | str) and load_for(trials.controller, trials.model, "cpu"):
        trials = replace(trials, model=Path(trials.model).read_bytes())
    with open_crew(workers, ray) as crew:
        size = min(TRIALS_PER_JOB, -(-len(seeds) // crew.size))
        jobs = [seeds[first : first + size] for first in range(0, len(seeds), size)]
        with closing(crew.run(trials.run, jobs, len(jobs), JOBS_PER_WORKER)) as results:
            yield from itertools.chain.from_iterable(results)
