import itertools
import time

import numpy as np
import pytest
from worlds import open_world, pixel_on, place, true_pixel

import robotctl
from robotctl import Decision, Goal, Move, Outcome, Travel
from robotctl_hardware.wire.door import Door
from robotctl_hardware.wire.protocol import Endpoint
from robotctl_hardware.wire.server import Server, serving


@pytest.fixture
def table(sim_rig):
    """One object, far from its goal."""
    robot, world = open_world(sim_rig(objects="flat-dev", object_count=1), seed=3)
    place(world, min(world.objects), 0.02, -0.1)
    with robot:
        yield robot, world, Goal([(pixel_on(world, min(world.objects))[0], (170, 110))])


class Walker:
    """Lands away from everything and slides: 1 cm when it has looked, and 2 cm when it runs on."""

    def __init__(self, deciding=lambda: None, following=lambda: None):
        self._deciding, self._following = deciding, following

    def decide(self, scene, objective):
        self._deciding()
        return Decision(Move(0.01, 0) if scene.tool_is_lowered else Travel(-0.14, 0.13))

    def follow_on(self, scene, objective, begun):
        self._following()
        return Decision(Move(0.02, 0))


def walk(robot, goal, calibration, walker, **options):
    options = {"calibration": calibration, "controller": walker, "max_actions": 5, "plan_ahead": True} | options
    return robotctl.push(robot, goal, **options).steps


def slides_cm(steps):
    return [round(100 * step.sent.command.dx_m) for step in steps if step.sent and isinstance(step.sent.command, Move)]


def test_the_planner_runs_on_through_a_long_push_and_looks_before_the_last(table, calibration, model):
    robot, world, goal = table
    point_body = pixel_on(world, min(world.objects))[1]
    result = robotctl.push(robot, goal, calibration=calibration, model=model, plan_ahead=True)
    assert result.reached
    assert np.linalg.norm(true_pixel(world, min(world.objects), point_body) - (170, 110)) < 4
    assert sum(step.ran_on for step in result.steps) >= 2
    for before, step in itertools.pairwise(result.steps):
        assert not step.ran_on or (isinstance(before.sent.command, Move) and isinstance(step.sent.command, Move))


def test_slides_run_on_only_when_asked_on_virtual_time_and_keep_to_the_budget(table, calibration):
    robot, _, goal = table
    steps = walk(robot, goal, calibration, Walker())
    assert (slides_cm(steps), steps[-2].sent.command, len(steps)) == ([1, 2, 2], calibration.park, 6)
    assert slides_cm(walk(robot, goal, calibration, Walker(), plan_ahead=None)) == [1, 1, 1]


def test_a_plan_that_took_too_long_or_is_held_up_does_not_run_on(table, calibration):
    robot, _, goal = table
    assert slides_cm(walk(robot, goal, calibration, Walker(following=lambda: robot.clock.sleep(2)))) == [1, 1, 1]
    assert slides_cm(walk(robot, goal, calibration, Walker(), on_step=lambda glimpse: glimpse.is_ahead)) == [1, 1, 1]


def test_nothing_runs_on_after_a_blocked_slide_or_a_stop(table, calibration, monkeypatch):
    robot, _, goal = table
    assert slides_cm(walk(robot, goal, calibration, Walker(following=robot.stop))) == [1]
    robot.send(calibration.park)
    servo, forces = robot.driver.servo, []
    monkeypatch.setattr(robot.driver, "servo", lambda tip: servo(tip) + (forces.pop() if forces else 0))
    steps = walk(robot, goal, calibration, Walker(following=lambda: forces.append(20)))
    assert (slides_cm(steps), steps[1].outcome) == ([1, 1, 1], Outcome.BLOCKED)


@pytest.mark.parametrize(("lag_s", "expected_cm"), [(0.06, [1, 2, 2]), (5.0, [1, 1, 1])])
def test_a_lagging_camera_gives_the_frame_from_between_the_slides(table, calibration, monkeypatch, lag_s, expected_cm):
    robot, _, goal = table
    capture, ages_s = robot.driver.capture, []

    def latest():
        robot.clock.sleep(0.01)
        return capture()[0], robot.clock.now() - lag_s

    def note(glimpse):
        ages_s.append(glimpse.scene.observations[-1].age_s)

    monkeypatch.setattr(robot.driver, "latest", latest)
    assert slides_cm(walk(robot, goal, calibration, Walker(), on_step=note)) == expected_cm
    assert np.abs(ages_s).max() < 0.04


@pytest.mark.parametrize("meddled", [False, True])
def test_a_slow_plan_is_sent_only_if_the_scene_is_still_as_it_was(table, calibration, meddled):
    (robot, world, goal), decisions = table, []

    def ponder():
        decisions.append(robot.clock.sleep(5))
        if meddled and len(decisions) == 2:
            place(world, min(world.objects), 0.03, -0.09)

    assert slides_cm(walk(robot, goal, calibration, Walker(ponder), plan_ahead=False)) == [1, 1, 1]
    assert len(decisions) == 4 + meddled


def test_a_scene_that_outdates_every_slow_plan_ends_the_push_with_the_arm_still(table, calibration):
    (robot, world, goal), places_m = table, itertools.cycle([0.03, 0.02])
    before = robot.observe().arm.tip_table

    def ponder():
        robot.clock.sleep(5)
        place(world, min(world.objects), next(places_m), -0.1)

    with pytest.raises(robotctl.RobotctlError, match="changed during each of 20 plans"):
        walk(robot, goal, calibration, Walker(ponder), plan_ahead=False)
    assert np.linalg.norm(robot.observe().arm.tip_table - before) < 1e-4


def test_an_error_while_a_slide_is_under_way_stops_the_arm(table, calibration):
    robot, _, goal = table
    with pytest.raises(ZeroDivisionError):
        walk(robot, goal, calibration, Walker(following=lambda: 1 / 0))
    assert robot.wait() is Outcome.STOPPED


def test_a_served_arm_keeps_moving_while_its_client_thinks(calibration, tmp_path, monkeypatch):
    monkeypatch.setenv("ROBOTCTL_KEYS", str(tmp_path))
    rig = robotctl.load_rig()
    rig = rig.model_copy(update={"limits": rig.limits.model_copy(update={"push_speed_m_s": 0.02})})
    server = Server(robotctl.connect(rig, clock=robotctl.WallClock()), Door(Endpoint.parse("tcp://127.0.0.1:0"), False))
    with serving(server) as address, robotctl.connect(address, scene=None) as robot:
        goal = Goal([(robotctl.Scene(calibration, robot.observe()).object_pixels()[0], (128, 128))])
        steps = walk(robot, goal, calibration, Walker(following=lambda: time.sleep(0.5)), max_actions=4)
    assert [step.outcome for step in steps[:2]] == [Outcome.DONE] * 2
