import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import robotctl
from robotctl import ArmState, Capabilities, Driver, Move, Outcome, Robot, Travel, VirtualClock
from robotctl.errors import CommandError

RIG = robotctl.load_rig()


class Recorder(Driver):
    """An ideal arm that keeps its setpoints, and feels whatever `force` says."""

    def __init__(self, start=(0, 0, 0.12), force=lambda tip: 0.0):
        super().__init__(RIG, VirtualClock(100.0))
        self.path, self.force, self.holds = [np.array(start, float)], force, 0

    def read(self):
        return ArmState(self.path[-1], np.array([1.0, 0, 0, 0]), np.empty(0))

    def servo(self, tip_table):
        self.path.append(tip_table)
        return self.force(tip_table)

    def hold(self):
        self.holds += 1

    def at_rest(self):
        return True

    def capture(self):
        return np.zeros((4, 4, 3), np.uint8), self.clock.now()

    def close(self):
        pass


metres = st.floats(-0.3, 0.3) | st.floats(-1e5, 1e5)
commands = st.builds(Move, metres, metres) | st.builds(Travel, metres, metres, st.booleans())


@given(st.lists(st.tuples(commands, st.floats(0, 2)), max_size=8))
def test_no_sequence_of_interrupted_commands_leaves_the_envelope(script):
    arm = Recorder()
    robot = Robot(arm)
    for command, patience_s in script:
        first = len(arm.path) - 1
        robot.send(command)
        robot.wait(patience_s)
        if isinstance(command, Move):
            assert math.dist(arm.path[first][:2], arm.path[-1][:2]) <= 0.025 + 1e-9
            assert (np.linalg.norm(np.diff(arm.path[first:], axis=0), axis=1) <= 0.15 * arm.tick_s + 1e-9).all()
    path = np.array(arm.path)
    rim_m = np.maximum(np.abs(path[:, :2]).max(1) + 0.007 - 0.16, 0) * math.tan(math.radians(40))
    assert (np.abs(path[:, :2]) <= 0.2 + 1e-9).all()
    assert (path[:, 2] >= rim_m + 0.004 - 1e-9).all()
    assert (path[:, 2] <= 0.12 + 1e-9).all()
    assert (np.linalg.norm(np.diff(path, axis=0), axis=1) <= 0.4 * arm.tick_s + 1e-9).all()


def test_travel_crosses_only_at_travel_height_within_the_acceleration_limit():
    arm = Recorder((0.1, 0.1, 0.004))
    robot = Robot(arm)
    robot.travel(-0.1, 0)
    robot.wait()
    path = np.array(arm.path)
    crossing = np.linalg.norm(np.diff(path[:, :2], axis=0), axis=1) > 1e-12
    assert np.allclose(path[1:][crossing, 2], 0.12)
    assert np.linalg.norm(np.diff(path, 2, axis=0), axis=1).max() <= 3.0 * arm.tick_s**2 * 1.001
    assert robot.observe().frame_time_s == pytest.approx(100 + (len(path) - 1) * arm.tick_s)


def test_a_landing_that_meets_resistance_backs_off():
    arm = Recorder(force=lambda tip: 3000 * max(0.03 - tip[2], 0))
    robot = Robot(arm)
    robot.travel(0.05, 0)
    seen = robot.observe()
    assert (seen.outcome, seen.contact) == (Outcome.LANDING_BLOCKED, True)
    assert seen.arm.tip_table[2] == pytest.approx(0.12)
    assert max(map(arm.force, arm.path)) < 10


def test_a_jammed_push_gives_way_below_the_force_limit():
    arm = Recorder((0, 0, 0.004), force=lambda tip: 3000 * max(tip[0] - 0.01, 0))
    robot = Robot(arm)
    robot.move(0.025, 0)
    assert robot.wait() is Outcome.BLOCKED
    assert 10 <= max(map(arm.force, arm.path)) < 15
    assert arm.force(arm.path[-1]) < 5


def test_a_tool_that_has_ridden_onto_an_object_will_not_slide_but_can_lift():
    robot = Robot(Recorder((0, 0, 0.004), force=lambda tip: 3000 * max(0.0085 - tip[2], 0)))
    robot.move(0.025, 0)
    assert robot.wait() is Outcome.BLOCKED
    robot.travel(0, 0, lower=False)
    assert robot.wait() is Outcome.DONE


def test_a_nan_force_counts_as_resistance():
    robot = Robot(Recorder((0, 0, 0.004), force=lambda tip: math.nan))
    robot.move(0.025, 0)
    assert robot.wait() is Outcome.BLOCKED


@pytest.mark.parametrize(("start", "cause"), [((0.3, 0, 0.004), "outside the workspace"), ((math.nan, 0, 0), "finite")])
def test_a_tool_that_is_astray_does_not_slide(start, cause):
    arm = Recorder(start)
    with pytest.raises(CommandError, match=cause):
        Robot(arm).move(0.01, 0)
    assert len(arm.path) == 1


def test_a_failing_driver_is_held_and_stays_refused():
    arm = Recorder(force=lambda tip: 1 / 0)
    robot = Robot(arm)
    robot.move(0.01, 0)
    for call in (robot.wait, lambda: robot.move(0.01, 0)):
        with pytest.raises(CommandError, match="driver failed"):
            call()
    assert (arm.holds, len(arm.path)) == (1, 2)


def test_leaving_on_an_exception_holds_the_arm():
    arm = Recorder()

    def interrupted():
        with Robot(arm) as robot:
            robot.travel(0.1, 0.1)
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        interrupted()
    assert arm.holds == 1


def test_a_robot_that_cannot_lift_refuses_to_travel():
    class Flat(Recorder):
        capabilities = Capabilities(lift=False)

    with pytest.raises(CommandError, match="cannot lift"):
        Robot(Flat()).travel(0, 0)
