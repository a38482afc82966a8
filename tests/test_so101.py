"""The SO-101's driver against its emulator, in lockstep. The emulator's true tip is the judge."""

import itertools
import math
import sys

import numpy as np
import pytest
from lockstep import lockstep
from numpy.testing import assert_allclose
from scipy.spatial.transform import Rotation
from worlds import place

from robotctl import Outcome
from robotctl.errors import ArmFault, RigError
from robotctl_hardware.so101.kinematics import LIMITS_RAD
from robotctl_sim.emulators import so101_servo as sts

SYNC_WRITE = 0x83


@pytest.fixture
def bench(tmp_path):
    with lockstep(tmp_path, objects="flat-dev", object_count=1) as opened:
        yield opened


@pytest.fixture
def robot(bench):
    return past_its_slow_start(bench)


def past_its_slow_start(bench):
    robot = bench.connect()
    for _ in range(2):
        robot.move(0, 0)
    return robot


def go(robot, x_m, y_m, lower=True):
    robot.travel(x_m, y_m, lower)
    return robot.observe()


def under_way(robot):
    robot.travel(0.1, 0.05)
    assert robot.wait(0.8) is Outcome.MOVING


def recovers(bench, robot):
    """The fault outlasts its cause, until a reset."""
    bench.inject("none", None)
    bench.sleep(0.1)
    with pytest.raises(ArmFault):
        robot.move(0.01, 0)
    robot.reset()
    x_m, y_m = robot.observe().arm.tip_table[:2].clip(-0.1, 0.1) + 0.005
    assert_allclose(go(robot, x_m, y_m, lower=False).arm.tip_table, [x_m, y_m, 0.05], atol=0.002)


@pytest.mark.parametrize(
    ("fault", "value"), [("none", None), ("voltage", 5), ("voltage", 12), ("weak", 0.6), ("weak", 1.7), ("noise", 0.1)]
)
def test_the_tip_goes_where_it_is_sent_on_a_tilted_table_and_feels_nothing_there(tmp_path, fault, value):
    with lockstep(tmp_path, askew=True) as bench:
        bench.inject(fault, value)
        bench.sleep(0.5)
        robot = past_its_slow_start(bench)
        go(robot, -0.1, 0.03, lower=False)  # In its first motion it weighs itself.
        for xy in np.array([(-0.115, 0.06), (0.0, 0.115), (0.115, 0.115), (0.05, 0.0)]):
            with bench.watching() as seen:
                observation = go(robot, *xy)
            wanted = [*xy, bench.rig.push_height(xy)]
            assert (observation.outcome, observation.contact, seen.force_n) == (Outcome.DONE, False, 0)
            assert math.dist(observation.arm.tip_table, wanted) < 0.0025
            assert 0.002 < math.dist(bench.tip(), wanted) < 0.013  # The encoders are blind to the backlash.


@pytest.mark.parametrize("state", ["none", "folded"])
def test_connecting_looking_stopping_and_leaving_write_nothing(bench, state):
    bench.inject(state, None)
    bench.sleep(2)
    with bench.watching() as seen, bench.connect() as robot:
        robot.observe()
        robot.stop()
        robot.reset()
    assert {packet[4] for packet in bench.packets} == {0x82}
    assert seen.farthest_m < 1e-5


def test_a_limp_folded_arm_rises_smoothly_and_ends_pointing_down_with_its_gripper_closed(bench):
    bench.inject("folded", None)  # Its goal registers hold 0, to which torque would hurl it.
    bench.sleep(2)
    robot, start = bench.connect(), bench.tip()
    with bench.watching() as seen:
        arm = go(robot, -0.05, 0, lower=False).arm
    assert np.linalg.norm(seen.path[12:] - seen.path[:-12], axis=1).max() < 0.007  # In 0.1 s.
    assert seen.path[:, 2].min() > start[2] - 0.001
    assert_allclose(arm.tip_table, [-0.05, 0, 0.05], atol=0.002)
    assert_allclose(Rotation.from_quat(arm.quaternion_table).apply([0, 0, 1]), [0, 0, -1], atol=0.02)
    assert arm.joints_rad[4] == pytest.approx(0, abs=0.02)
    assert bench.emulator.servos[5].angle_rad == pytest.approx(-0.96, abs=0.04)


def test_taking_over_from_lerobot_at_its_lower_gain_does_not_jerk_and_leaving_does_not_drop(bench):
    assert bench.emulator.servos[1].memory[sts.P_GAIN] == 16
    with bench.watching() as seen:
        with bench.connect() as robot:
            robot.jog(0.0001, 0, 0)
            robot.observe()
        bench.sleep(1)
    assert bench.emulator.servos[1].memory[sts.P_GAIN] == 32
    assert seen.farthest_m < 0.002


@pytest.mark.parametrize("volts", [5, 7.4, 12])
def test_the_tip_travels_under_5_mm_after_the_last_packet(bench, volts):
    bench.inject("voltage", volts)
    robot, rng, travels_m = past_its_slow_start(bench), np.random.default_rng(0), []
    for corner in itertools.islice(itertools.cycle([(1, 1), (-1, 1), (1, -1)]), 9):
        robot.travel(*0.115 * np.array(corner))
        robot.wait(rng.uniform(0.3, 2.5))
        with bench.watching() as seen:
            bench.sleep(0.5)
        travels_m.append(seen.farthest_m)
    assert 0.002 < max(travels_m) < 0.005


def test_a_stop_holds_the_arm_up_where_it_is(bench, robot):
    under_way(robot)
    with bench.watching() as seen:
        robot.stop()
        bench.sleep(1)
    assert seen.farthest_m < 0.002


def test_a_distant_setpoint_is_approached_in_steps_and_a_stall_is_not_made_up(bench, robot):
    with bench.watching() as seen:
        for pause_s in [0.01] * 30 + [0.2] + [0.01] * 30:
            robot.driver.servo(np.array([0.1, 0.1, 0.05]))
            bench.sleep(pause_s)
    assert 0.03 < seen.farthest_m < 61 * 0.0007
    assert np.linalg.norm(np.diff(seen.path, axis=0), axis=1).max() < 0.001


def test_a_place_out_of_reach_is_a_fault_and_the_arm_stays_inside_its_limits(bench, robot):
    with pytest.raises(ArmFault, match=r"cannot reach \(0.112, 0.000, 0.120\)"):  # noqa: PT012
        for _ in range(200):
            robot.driver.servo(np.array([-0.13, 0, 0.12]))
            bench.sleep(0.01)
    assert (abs(robot.driver.read().joints_rad) < LIMITS_RAD[1] + 0.02).all()


def test_lost_packets_are_retried(bench, robot):
    robot.travel(0, 0)
    for count in (1, 2, 8):
        robot.wait(0.3)
        bench.inject("lost-packet", count)
    assert_allclose(robot.observe().arm.tip_table, [0, 0, 0.009], atol=0.002)


def test_a_stop_whose_packet_is_lost_is_sent_again(bench, robot):
    under_way(robot)
    robot.driver.read()
    bench.inject("lost-packet", 1)
    del bench.packets[:]
    robot.stop()
    assert [packet[4] for packet in bench.packets].count(SYNC_WRITE) == 2


@pytest.mark.parametrize(
    ("fault", "value", "cause"),
    [
        ("servo", 3, r"has lost elbow_flex \(id 3\);"),
        ("servo", 1, r"has lost shoulder_pan \(id 1\);"),
        ("silent", None, "No servo answers"),
        ("wrap", 2, "encoder of shoulder_lift has wrapped"),
        ("bad-offset", 3, "reading of elbow_flex jumped by 35°"),
        ("brown-out", 1, "shoulder_pan has gone limp"),
        ("voltage", 15, "supply voltage out of range"),
        ("jam", None, "blocked"),
    ],
)
def test_a_fault_stops_the_arm_without_a_jump_names_its_cause_and_latches(bench, robot, fault, value, cause):
    under_way(robot)
    with bench.watching() as seen:
        bench.inject(fault, value)
        with pytest.raises(ArmFault, match=cause):
            robot.wait()
        bench.sleep(0.5)
    assert seen.farthest_m < 0.006
    if fault not in ("jam", "brown-out"):
        with pytest.raises(ArmFault):
            robot.reset()
    recovers(bench, robot)


@pytest.mark.parametrize("servo", [None, 1, 2, 3])
def test_an_arm_that_is_blocked_on_the_table_latches_and_stops_straining(bench, robot, servo):
    go(robot, -0.03, 0)
    bench.inject("jam", servo)
    with pytest.raises(ArmFault, match="blocked"):  # noqa: PT012
        for _ in range(5):
            robot.move(0.018, 0.018)
            robot.observe()
    with bench.watching() as seen:
        bench.inject("none", None)
        bench.sleep(1)
    assert seen.farthest_m < 0.004
    recovers(bench, robot)


def test_a_wall_is_felt_and_given_way_to_and_a_light_object_is_not(bench, robot):
    bench.stage.lay_out(1, "test")
    (body,) = bench.world.objects
    place(bench.world, body, 0, 0)
    go(robot, 0, -0.08)
    for _ in range(3):
        robot.move(0, 0.025)
        assert not robot.observe().contact
    assert bench.world.pose(body)[0][1] > 0.015
    bench.world.bullet.changeDynamics(body, -1, mass=20)
    with bench.watching() as seen:
        robot.move(0, 0.025)
        observation = robot.observe()
    assert (observation.outcome, observation.contact) == (Outcome.BLOCKED, True)
    assert 3 < seen.force_n < bench.rig.limits.force_n
    bench.sleep(0.5)
    assert bench.log[-1][3] < 1.5
    assert go(robot, 0, -0.08, lower=False).outcome is Outcome.DONE


@pytest.mark.parametrize("x_m", [-0.07, 0.0, 0.07])
def test_a_landing_on_an_object_goes_back_up(bench, robot, x_m):
    bullet = bench.world.bullet
    block = bullet.createCollisionShape(bullet.GEOM_BOX, halfExtents=[0.03, 0.03, 0.01])
    bullet.createMultiBody(0, block, basePosition=[x_m, 0, 0.01])
    with bench.watching() as seen:
        observation = go(robot, x_m, 0)
    assert observation.outcome is Outcome.LANDING_BLOCKED
    assert observation.arm.tip_table[2] > 0.045
    assert 1.5 < seen.force_n < bench.rig.limits.force_n


def test_hot_servos_rest_until_they_are_well_below_the_limit(bench, robot):
    go(robot, 0.05, 0)
    go(robot, 0.05, 0, lower=False)
    load = bench.emulator.servos[1].get(sts.LOAD, 10)
    bench.inject("hot", 61)
    bench.sleep(0.1)
    robot.travel(0, 0, lower=False)
    with bench.watching() as seen:
        robot.wait(1)
        bench.inject("hot", 56)
        robot.wait(1)
    assert robot.resting
    assert seen.farthest_m < 1e-4
    assert abs(bench.emulator.servos[1].get(sts.LOAD, 10)) < 0.9 * abs(load)
    bench.inject("hot", 50)
    assert robot.wait() is Outcome.DONE
    bench.inject("hot", 75)
    bench.sleep(0.1)
    with pytest.raises(ArmFault, match="shoulder_lift reports overheating"):
        robot.move(0.01, 0)


@pytest.mark.parametrize(
    ("address", "data", "cause"),
    [
        (sts.OFFSET, b"\0\0", r"elbow_flex holds the range and offset \[975, 3178, 0\]"),
        (sts.LOW, b"\0\0", r"elbow_flex holds the range and offset \[0, 3178, 1630\]"),
        (sts.HIGH, b"\xff\x0f", r"elbow_flex holds the range and offset \[975, 4095, 1630\]"),
        (sts.PHASE, b"\x1c", "elbow_flex is not set for positions within one turn"),
        (sts.MODE, b"\1", "elbow_flex is not set for positions"),
        (sts.MODEL, b"\x09\x0b", "model 2825"),
    ],
)
def test_servos_that_disagree_with_the_file_are_refused_before_any_write(bench, address, data, cause):
    robot = bench.connect()
    bench.emulator.servos[2].memory[address : address + len(data)] = data
    with pytest.raises(ArmFault, match=cause):
        bench.connect()
    with pytest.raises(ArmFault, match=cause):
        go(robot, 0, 0)
    assert SYNC_WRITE not in {packet[4] for packet in bench.packets}


@pytest.mark.parametrize(
    ("servo", "angle_rad", "cause"),
    [(4, 3.12, "wrist_roll is at 408"), (0, 2.1, "shoulder_pan is at 339"), (2, -1.65, "bent over backwards")],
)
def test_a_pose_from_which_a_servo_would_rush_is_refused(bench, servo, angle_rad, cause):
    bench.emulator.servos[servo].place(angle_rad, 0.0)
    bench.emulator.tick = lambda: 0.0
    robot = bench.connect()
    with pytest.raises(ArmFault, match=cause):
        go(robot, 0, 0)


def test_the_missing_extra_is_named(bench, monkeypatch):
    monkeypatch.setitem(sys.modules, "serial", None)
    with pytest.raises(RigError, match=r"\[so101\]"):
        bench.connect()


def test_speeds_that_could_not_stop_in_time_are_refused(bench):
    bench.rig = bench.rig.model_copy(update={"limits": bench.rig.limits.model_copy(update={"travel_speed_m_s": 0.1})})
    with pytest.raises(RigError, match=r"limits.travel_speed_m_s; give at most 0.06"):
        bench.connect()
