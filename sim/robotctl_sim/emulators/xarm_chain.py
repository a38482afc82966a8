"""The xArm6's links, as its controller knows them: poses, joint angles and motor torques, in the base frame."""

import math

import cv2
import numpy as np

from robotctl.arrays import Array

ORIGINS_M = np.array(
    [[0, 0, 0.267], [0, 0, 0], [0.0535, -0.2845, 0], [0.0775, 0.3425, 0], [0, 0, 0], [0.076, 0.097, 0]]
)
QUARTER_ROLLS = (0, -1, 0, -1, 1, -1)
"""With `ORIGINS_M`, each joint's frame in the one before. A joint turns about its z."""
LIMITS_RAD = np.array([[-6.283, -2.059, -3.927, -6.283, -1.693, -6.283], [6.283, 2.094, 0.192, 6.283, 3.142, 6.283]])
MASSES_KG = np.array([2.16, 1.71, 1.384, 1.115, 1.275, 0.11])
_FOLLOWS = np.triu(np.ones((6, 6)))
"""Whether a joint (row) carries a link (column)."""


def transform(pose: Array) -> Array:
    """The (4, 4) of a pose on the wire: millimetres, then roll, pitch and yaw about the fixed x, y and z."""
    (cr, cp, cy), (sr, sp, sy) = np.cos(pose[3:6]).tolist(), np.sin(pose[3:6]).tolist()
    return np.array(
        [
            [cy * cp, cy * sp * sr - sy * cr, cy * sp * cr + sy * sr, pose[0] / 1000],
            [sy * cp, sy * sp * sr + cy * cr, sy * sp * cr - cy * sr, pose[1] / 1000],
            [-sp, cp * sr, cp * cr, pose[2] / 1000],
            [0, 0, 0, 1],
        ]
    )


def pose_of(matrix: Array) -> list[float]:
    pitch = math.atan2(-matrix[2, 0], math.hypot(matrix[0, 0], matrix[1, 0]))
    roll, yaw = math.atan2(matrix[2, 1], matrix[2, 2]), math.atan2(matrix[1, 0], matrix[0, 0])
    return [*(1000 * matrix[:3, 3]).tolist(), roll, pitch, yaw]


def frames(joints_rad: Array) -> Array:
    """Base-from-link, (6, 4, 4). The last is the flange."""
    links = []
    for angle, (x, y, z), roll in zip(joints_rad.tolist(), ORIGINS_M.tolist(), QUARTER_ROLLS, strict=True):
        cos, sin, level = math.cos(angle), math.sin(angle), 1 - abs(roll)
        links.append(
            [[cos, -sin, 0, x], [level * sin, level * cos, -roll, y], [roll * sin, roll * cos, level, z], [0, 0, 0, 1]]
        )
    chain = np.array(links)
    for link in range(1, 6):
        chain[link] = chain[link - 1] @ chain[link]
    return chain


def solve(flange: Array, near_rad: Array) -> Array | None:
    """The joint angles near these that give a flange's (4, 4), by Newton's method. None if there are none."""
    for _ in range(30):
        chain = frames(near_rad)
        turn = cv2.Rodrigues(flange[:3, :3] @ chain[-1, :3, :3].T)[0].ravel()
        error = np.concatenate([flange[:3, 3] - chain[-1, :3, 3], turn])
        if np.abs(error).max() < 2e-5:
            return near_rad
        jacobian = np.hstack([_sweeps(chain, chain[-1, :3, 3]), chain[:, :3, 2]]).T
        step = np.linalg.solve(jacobian.T @ jacobian + 1e-8 * np.eye(6), jacobian.T @ error)
        near_rad = near_rad + step * (0.3 / max(np.abs(step).max(), 0.3))
    return None


def holding_torques(joints_rad: Array, tool_length_m: float, force_base: Array) -> Array:
    """What the motors must give against gravity and against a force on the tool's tip."""
    chain = frames(joints_rad)
    origins = chain[:, :3, 3]
    tip = origins[-1] + tool_length_m * chain[-1, :3, 2]
    centres = (origins + np.vstack([origins[1:], origins[-1:]])) / 2
    carried_kg = _FOLLOWS @ MASSES_KG
    rises = _sweeps(chain, _FOLLOWS @ (MASSES_KG[:, None] * centres) / carried_kg[:, None])[:, 2]
    return 9.81 * carried_kg * rises - _sweeps(chain, tip) @ force_base


def _sweeps(chain: Array, point: Array) -> Array:
    """How far a point moves for each radian of each joint, (6, 3)."""
    axes, arms = chain[:, :3, 2], point - chain[:, :3, 3]
    return axes[:, [1, 2, 0]] * arms[:, [2, 0, 1]] - axes[:, [2, 0, 1]] * arms[:, [1, 2, 0]]
