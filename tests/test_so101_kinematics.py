"""The SO-101's geometry, against its published URDF and PyBullet."""

import math

import numpy as np
import pytest
from lockstep import SIM_RIG
from numpy.testing import assert_allclose
from scipy.spatial.transform import Rotation
from worlds import open_world

import robotctl
from robotctl_hardware.so101.kinematics import DOWN_RAD, LIMITS_RAD, Kinematics

RIG = robotctl.load_rig(SIM_RIG)
TOOL_FRAME_M = 0.0981274
URDF_POSES = [
    ((0, 0, 0, 0, 0), (0.39136, 0, 0.22647), (1, 0, 0)),
    ((0, 0, 0, math.pi / 2, 0), (0.22423, 0, 0.07514), (0, 0, -1)),
    ((0.5, 0.3, -0.2, 1.2, 0.4), (0.26612, -0.12770, 0.05219), (0.235, -0.128, -0.964)),
]


@pytest.fixture
def world():
    robot, world = open_world(RIG, kind="empty")
    with robot:
        yield world


@pytest.mark.parametrize(("joints_rad", "tip_base", "axis_base"), URDF_POSES)
def test_the_geometry_is_that_of_the_published_urdf(joints_rad, tip_base, axis_base):
    kinematics, joints_rad = Kinematics(TOOL_FRAME_M), np.array(joints_rad, float)
    assert_allclose(kinematics.tip(joints_rad), tip_base, atol=2e-5)
    assert_allclose(kinematics.base_from_tool(joints_rad).apply([0, 0, 1]), axis_base, atol=1e-3)
    solved_rad = kinematics.solve(np.array(tip_base), joints_rad[1:4].sum()[None], joints_rad[4])
    assert_allclose(solved_rad, joints_rad, atol=3e-4)


def test_poses_and_weights_agree_with_pybullet(world):
    kinematics = Kinematics(RIG.tool.length_m)
    for joints_rad in np.random.default_rng(0).uniform(*LIMITS_RAD, (100, 5)):
        world.bullet.resetJointStatesMultiDof(world.arm, world.joints, joints_rad[:, None].tolist())
        position, quaternion = world.rod_pose()
        assert_allclose(kinematics.tip(joints_rad), position - world.base_table, atol=2e-6)
        assert (kinematics.base_from_tool(joints_rad).inv() * Rotation.from_quat(quaternion)).magnitude() < 1e-5
        holding_n_m = world.bullet.calculateInverseDynamics(world.arm, joints_rad.tolist(), [0] * 5, [0] * 5)
        assert_allclose(kinematics.weight_n_m(joints_rad), np.negative(holding_n_m), atol=0.01)


def test_inverse_kinematics_reaches_the_workspace_and_leans_only_where_it_must(world):
    kinematics, rng = Kinematics(RIG.tool.length_m), np.random.default_rng(1)
    pitches_rad = DOWN_RAD - np.linspace(0, 0.7, 701)
    for tip_table in rng.uniform((-0.115, -0.115, 0), (0.115, 0.115, 0.05), (100, 3)):
        joints_rad = kinematics.solve(tip_table - world.base_table, pitches_rad, roll_rad := rng.uniform(-2, 2))
        world.bullet.resetJointStatesMultiDof(world.arm, world.joints, joints_rad[:, None].tolist())
        assert_allclose(world.rod_pose()[0], tip_table, atol=2e-6)
        assert joints_rad[4] == roll_rad
        assert ((LIMITS_RAD[0] < joints_rad) & (joints_rad < LIMITS_RAD[1])).all()
        if math.hypot(*(tip_table - world.base_table)[:2]) < 0.24:
            assert joints_rad[1:4].sum() == pytest.approx(DOWN_RAD)
    assert kinematics.solve(np.array([0.5, 0, 0]), pitches_rad, 0.0) is None
