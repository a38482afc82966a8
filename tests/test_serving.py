"""The server as a process: its commands, the arm-side installation, and a sample of the injected faults."""

import json
import re
import signal
import subprocess
import sys
from importlib.metadata import packages_distributions, requires
from pathlib import Path

import pytest
from faults import campaign
from numpy.testing import assert_allclose
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

import robotctl
from robotctl_sim.emulators.control import emulated

ARM_REQUIREMENTS = Path(__file__).parents[1] / "launch" / "requirements-arm.txt"
WITHOUT = """
import sys

class Without:
    def find_spec(name, *_):
        if name in {absent}:
            raise ModuleNotFoundError("No module named " + name, name=name)

sys.meta_path.insert(0, Without)
from robotctl.cli import main
main()
"""


@pytest.fixture(autouse=True)
def keys(tmp_path, monkeypatch):
    monkeypatch.setenv("ROBOTCTL_KEYS", str(tmp_path / "keys"))


def with_all_they_need(lines):
    for requirement in map(Requirement, lines):
        if requirement.marker is None or requirement.marker.evaluate({"extra": ""}):
            yield canonicalize_name(requirement.name)
            yield from with_all_they_need(requires(requirement.name) or [])


@pytest.fixture(scope="module")
def arm_side():
    """The command, unable to import what `launch/setup --arm` does not install."""
    installed = {"robotctl", *with_all_they_need(re.findall(r"^\w.*", ARM_REQUIREMENTS.read_text(), re.MULTILINE))}
    absent = [name for name, by in packages_distributions().items() if not installed & {*map(canonicalize_name, by)}]
    assert {"torch", "pybullet"} <= set(absent)
    return [sys.executable, "-c", WITHOUT.format(absent=absent)]


@pytest.mark.parametrize("model", ["xarm6", "so101"])
def test_the_arm_side_serves_without_torch_and_pybullet_and_its_exit_stops_the_arm(arm_side, model, tmp_path):
    serve = [*arm_side, "serve", f"--robot={tmp_path}/rig.toml", "--bind=tcp://127.0.0.1:0", "--json"]
    with emulated(model, tmp_path / "rig.toml") as emulator, subprocess.Popen(serve, stdout=subprocess.PIPE) as server:
        try:
            home = emulator.log()[0, 1:4]
            with robotctl.connect(json.loads(server.stdout.readline())["address"]) as robot:
                robot.observe()
                assert_allclose(emulator.tip_table(), home, atol=5e-4)
                robot.travel(0.08, 0.08)
                assert robot.wait(0.3) == "moving"
                server.send_signal(signal.SIGTERM)
                assert server.wait() == 128 + signal.SIGTERM
            assert emulator.tip_table()[1] < 0.06
        finally:
            server.kill()


def test_the_arm_side_says_what_it_lacks(arm_side):
    done = subprocess.run([*arm_side, "serve", "--robot=sim"], capture_output=True, text=True)
    assert (done.returncode, "launch/setup" in done.stderr, "Traceback" in done.stderr) == (2, True, False)


def test_keys_stop_and_reset_from_the_command_line(cli):
    key = cli("keys", "--json").json()["public_key"]
    assert cli("keys", "allow", "ab" * 32, "laptop", "--json").json()["public_key"] == key
    serve = [sys.executable, "-m", "robotctl", "serve", "--bind=tcp://127.0.0.1:0", "--curve", "--json"]
    with subprocess.Popen(serve, stdout=subprocess.PIPE) as server:
        try:
            ready = json.loads(server.stdout.readline())
            assert ready["key"] == key
            with robotctl.connect(address := ready["address"]) as robot:
                robot.travel(0.1, 0.1)
                assert cli("stop", "--robot", address).returncode == 0
                with pytest.raises(robotctl.ArmFault, match="robotctl reset"):
                    robot.wait()
                assert cli("status", "--robot", address, "--json").json()["fault"] == robot.fault
                assert "stopped" in cli("reset", "--robot", address, "--json").json()["cleared"]
                assert robot.wait() == "stopped"
        finally:
            server.kill()


def test_a_sample_of_the_injected_faults():
    """Deadlines are for the benchmark to judge, on a quiet machine. An arm that is not stopped goes 30 cm."""
    for result in campaign("xarm6", ["client killed", "server frozen", "replies vanish"], seed=0):
        assert set(result.failures) <= {"moved after the deadline"}, result
        assert result.travel_m < 0.15, result
