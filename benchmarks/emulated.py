"""Success through ZeroMQ, a driver and its emulator, beside the in-process simulator on the same tasks.

The emulator runs in real time, so the planner runs on from slide to slide as on a real arm; in process it stops after
each. Allow 25 minutes for 100 trials of the xArm, and longer for the SO-101.
"""

import argparse
import itertools
import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any
from unittest.mock import patch

import robotctl
from robotctl.evaluation.trials import FIRST_TEST_SEED, Evaluation
from robotctl_sim.emulators.control import emulated
from robotctl_sim.emulators.session import MODELS

COMMAND = [sys.executable, "-m", "robotctl"]
ran_on: list[bool] = []
"""For each slide on the emulator that followed a slide, whether it did so with no pause."""


def noting_push(*arguments: Any, **options: Any) -> robotctl.PushResult:
    result = robotctl.push(*arguments, **options)
    for pair in itertools.pairwise(result.steps[:-1]):
        if all(isinstance(step.sent.command, robotctl.Move) for step in pair):
            ran_on.append(pair[1].ran_on)
    return result


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("arm", nargs="?", default="xarm6", choices=MODELS)
    parser.add_argument("--suite", default="point")
    parser.add_argument("--objects", default="flat")
    parser.add_argument("--trials", type=int, default=100)
    parser.add_argument("--seed", type=int, default=FIRST_TEST_SEED)
    parser.add_argument("--rough", action="store_true")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        world = Path(folder, "world.toml")
        settings = {"arm": MODELS[given.arm][0], "objects": given.objects, "rough": given.rough}
        world.write_text('driver = "sim"\n[sim]\n' + "".join(f"{k} = {json.dumps(v)}\n" for k, v in settings.items()))

        def evaluate(robot: Path | str) -> Evaluation:
            return robotctl.evaluate(
                given.suite, given.objects, "mpc", given.trials, robot=robot, seed=given.seed, workers=1
            )

        with emulated(given.arm, Path(folder, "rig.toml"), like=world) as emulation:
            serve = [*COMMAND, "serve", "--robot", str(emulation.rig_path), "--bind", "tcp://127.0.0.1:0", "--json"]
            with subprocess.Popen(serve, stdout=subprocess.PIPE) as server:
                try:
                    address = json.loads(server.stdout.readline())["address"]
                    subprocess.run([*COMMAND, "calibrate", "--robot", address], cwd=folder, check=True)
                    with patch("robotctl.evaluation.own_rig.run.push", noting_push):
                        results = {"Emulator, over ZeroMQ": evaluate(address)}
                finally:
                    server.terminate()
        results["Simulator, in process"] = evaluate(world)
    print("| Through | Trials | 1 cm | 2 cm (95% interval) | Median, mm | Actions | Safety | Missed seeds |")
    print("|---" * 8 + "|")
    for name, result in results.items():
        low, high = result.success_2cm_interval
        missed = ", ".join(f"{trial.seed} ({trial.ending})" for trial in result.details if not trial.within(0.02))
        print(
            f"| {name} | {result.trials} | {result.success_1cm:.0%} | {result.success_2cm:.0%} "
            f"({100 * low:.0f}–{100 * high:.0f}) | {result.median_error_mm:.1f} | {result.mean_actions:.1f} "
            f"| {result.safety_grade} | {missed or 'none'} |"
        )
    print(f"\nOn the emulator, {sum(ran_on)} of the {len(ran_on)} slides that followed a slide did so with no pause.")
