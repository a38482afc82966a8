"""The SO-101's driver against its emulator, in lockstep. The emulator's true tip is the judge."""

import itertools
import json
import math
from pathlib import Path

import numpy as np
import pytest
from lockstep import SIM_RIG, lockstep
from numpy.testing import assert_allclose
from scipy.spatial.transform import Rotation
from worlds import open_world, place

import robotctl
from robotctl import Outcome
from robotctl.errors import ArmFault, RigError
from robotctl_hardware.so101.driver import So101Settings
from robotctl_hardware.so101.kinematics import DOWN_RAD, LIMITS_RAD, Kinematics
from robotctl_hardware.so101.lerobot import find_calibration, load_joints
from robotctl_sim.emulators import so101_servo as sts

TOOL_FRAME_M = 0.0981274
URDF_POSES = [
    ((0, 0, 0, 0, 0), (0.39136, 0, 0.22647), (1, 0, 0)),
    ((0, 0, 0, math.pi / 2, 0), (0.22423, 0, 0.07514), (0, 0, -1)),
    ((0.5, 0.3, -0.2, 1.2, 0.4), (0.26612, -0.12770, 0.05219), (0.235, -0.128, -0.964)),
]
FILE = {
    "shoulder_pan": {"id": 1, "drive_mode": 0, "homing_offset": -1470, "range_min": 758, "range_max": 3292},
    "shoulder_lift": {"id": 2, "drive_mode": 0, "homing_offset": 157, "range_min": 812, "range_max": 3200},
    "elbow_flex": {"id": 3, "drive_mode": 0, "homing_offset": 2047, "range_min": 880, "range_max": 3090},
    "wrist_flex": {"id": 4, "drive_mode": 0, "homing_offset": -2047, "range_min": 860, "range_max": 3200},
    "wrist_roll": {"id": 5, "drive_mode": 0, "homing_offset": 0, "range_min": 0, "range_max": 4095},
    "gripper": {"id": 6, "drive_mode": 0, "homing_offset": 1407, "range_min": 2031, "range_max": 3476},
}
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


@pytest.mark.parametrize(("joints_rad", "tip_base", "axis_base"), URDF_POSES)
def test_the_geometry_is_that_of_the_published_urdf(joints_rad, tip_base, axis_base):
    kinematics, joints_rad = Kinematics(TOOL_FRAME_M), np.array(joints_rad, float)
    assert_allclose(kinematics.tip(joints_rad), tip_base, atol=2e-5)
    assert_allclose(kinematics.base_from_tool(joints_rad).apply([0, 0, 1]), axis_base, atol=1e-3)
    solved_rad = kinematics.solve(np.array(tip_base), joints_rad[1:4].sum()[None], joints_rad[4])
    assert_allclose(solved_rad, joints_rad, atol=3e-4)


def test_poses_and_weights_agree_with_pybullet(bench):
    world, kinematics = bench.world, Kinematics(bench.rig.tool.length_m)
    for joints_rad in np.random.default_rng(0).uniform(*LIMITS_RAD, (100, 5)):
        world.bullet.resetJointStatesMultiDof(world.arm, world.joints, joints_rad[:, None].tolist())
        position, quaternion = world.rod_pose()
        assert_allclose(kinematics.tip(joints_rad), position - world.base_table, atol=2e-6)
        assert (kinematics.base_from_tool(joints_rad).inv() * Rotation.from_quat(quaternion)).magnitude() < 1e-5
        holding_n_m = world.bullet.calculateInverseDynamics(world.arm, joints_rad.tolist(), [0] * 5, [0] * 5)
        assert_allclose(kinematics.weight_n_m(joints_rad), np.negative(holding_n_m), atol=0.01)


def test_inverse_kinematics_reaches_the_workspace_and_leans_only_where_it_must(bench):
    world, kinematics, rng = bench.world, Kinematics(bench.rig.tool.length_m), np.random.default_rng(1)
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


def test_speeds_that_could_not_stop_in_time_are_refused(bench):
    bench.rig = bench.rig.model_copy(update={"limits": bench.rig.limits.model_copy(update={"travel_speed_m_s": 0.1})})
    with pytest.raises(RigError, match=r"limits.travel_speed_m_s; give at most 0.06"):
        bench.connect()


def changed(joint, **values):
    return json.dumps(FILE | {joint: FILE[joint] | values})


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_calibration_file_as_editors_save_it(tmp_path, encoding):
    text = json.dumps(dict(reversed(FILE.items())), indent=4).replace("\n", "\r\n").replace("gripper", "Gripper")
    text = text.replace("758", "758.0")
    (tmp_path / "arm.json").write_bytes(text.encode(encoding))
    assert load_joints(tmp_path / "arm.json").model_dump() == FILE


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (changed("elbow_flex", range_min=3, range_max=4094), "elbow_flex has a range of 360°, so its encoder wrapped"),
        (changed("wrist_flex", range_min=2040, range_max=2050), "wrist_flex has a range of 1°, so it was not moved"),
        (changed("gripper", range_min=3476, range_max=2031), "gripper: range_min must be below"),
        (changed("gripper", homing_offset=2048), "gripper.homing_offset"),
        (changed("gripper", drive_mode=1), "gripper.drive_mode"),
        (changed("gripper", id=1), "same id"),
        (json.dumps(FILE).replace("gripper", "wrist_roll"), "a key twice"),
        ('{"homing_offset": [1, 2, 3, 4, 5, 6]}', "shoulder_pan: Field required"),
        ("[" * 5000, "recursion"),
        (" " * 20_000, "larger than"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_calibration_file_is_refused_with_its_cause(tmp_path, text, cause):
    (tmp_path / "arm.json").write_text(text)
    with pytest.raises(RigError, match=cause):
        load_joints(tmp_path / "arm.json")


def test_the_calibration_file_is_found_where_lerobot_keeps_it(tmp_path, monkeypatch):
    def add(folder, name):
        (folder / "so_follower").mkdir(parents=True, exist_ok=True)
        (folder / "so_follower" / name).touch()
        return folder / "so_follower" / name

    for variable in ("XDG_CACHE_HOME", "HF_HOME", "HF_LEROBOT_HOME", "HF_LEROBOT_CALIBRATION"):
        monkeypatch.delenv(variable, raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))
    with pytest.raises(RigError, match="the id that you gave"):
        find_calibration(None, None)
    left = add(tmp_path / ".cache/huggingface/lerobot/calibration/robots", "left.json")
    assert find_calibration(None, None) == left
    right = add(left.parents[1], "right.json")
    assert find_calibration("right", None) == right
    with pytest.raises(RigError, match="one of left, right"):
        find_calibration(None, None)
    monkeypatch.setenv("HF_LEROBOT_CALIBRATION", str(tmp_path / "own"))
    assert add(tmp_path / "own/robots", "right.json") == find_calibration("right", None)
    assert find_calibration("arm.json", Path("/rigs/rig.toml")) == Path("/rigs/arm.json")


def test_the_simulated_arm_has_the_backlash_of_its_servos_and_its_encoders_do_not_see_it():
    robot, world = open_world(robotctl.load_rig(SIM_RIG), kind="empty")
    pans_rad = []
    for side in (-1, 1):
        go(robot, 0, 0.02 * side)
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
