"""The benchmark's tasks: which points are clicked, and where they should go."""

import math
from dataclasses import dataclass

import cv2
import numpy as np

from robotctl.arrays import Array, norm, polar, rotate
from robotctl.control.goals import Goal
from robotctl.errors import RigError
from robotctl_sim.world import World

DISTANCE_M = (0.08, 0.16)
TURN_RAD = (math.radians(45), math.radians(90))
POINTS_APART_M = 0.03
GOAL_GAP_M = 0.01
"""The least room between the object at its goal and any other."""
SCENES = 50


@dataclass(frozen=True)
class Task:
    body: int
    points_body: Array
    """(P, 3), fixed to the object."""
    goal: Goal


def draw_task(world: World, suite: str, seed: int) -> Task:
    """Lay out a scene, and pick an object, points in view on it, and a free place for it."""
    rng = np.random.default_rng(seed)
    for _ in range(SCENES):
        world.reset(rng, "test")
        world.settle(3.0, strictness=5)
        bodies, points_table = world.camera.survey(world.bullet)
        for body in rng.permutation(list(world.objects)).tolist():
            if suite == "pose" and world.objects[body].name == "plain disc":
                continue
            # Any pixel of the object may be clicked, sides too, except at the very edge.
            pixels = np.argwhere(cv2.erode((bodies == body).view(np.uint8), np.ones((5, 5), np.uint8)))[:, ::-1]
            for _ in range(100 if len(pixels) else 0):
                clicks = rng.choice(pixels, 2 if suite == "pose" else 1)
                task = _try_task(world, body, clicks, points_table[clicks[:, 1], clicks[:, 0]], rng)
                if task is not None:
                    return task
    raise RigError(f"No {suite} task fits these objects in this workspace; use objects of 4 to 10 cm.")


def _try_task(world: World, body: int, clicks: Array, points_table: Array, rng: np.random.Generator) -> Task | None:
    turn_rad = 0.0
    if len(clicks) == 2:
        if norm(points_table[0] - points_table[1]) < POINTS_APART_M:
            return None
        turn_rad = rng.uniform(*TURN_RAD) * rng.choice([-1, 1])
    shift = polar(rng.uniform(*DISTANCE_M), rng.uniform(-math.pi, math.pi))
    bullet, (low, high) = world.bullet, world.rig.workspace.bounds()
    position, rotation = world.pose(body)
    points_body = (points_table - position) @ rotation
    start = bullet.getBasePositionAndOrientation(body)
    spin = bullet.getQuaternionFromEuler([0, 0, turn_rad])
    moved = position + np.append(shift, 0)
    bullet.resetBasePositionAndOrientation(body, moved, bullet.multiplyTransforms([0] * 3, spin, [0] * 3, start[1])[1])
    others = [other for other in world.objects if other != body]
    free = bool(((low < moved[:2]) & (moved[:2] < high)).all())
    free = free and not any(bullet.getClosestPoints(body, other, GOAL_GAP_M) for other in others)
    free = free and not any(bullet.getClosestPoints(body, rim, 0.002) for rim in world.table[1:])
    bullet.resetBasePositionAndOrientation(body, *start)
    goals_table = np.c_[moved[:2] + rotate(points_table[:, :2] - position[:2], turn_rad), points_table[:, 2]]
    if not free or world.rig.workspace.overhang(goals_table[:, :2]).max() > 0:
        return None
    goals_px = world.camera.project(goals_table)
    moves = [(tuple(click), tuple(end)) for click, end in zip(clicks.tolist(), goals_px.tolist(), strict=True)]
    return Task(body, points_body, Goal(moves))
