"""The stage, the command, and the xArm emulator as the vendor's SDK and OpenCV see it."""

import http.client
import socket
import struct
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

import cv2
import numpy as np
import pytest
from lockstep import lockstep
from numpy.testing import assert_allclose
from test_cameras import soon
from test_xarm import another_program

import robotctl
from robotctl.errors import RobotctlError
from robotctl_hardware.xarm.settings import XArmSettings
from robotctl_sim.benchmark import SimBenchmark
from robotctl_sim.bullet import DATA, Bullet
from robotctl_sim.emulators import xarm_chain
from robotctl_sim.emulators.control import CONTROL_PATH, emulated, find_emulator
from robotctl_sim.emulators.webcam import Webcam

RIGS = Path(__file__).parents[1] / "launch" / "rigs"


@pytest.fixture(scope="module")
def lite6(tmp_path_factory):
    with emulated("lite6", tmp_path_factory.mktemp("lite6") / "rig.toml") as emulation:
        yield emulation


def test_the_chain_agrees_with_pybullet():
    rng = np.random.default_rng(0)
    with closing(Bullet()) as bullet:
        arm = bullet.load(DATA / "xarm/xarm6_robot.urdf", useFixedBase=True)
        for joints in rng.uniform(-1.5, 0.1, (20, 6)):
            bullet.resetJointStatesMultiDof(arm, range(1, 7), joints[:, None].tolist())
            position, quaternion = bullet.getLinkState(arm, 6, computeForwardKinematics=1)[4:6]
            flange = xarm_chain.transform(
                np.array([*np.multiply(position, 1000), *bullet.getEulerFromQuaternion(quaternion)])
            )
            assert_allclose(xarm_chain.frames(joints)[-1], flange, atol=1e-4)
            assert_allclose(xarm_chain.transform(np.array(xarm_chain.pose_of(flange))), flange, atol=1e-9)
            assert_allclose(xarm_chain.frames(xarm_chain.solve(flange, joints + 0.02))[-1], flange, atol=1e-4)
            jacobian = bullet.calculateJacobian(arm, 6, [0, 0, 0.18], joints.tolist(), [0] * 6, [0] * 6)[0]
            force = rng.normal(size=3)
            loaded, free = (xarm_chain.holding_torques(joints, 0.18, f) for f in (force, np.zeros(3)))
            assert_allclose(loaded - free, -force @ jacobian, atol=1e-4)


def test_the_sdk_meets_a_controller_with_the_real_ones_traps(lite6):
    lite6.lay_out(0, "empty")
    with another_program(lite6) as sdk:
        assert (sdk.axis, sdk.device_type, sdk.version_number) == (6, 9, (1, 11, 0))
        assert_allclose(sdk.get_forward_kinematics([0] * 7)[1][:3], [207, 0, 112], atol=0.01)
        x, y, z, *turn = sdk.get_position()[1]
        sdk.motion_enable(True)
        sdk.set_state(0)
        sdk.core.move_line([x + 20, y, z, *turn], 200, 1000, 0)
        soon(lambda: abs(lite6.tip_table()[0] + 0.18) < 1e-4)
        sdk.set_mode(1)
        assert sdk.set_servo_cartesian([x + 21, y, z, *turn]) == 9
        sdk.set_state(0)
        assert sdk.set_servo_cartesian([x + 40, y, z, *turn]) == 1
        assert (sdk.get_err_warn_code(), sdk.set_state(0), sdk.get_state()) == ((0, [24, 0]), 0, (0, 4))
        assert sdk.clean_error() == 0
    assert lite6.tip_table()[0] == pytest.approx(-0.18, abs=1e-4)


def test_malformed_requests_move_nothing(lite6):
    lite6.lay_out(0, "empty")
    rng, port = np.random.default_rng(0), robotctl.load_rig(lite6.rig_path).options["port"]
    with socket.create_connection(("127.0.0.1", port), 30) as link, link.makefile("rb") as replies:
        for number in range(512):
            request = bytes([number % 256]) + rng.bytes(rng.choice([0, 1, 3]))
            link.sendall(struct.pack(">HHH", number, 2, len(request)) + request)
            transaction, _, length = struct.unpack(">HHH", replies.read(6))
            assert (transaction, replies.read(length)[0]) == (number, number % 256)
    assert np.ptp(lite6.log()[:, 1:4], axis=0).max() < 1e-5


def test_tasks_and_verdicts_are_the_simulators(lite6):
    benchmark = SimBenchmark(robotctl.load_rig())
    with benchmark.robot:
        goal = benchmark.start("clutter", 5)
        assert_allclose(lite6.start("clutter", 5).moves, goal.moves)
        assert_allclose(lite6.points_px(), [goal.moves[0][0]], atol=0.1)
        rendered = benchmark.robot.observe().frame
        capture = cv2.VideoCapture(robotctl.load_rig(lite6.rig_path).options["camera"]["source"], cv2.CAP_FFMPEG)
        streamed = capture.read()[1][..., ::-1]
        capture.release()
        assert np.abs(streamed.astype(int) - rendered).mean() < 2
        assert lite6.judge().error_m == pytest.approx(benchmark.judge().error_m, abs=1e-4)


def test_the_camera_leaves_out_no_frame_while_the_arm_moves(tmp_path):
    """Running on needs one from the moment between two slides."""
    with lockstep(tmp_path) as bench:
        webcam = Webcam(bench.stage)
        bench.stage.wake()
        first, second = webcam._expose(), webcam._expose()
    assert first[1] < second[1]


def test_a_rehearsal_is_told_what_a_ruler_and_an_eye_would_show(tmp_path):
    command = [sys.executable, "-m", "robotctl", "emulate", "xarm6", "--no-bring-up", "--askew", "--until-eof"]
    said = subprocess.run(
        [*command, "--out", "a b.toml"], cwd=tmp_path, input="", capture_output=True, text=True
    ).stdout
    for words in ("180 mm long and 14 mm thick", "40°", "x 280 and 580, y -150 and 150", "z -12", "--robot 'a b.toml'"):
        assert words in said
    assert robotctl.load_rig(tmp_path / "a b.toml").options["camera"]["source"] in said


def test_a_still_world_sleeps(lite6):
    lite6.lay_out(1)
    lite6.inject("none")
    soon(lambda: time.monotonic() - lite6.log()[-1, 0] > 0.3)
    assert len(lite6.log()) < 30


def test_bad_requests_are_explained_and_pages_get_nothing(lite6):
    lite6.lay_out(1)
    for call, cause in (
        (lite6.judge, "no task"),
        (lambda: lite6.inject("gremlins"), "choose from none, emergency-stop"),
        (lambda: lite6.inject("delay", -1), "greater than or equal to 0"),
        (lambda: lite6.lay_out(-1), "seed"),
    ):
        with pytest.raises(RobotctlError, match=cause):
            call()
    with closing(http.client.HTTPConnection("127.0.0.1", lite6._port)) as connection:
        connection.request("POST", CONTROL_PATH, '{"do": "lay_out", "name": "empty"}', {"Origin": "null"})
        assert connection.getresponse().status == 404
    assert len(lite6.objects_table()) == 3


def test_the_command_sets_the_stage_and_overwrites_nobodys_file(lite6, cli, tmp_path):
    assert cli("emulate", "scene", "empty", "--robot", lite6.rig_path, "--json").json() == {"objects": 0}
    assert "camera-frozen" in cli("emulate", "fault", "--robot", lite6.rig_path).stdout
    assert "Another emulator" in cli("emulate", "xarm6", "--out", lite6.rig_path).stderr
    edited = lite6.rig_path.read_text().replace("force_n = 30", "force_n = 20")
    (tmp_path / "emulated.toml").write_text(edited)
    assert "not as an emulator left it" in cli("emulate", "xarm6").stderr
    assert (tmp_path / "emulated.toml").read_text() == edited


@pytest.mark.parametrize("name", ["xarm6", "lite6"])
def test_the_example_rigs_are_valid_and_no_emulators(name):
    rig = robotctl.load_rig(RIGS / f"{name}.toml")
    assert rig.driver_options(XArmSettings).port == 502
    assert find_emulator(rig) is None
