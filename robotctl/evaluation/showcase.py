"""The demo: one benchmark task with the shipped weights, saved as an animation."""

import math
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from robotctl.control.animation import save_animation
from robotctl.errors import GoalError, check_seed
from robotctl.evaluation.protocol import Benchmark
from robotctl.evaluation.trials import FIRST_TEST_SEED, benchmark_rig, run_trial
from robotctl.files import prepare_output
from robotctl.models.checkpoint import load_model
from robotctl.perception.calibrate import calibration_for
from robotctl.plugins import load_plugin


@dataclass(frozen=True)
class DemoResult:
    subject: str
    reached: bool
    error_mm: float
    """By the simulator's judge, not by the tracker."""
    turn_error_deg: float
    actions: int
    animation: Path


def demo(
    out: Path | str = "robotctl-demo",
    *,
    seed: int = FIRST_TEST_SEED,
    model: Path | str | None = None,
    device: str = "auto",
) -> DemoResult:
    """Push and turn an object that training never saw, and save `demo.gif` in the folder `out`."""
    check_seed(seed)
    animation = Path(out) / "demo.gif"
    prepare_output(animation, ".gif")
    predictor, rig = load_model(model, device), benchmark_rig("sim", "flat")
    benchmark: Benchmark = load_plugin("benchmarks", rig.driver)(rig)
    with closing(benchmark):
        trial, result = run_trial(benchmark, calibration_for(rig), "pose", seed, "mpc", predictor)
    if result is None:
        raise GoalError(f"The camera cannot make out the object of seed {seed}; try another --seed.")
    verdict = trial.verdict
    save_animation(result, animation)
    turn_error_deg = math.degrees(verdict.turn_error_rad)
    return DemoResult(verdict.subject, result.reached, 1000 * verdict.error_m, turn_error_deg, trial.actions, animation)
