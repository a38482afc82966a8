"""The benchmark's tasks: which points are clicked, and where they should go."""

import math
from dataclasses import dataclass

import cv2
import numpy as np

from robotctl.arrays import Array, norm, polar, rotate
from robotctl.control.goals import Goal, Pixel
from robotctl.errors import RigError
from robotctl.evaluation.protocol import CLUTTER_DISTANCE_M, GAP_M, OBJECT_COUNTS, POINTS_APART_M, TURN_RAD, distance_m
from robotctl_sim.world import World

SCENES, TRIES = 200, 60


@dataclass(frozen=True)
class Task:
    goal: Goal
    bodies: list[int]
    """The object of each clicked point."""
    points_body: Array
    """(P, 3), fixed to those objects."""
    kept: int | None


@dataclass(frozen=True)
class _Carry:
    body: int
    shift: Array
    turn_rad: float = 0.0
    clicks: int = 1


@dataclass(frozen=True)
class _Plan:
    carries: list[_Carry]
    kept: int | None = None


def draw_task(world: World, suite: str, seed: int) -> Task:
    """Lay out a scene, and pick objects, points in view on them, and free places for them."""
    rng = np.random.default_rng(seed)
    for _ in range(SCENES):
        world.reset(rng, "test", OBJECT_COUNTS[suite])
        world.settle(3.0, strictness=5)
        for _ in range(TRIES):
            plan = SUITES[suite](world, rng.permutation(list(world.objects)).tolist(), rng)
            if plan and _has_room(world, plan.carries) and (task := _click(world, plan, rng)):
                return task
    raise RigError(f"No {suite} task fits these objects in this workspace; use objects of 4 to 10 cm.")


def _any_way(world: World, rng: np.random.Generator) -> Array:
    return polar(rng.uniform(*distance_m(world.rig.workspace)), rng.uniform(-math.pi, math.pi))


def _point(world: World, bodies: list[int], rng: np.random.Generator) -> _Plan | None:
    return _Plan([_Carry(bodies[0], _any_way(world, rng))])


def _pose(world: World, bodies: list[int], rng: np.random.Generator) -> _Plan | None:
    carry = _Carry(bodies[0], _any_way(world, rng), rng.uniform(*TURN_RAD) * rng.choice([-1, 1]), clicks=2)
    return None if world.objects[bodies[0]].name == "plain disc" else _Plan([carry])


def _clutter(world: World, bodies: list[int], rng: np.random.Generator) -> _Plan | None:
    """The straight line passes within a centimetre of the kept object's centre."""
    between = (world.pose(bodies[1])[0] - world.pose(bodies[0])[0])[:2]
    way = rotate(between / norm(between), rng.uniform(-0.01, 0.01) / norm(between))
    length_m = rng.uniform(*CLUTTER_DISTANCE_M)
    return _Plan([_Carry(bodies[0], way * length_m)], bodies[1]) if length_m > norm(between) else None


def _pair(world: World, bodies: list[int], rng: np.random.Generator) -> _Plan | None:
    between = (world.pose(bodies[1])[0] - world.pose(bodies[0])[0])[:2]
    far_enough = norm(between) > distance_m(world.rig.workspace)[0]
    return _Plan([_Carry(bodies[0], between), _Carry(bodies[1], -between)]) if far_enough else None


SUITES = {"point": _point, "pose": _pose, "clutter": _clutter, "pair": _pair}


def _has_room(world: World, carries: list[_Carry]) -> bool:
    """Whether the objects, at their goals, would be on the flat and clear of all others."""
    bullet = world.bullet
    starts = {carry.body: bullet.getBasePositionAndOrientation(carry.body) for carry in carries}
    for carry in carries:
        position, quaternion = starts[carry.body]
        spin = bullet.getQuaternionFromEuler([0, 0, carry.turn_rad])
        turned = bullet.multiplyTransforms([0] * 3, spin, [0] * 3, quaternion)[1]
        bullet.resetBasePositionAndOrientation(carry.body, position + np.append(carry.shift, 0), turned)
    free = all(
        world.rig.workspace.overhang(world.pose(body)[0][:2]) < 0
        and not any(bullet.getClosestPoints(body, other, GAP_M) for other in world.objects if other != body)
        and not any(bullet.getClosestPoints(body, rim, 0.002) for rim in world.table[1:])
        for body in starts
    )
    for body, start in starts.items():
        bullet.resetBasePositionAndOrientation(body, *start)
    return free


def _click(world: World, plan: _Plan, rng: np.random.Generator) -> Task | None:
    seen, points_table = world.camera.survey(world.bullet)

    def pick(body: int, count: int) -> Array | None:
        """Any pixels of the object, sides too, except at the very edge."""
        pixels = np.argwhere(cv2.erode((seen == body).view(np.uint8), np.ones((5, 5), np.uint8)))
        for _ in range(TRIES if len(pixels) else 0):
            rows, columns = rng.choice(pixels, count).T
            if count == 1 or norm(np.subtract(*points_table[rows, columns])) >= POINTS_APART_M:
                return np.c_[columns, rows]
        return None

    moves: list[tuple[Pixel, Pixel]] = []
    bodies, points_body = [], []
    for carry in plan.carries:
        if (clicks := pick(carry.body, carry.clicks)) is None:
            return None
        position, rotation = world.pose(carry.body)
        arms = points_table[clicks[:, 1], clicks[:, 0]] - position
        goals_table = position + np.c_[carry.shift + rotate(arms, carry.turn_rad), arms[:, 2]]
        if world.rig.workspace.overhang(goals_table[:, :2]).max() > 0:
            return None
        moves += zip(clicks.tolist(), world.camera.project(goals_table).tolist(), strict=True)
        bodies += [carry.body] * carry.clicks
        points_body += list(arms @ rotation)
    keep = np.empty((0, 2)) if plan.kept is None else pick(plan.kept, 1)
    return (
        None
        if keep is None
        else Task(Goal(moves, [(u, v) for u, v in keep.tolist()]), bodies, np.array(points_body), plan.kept)
    )
