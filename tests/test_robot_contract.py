"""What every robot must do. Each registered driver is run, and the simulator with each of its arms."""

import math
import threading
from importlib.metadata import entry_points

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.transform import Rotation

import robotctl
from robotctl import Move, Outcome, Travel
from robotctl.errors import CommandError

RIGS = {name: f'driver = "{name}"' for name in sorted(entry_points(group="robotctl.robots").names)}
RIGS |= {arm: f'driver = "sim"\n[sim]\narm = "{arm}"' for arm in ("panda", "iiwa")}
RIGS["rough"] = 'driver = "sim"\n[sim]\nrough = true'


@pytest.fixture(params=RIGS)
def robot(request, tmp_path):
    (tmp_path / "rig.toml").write_text(RIGS[request.param])
    with robotctl.connect(tmp_path / "rig.toml", scene="empty") as opened:
        yield opened


def tip(robot):
    return robot.observe().arm.tip_table


def test_a_plugin_is_among_the_robots():
    assert {"sim", "lab_arm"} <= RIGS.keys()


def test_observation(robot):
    before_s = robot.clock.now()
    seen = robot.observe()
    assert seen.frame.dtype == np.uint8
    assert seen.frame.shape[2] == 3
    assert seen.frame.std() > 5
    assert len(seen.arm.joints_rad) >= 5
    assert_allclose(Rotation.from_quat(seen.arm.quaternion_table).apply([0, 0, 1]), [0, 0, -1], atol=0.01)
    assert not seen.contact
    assert before_s <= seen.frame_time_s <= seen.arm_time_s <= robot.clock.now()


def test_connecting_and_looking_leave_the_arm_still(robot):
    first = tip(robot)
    robot.observe(settled=False)
    assert_allclose(tip(robot), first, atol=1e-5)


def test_travel_lands_and_moves_slide(robot):
    assert robot.travel(0.03, -0.02).command == Travel(0.03, -0.02)
    assert_allclose(tip(robot), [0.03, -0.02, robot.rig.tool.push_height_m], atol=3e-4)
    sent = robot.move(0.01, 0.02)
    assert not sent.clamped
    assert_allclose(tip(robot), [0.04, 0, robot.rig.tool.push_height_m], atol=3e-4)
    robot.travel(0, 0, lower=False)
    assert_allclose(tip(robot), [0, 0, robot.rig.tool.travel_height_m], atol=3e-4)


def test_the_command_that_was_really_sent_is_reported(robot):
    sent = robot.travel(9, -9)
    assert sent.clamped
    assert_allclose([sent.command.x_m, sent.command.y_m], [0.2, -0.2])
    start = tip(robot)
    assert_allclose(start[:2], [0.2, -0.2], atol=3e-4)
    sent = robot.move(-3, 4)
    assert sent.clamped
    assert_allclose([sent.command.dx_m, sent.command.dy_m], [-0.015, 0.02], atol=1e-6)
    assert_allclose((tip(robot) - start)[:2], [-0.015, 0.02], atol=3e-4)


@pytest.mark.parametrize("command", [Move(math.nan, 0), Travel(0, math.inf)])
def test_a_refused_command_stops_the_arm(robot, command):
    robot.travel(0.1, 0.1)
    with pytest.raises(CommandError, match="finite"):
        robot.send(command)
    assert robot.observe().outcome is Outcome.STOPPED
    assert tip(robot)[0] < 0


def test_commands_do_not_block_and_stop_pre_empts(robot):
    start = tip(robot)
    robot.travel(0.15, 0.15)
    assert robot.wait(0.15) is Outcome.MOVING
    robot.stop()
    stopped = tip(robot)
    assert robot.wait() is Outcome.STOPPED
    assert start[0] <= stopped[0] + 1e-4 < 0.1
    robot.clock.sleep(0.1)
    assert_allclose(tip(robot), stopped, atol=1e-4)


def test_a_new_command_replaces_the_old(robot):
    robot.travel(0.15, 0.15)
    robot.wait(0.1)
    robot.travel(-0.1, -0.1, lower=False)
    assert_allclose(tip(robot)[:2], [-0.1, -0.1], atol=3e-4)


def test_streamed_frames_come_during_a_move(robot):
    robot.travel(0.15, 0)
    stream = [robot.observe(settled=False) for _ in range(3)]
    assert stream[0].outcome is Outcome.MOVING
    assert stream[0].frame_time_s < stream[1].frame_time_s < stream[2].frame_time_s
    assert stream[0].arm.tip_table[0] < stream[2].arm.tip_table[0]


def test_another_thread_can_stop(robot):
    robot.travel(0.15, 0.15)
    stopper = threading.Thread(target=robot.stop)
    stopper.start()
    stopper.join()
    assert robot.wait() is Outcome.STOPPED


def test_a_closed_robot_refuses(robot):
    robot.close()
    for call in (lambda: robot.move(0.01, 0), robot.observe):
        with pytest.raises(CommandError, match="closed"):
            call()
