"""Cloning from recordings that hold no goals. The planner stands in for the person, with the console's controls."""

import argparse
from pathlib import Path

import numpy as np

import robotctl
from robotctl import Move, Travel
from robotctl.data.episode import Episode
from robotctl.errors import GoalError
from robotctl.learning.practice import set_task
from robotctl.teleop.jogging import KEY_STEP_M
from robotctl.teleop.library import Library


def record(robot: robotctl.Robot, calibration: robotctl.Calibration, seed: int) -> Episode:
    """One task, in steps no longer than an arrow key's."""
    goal = set_task(robot, calibration, ("point", "pose")[seed % 2], seed, robot.stops)
    seen, commands = [robot.observe()], []

    def jog(glimpse: robotctl.Glimpse) -> bool:
        command = glimpse.decision.command
        if isinstance(command, Travel):
            parts = [Travel(command.x_m, command.y_m, lower=False), command][: 1 + command.lower]
        else:
            count = max(int(np.ceil(np.hypot(command.dx_m, command.dy_m) / KEY_STEP_M)), 1)
            parts = [Move(command.dx_m / count, command.dy_m / count)] * count
        for part in parts:
            commands.append(robot.send(part).command)
            seen.append(robot.observe())
        if len(commands) > 90:
            robot.stop()
        return True

    robotctl.push(robot, goal, calibration=calibration, seed=seed, on_step=jog)
    return Episode(0, seed, robot.rig, calibration, seen, commands)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", type=int, default=30, help="how many are demonstrated")
    parser.add_argument("--trials", type=int, default=50, help="of each suite")
    parser.add_argument("--workers", type=int)
    parser.add_argument("--out", type=Path, default=Path("runs/demonstrated"), help="delete it after any change")
    given = parser.parse_args()
    folder, policy = given.out / "demonstrations-sim", given.out / "policy.safetensors"
    if not folder.exists():
        with robotctl.connect(robotctl.load_rig().with_objects("flat"), scene="empty") as robot:
            for seed in range(given.tasks):
                try:
                    Library(given.out, "sim").keep_demonstration(record(robot, robotctl.calibration_for("sim"), seed))
                except GoalError as error:
                    print(f"Task {seed} is left out: {error}")
    info, result = (
        robotctl.Dataset(folder).info(),
        robotctl.distill(policy, demonstrations=folder, workers=given.workers),
    )
    print(f"{info.episodes} demonstrations, {info.frames - info.episodes} steps, {result.demonstration_labels} labels")
    for suite in ("point", "pose") if given.trials else ():
        found = robotctl.evaluate(suite, "flat", "policy", given.trials, model=policy, workers=given.workers)
        print(
            f"{suite}: {found.success_1cm:.0%} within 1 cm, {found.success_2cm:.0%} within 2 cm, "
            f"{found.mean_actions:.0f} actions, safety {found.safety_grade}"
        )
