"""Push-T from nothing: calibrate, collect random play, train, and score the package's own task.

python examples/pusht/run.py --json
"""

import math
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from statistics import fmean, median
from typing import Annotated, Any

from pusht_robot import PushT
from typer import Option, run

import robotctl
from robotctl import Calibration, Robot
from robotctl.arrays import norm, wrap
from robotctl.cli.options import Controller, Json, report
from robotctl.control.choice import CONTROLLERS, PLANNERS, load_for
from robotctl.errors import GoalError, check_choice
from robotctl.progress import progress

RIG = Path(__file__).with_name("rig.toml")
NEAR_PX, NEAR_DEG = 20.0, 20.0
TOLERANCE_M = 0.002
"""3 px, which is about what the package's 95% coverage allows."""
SUMMARY = """Ended within 20 px and 20°: {near:.0%}
Mean best coverage: {best_coverage:.3f}
Solved by the package's rule: {solved:.0%}
Median steps: {median_steps:.0f}"""


@dataclass(frozen=True)
class Score:
    """One episode, as the package reports it."""

    seed: int
    solved: bool
    best_coverage: float
    error_px: float
    error_deg: float
    steps: int


def attempt(robot: Robot, calibration: Calibration, seed: int, animation: Path | None = None, **options: Any) -> Score:
    """One episode from the package's random start. `options` are for `push`."""
    task = robot.driver
    assert isinstance(task, PushT)
    goal = task.goal_image()
    robot.new_scene(seed)
    robotctl.park(robot, calibration)  # The pusher may start on the block, and the goal image needs it in full view.

    def end_with_the_task(_: robotctl.Glimpse) -> None:
        if task.is_over:
            robot.stop()

    options |= {"max_actions": 1000, "tolerance_m": TOLERANCE_M, "on_step": end_with_the_task}
    with suppress(GoalError):  # If the block is not recognised, the episode still counts.
        result = robotctl.push(robot, goal, calibration=calibration, seed=seed, **options)
        if animation is not None:
            robotctl.save_animation(result, animation)
    last = task.record[-1] if task.record else task.start
    miss = last["block_pose"] - last["goal_pose"]
    best = max((step["coverage"] for step in task.record), default=0.0)
    return Score(
        seed, bool(last["is_success"]), best, float(norm(miss)), abs(math.degrees(wrap(miss[2]))), len(task.record)
    )


def main(
    out: Annotated[Path, Option(help="For the play, the model and an animation.")] = Path("runs/pusht"),
    episodes: Annotated[int, Option(help="Of random play, with 60 actions each.")] = 200,
    minutes: Annotated[float, Option(help="For training.")] = 3.0,
    model: Annotated[Path | None, Option(help="Score this model, and skip the play and the training.")] = None,
    controller: Controller = "mpc",
    trials: Annotated[int, Option(min=1)] = 100,
    seed: Annotated[int, Option(min=0, help="The first trial's.")] = 1_000_000,
    as_json: Json = False,
) -> None:
    """Learn Push-T from random play, and score it."""
    if (controller := check_choice("controller", controller, CONTROLLERS)) == "dqn":
        raise GoalError("dqn cannot turn the block; choose another --controller.")
    if model is None and controller in PLANNERS:
        model = out / "model.safetensors"
        robotctl.collect_episodes(out / "play", episodes, RIG, actions=60, show_progress=True)
        robotctl.train(out / "play", model, minutes=minutes, show_progress=True)
    network, calibration, scores = load_for(controller, model), robotctl.calibration_for(RIG), []
    with robotctl.connect(RIG) as robot, progress("Scoring", trials, True) as advance:
        for number in range(trials):
            animation = None if number else out / "first.gif"
            scores.append(attempt(robot, calibration, seed + number, animation, controller=controller, model=network))
            advance(1)
    figures = {
        "near": fmean(score.error_px < NEAR_PX and score.error_deg < NEAR_DEG for score in scores),
        "best_coverage": fmean(score.best_coverage for score in scores),
        "solved": fmean(score.solved for score in scores),
        "median_steps": median(score.steps for score in scores),
    }
    report(as_json, figures | {"trials": [asdict(score) for score in scores]}, SUMMARY.format(**figures))


if __name__ == "__main__":
    try:
        run(main)
    except (robotctl.RobotctlError, OSError) as error:
        raise SystemExit(f"Error: {error}") from None
