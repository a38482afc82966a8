import json
import math
import subprocess
import sys

import pytest

from robotctl.bench.run import time_stages
from robotctl.bench.stopwatch import Stopwatch
from robotctl.errors import RobotctlError
from robotctl.robot.clock import VirtualClock


def test_a_stopwatch_leaves_out_the_warm_up_and_stops_when_its_time_has_gone():
    clock = VirtualClock()
    watch, durations_s = Stopwatch(clock.now, seconds=10), [5, 1, 2, 3, 99]
    for lap in watch.rounds():
        with watch.lap("loading", count=100):
            clock.sleep(durations_s[lap])
    timing = watch.timing("loading", "frame")
    assert (timing.count, timing.per_s, timing.median_ms, timing.p95_ms) == pytest.approx((300, 50, 20, 29))


def test_bench_times_every_stage(tmp_path):
    rig = tmp_path / "rig.toml"
    rig.write_text('driver = "sim"\n[sim.camera]\nwidth_px = 192\nheight_px = 160\n')
    command = [sys.executable, "-m", "robotctl", "bench", "--json", "--seconds=0", "--device=cpu", f"--robot={rig}"]
    found = json.loads(subprocess.check_output(command, timeout=600))
    named = {"physics", "drawing", "storing", "loading", "training", "rollouts", "tracking", "replan", "wire"}
    assert named <= found["stages"].keys()
    assert all(0 < it["median_ms"] <= it["p95_ms"] < math.inf for it in found["stages"].values())
    assert (found["image_size_px"], found["stages"]["physics"]["count"]) == ([192, 160], 79)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"robot": "tcp://127.0.0.1:1"}, "only a simulator"),
        ({"robot": "launch/rigs/xarm6.toml"}, "only a simulator"),
        ({"seconds": math.nan}, "seconds is nan"),
        ({"device": "tpu"}, "Unknown device"),
    ],
)
def test_bad_options_are_refused_before_anything_moves(options, message, monkeypatch, pytestconfig):
    monkeypatch.chdir(pytestconfig.rootpath)
    with pytest.raises(RobotctlError, match=message):
        time_stages(**options)
