"""What every robot must do: simulators, a lab's plugin, servers, and the drivers through their emulators.

ROBOTCTL_CONTRACT=ROBOT runs this on that rig file or server alone. It moves the arm over all of its empty workspace.
"""

import math
import os
import subprocess
import sys
import threading
from contextlib import ExitStack, contextmanager
from importlib.metadata import entry_points
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.transform import Rotation

import robotctl
from robotctl import Move, Outcome, Travel, VirtualClock
from robotctl.errors import CommandError
from robotctl.robot.bringup import Bringup
from robotctl_hardware.wire.server import serving
from robotctl_sim.emulators.control import emulated

EXAMPLE_SERVER = Path(__file__).parents[1] / "examples" / "server.py"
SIMULATORS = {"sim": "", "panda": 'arm = "panda"', "iiwa": 'arm = "iiwa"', "rough": "rough = true"}
EMULATED = {"xarm": "xarm6", "so101": "so101"}
OWN = os.environ.get("ROBOTCTL_CONTRACT")
ROBOTS = ["own"] if OWN else [*SIMULATORS, "lab_arm", "sim-over-tcp", "example-server", *EMULATED]
SOFT_TOLERANCE_M = {"so101": 2e-3, "own": 2e-3}


@contextmanager
def source_of(name, path):
    if name in SIMULATORS:
        path.write_text(f'driver = "sim"\n[sim]\n{SIMULATORS[name]}')
        yield path
    elif name == "lab_arm":
        path.write_text('driver = "lab_arm"')
        Bringup.of(robotctl.load_rig(path)).save(path)
        yield path
    elif name == "sim-over-tcp":
        with serving("sim") as address:
            yield address
    elif name == "example-server":
        with subprocess.Popen([sys.executable, EXAMPLE_SERVER, "0"], stdout=subprocess.PIPE, text=True) as process:
            try:
                yield process.stdout.readline()
            finally:
                process.kill()
    elif name in EMULATED:
        with emulated(EMULATED[name], path) as emulation:
            yield emulation.rig_path
    else:
        yield OWN


class Bench:
    """One robot for all tests, since a real-time arm takes seconds to go anywhere. Tests start from where it is."""

    def __init__(self, name, source, stack):
        self.name, self.source, self.stack = name, source, stack
        self.connect()

    def connect(self):
        clock = VirtualClock() if self.name == "lab_arm" else None
        self.robot = self.stack.enter_context(robotctl.connect(self.source, scene="empty", clock=clock))


@pytest.fixture(scope="module", params=ROBOTS)
def bench(request, tmp_path_factory):
    with source_of(request.param, tmp_path_factory.mktemp("rig") / "rig.toml") as source, ExitStack() as stack:
        yield Bench(request.param, source, stack)


@pytest.fixture
def robot(bench):
    bench.robot.stop()
    if bench.robot.capabilities.simulated:
        bench.robot.new_scene(0, "empty")
    return bench.robot


@pytest.fixture
def near(bench):
    return lambda actual, wanted: assert_allclose(actual, wanted, atol=SOFT_TOLERANCE_M.get(bench.name, 3e-4))


def tip(robot):
    return robot.observe().arm.tip_table


def middle(robot):
    return np.mean(robot.rig.workspace.bounds(), axis=0)


def far_corner(robot):
    low, high = robot.rig.workspace.bounds()
    return np.where(tip(robot)[:2] < middle(robot), high, low)


def inward(robot, distance_m):
    """A place on the flat, this far in x and in y from the tool."""
    here = tip(robot)[:2].clip(*robot.rig.workspace.bounds(-0.01))
    return here + np.where(here < middle(robot), distance_m, -distance_m)


def test_every_driver_of_this_package_is_run():
    ours = {point.name for point in entry_points(group="robotctl.robots") if point.dist.name == "robotctl"}
    assert ours == {"sim", *EMULATED}


def test_the_example_server_imports_nothing_of_ours():
    assert "robotctl" not in EXAMPLE_SERVER.read_text()


def test_observation(robot):
    before_s = robot.clock.now()
    seen = robot.observe()
    assert seen.frame.dtype == np.uint8
    assert seen.frame.shape[2] == 3
    assert seen.frame.std() > 5
    assert (len(seen.arm.joints_rad) >= 5) == robot.capabilities.joints
    assert_allclose(Rotation.from_quat(seen.arm.quaternion_table).apply([0, 0, 1]), [0, 0, -1], atol=0.03)
    assert not seen.contact
    assert before_s <= seen.frame_time_s <= seen.arm_time_s <= robot.clock.now()
    assert (robot.fault, robot.unready, robot.resting) == (None, None, False)


def test_closing_connecting_and_looking_leave_the_arm_still(bench, robot):
    first = tip(robot)
    robot.close()
    for call in (lambda: robot.move(0.01, 0), robot.observe, robot.watch):
        with pytest.raises(CommandError, match="closed"):
            call()
    bench.connect()
    bench.robot.observe(settled=False)
    bench.robot.watch()
    bench.robot.reset()
    assert_allclose(tip(bench.robot), first, atol=2e-5)


@pytest.mark.parametrize("command", [Move(math.nan, 0), Travel(0, math.inf)])
def test_a_refused_command_stops_the_arm(robot, command):
    target = far_corner(robot)
    robot.travel(*target)
    with pytest.raises(CommandError, match="finite"):
        robot.send(command)
    assert robot.observe().outcome is Outcome.STOPPED
    assert math.dist(tip(robot)[:2], target) > 0.03


def test_commands_do_not_block_and_another_thread_can_stop(robot, near):
    target, stops = far_corner(robot), robot.stops
    robot.travel(*target)
    assert robot.wait(0.1) is Outcome.MOVING
    stopper = threading.Thread(target=robot.stop)
    stopper.start()
    stopper.join()
    stopped = tip(robot)
    assert (robot.wait(), robot.stops) == (Outcome.STOPPED, stops + 1)
    assert math.dist(stopped[:2], target) > 0.03
    robot.clock.sleep(0.05)
    near(tip(robot), stopped)


def test_a_stop_cancels_a_command_that_was_decided_before_it(robot):
    target, start, stops = far_corner(robot), tip(robot), robot.stops
    robot.stop()
    robot.send(Travel(*target), stops)
    assert robot.wait() is Outcome.STOPPED
    assert_allclose(tip(robot), start, atol=2e-4)


def test_frames_stream_during_a_move_and_a_new_command_replaces_it(robot, near):
    second = inward(robot, 0.01)
    robot.travel(*far_corner(robot))
    stream = [robot.observe(settled=False) for _ in range(3)]
    assert stream[0].outcome is Outcome.MOVING
    assert stream[0].frame_time_s < stream[1].frame_time_s < stream[2].frame_time_s
    assert (stream[0].arm.tip_table != stream[2].arm.tip_table).any()
    watched = robot.watch()
    assert watched.frame.shape == stream[0].frame.shape
    assert watched.age_s >= 0
    assert watched.frame_time_s >= stream[1].frame_time_s
    robot.travel(*second, lower=False)
    near(tip(robot), [*second, robot.rig.tool.travel_height_m])


def test_travel_lands_and_moves_slide(robot, near):
    place, height_m = inward(robot, 0.025), robot.rig.tool.push_height_m
    assert robot.travel(*place).command == Travel(*place)
    near(tip(robot), [*place, height_m])
    sent = robot.move(0.01, -0.02)
    assert not sent.clamped
    near(tip(robot), [*place + (0.01, -0.02), height_m])
    assert robot.wait() is Outcome.DONE


def test_a_jog_is_short(robot, near):
    start = tip(robot)
    way = np.sign(middle(robot)[0] - start[0]) or 1
    assert_allclose(list(vars(robot.jog(way, 0, 0)).values()), [0.01 * way, 0, 0], atol=1e-3)
    near(tip(robot), start + (0.01 * way, 0, 0))


def test_the_command_that_was_really_sent_is_reported(robot, near):
    side = np.where(tip(robot)[:2] < middle(robot), -1, 1)
    corner = np.where(side < 0, *robot.rig.workspace.reach)
    sent = robot.travel(*9 * side, lower=False)
    assert sent.clamped
    assert_allclose([sent.command.x_m, sent.command.y_m], corner)
    start = tip(robot)
    near(start[:2], corner)
    sent = robot.move(*-side * (3, 4))
    assert sent.clamped
    assert_allclose([sent.command.dx_m, sent.command.dy_m], -side * (0.015, 0.02), atol=1e-6)
    near(tip(robot)[:2], start[:2] - side * (0.015, 0.02))
