"""Inverse kinematics with the tool pointing down, solved and checked once for the whole workspace.

PyBullet's own solver ignores joint limits, and its answer depends on where the arm was before.
Here the joints are a fixed polynomial of the tip position, so they cost microseconds and the arm
always takes the same posture at the same place.
"""

import itertools
import math

import numpy as np
from numpy.polynomial import chebyshev

from robotctl.arrays import Array
from robotctl.errors import RigError
from robotctl_sim.arms import moving_joints
from robotctl_sim.bullet import Bullet

DEGREES = (8, 8, 4)
TOLERANCE_M = 2e-4
TOLERANCE_RAD = 2e-3
_DOWN = np.array([0.0, 0.0, -1.0])
_ORDERS = np.vstack([np.outer(np.arange(degree + 1), axis) for degree, axis in zip(DEGREES, np.eye(3), strict=True)])
_X, _Y, _Z = slice(DEGREES[0] + 1), slice(DEGREES[0] + 1, -DEGREES[2] - 1), slice(-DEGREES[2] - 1, None)
"""The rows of `_ORDERS` that belong to each axis."""


class Kinematics:
    """Joint angles for tip positions in the box from `low` to `high`, in the arm's base frame."""

    def __init__(self, bullet: Bullet, arm: int, posture_rad: Array, low: Array, high: Array) -> None:
        self._middle, self._half = (low + high) / 2, (high - low) / 2
        chain = _Chain(bullet, arm)
        home_rad = chain.solve(self._middle, posture_rad)
        nodes = np.array(list(itertools.product(*(chebyshev.chebpts1(n + 1) for n in DEGREES))))
        solutions = [chain.solve(self._middle + node * self._half, home_rad) for node in nodes]
        fit = np.linalg.solve(chebyshev.chebvander3d(nodes[:, 0], nodes[:, 1], nodes[:, 2], DEGREES), solutions)
        self._coefficients = fit.reshape(DEGREES[0] + 1, -1)
        for probe in itertools.product(np.linspace(-1, 1, 6), np.linspace(-1, 1, 6), (-1, 0.3, 1)):
            tip_base = self._middle + probe * self._half
            chain.check(self.joints(tip_base), tip_base)

    def joints(self, tip_base: Array) -> Array:
        units = ((tip_base - self._middle) / self._half).tolist()
        terms = np.cos(_ORDERS.dot([math.acos(-1.0 if at < -1.0 else 1.0 if at > 1.0 else at) for at in units]))
        rest = terms[_Y].dot(terms[_X].dot(self._coefficients).reshape(DEGREES[1] + 1, -1))
        return terms[_Z].dot(rest.reshape(DEGREES[2] + 1, -1))


class _Chain:
    """Newton's method on an arm whose base is at the origin and whose last link is the rod."""

    def __init__(self, bullet: Bullet, arm: int) -> None:
        self._bullet, self._arm = bullet, arm
        self._joints, self._rod = moving_joints(bullet, arm), bullet.getNumJoints(arm) - 1
        self._limits_rad = np.array([bullet.getJointInfo(arm, joint)[8:10] for joint in self._joints]).T

    def solve(self, tip_base: Array, joints_rad: Array) -> Array:
        zeros = [0.0] * len(joints_rad)
        for _ in range(40):
            error = self._error(joints_rad, tip_base)
            if np.abs(error).max() < 1e-6:
                break
            linear, angular = self._bullet.calculateJacobian(
                self._arm, self._rod, [0, 0, 0], joints_rad.tolist(), zeros, zeros
            )
            # The rod is round, so its spin is left free. Short steps keep the posture smooth in space.
            step = np.linalg.lstsq(np.array([*linear, *angular[:2]]), error, rcond=1e-4)[0]
            joints_rad = joints_rad + step * min(1.0, 0.5 / np.abs(step).max())
        return joints_rad

    def check(self, joints_rad: Array, tip_base: Array) -> None:
        error = self._error(joints_rad, tip_base)
        within = (self._limits_rad[0] <= joints_rad).all() and (joints_rad <= self._limits_rad[1]).all()
        if not (within and np.abs(error[:3]).max() < TOLERANCE_M and np.abs(error[3:]).max() < TOLERANCE_RAD):
            raise RigError(
                "The arm cannot reach all of the workspace with its tool pointing down. "
                "Shrink [workspace], or change tool.length_m or tool.travel_height_m."
            )

    def _error(self, joints_rad: Array, tip_base: Array) -> Array:
        self._bullet.resetJointStatesMultiDof(self._arm, self._joints, joints_rad[:, None].tolist())
        position, quaternion = self._bullet.getLinkState(self._arm, self._rod, computeForwardKinematics=1)[4:6]
        axis = self._bullet.getMatrixFromQuaternion(quaternion)[2::3]
        return np.array([*(tip_base - position), axis[1] * _DOWN[2], -axis[0] * _DOWN[2]])
