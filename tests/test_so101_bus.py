"""The SO-101's emulator in real time, over its pseudo-terminal: with Feetech's own SDK, and with our driver."""

import json
import math
import random
import signal
import subprocess
import sys
import time
from contextlib import contextmanager

import numpy as np
import pytest
import scservo_sdk as feetech
import serial
from test_cameras import soon

import robotctl
from robotctl import Outcome
from robotctl.errors import ArmFault
from robotctl_hardware.so101 import bus
from robotctl_sim.emulators.control import emulated

WORLD = """driver = "sim"
workspace = {x_m = [-0.06, 0.06], y_m = [-0.06, 0.06], rim_reach_m = 0.01, rim_slope_deg = 0}
tool = {travel_height_m = 0.04}
sim = {arm = "so101", objects = "flat-dev", object_count = 1}
"""


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    folder = tmp_path_factory.mktemp("so101")
    (folder / "world.toml").write_text(WORLD)
    with emulated("so101", folder / "rig.toml", like=folder / "world.toml") as emulation:
        emulation.port = robotctl.load_rig(emulation.rig_path).options["port"]
        yield emulation


@pytest.fixture
def arm(running, monkeypatch):
    # A loaded machine must not look like a lost servo.
    monkeypatch.setattr(bus, "PATIENCE_S", 5.0)
    monkeypatch.setattr(feetech.port_handler, "LATENCY_TIMER", 5000)
    running.inject("none")
    running.lay_out(0, "empty")
    return running


@contextmanager
def vendors_sdk(emulation):
    port = feetech.PortHandler(emulation.port)
    assert port.openPort()
    try:
        yield feetech.sms_sts(port)
    finally:
        port.closePort()


def test_the_vendors_sdk_finds_six_servos_that_hold_the_calibration_file(arm):
    joints = json.loads(arm.rig_path.with_suffix(".lerobot.json").read_text())
    assert len(joints) == 6
    with vendors_sdk(arm) as sdk:
        for joint in joints.values():
            assert sdk.ping(joint["id"]) == (777, feetech.COMM_SUCCESS, 0)
            low, high, offset = (sdk.read2ByteTxRx(joint["id"], address)[0] for address in (9, 11, 31))
            assert (low, high) == (joint["range_min"], joint["range_max"])
            assert sdk.scs_tohost(offset, 11) == joint["homing_offset"]


def test_the_vendors_sdk_moves_the_arm_and_our_driver_reads_the_same_angles(arm):
    with vendors_sdk(arm) as sdk:
        assert sdk.WritePosEx(5, 2400, 2000, 50) == (feetech.COMM_SUCCESS, 0)
        sdk.SyncWritePosEx(1, 2200, 1000, 50)
        sdk.SyncWritePosEx(6, 2300, 1000, 50)
        assert sdk.groupSyncWrite.txPacket() == feetech.COMM_SUCCESS
        soon(lambda: all(abs(sdk.ReadPos(n)[0] - goal) < 20 for n, goal in ((1, 2200), (5, 2400), (6, 2300))))
        soon(lambda: not any(sdk.ReadMoving(n)[0] for n in range(1, 7)))
        group = feetech.GroupSyncRead(sdk, 56, 2)
        for number in range(1, 6):
            group.addParam(number)
        assert group.txRxPacket() == feetech.COMM_SUCCESS
        ticks = np.array([group.getData(number, 56, 2) for number in range(1, 6)])
    assert arm.tip_table()[1] < -0.03  # Positive pan is clockwise.
    joints = list(json.loads(arm.rig_path.with_suffix(".lerobot.json").read_text()).values())[:5]
    degrees = (ticks - [(joint["range_min"] + joint["range_max"]) / 2 for joint in joints]) * 360 / 4095
    with robotctl.connect(arm.rig_path) as robot:
        state = robot.observe().arm
    assert np.degrees(state.joints_rad) == pytest.approx(degrees, abs=0.2)
    assert math.dist(state.tip_table, arm.tip_table()) < 0.008


def test_the_vendors_sdk_sees_the_injected_faults(arm, monkeypatch):
    with vendors_sdk(arm) as sdk:
        arm.inject("hot", 75)
        soon(lambda: sdk.read1ByteTxRx(2, 63) == (75, feetech.COMM_SUCCESS, feetech.ERRBIT_OVERHEAT))
        assert sdk.read1ByteTxRx(2, 40)[0] == 0
        arm.inject("servo", 3)
        assert sdk.ping(4)[1] == feetech.COMM_SUCCESS
        monkeypatch.setattr(feetech.port_handler, "LATENCY_TIMER", 50)
        assert sdk.ping(3)[1] == feetech.COMM_RX_TIMEOUT


def test_noise_and_bad_checksums_move_nothing_and_the_bus_lives_on(arm):
    start = arm.tip_table()
    with serial.Serial(arm.port) as port:
        port.write(random.Random(0).randbytes(3000) + bytes([255, 255, 1, 5, 3, 42, 0, 9, 0]) * 40)
    with vendors_sdk(arm) as sdk:
        soon(lambda: sdk.ping(1)[1] == feetech.COMM_SUCCESS)
    assert math.dist(arm.tip_table(), start) < 1e-4


def test_a_port_that_is_taken_or_pulled_out_is_named_and_a_reset_opens_it_again(arm):
    with robotctl.connect(arm.rig_path) as robot:
        with pytest.raises(ArmFault, match="no other program has the port"):
            robotctl.connect(arm.rig_path)
        robot.travel(0.05, 0.05)
        arm.inject("unplug")
        for call in (robot.wait, robot.reset):
            with pytest.raises(ArmFault, match=f"Cannot use the SO-101's port {arm.port}"):
                call()
        arm.inject("none")
        robot.reset()
        robot.move(0.005, 0)
        assert robot.observe().outcome is Outcome.DONE


def test_a_killed_program_leaves_at_most_5_mm_of_travel(arm):
    script = "import robotctl, sys; r = robotctl.connect(sys.argv[1]); [r.travel(1, 1) for _ in range(3)]; r.wait()"
    start = arm.tip_table()
    with subprocess.Popen([sys.executable, "-c", script, arm.rig_path]) as program:
        soon(lambda: math.dist(arm.tip_table(), start) > 0.03)
        program.send_signal(signal.SIGKILL)
    killed_s = time.monotonic()
    with vendors_sdk(arm) as sdk:
        soon(lambda: not any(sdk.ReadMoving(n)[0] for n in range(1, 7)))
    tips = arm.log(killed_s)[:, 1:4]
    assert np.linalg.norm(tips - tips[0], axis=1).max() <= 0.005
    assert tips[-1, 0] < 0.05
