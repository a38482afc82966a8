"""What a user does with an SO-101, through the command, ZeroMQ, the driver, the servo bus and the emulator."""

import json
import math
import subprocess
import sys

import numpy as np

import robotctl
from robotctl_sim.emulators.control import emulated

# This runs in real time, at the arm's own 6 cm/s, so the table is as small as still leaves room to push.
WORLD = """driver = "sim"
workspace = {x_m = [-0.06, 0.06], y_m = [-0.06, 0.06], rim_reach_m = 0.01, rim_slope_deg = 0}
tool = {travel_height_m = 0.04}
sim = {arm = "so101", objects = "flat-dev", object_count = 1}
"""


def test_calibrate_collect_and_push(cli, tmp_path):
    (tmp_path / "world.toml").write_text(WORLD)
    with emulated("so101", tmp_path / "rig.toml", like=tmp_path / "world.toml") as arm:
        serve = [sys.executable, "-m", "robotctl", "serve", "--robot", arm.rig_path, "--bind", "tcp://127.0.0.1:0"]
        with subprocess.Popen([*serve, "--json"], stdout=subprocess.PIPE) as server:
            try:
                remote = ("--robot", json.loads(server.stdout.readline())["address"], "--json")
                assert cli("calibrate", *remote).json()["error_px"] < 2

                arm.lay_out(1, "play")
                assert cli("collect", *remote, "--episodes", 1, "--actions", 3, "--out", "play").json()["frames"] == 4
                assert arm.log()[:, 3].min() < 0.01  # It found a place to land.

                arm.lay_out(0, "play")
                (start,) = arm.objects_table()
                end = start + (0.04, 0.01, 0)
                pixels = robotctl.calibration_for(arm.rig_path).camera.project(np.array([start, end]))
                assert cli("push", *remote, "--move", "{},{}:{},{}".format(*pixels.ravel())).json()["reached"]
            finally:
                server.terminate()
        assert math.dist(arm.objects_table()[0], end) < 0.015
