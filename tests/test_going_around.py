"""Robots that cannot lift."""

import math

import cv2
import numpy as np
import pytest
from numpy.testing import assert_allclose
from worlds import pixel_on, place, true_pixel

import robotctl
from robotctl import ArmState, Capabilities, Goal, Move, Observation, Outcome, Robot, Travel, VirtualClock
from robotctl.arrays import norm, rotate
from robotctl.doctor.tour import Tour
from robotctl.errors import CommandError
from robotctl.perception.camera import Camera
from robotctl.perception.detour import Detour, SlidingMap
from robotctl.perception.grid import Grid
from robotctl.perception.tooltip import find_tip
from robotctl.perception.topview import top_view
from robotctl_sim.driver import SimDriver

STEP_M = 0.025


class Slider(SimDriver):
    """The simulated arm, kept on the table."""

    capabilities = Capabilities(lift=False, simulated=True)

    def new_scene(self, seed, kind):
        super().new_scene(seed, kind)
        self.world.put_tool(np.array([-0.14, -0.14, self.rig.tool.push_height_m]))


@pytest.fixture(scope="module")
def slider(sim_rig):
    with Robot(Slider(sim_rig(objects="flat-dev", object_count=1), VirtualClock())) as robot:
        yield robot, robotctl.calibrate(robot)


@pytest.fixture(scope="module")
def top(slider):
    return top_view(slider[1])


def discs(top, centres, radii_m):
    return (norm(top.cells_plane[..., None, :] - centres) < radii_m).any(-1).view(np.uint8) * np.uint8(255)


def at(xy, outcome=Outcome.DONE):
    return Observation(None, ArmState(np.array([*xy, 0.004]), None, None), False, outcome, 0.0, 0.0)


def follow(top, things, start, end):
    detour, path = Detour(top, STEP_M), [np.array(start, float)]
    move = detour.instead_of(Travel(*end), things, at(start))
    while move is not None:
        path.append(path[-1] + (move.dx_m, move.dy_m))
        move = detour.onward(things, at(path[-1]))
    return np.array(path)


def test_costs_over_an_open_grid_are_distances():
    grid = Grid(np.array([0.0, 1.0]), np.array([0.3, 1.2]), 0.01)
    points = np.random.default_rng(0).uniform((0.1, 1.0), (0.3, 1.2), (200, 2))
    costs, distances_m = grid.cost_at(grid.spread(0, np.ones(len(grid.nodes)))[0], points), norm(points - (0, 1))
    assert (costs >= distances_m - 1e-9).all()
    # The widest angle between two of the 16 directions is atan(1/2).
    assert (costs < distances_m / math.cos(math.atan(0.5) / 2) + 0.005).all()


def test_the_way_around_a_disc_is_two_tangents_and_an_arc(top):
    room = SlidingMap(top, discs(top, np.zeros((1, 2)), 0.04), np.array([0, -0.12]))
    radius_m = 0.04 + 0.007 + 0.003
    expected_m = 2 * math.sqrt(0.12**2 - radius_m**2) + 2 * radius_m * math.asin(radius_m / 0.12)
    assert room.way_m(np.array([0, 0.12])) == pytest.approx(expected_m, rel=0.06)
    slides = len(follow(top, discs(top, np.zeros((1, 2)), 0.04), (0, -0.12), (0, 0.12))) - 1
    assert slides == math.ceil(expected_m / STEP_M)
    assert room.actions_to(np.array([0, 0.12])) == pytest.approx(slides, abs=1.5)


@pytest.mark.parametrize("seed", range(12))
def test_slides_arrive_and_touch_nothing(top, seed):
    rng = np.random.default_rng(seed)
    centres, radii_m = rng.uniform(-0.12, 0.12, (7, 2)), rng.uniform(0.01, 0.04, 7)
    things, places = discs(top, centres, radii_m), rng.uniform(-0.19, 0.19, (100, 2))
    start = places[(norm(places[:, None] - centres) - radii_m).min(1) > 0.009][0]
    usable = places[SlidingMap(top, things, start).allows(places)]
    end = usable[norm(usable - start).argmax()]
    path = follow(top, things, start, end)
    assert_allclose(path[-1], end)
    assert norm(np.diff(path, axis=0)).max() <= STEP_M + 1e-9
    assert np.abs(path).max() <= 0.2 + 1e-9
    assert (norm(np.linspace(path[:-1], path[1:], 30)[..., None, :] - centres) - radii_m).min() > 0.007


def test_a_walled_in_place_is_no_landing_and_the_tool_stays(top):
    ring = discs(top, np.zeros((1, 2)), 0.06) & ~discs(top, np.zeros((1, 2)), 0.05)
    room = SlidingMap(top, ring, np.array([0.1, 0.0]), avoid_table=[np.array([0.0, 0.1])])
    assert room.allows(np.array([(0, 0), (0, 0.1), (-0.1, 0)])).tolist() == [False, False, True]
    for end in ((0, 0), (0.055, 0)):
        assert_allclose(follow(top, ring, (0.1, 0), end), [(0.1, 0)] * 2)


def test_a_blocked_slide_ends_the_detour(top):
    detour, nothing = Detour(top, STEP_M), np.zeros(top.shape, np.uint8)
    detour.instead_of(Travel(0.1, 0), nothing, at((-0.1, 0)))
    assert detour.onward(nothing, at((-0.08, 0))) is not None
    assert detour.onward(nothing, at((-0.07, 0), Outcome.BLOCKED)) is None
    assert detour.onward(nothing, at((-0.07, 0))) is None


def test_a_travel_to_nowhere_is_refused(top):
    with pytest.raises(CommandError, match="finite"):
        follow(top, np.zeros(top.shape, np.uint8), (0, 0), (math.nan, 0))


def test_a_robot_that_lifts_keeps_its_travels(calibration):
    top = top_view(calibration)
    detour, nothing = Detour(top, STEP_M), np.zeros(top.shape, np.uint8)
    assert detour.instead_of(Travel(0.1, 0), nothing, at((0, 0))) == Travel(0.1, 0)
    assert detour.onward(nothing, at((0, 0))) is None


@pytest.mark.parametrize("turn_rad", [0.0, 0.7, np.pi, -2.0])
def test_a_view_from_straight_above_is_fitted_from_one_height(turn_rad):
    points = np.pad(np.random.default_rng(0).uniform(-0.15, 0.15, (30, 2)), ((0, 0), (0, 1)), constant_values=0.01)
    pixels = rotate(points[:, :2] * (900, -900), turn_rad) + (300, 220)
    seen = pixels + 25 * (np.arange(30) < 2)[:, None]
    camera, kept = Camera.fit(points, seen, 640, 480)
    assert kept.tolist() == [False] * 2 + [True] * 28
    assert_allclose(camera.project(points), pixels, atol=1e-6)
    assert_allclose(camera.ray_at(pixels, 0.01), points[:, :2], atol=1e-9)


def test_a_puck_is_found_unless_the_edge_cuts_it():
    def puck(centre):
        return cv2.circle(np.zeros((200, 200), np.uint8), centre, 8, 255, -1)

    assert_allclose(find_tip(puck((50, 120))), (50, 120))
    assert find_tip(puck((3, 120))) is None


def test_an_arm_is_calibrated_and_checked_without_lifting(slider, calibration):
    robot, learned = slider
    points = np.random.default_rng(0).uniform([-0.16, -0.16, 0], [0.16, 0.16, 0.03], (200, 3))
    assert (calibration.lifts, learned.lifts) == (True, False)
    assert norm(learned.camera.project(points) - robot.driver.world.camera.project(points)).max() < 1.0
    robot.new_scene(0, "empty")
    tour = Tour(robot)
    assert "every corner" in tour.go()
    assert "where it should be" in tour.check_tool(learned)


def test_calibration_refuses_a_raised_tool_that_cannot_come_down(slider):
    class Raised(SimDriver):
        capabilities = Slider.capabilities

    with Robot(Raised(slider[0].rig, VirtualClock())) as robot, pytest.raises(CommandError, match="jog it back"):
        robotctl.calibrate(robot)


@pytest.mark.parametrize("controller", ["mpc", "servo", "dqn"])
def test_an_arm_goes_around_to_push_an_object_back_towards_itself(slider, model, controller):
    robot, calibration = slider
    model = None if controller == "dqn" else model
    robot.new_scene(1)
    world = robot.driver.world
    (body,) = world.objects
    place(world, body, 0.02, 0.02)
    pixel, point_body = pixel_on(world, body)
    position, rotation = world.pose(body)
    goal_px = world.camera.project(position + rotation @ point_body - (0.06, 0.06, 0))
    result = robotctl.push(robot, Goal([(pixel, goal_px)]), calibration=calibration, model=model, controller=controller)
    assert result.reached
    assert norm(true_pixel(world, body, point_body) - goal_px) < 6
    assert all(isinstance(step.sent.command, Move) for step in result.steps[:-1])
