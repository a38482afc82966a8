"""The usual PyBullet pushing loop, as a yardstick: stock meshes, a drawn plane, 48 steps at 240 Hz.

It neither resets, nor aims, nor stores anything, all of which our own figure includes.
"""

from collections.abc import Iterator

import numpy as np

from robotctl_sim.bullet import DATA, Bullet


def stock_frames(size_px: int) -> Iterator[None]:
    """Yields once it is set up, and after each frame."""
    bullet, rng = Bullet(), np.random.default_rng(0)
    bullet.setGravity(0, 0, -9.81)
    bullet.load(DATA / "plane.urdf")
    arm = bullet.load(DATA / "xarm/xarm6_robot.urdf", useFixedBase=True)
    for blob in range(3):
        urdf = DATA / f"random_urdfs/{blob:03d}/{blob:03d}.urdf"
        bullet.load(urdf, basePosition=[0.43, 0.1 * (blob - 1), 0.03], globalScaling=0.8)
    view = bullet.computeViewMatrix([0.95, 0, 0.69], [0.43, 0, 0.02], [0, 0, 1])
    projection = bullet.computeProjectionMatrixFOV(31, 1, 0.1, 4)
    tool = np.array([0.43, 0.0])
    while True:
        yield
        tool = np.clip(tool + rng.uniform(-0.02, 0.02, 2), [0.27, -0.16], [0.59, 0.16])
        joints = bullet.calculateInverseKinematics(arm, 6, [*tool, 0.18], [1, 0, 0, 0])
        bullet.setJointMotorControlArray(arm, range(1, 7), bullet.POSITION_CONTROL, joints)
        for _ in range(48):
            bullet.stepSimulation()
        bullet.getCameraImage(size_px, size_px, view, projection, renderer=bullet.ER_TINY_RENDERER)
