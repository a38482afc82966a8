"""What a drawn goal would lead to, or why it is refused and where. Nothing here moves the arm."""

import re
import time
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from robotctl.arrays import Array
from robotctl.control.choice import make_controller
from robotctl.control.goals import Goal, Objective, Pixel
from robotctl.errors import GoalError
from robotctl.perception.scene import Scene
from robotctl.teleop import drawing
from robotctl.teleop.bench import Bench
from robotctl.teleop.messages import Sketch

Post = tuple[str, dict[str, Any]]


def preview(bench: Bench, sketch: Sketch) -> Iterator[Post]:
    """Yield a `refusal`, or else the `plan` that a push would begin with and then its predicted `video`."""
    started_s, scene = time.perf_counter(), bench.scene()
    try:
        objective = Objective(scene, bench.goal(sketch))
    except GoalError:
        yield from _refusals(scene, sketch)
        return
    model = bench.model
    controller = make_controller("mpc", bench.robot.rig, bench.calibration, bench.seed, model)
    decision = controller.decide(scene, objective)
    yield "plan", drawing.plan(scene, objective, decision, time.perf_counter() - started_s)
    if decision is not None and decision.actions is not None:
        with torch.inference_mode():
            states, _ = model.rollout(model.encode(scene, []), decision.actions[None])
            frames = [_cropped(bench, model.decode(state)[0]) for state in states]
        yield "video", {"frames": [drawing.as_text(drawing.encode_jpeg(frame)) for frame in frames]}


def warm_up(bench: Bench) -> None:
    """Pay for what the first preview would load and cache."""
    scene = bench.scene()
    for pixel in scene.object_pixels()[:1]:
        list(preview(bench, Sketch(moves=((pixel, _middle(scene)),))))


def _refusals(scene: Scene, sketch: Sketch) -> Iterator[Post]:
    """Check the goal one mark at a time, and yield the first that is at fault."""
    moves, middle = sketch.moves, _middle(scene)
    trials: list[tuple[Pixel, Goal]] = []
    for count, (start, end) in enumerate(moves, start=1):
        trials += [(start, Goal([(start, middle)])), (end, Goal(moves[:count]))]
    trials += [(pixel, Goal(moves, [pixel]) if moves else Goal([(pixel, middle)])) for pixel in sketch.keep]
    for pixel, goal in trials:
        try:
            Objective(scene, goal)
        except GoalError as error:
            yield "refusal", {"pixel": pixel, "text": _pointing(str(error))}
            return


def _cropped(bench: Bench, frame: Array) -> Array:
    """The workspace and a margin, since the video is shown small."""
    outline_px, margin_px = np.array(drawing.outline(bench.calibration)), frame.shape[1] / 12
    left, top = np.maximum(outline_px.min(0) - margin_px, 0).astype(int)
    right, bottom = (outline_px.max(0) + margin_px).astype(int)
    return frame[top:bottom, left:right]


def _middle(scene: Scene) -> Pixel:
    u, v = scene.top.to_pixels(np.mean(scene.calibration.workspace.bounds(), axis=0)).tolist()
    return u, v


def _pointing(text: str) -> str:
    """Reword an error for a note that points at its pixel."""
    pixel = r"-?[\d.]+,-?[\d.]+"
    for old, new in (
        (rf"Pixel {pixel}", "This point"),
        (rf"pixel {pixel}", "this point"),
        (rf"Goal {pixel}", "This goal"),
        (rf"The object at {pixel}", "This object"),
        (r" \(`[^)]*\)", ""),
    ):
        text = re.sub(old, new, text)
    return text
