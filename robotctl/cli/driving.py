"""Commands that look through the camera and push."""

import re
import sys
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

import robotctl
from robotctl.cli.options import Controller, Device, Json, Model, Objects, Predictor, RobotOption, Seed, report


def demo(
    out: Annotated[Path, Option(help="The folder for demo.gif.")] = Path("robotctl-demo"),
    seed: Seed = 1_000_000,
    model: Predictor = None,
    device: Device = "auto",
    as_json: Json = False,
) -> None:
    """Push an unseen object to a goal in the simulator, and save an animation."""
    result = robotctl.demo(out, seed=seed, model=model, device=device)
    report(
        as_json,
        asdict(result),
        f"Pushed an unseen {result.subject} to {result.error_mm:.1f} mm and {result.turn_error_deg:.0f}° "
        f"from its goal in {result.actions} actions.\nAnimation: {result.animation}",
    )
    if sys.stdout.isatty() and not as_json:
        from robotctl.teleop.guard import has_screen

        if has_screen():
            typer.launch(str(result.animation))


def calibrate(robot: RobotOption = "sim", as_json: Json = False) -> None:
    """Learn the camera's view of the table and the arm. Clear the table first: the arm visits all of it."""
    from robotctl.files import prepare_output, publish
    from robotctl.perception.calibrate import calibration_path
    from robotctl.perception.fit_picture import draw_fit
    from robotctl.perception.images import encode_png

    rig = robotctl.load_rig(robot)
    path = calibration_path(rig)
    picture = path.with_suffix(".png") if path else Path(f"{'served' if rig.address else 'sim'}.calibration.png")
    prepare_output(picture, ".png")
    calibration = robotctl.calibrate(rig, show_progress=True)
    kept = robotctl.save_calibration(rig, calibration)
    publish(picture, encode_png(draw_fit(calibration)))
    report(
        as_json,
        {"error_px": calibration.error_px, "calibration": kept, "picture": picture},
        f"The camera model puts the tool within {calibration.error_px:.2f} px. See {picture}\n"
        + (
            f"Saved {'at ' * bool(rig.address)}{kept}"
            if kept
            else "The built-in rig calibrates itself for each run, so that is all."
        ),
    )


def look(
    robot: RobotOption = "sim",
    out: Annotated[Path, Option(help="The PNG file for the frame.")] = Path("view.png"),
    objects: Objects = None,
    seed: Seed = 0,
    as_json: Json = False,
) -> None:
    """Save the camera's view and list a pixel on each object, for `push`. The arm stays still."""
    from robotctl.errors import BusyError
    from robotctl.files import prepare_output, publish
    from robotctl.perception.images import encode_png

    prepare_output(out, ".png")
    rig = robotctl.load_rig(robot).with_objects(objects)
    calibration = robotctl.calibration_for(rig)
    with robotctl.connect(rig, seed=seed) as opened:
        try:
            observation = opened.observe()
        except BusyError:
            observation = opened.watch()
    publish(out, encode_png(observation.frame))
    calibration.check_view(observation)
    pixels = robotctl.Scene(calibration, observation).object_pixels()
    listed = "  ".join(f"{u},{v}" for u, v in pixels) or "none"
    report(as_json, {"image": out, "objects_px": pixels}, f"Saved {out}\nObjects at U,V: {listed}")


def push(
    move: Annotated[
        list[str] | None,
        Option(
            metavar="U,V:U,V",
            help="A pixel on an object and its goal, each as column,row; see `look`. Repeat it for more objects, "
            "or on one object to set its turn.",
        ),
    ] = None,
    keep: Annotated[list[str] | None, Option(metavar="U,V", help="A pixel on an object to leave alone.")] = None,
    goal_image: Annotated[Path | None, Option(help="In place of --move: a frame of how things should be.")] = None,
    goal_file: Annotated[Path | None, Option("--goal", help="In place of --move: a saved goal.")] = None,
    robot: RobotOption = "sim",
    model: Model = None,
    controller: Controller = "mpc",
    max_actions: Annotated[int, Option(help="Give up after this many actions.")] = 80,
    tolerance: Annotated[float, Option(help="How near counts as reached, in metres.")] = 0.01,
    animation: Annotated[Path | None, Option(help="Save the push as this GIF file.")] = None,
    objects: Objects = None,
    seed: Seed = 0,
    device: Device = "auto",
    as_json: Json = False,
) -> None:
    """Push objects to goals, in closed loop. Exits with 1 if they were not reached."""
    from robotctl.control.choice import CONTROLLERS, load_for
    from robotctl.errors import check_choice
    from robotctl.files import prepare_output

    if sum(map(bool, (move, goal_image, goal_file))) != 1 or (keep and not move):
        raise robotctl.RobotctlError(
            "Give either --move, with any --keep, or --goal-image, or --goal. See `robotctl look`."
        )
    moves = [_numbers(text, 4, "--move", "U,V:U,V, such as 120,140:170,100") for text in move or []]
    kept = [_numbers(text, 2, "--keep", "U,V, such as 120,140") for text in keep or []]
    goal = (
        robotctl.read_image(goal_image)
        if goal_image
        else robotctl.Goal.load(goal_file)
        if goal_file
        else robotctl.Goal([((u, v), (to_u, to_v)) for u, v, to_u, to_v in moves], [(u, v) for u, v in kept])
    )
    if animation is not None:
        prepare_output(animation, ".gif")
    rig = robotctl.load_rig(robot).with_objects(objects)
    controller = check_choice("controller", controller, CONTROLLERS)
    calibration, network = robotctl.calibration_for(rig), load_for(controller, model, device)
    with robotctl.connect(rig, seed=seed) as opened:
        result = robotctl.push(
            opened,
            goal,
            calibration=calibration,
            model=network,
            controller=controller,
            max_actions=max_actions,
            tolerance_m=tolerance,
            seed=seed,
        )
    if animation is not None:
        robotctl.save_animation(result, animation)
    error_mm = 1000 * result.error_m
    report(
        as_json,
        {"reached": result.reached, "ending": result.ending, "error_mm": error_mm, "actions": result.actions},
        f"{result.ending.capitalize()} after {result.actions} actions, {error_mm:.1f} mm off by the tracker.",
    )
    raise typer.Exit(0 if result.reached else 1)


def _numbers(text: str, count: int, option: str, form: str) -> list[float]:
    pixel = r"\s*\(?\s*(-?\d+\.?\d*)\s*,\s*(-?\d+\.?\d*)\s*\)?\s*"
    if (match := re.fullmatch(":".join([pixel] * (count // 2)), text[:200])) is None:
        raise robotctl.RobotctlError(f"Cannot read {option} {text!r}; write it as {form}.")
    return [float(number) for number in match.groups()]
