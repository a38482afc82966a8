"""Running trials one after another on a single robot."""

import logging
import sys
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from robotctl.control.animation import encode_gif
from robotctl.control.choice import load_for
from robotctl.control.goals import Goal
from robotctl.control.loop import push
from robotctl.errors import ArmFault, CommandError, GoalError, RobotctlError
from robotctl.evaluation.grades import Trial
from robotctl.evaluation.own_rig.judging import EmulatorJudge, OperatorJudge, find_emulator, score
from robotctl.evaluation.own_rig.operator import Answer, marked_px, serve_operator
from robotctl.evaluation.protocol import ACTIONS
from robotctl.evaluation.trials import record_trial
from robotctl.perception.calibrate import calibration_for
from robotctl.perception.camera import Camera
from robotctl.robot.rig import RigSource, load_rig
from robotctl.robot.robot import connect
from robotctl.teleop.guard import shown_in_browser

log = logging.getLogger(__name__)


def run_trials(
    robot: RigSource,
    suite: str,
    objects: Path | str,
    controller: str,
    model: Path | str | None,
    device: str,
    seeds: range,
) -> Iterator[tuple[Trial, bytes]]:
    """Each trial, with a replay if it failed. Trouble or Ctrl-C ends the run early, and loses no trial."""
    if str(objects) != "flat":
        raise RobotctlError("This robot is measured with the objects that are on its table; leave out --objects.")
    rig = load_rig(robot)
    calibration, network = calibration_for(rig), load_for(controller, model, device)
    with ExitStack() as opened:
        arm = opened.enter_context(connect(rig, scene=None))
        if arm.unready:
            raise CommandError(arm.unready)
        judge: EmulatorJudge | OperatorJudge
        if (emulator := find_emulator(rig)) is not None:
            judge = EmulatorJudge(emulator, suite)
        else:
            operator = opened.enter_context(serve_operator(arm.stop))
            judge = OperatorJudge(operator, arm, calibration, suite)
            print(f"Open {operator.url} to start each trial and score it. It can move the arm.", file=sys.stderr)
            if sys.stdout.isatty():
                opened.enter_context(shown_in_browser(operator.url, Path.cwd()))
        for seed in seeds:
            goal = None
            try:
                arm.observe()  # A fault from before a trial is not that trial's.
                if (goal := judge.start(seed)) is None:
                    return
                try:
                    result = push(
                        arm,
                        goal,
                        calibration=calibration,
                        model=network,
                        controller=controller,
                        max_actions=ACTIONS[suite],
                        seed=seed,
                        on_step=judge.note,
                    )
                except GoalError:
                    result = None
                trial = record_trial(seed, result, *judge.judge(result), calibration.camera)
            except (RobotctlError, KeyboardInterrupt) as trouble:
                opened.close()
                faulted = goal if isinstance(trouble, ArmFault) else None
                if seed == seeds[0] and faulted is None:
                    raise
                fate = "counts as a collision" if faulted else "is left out"
                log.warning("%s", f"{trouble} The run ends here, and the trial of seed {seed} {fate}.".strip())
                if faulted:
                    yield _collision(faulted, seed, calibration.camera), b""
                return
            yield trial, encode_gif(result) if result and not trial.within(0.02) else b""


def _collision(goal: Goal, seed: int, camera: Camera) -> Trial:
    """A faulted arm cannot lift away to show the points, so they count as where they began."""
    verdict, ends_px = score(goal, Answer(turn=0, points_px=marked_px(goal), collided=True), camera)
    trial = record_trial(seed, None, verdict, ends_px[None], camera)
    return replace(trial, ending="fault", diagnosis=replace(trial.diagnosis, cause="planning"))
