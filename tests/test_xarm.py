"""The xArm driver, through the vendor's SDK and TCP, against the emulator. The emulator's log is the truth."""

import math
import signal
import socket
import subprocess
import sys
import threading
import time
from contextlib import contextmanager

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.transform import Rotation
from test_cameras import soon
from xarm.core.config.x_config import XCONF
from xarm.wrapper import XArmAPI

import robotctl
from robotctl import Outcome, Robot, WallClock
from robotctl.errors import ArmFault, CameraError, RigError
from robotctl_hardware.xarm.driver import XArmDriver
from robotctl_sim.emulators.control import emulated

WORLD = """driver = "sim"
workspace = {x_m = [-0.1, 0.1], y_m = [-0.1, 0.1], rim_slope_deg = 0, rim_reach_m = 0}
tool = {travel_height_m = 0.06}
sim = {objects = "flat-dev", object_count = 1, camera = {width_px = 128, height_px = 128}}
"""


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    folder = tmp_path_factory.mktemp("xarm")
    (folder / "world.toml").write_text(WORLD)
    with emulated("xarm6", folder / "rig.toml", like=folder / "world.toml", askew=True) as emulation:
        assert emulation.tip_table()[2] > 0.07  # The base, and so the arm at home, is 12 mm up.
        yield emulation


@pytest.fixture(scope="module")
def shared(running):
    """Connecting takes the SDK most of a second, so tests share a connection where they can."""
    robots = []
    yield robots
    for robot in robots:
        robot.close()


@pytest.fixture
def arm(running):
    running.inject("none")
    running.lay_out(0, "empty")
    return running


@pytest.fixture
def free_arm(arm, shared):
    while shared:
        shared.pop().close()
    return arm


@pytest.fixture
def robot(arm, shared):
    """Armed, and past its slow start."""
    shared[:] = (connected,) = shared or [opened(arm)]
    soon(lambda: not raises(connected.driver.capture))
    if connected.fault or raises(connected.driver._check_arm):
        connected.reset()
    for _ in range(2):
        connected.move(0, 0)
    return connected


def raises(call):
    try:
        call()
    except ArmFault, CameraError:
        return True
    return False


def opened(emulation, **options):
    rig = robotctl.load_rig(emulation.rig_path)
    # A loaded machine must not look like a lost camera or controller.
    rig = rig.with_options(**{"timeout_s": 5.0, "camera": rig.options["camera"] | {"timeout_s": 3.0}} | options)
    return Robot(XArmDriver(rig, WallClock()))


@contextmanager
def another_program(emulation):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(XCONF.SocketConf, "TCP_CONTROL_PORT", robotctl.load_rig(emulation.rig_path).options["port"])
        sdk = XArmAPI("127.0.0.1", is_radian=True, forbid_uds=True, enable_report=False)
    socket.setdefaulttimeout(None)
    try:
        yield sdk
    finally:
        sdk.disconnect()


def travelled_m(emulation, since_s):
    return np.linalg.norm(np.diff(emulation.log(since_s)[:, 1:4], axis=0), axis=1).sum()


def under_way(robot, arm):
    start = arm.tip_table()
    robot.travel(0.1, 0.1)
    soon(lambda: math.dist(arm.tip_table(), start) > 0.025)


@pytest.fixture
def sent(robot, monkeypatch):
    """The time and the tip position, in metres, of each pose that goes to the SDK."""
    api, poses = robot.driver._link._api, []
    send = api.set_servo_cartesian
    monkeypatch.setattr(
        api,
        "set_servo_cartesian",
        lambda pose: poses.append([time.monotonic(), *np.divide(pose[:3], 1000)]) or send(pose),
    )
    return poses


def test_the_true_tip_goes_where_it_is_sent_on_a_tilted_table(robot, arm):
    assert max(map(abs, robot.rig.mount.slope)) > 0.01
    robot.travel(-0.05, 0.04)
    assert robot.wait() is Outcome.DONE
    robot.move(0.01, -0.02)
    before_s, seen = time.monotonic(), robot.observe()
    assert (seen.outcome, seen.contact, len(seen.arm.joints_rad)) == (Outcome.DONE, False, 6)
    assert_allclose([arm.tip_table(), seen.arm.tip_table], [[-0.04, 0.02, 0.004]] * 2, atol=3e-4)
    assert_allclose(Rotation.from_quat(seen.arm.quaternion_table).apply([0, 0, 1]), [0, 0, -1], atol=1e-3)
    assert seen.frame_time_s > before_s
    assert travelled_m(arm, seen.frame_time_s) < 1e-4


def test_connecting_moves_nothing_whatever_another_program_left(free_arm, capsys):
    with another_program(free_arm) as sdk:
        sdk.motion_enable(True)
        sdk.set_tcp_offset([30, 0, 90, 0, 0, 0], wait=False)
        sdk.set_world_offset([0, 50, 0, 0, 0, 0.3], wait=False)
        sdk.set_mode(0)
        sdk.set_state(0)
        sdk.set_state(3)
        x, y, z, *turn = sdk.get_position()[1]
        sdk.core.move_line([x + 40, y, z, *turn], 100, 1000, 0)
        assert sdk.get_cmdnum() == (0, 1)
        since_s, _ = time.monotonic(), capsys.readouterr()
        with opened(free_arm) as robot:
            assert_allclose(robot.observe().arm.tip_table, free_arm.tip_table(), atol=1e-4)
        assert sdk.get_state() == (0, 4)
    assert travelled_m(free_arm, since_s) < 1e-5
    assert (capsys.readouterr().out, socket.getdefaulttimeout(), XCONF.SocketConf.TCP_CONTROL_PORT) == ("", None, 502)


def test_a_second_robotctl_is_refused_and_disturbs_nothing(robot, arm):
    robot.travel(0, 0, lower=False)
    with pytest.raises(RigError, match="Another robotctl"):
        opened(arm)
    assert robot.wait() is Outcome.DONE


def test_no_pose_goes_out_once_a_stop_has_overtaken_the_tick(robot, sent, monkeypatch):
    monkeypatch.setattr(robot.driver, "is_overtaken", lambda: True)
    robot.driver.servo(robot.driver.read().tip_table + 0.001)
    assert sent == []


def test_a_distant_first_target_is_approached_in_bounded_steps(robot, arm, sent):
    """xArm-Python-SDK 78."""
    start, goal = robot.driver.read().tip_table, np.array([0.0, 0.05, 0.06])
    soon(lambda: robot.driver.servo(goal) is None or math.dist(arm.tip_table(), goal) < 3e-4)
    steps_m = np.linalg.norm(np.diff([robot.rig.mount.to_base(start), *np.array(sent)[:, 1:]], axis=0), axis=1)
    assert steps_m.max() < 0.0031
    assert robot.fault is None


def test_a_stalled_loop_never_catches_up_in_a_burst(robot, arm, sent):
    """xArm-Python-SDK 124."""
    under_way(robot, arm)
    with robot.supervisor._changed:
        time.sleep(0.3)
    assert robot.wait() is Outcome.DONE
    steps = np.diff(sent, axis=0)
    assert steps[:, 0].max() >= 0.3
    assert steps[:, 0].min() >= 0.004
    assert np.linalg.norm(steps[:, 1:], axis=1).max() < 0.0031


def test_code_9_raises_and_a_reset_arms_the_changed_mode(robot, arm):
    """xArm-Python-SDK 46."""
    with another_program(arm) as sdk, robot.supervisor._changed:
        sdk.set_mode(0)
        assert sdk.set_servo_cartesian(sdk.get_position()[1]) == 9
        with pytest.raises(ArmFault, match="another program"):
            robot.driver.servo(robot.driver.read().tip_table)
    robot.reset()
    robot.move(0.01, 0)
    assert_allclose(robot.observe().arm.tip_table[0], -0.09, atol=1e-3)


@pytest.mark.parametrize(
    ("fault", "cause"),
    [("collision", "C31"), ("emergency-stop", "Release the emergency"), ("jam", "blocked"), ("unplug", "answering")],
)
def test_a_fault_stops_the_arm_and_latches_until_reset(robot, arm, fault, cause):
    robot.driver._link._api.set_timeout(1 if fault == "unplug" else 5)
    under_way(robot, arm)
    arm.inject(fault)
    since_s = time.monotonic()
    with pytest.raises(ArmFault, match=cause):
        robot.wait()
    if fault in ("emergency-stop", "unplug"):
        with pytest.raises(ArmFault):
            robot.reset()
    arm.inject("none")
    with pytest.raises(ArmFault):
        robot.move(0.01, 0)
    robot.reset()
    stopped = robot.observe().arm.tip_table
    assert travelled_m(arm, since_s) <= 0.005
    robot.move(0.01, 0)
    assert_allclose((robot.observe().arm.tip_table - stopped)[:2], [0.01, 0], atol=3e-4)


def test_an_error_from_before_connecting_waits_for_a_person(free_arm):
    free_arm.inject("servo")
    with opened(free_arm, timeout_s=0.5) as robot:
        with pytest.raises(ArmFault, match="C12"):
            robot.move(0.01, 0)
        robot.reset()
        free_arm.inject("lost-packet")
        soon(lambda: "stopped answering" in (robot.fault or ""))


def test_a_frozen_camera_stops_the_arm_without_latching(free_arm):
    camera = robotctl.load_rig(free_arm.rig_path).options["camera"] | {"timeout_s": 0.5}
    with opened(free_arm, camera=camera) as robot:
        free_arm.inject("sluggish")
        robot.travel(0.1, 0.1)
        free_arm.inject("camera-frozen")
        with pytest.raises(CameraError):
            robot.wait()
        free_arm.inject("none")
        soon(lambda: not raises(robot.observe))
        assert robot.fault is None
        assert free_arm.tip_table()[0] < 0.05


def test_a_killed_process_leaves_at_most_5_mm_of_travel(free_arm):
    """The joints lag by 0.15 s, which at 0.4 m/s would be 6 cm."""
    free_arm.inject("sluggish", 0.15)
    program = "import robotctl, sys; r = robotctl.connect(sys.argv[1]); r.travel(0.1, 0.1); r.wait()"
    with subprocess.Popen([sys.executable, "-c", program, free_arm.rig_path]) as process:
        soon(lambda: free_arm.tip_table()[0] > -0.09)
        process.send_signal(signal.SIGKILL)
    since_s = time.monotonic()
    soon(lambda: travelled_m(free_arm, time.monotonic() - 0.2) < 1e-5)
    assert 0.0005 < travelled_m(free_arm, since_s) <= 0.005


@pytest.mark.parametrize("force_from", ["torques", "sensor"])
def test_a_landing_on_an_object_goes_back_up(free_arm, force_from):
    free_arm.lay_out(3)
    with opened(free_arm, force_from=force_from) as robot:
        robot.travel(*free_arm.objects_table()[0, :2])
        seen = robot.observe()
    assert (seen.outcome, seen.contact) == (Outcome.LANDING_BLOCKED, True)
    assert 5 < free_arm.log()[:, 4].max() < 30
    assert free_arm.tip_table()[2] == pytest.approx(0.06, abs=3e-4)


def test_small_jogs_into_the_table_add_up_to_a_contact(robot, arm, monkeypatch):
    robot.travel(-0.1, 0)
    assert robot.wait() is Outcome.DONE
    monkeypatch.setattr(robot, "unready", "Nothing is known of the table.")
    for _ in range(14):
        time.sleep(0.12)  # As a person would.
        robot.jog(0, 0, -0.001)
        if robot.wait() is not Outcome.DONE:
            break
    assert robot.wait() is Outcome.BLOCKED
    assert 5 < arm.log()[:, 4].max() < 30
    time.sleep(0.12)
    robot.jog(0, 0, 0.008)
    assert robot.wait() is Outcome.DONE


def test_a_leaning_tool_is_righted_slowly_and_a_lying_one_refused(robot, arm):
    def lean_deg():
        axis = Rotation.from_quat(robot.observe().arm.quaternion_table).apply([0, 0, 1])
        return math.degrees(math.acos(-axis[2]))

    arm.inject("tilt", 4)
    before_deg = lean_deg()
    robot.jog(0.0002, 0, 0)
    assert 2 < lean_deg() < before_deg
    robot.travel(0.1, 0, lower=False)
    assert lean_deg() < 0.1
    arm.inject("tilt", 25)
    assert lean_deg() > 24
    since_s = time.monotonic()
    robot.jog(0, 0, 0.005)
    with pytest.raises(ArmFault, match=r"2[45]° from pointing"):
        robot.wait()
    assert travelled_m(arm, since_s) < 5e-4


def test_what_is_no_xarm_is_named_at_once(free_arm):
    with socket.create_server(("127.0.0.1", 0)) as other:
        port = other.getsockname()[1]
        threading.Thread(target=lambda: other.accept()[0].sendall(b"SSH-2.0-OpenSSH\r\n"), daemon=True).start()
        with pytest.raises(ArmFault, match="cannot be reached"):
            opened(free_arm, port=port)
        with pytest.raises(ArmFault, match="timed out"):
            opened(free_arm, port=port, timeout_s=0.1)
    for address in ("xarm.local", "127.0.0.1:502", "/dev/ttyUSB0"):
        with pytest.raises(RigError, match=r"xarm\.address: give the IPv4"):
            opened(free_arm, address=address)
