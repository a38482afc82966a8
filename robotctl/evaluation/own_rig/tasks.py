"""The suites' tasks, drawn from the objects that the camera sees."""

import math
from dataclasses import dataclass

import numpy as np

from robotctl.arrays import Array, norm, polar, rotate
from robotctl.control.goals import Goal
from robotctl.errors import GoalError
from robotctl.evaluation.protocol import CLUTTER_DISTANCE_M, GAP_M, OBJECT_COUNTS, POINTS_APART_M, TURN_RAD, distance_m
from robotctl.perception.body import Body
from robotctl.perception.scene import Scene

TRIES = 2000
INSIDE_M = 0.004
"""Points are picked at least this far inside an object's outline."""


@dataclass(frozen=True)
class _Carry:
    body: Body
    shift: Array
    turn_rad: float = 0.0

    def apply(self, points_plane: Array) -> Array:
        centre = self.body.centre_plane
        return centre + self.shift + rotate(points_plane - centre, self.turn_rad)


def draw_task(scene: Scene, suite: str, seed: int, fewest: int | None = None) -> Goal:
    """Pick objects, points on them, and free places for them. Raises `GoalError` if the scene allows no task.

    `fewest` is how many objects must be there, if not as many as in the benchmark.
    """
    rng, workspace = np.random.default_rng(seed), scene.calibration.workspace
    bodies = [body for body in scene.bodies if workspace.overhang(body.centre_plane) < 0]
    if len(bodies) < (fewest := fewest or OBJECT_COUNTS[suite]):
        raise GoalError(
            f"The camera sees {len(bodies)} objects in the workspace, and {suite} takes {fewest}; "
            "add some, or set touching ones apart."
        )
    inner = {body: scene.top.cells_plane[(body.distance < -INSIDE_M) & (scene.view.visible > 0)] for body in bodies}
    for _ in range(TRIES):
        first, second = (bodies[index] for index in np.resize(rng.permutation(len(bodies)), 2))
        carries = _propose(suite, first, second, distance_m(workspace), rng)
        if not (carries and len(inner[first]) and len(inner[second]) and _has_room(scene, carries)):
            continue
        starts = [rng.choice(inner[carry.body], 2 if suite == "pose" else 1) for carry in carries]
        if suite == "pose" and norm(starts[0][0] - starts[0][1]) < POINTS_APART_M:
            continue
        ends = [carry.apply(points) for carry, points in zip(carries, starts, strict=True)]
        moves = scene.top.to_pixels(np.stack([np.vstack(starts), np.vstack(ends)], 1))
        keep = scene.top.to_pixels(rng.choice(inner[second], int(suite == "clutter")))
        if scene.calibration.camera.contains(moves).all():
            return Goal(moves.tolist(), keep.tolist())
    raise GoalError(f"No {suite} task fits the objects as they lie; spread them out anew, or use smaller ones.")


def _propose(
    suite: str, first: Body, second: Body, range_m: tuple[float, float], rng: np.random.Generator
) -> list[_Carry]:
    between = second.centre_plane - first.centre_plane
    apart_m = float(norm(between))
    if suite == "pair":
        return [_Carry(first, between), _Carry(second, -between)] if apart_m > range_m[0] else []
    if suite == "clutter":  # The straight line passes within a centimetre of the kept object's centre.
        way, length_m = (
            rotate(between / apart_m, rng.uniform(-0.01, 0.01) / apart_m),
            rng.uniform(*CLUTTER_DISTANCE_M),
        )
        return [_Carry(first, way * length_m)] if length_m > apart_m else []
    turn_rad = rng.uniform(*TURN_RAD) * rng.choice([-1, 1]) if suite == "pose" else 0.0
    return [_Carry(first, polar(rng.uniform(*range_m), rng.uniform(-math.pi, math.pi)), turn_rad)]


def _has_room(scene: Scene, carries: list[_Carry]) -> bool:
    """Whether the objects, at their goals, would be in the workspace and clear of all others."""
    moved = {carry.body: carry for carry in carries}
    for carry in carries:
        cells = carry.apply(scene.top.cells_plane[carry.body.mask > 0][::3])
        if scene.calibration.workspace.overhang(cells).max() > 0:
            return False
        for other in scene.bodies:
            # Of two that swap places, neither turns, so undoing the other's shift stands in for moving it.
            seen_from_other = cells - moved[other].shift if other in moved else cells
            if other is not carry.body and scene.top.sample(other.distance, seen_from_other).min() < GAP_M:
                return False
    return True
