"""What a user does with an xArm, through the command, ZeroMQ, the driver, the vendor's SDK and the emulator."""

import json
import subprocess
import sys

from robotctl_sim.emulators.control import emulated

# As small and as quick as the calibration and the driver allow, since this runs in real time.
WORLD = """driver = "sim"
workspace = {x_m = [-0.09, 0.09], y_m = [-0.09, 0.09], rim_reach_m = 0.025, rim_slope_deg = 25}
tool = {travel_height_m = 0.06}
limits = {push_speed_m_s = 0.25}
sim = {objects = "flat-dev", object_count = 1, camera = {vertical_fov_deg = 24}}
"""


def test_calibrate_collect_and_push(cli, tmp_path):
    (tmp_path / "world.toml").write_text(WORLD)
    with emulated("xarm6", tmp_path / "rig.toml", like=tmp_path / "world.toml") as emulation:
        serve = ["serve", "--robot", emulation.rig_path, "--bind", "tcp://127.0.0.1:0", "--json"]
        with subprocess.Popen([sys.executable, "-m", "robotctl", *serve], stdout=subprocess.PIPE) as server:
            try:
                robot = ["--robot", json.loads(server.stdout.readline())["address"], "--json"]
                assert cli("calibrate", *robot).json()["error_px"] < 1

                emulation.lay_out(1, "play")
                before = emulation.objects_table()
                collected = cli("collect", "--episodes", 1, "--actions", 8, "--out", "play", *robot).json()
                assert (collected["episodes"], collected["frames"]) == (1, 9)
                assert abs(emulation.objects_table() - before).max() > 0.005

                ((start, end),) = emulation.start("point", 1).moves
                assert cli("push", "--move", "{},{}:{:.1f},{:.1f}".format(*start, *end), *robot).json()["reached"]
            finally:
                server.terminate()
        verdict = emulation.judge()
    assert verdict.error_m < 0.01
    assert not verdict.collided
