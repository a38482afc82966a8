"""The simulator's SO-101."""

import math

import numpy as np
import pytest
from lockstep import SIM_RIG
from numpy.testing import assert_allclose
from worlds import open_world

import robotctl
from robotctl.errors import RigError
from robotctl_hardware.so101.driver import So101Settings


def test_the_simulated_arm_has_the_backlash_of_its_servos_and_its_encoders_do_not_see_it():
    robot, world = open_world(robotctl.load_rig(SIM_RIG), kind="empty")
    pans_rad = []
    for side in (-1, 1):
        robot.travel(0, 0.02 * side)
        robot.observe()
        robot.move(0, -0.02 * side)
        arm = robot.observe().arm
        assert_allclose([*arm.tip_table[:2], arm.joints_rad[0]], 0, atol=5e-4)
        pans_rad.append(world.joints_rad()[0])
    assert math.degrees(pans_rad[0] - pans_rad[1]) == pytest.approx(1.3, abs=0.05)


def test_the_simulator_rehearses_with_the_real_arm_s_tool_and_limits():
    real, simulated = robotctl.load_rig(SIM_RIG.with_name("so101.toml")), robotctl.load_rig(SIM_RIG)
    assert (real.tool, real.limits) == (simulated.tool, simulated.limits)
    assert real.driver_options(So101Settings).port == "/dev/ttyACM0"


def test_a_simulated_workspace_out_of_reach_is_refused(tmp_path):
    (tmp_path / "rig.toml").write_text(SIM_RIG.read_text() + "[tool]\ntravel_height_m = 0.12")
    with pytest.raises(RigError, match="cannot reach"):
        robotctl.connect(tmp_path / "rig.toml")


@pytest.mark.parametrize("quarter_turns", [0, 1])
def test_calibration_finds_the_end_of_the_gripper_whichever_way_up_the_camera_is(quarter_turns):
    robot, world = open_world(robotctl.load_rig(SIM_RIG), kind="empty")
    shoot = world.studio.shoot
    world.studio.shoot = lambda age_s: np.ascontiguousarray(np.rot90(shoot(age_s), quarter_turns))
    camera = robotctl.calibrate(robot).camera
    points = np.array([(x, y, 0.01) for x in (-0.09, 0, 0.09) for y in (-0.09, 0, 0.09)])
    u, v = world.camera.project(points).T
    pixels = np.c_[v, 255 - u] if quarter_turns else np.c_[u, v]
    assert abs(camera.ray_at(pixels, 0.01) - points[:, :2]).max() < 0.005
