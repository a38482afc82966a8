"""How long each stage takes on this machine."""

import platform
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from robotctl.bench import stages
from robotctl.bench.stopwatch import Stopwatch, Timing
from robotctl.errors import RigError, check_range, check_seed
from robotctl.models.checkpoint import load_model
from robotctl.models.rigid import RigidPredictor
from robotctl.perception.calibrate import calibration_for
from robotctl.plugins import load_plugin
from robotctl.progress import progress
from robotctl.robot.rig import load_rig
from robotctl.robot.robot import capabilities_of

UNITS = {
    "reset": "scene",
    "physics": "action",
    "drawing": "frame",
    "exploring": "action",
    "storing": "frame",
    "loading": "frame",
    "examples": "episode",
    "training": "batch",
    "rollouts": "step",
    "tracking": "frame",
    "replan": "replan",
    "wire": "action",
}


@dataclass(frozen=True)
class Timings:
    device: str
    threads: int
    """PyTorch's."""
    image_size_px: tuple[int, int]
    stages: dict[str, Timing]


def time_stages(
    robot: Path | str = "sim",
    *,
    device: str = "auto",
    seconds: float = 2.0,
    seed: int = 0,
    show_progress: bool = False,
    clock: Callable[[], float] = time.perf_counter,
) -> Timings:
    """Time each stage on a simulated rig, with the shipped model. All of it takes about 7 times `seconds`."""
    check_range("seconds", seconds, 0, 600)
    check_seed(seed)
    if "://" in str(robot) or not capabilities_of(rig := load_rig(robot)).simulated:
        raise RigError("Timing moves the arm, so it takes only a simulator on this computer; leave out --robot.")
    benchmark = load_plugin("benchmarks", rig.driver)  # Not every simulator has one, so fail now.
    model, watch = load_model(device=device), Stopwatch(clock, seconds)
    assert isinstance(model, RigidPredictor)
    with progress("Timing", 6, show_progress) as advance:
        calibration = calibration_for(rig)
        episodes = stages.play(watch, rig, calibration, seed)
        advance(1)
        for work in (
            lambda: stages.store(watch, episodes),
            lambda: stages.train(watch, episodes, model),
            lambda: stages.roll_out(watch, episodes[0], model, np.random.default_rng(seed)),
            lambda: stages.replan(watch, benchmark(rig), calibration, model, seed),
            lambda: stages.cross_wire(watch, str(robot)),
        ):
            work()
            advance(1)
    return Timings(
        torch.cuda.get_device_name(model.device) if model.device.type == "cuda" else f"cpu ({platform.machine()})",
        torch.get_num_threads(),
        (calibration.camera.width_px, calibration.camera.height_px),
        {stage: watch.timing(stage, unit) for stage, unit in UNITS.items()},
    )
