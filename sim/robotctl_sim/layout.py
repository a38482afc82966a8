"""Putting objects on the table."""

import math
from collections.abc import Iterable

import numpy as np

from robotctl.robot.rig import Workspace
from robotctl_sim.bullet import Bullet
from robotctl_sim.objects.sets import Item

OBJECT_GAP_M = 0.01


def add_object(bullet: Bullet, workspace: Workspace, top: int, item: Item, rng: np.random.Generator, slot: int) -> int:
    """Load an object just above the body `top`, away from the workspace and from the others."""
    quaternion = bullet.getQuaternionFromEuler([*item.tilt_rad, rng.uniform(-math.pi, math.pi)])
    body = bullet.load_solid(item.urdf, baseOrientation=quaternion, globalScaling=item.scale)
    bullet.changeDynamics(body, -1, lateralFriction=1.0, rollingFriction=0.0, spinningFriction=0.0)
    if item.mass_kg is not None:
        bullet.changeDynamics(body, -1, mass=item.mass_kg)
    aside_m = (0.8 - 0.15 * (slot // 8)) * (-1) ** (slot // 4)
    xy = np.mean(workspace.bounds(), axis=0) + (0.3 * (slot % 4) - 0.45, aside_m)
    quaternion = bullet.getBasePositionAndOrientation(body)[1]
    bullet.resetBasePositionAndOrientation(body, [*xy, 0.3], quaternion)
    gap_m = min(point[8] for point in bullet.getClosestPoints(body, top, 1.0))
    bullet.resetBasePositionAndOrientation(body, [*xy, 0.3 - gap_m], quaternion)
    return body


def scatter(bullet: Bullet, workspace: Workspace, bodies: Iterable[int], rng: np.random.Generator) -> bool:
    """Spread objects, as they lie, over the flat without touching, if they fit."""
    low, high = workspace.bounds()
    poses = {body: bullet.getBasePositionAndOrientation(body) for body in bodies}
    boxes = {body: np.array(bullet.getAABB(body))[:, :2] - poses[body][0][:2] for body in poses}
    for _ in range(500):
        placed: list[int] = []
        for body, (position, quaternion) in poses.items():
            first, last = low - boxes[body][0], high - boxes[body][1]
            for xy in first + rng.random((20, 2)) * (last - first):
                bullet.resetBasePositionAndOrientation(body, [*xy, position[2]], quaternion)
                if not any(bullet.getClosestPoints(body, other, OBJECT_GAP_M) for other in placed):
                    placed.append(body)
                    break
        if len(placed) == len(poses):
            return True
    return False
