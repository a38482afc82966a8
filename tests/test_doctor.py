"""Each of the doctor's checks passes on a sound rig, and fails for its own cause."""

import contextlib
import os
import shutil
import signal
import subprocess
import sys
import time
import urllib.request
from collections import deque
from pathlib import Path

import numpy as np
import pytest

import robotctl
from robotctl.doctor import checks, tour
from robotctl.doctor.findings import Check, Examination
from robotctl.robot.bringup import bringup_path
from robotctl_hardware.wire.server import serving
from robotctl_sim.driver import SimDriver
from robotctl_sim.emulators.control import emulated

LAUNCH = Path(__file__).parents[1] / "launch"


@pytest.fixture
def calibrated(tmp_path, calibration):
    path = tmp_path / "sim.toml"
    path.write_text('driver = "sim"\n')
    robotctl.save_calibration(robotctl.load_rig(path), calibration)
    return path


@pytest.fixture(scope="module")
def emulator(tmp_path_factory, calibration):
    with emulated("xarm6", tmp_path_factory.mktemp("emulator") / "rig.toml") as running:
        robotctl.save_calibration(robotctl.load_rig(running.rig_path), calibration)
        yield running


def failures(examination):
    assert examination.ok == ("FAILED" not in str(examination))
    return {name: check.detail for name, check in examination.checks.items() if check.status == "failed"}


def assert_fails(examination, name, words):
    assert list(failures(examination)) == [name], str(examination)
    assert words in failures(examination)[name]


def test_the_built_in_rig_passes_every_check(cli, tmp_path):
    done = cli("doctor", "--json", "--picture", "seen.png")
    assert (done.returncode, done.json()["ok"]) == (0, True)
    assert [check["status"] for check in done.json()["checks"]] == ["ok"] * 6
    assert robotctl.read_image(tmp_path / "seen.png").shape == (256, 256, 3)


def test_a_moved_camera_or_a_changed_tool_fails_the_calibration(calibrated):
    for change, words in (("[sim.camera]\nazimuth_deg = 4", "has moved"), ("[tool]\nlength_m = 0.17", "has changed")):
        calibrated.write_text(f'driver = "sim"\n{change}')
        assert_fails(robotctl.examine(calibrated), "calibration", words)


def test_a_shifted_base_fails_the_calibration(calibrated, monkeypatch):
    monkeypatch.setattr(tour, "edge_points", lambda low, high: checks.edge_points(low + 0.06, high - 0.06))  # No rim.
    read, servo, shift = SimDriver.read, SimDriver.servo, np.array([0, 0.015, 0])

    def shifted(driver):
        arm = read(driver)
        return robotctl.ArmState(arm.tip_table - shift, arm.quaternion_table, arm.joints_rad)

    monkeypatch.setattr(SimDriver, "read", shifted)
    monkeypatch.setattr(SimDriver, "servo", lambda driver, tip: servo(driver, tip + shift))
    assert_fails(robotctl.examine(calibrated), "calibration", "not where the calibration expects")


def test_a_corner_out_of_reach_is_named(calibrated, monkeypatch):
    servo = SimDriver.servo
    monkeypatch.setattr(SimDriver, "servo", lambda driver, tip: servo(driver, np.minimum(tip, (0.19, 1, 1))))
    assert_fails(robotctl.examine(calibrated), "reach", "10 mm from x +200, y -200")


def test_a_camera_that_lags_behind_its_time_stamps_is_found_out(calibrated, monkeypatch):
    capture, servo, recent = SimDriver.capture, SimDriver.servo, deque(maxlen=30)

    def remember(driver, tip):
        recent.append((driver.clock.now(), tip))
        return servo(driver, tip)

    def late(driver):
        """While the arm has only just stopped, show it as it was a quarter of a second before."""
        if not recent or driver.clock.now() - recent[-1][0] > 0.25:
            return capture(driver)
        for _ in range(30):
            servo(driver, recent[0][1])
        shot = capture(driver)
        for _ in range(30):
            servo(driver, recent[-1][1])
        return shot

    monkeypatch.setattr(SimDriver, "servo", remember)
    monkeypatch.setattr(SimDriver, "capture", late)
    assert "Raise camera.latency_s" in failures(robotctl.examine(calibrated))["camera"]


@pytest.mark.parametrize(
    ("spoil", "delay_s", "words"),
    [
        (lambda frame, first: frame // 20, 0, "too dark"),
        (lambda frame, first: np.maximum(frame, 240), 0, "too bright"),
        (lambda frame, first: first, 0, "the picture did not"),
        (lambda frame, first: frame, 2, "2.0 s old"),
    ],
)
def test_a_useless_picture_fails_the_camera(calibrated, monkeypatch, spoil, delay_s, words):
    capture, frames = SimDriver.capture, []

    def spoilt(driver):
        frame, time_s = capture(driver)
        frames.append(frame)
        driver.clock.sleep(delay_s)
        return spoil(frame, frames[0]), time_s

    monkeypatch.setattr(SimDriver, "capture", spoilt)
    assert words in failures(robotctl.examine(calibrated))["camera"]


def test_a_white_table_is_not_taken_for_too_much_light(calibrated, monkeypatch):
    frame = np.full((256, 256, 3), 255, np.uint8)
    frame[:40, :40] = (144, 238, 144)
    monkeypatch.setattr(SimDriver, "capture", lambda driver: (frame, driver.clock.now()))
    with robotctl.connect(calibrated, scene="empty") as robot:
        assert checks._camera(robot, None).startswith("256×256")


def test_findings_fit_the_terminal_and_keep_a_command_on_one_line(monkeypatch):
    monkeypatch.setattr(os, "isatty", lambda stream: True)
    monkeypatch.setattr(os, "get_terminal_size", lambda stream: os.terminal_size((60, 24)))
    check = Check("reach", "failed", "The tip did not get there, so run `robotctl doctor --bring-up` again.")
    assert str(Examination({"reach": check}, moved=False)).splitlines() == [
        "FAILED   reach        The tip did not get there, so run",
        "                      `robotctl doctor --bring-up` again.",
    ]


def test_a_served_robot_moves_only_when_confirmed_and_a_slow_link_is_named(calibrated, monkeypatch):
    monkeypatch.setattr(checks, "MAX_ROUND_TRIP_S", 60)
    with serving(calibrated) as address:
        with robotctl.connect(address, scene="empty") as robot:
            before = robot.observe().arm.tip_table
        found = robotctl.examine(address)
        assert (found.ok, found.moved, found.checks["reach"].status) == (True, False, "skipped")
        with robotctl.connect(address, scene=None) as robot:
            assert robot.observe().arm.tip_table == pytest.approx(before)
            robot.move(0.01, 0)
            assert_fails(robotctl.examine(address, confirm=lambda question: True), "connection", "client")
        found = robotctl.examine(address, confirm=lambda question: True)
        assert [check.status for check in found.checks.values()] == ["ok"] * 6
        monkeypatch.setattr(checks, "MAX_ROUND_TRIP_S", 0)
        assert_fails(robotctl.examine(address), "latency", "launch/onboard")


def test_a_real_arm_s_troubles_are_named_and_it_stays_still(emulator, cli, tmp_path):
    began_s = time.monotonic()
    unrecorded = shutil.copy(emulator.rig_path, tmp_path)
    assert not bringup_path(Path(unrecorded)).exists()
    done = cli("doctor", "--robot", unrecorded, "--yes")
    assert (done.returncode, "FAILED   bring-up" in done.stdout) == (1, True)

    emulator.inject("emergency-stop")
    assert_fails(robotctl.examine(emulator.rig_path, confirm=lambda question: True), "connection", "robotctl reset")
    emulator.inject("none")
    with robotctl.connect(emulator.rig_path) as robot:
        robot.reset()
    emulator.inject("camera-dead")
    assert_fails(robotctl.examine(emulator.rig_path), "camera", "no fresh frames")
    emulator.inject("none")
    assert np.ptp(emulator.log(began_s)[:, 1:4], axis=0).max() < 2e-4


def children_of(pid):
    return [int(child) for child in Path(f"/proc/{pid}/task/{pid}/children").read_text().split()]


def is_running(pid):
    with contextlib.suppress(OSError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    return False


@pytest.mark.skipif(sys.platform != "linux", reason="launch/onboard is for Linux")
@pytest.mark.parametrize("victim", ["onboard", "serve"])
def test_onboard_serves_the_console_and_a_kill_ends_everything(emulator, tmp_path, victim):
    (tmp_path / "launch").mkdir()
    (tmp_path / "launch/setup").symlink_to(shutil.which("true"))
    (tmp_path / ".venv").symlink_to(sys.prefix)
    command = [shutil.copy(LAUNCH / "onboard", tmp_path / "launch"), emulator.rig_path, "--out", tmp_path / "out"]
    with subprocess.Popen(command, env=os.environ | {"SERVER_PORT": "0"}, stdout=subprocess.PIPE, text=True) as onboard:
        try:
            url = onboard.stdout.readline().split()[-1]
            with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, timeout=60) as page:
                assert b"robotctl" in page.read()
            children = children_of(onboard.pid)
            servers = [pid for pid in children if b"\0serve\0" in Path(f"/proc/{pid}/cmdline").read_bytes()]
            assert (len(servers), len(children)) == (1, 3)
            os.kill(onboard.pid if victim == "onboard" else servers[0], signal.SIGKILL)
            assert onboard.wait(60) != 0
            deadline_s = time.monotonic() + 60
            while any(map(is_running, children)):
                assert time.monotonic() < deadline_s
                time.sleep(0.05)
        finally:
            onboard.terminate()


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="needs systemd")
def test_systemd_accepts_the_unit(tmp_path):
    (tmp_path / "robotctl").mkdir()
    (tmp_path / "robotctl/.venv").symlink_to(sys.prefix)
    done = subprocess.run(
        ["systemd-analyze", "--user", "verify", LAUNCH / "robotctl.service"],
        env=os.environ | {"HOME": str(tmp_path), "XDG_RUNTIME_DIR": str(tmp_path)},
        capture_output=True,
        text=True,
    )
    assert (done.returncode, "robotctl.service" in done.stderr) == (0, False), done.stderr
