import socket
import subprocess
import sys
from pathlib import Path

import pytest
from nodes import ISOLATED

import robotctl


@pytest.mark.long
def test_on_a_real_cluster_of_two_nodes():
    if sys.platform != "linux" or subprocess.run([*ISOLATED, "true"]).returncode:
        pytest.skip("needs Linux user namespaces, to keep Ray off the network")
    tests = Path(__file__).with_name("on_cluster.py")
    done = subprocess.run([*ISOLATED, sys.executable, "-m", "pytest", "-q", tests], capture_output=True, timeout=900)
    assert done.returncode == 0, done.stdout.decode()


def test_a_wrong_address_is_refused_before_anything_is_written(calibration, tmp_path):
    (rig := tmp_path / "rig.toml").write_text('driver = "sim"')
    calibration.save(tmp_path / "rig.calibration.json")
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        for address in (f"127.0.0.1:{deaf.getsockname()[1]}", "local", "127.0.0.1:99999", ""):
            with pytest.raises(robotctl.RobotctlError, match="Cannot join the Ray cluster"):
                robotctl.collect_episodes(tmp_path / "data", 1, rig, ray=address)
    assert not (tmp_path / "data").exists()
