import itertools

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from PIL import ExifTags, Image
from worlds import pixel_on, place, true_pixel

import robotctl
from robotctl import Goal, Move, Mpc, MpcConfig, Scene
from robotctl.control.goals import Objective
from robotctl.control.sampling import refine
from robotctl.errors import CameraError, GoalError, ModelError, RobotctlError
from robotctl.models.rigid import RigidPredictor


def search(cost, method, elites=6):
    def score(candidates):
        return candidates, torch.as_tensor(cost(candidates.numpy()), dtype=torch.float32)

    starts = torch.tensor([[-2.0, 0.5], [2.0, 0.5]])
    noise = torch.randn(12, 2, 50, 2, generator=torch.Generator().manual_seed(0))
    return refine(score, starts, torch.full_like(starts, 0.5), noise, method, elites)


@pytest.mark.parametrize("method", ["cem", "mppi"])
@pytest.mark.parametrize("elites", [1, 6])
def test_each_search_finds_its_own_minimum_past_nan(method, elites):
    def two_wells(x):
        return np.where(x[..., 1] > 0.6, np.nan, (np.abs(x[..., 0]) - 1.5) ** 2 + x[..., 1] ** 2)

    best, costs = search(two_wells, method, elites)
    assert_allclose(best, [[-1.5, 0], [1.5, 0]], atol=0.05)
    assert (costs < 0.003).all()


@pytest.mark.parametrize("method", ["cem", "mppi"])
@pytest.mark.parametrize("cost", [1.0, np.nan])
def test_equal_costs_keep_the_starting_point(method, cost):
    assert search(lambda x: np.full(x.shape[:2], cost), method)[0].tolist() == [[-2, 0.5], [2, 0.5]]


def lowered_scene(table, calibration):
    robot, world, first, _ = table
    pixel = tuple(pixel_on(world, first)[0])
    robot.travel(-0.07, -0.1)
    scene = Scene(calibration, robot.observe())
    return scene, Objective(scene, Goal([(pixel, (128, 100))]))


@pytest.mark.parametrize("config", [MpcConfig(), MpcConfig(elites=1, samples=2, horizon=1, proposals=8)], ids=str)
def test_a_model_that_predicts_equal_costs_gives_bounded_actions(table, calibration, config):
    robot, (scene, objective) = table[0], lowered_scene(table, calibration)
    planner = Mpc(robot.rig, RigidPredictor(), np.random.default_rng(0), config)
    for _ in range(6):
        assert not robot.send(planner.decide(scene, objective).command).clamped
        scene.update(robot.observe())


def test_a_model_that_predicts_nan_gives_an_error(table, calibration):
    broken = RigidPredictor()
    broken.head.bias.data.fill_(torch.nan)
    planner = Mpc(table[0].rig, broken, np.random.default_rng(0))
    with pytest.raises(ModelError, match="no finite"):
        planner.decide(*lowered_scene(table, calibration))


def test_bad_settings_are_refused():
    with pytest.raises(RobotctlError, match="elites"):
        MpcConfig(samples=4, elites=5)
    for moves in ([], [(1, 2)], [((1, 2), (3, 4))] * 17):
        with pytest.raises(GoalError):
            Goal(moves)


def test_bad_goals_are_refused_before_the_arm_moves(table, calibration, model):
    robot, world, first, _ = table
    on, before = tuple(pixel_on(world, first)[0]), robot.observe()
    goals = [
        ("outside the image", Goal([(on, (256, 100))])),
        ("outside the image", Goal([((-1, 100), (128, 100))])),
        ("outside the image", Goal([(on, (np.nan, 100))])),
        ("out of the arm's reach", Goal([(on, (128, 30))])),
        ("out of the arm's reach", Goal([(on, (3, 250))])),
        ("bare table", Goal([((128, 90), (128, 120))])),
        ("bare table", Goal([(on, (128, 120))], keep=[(128, 90)])),
        ("both to move and to keep", Goal([(on, (128, 120))], keep=[on])),
        ("stretch", Goal([(on, (70, 100)), ((on[0] + 2, on[1]), (180, 100))])),
    ]
    for cause, goal in goals:
        with pytest.raises(GoalError, match=cause):
            robotctl.push(robot, goal, calibration=calibration, model=model)
    assert_allclose(robot.observe().arm.joints_rad, before.arm.joints_rad, atol=1e-5)


def test_push_reaches_the_goal_and_ends_lifted(table, calibration, model):
    robot, world, first, second = table
    (pixel, point_body), bystander = pixel_on(world, first), world.pose(second)[0]
    result = robotctl.push(robot, Goal([(pixel, (128, 100))]), calibration=calibration, model=model)
    assert result.reached
    assert np.linalg.norm(true_pixel(world, first, point_body) - (128, 100)) < 4
    assert np.linalg.norm(world.pose(second)[0] - bystander) < 0.002
    assert robot.observe().arm.tip_table[2] > 0.1


def test_the_budget_holds_and_the_last_action_lifts(table, calibration, model):
    robot, world, first, _ = table
    goal = Goal([(pixel_on(world, first)[0], (170, 90))])
    result = robotctl.push(robot, goal, calibration=calibration, model=model, max_actions=4)
    assert (result.ending, result.actions) == ("out of actions", 4)
    assert result.steps[-2].sent.command == calibration.park


class Meddler:
    """The planner, with something happening to the world after its third move."""

    def __init__(self, robot, model, meddle):
        self.planner, self.meddle, self.moves = Mpc(robot.rig, model, np.random.default_rng(0)), meddle, 0

    def decide(self, scene, objective):
        decision = self.planner.decide(scene, objective)
        self.moves += isinstance(decision.command, Move)
        if self.moves == 3 and self.meddle:
            self.meddle, _ = None, self.meddle()
        return decision


@pytest.mark.parametrize(("to", "ending"), [((-0.1, 0.0, 0.8), "reached"), ((0.8, 0.8), "lost the object")])
def test_an_object_that_is_snatched_is_fetched_or_reported(table, calibration, model, to, ending):
    robot, world, first, _ = table
    pixel, point_body = pixel_on(world, first)
    meddler = Meddler(robot, model, lambda: place(world, first, *to))
    result = robotctl.push(robot, Goal([(pixel, (105, 150))]), calibration=calibration, controller=meddler)
    assert result.ending == ending
    assert (np.linalg.norm(true_pixel(world, first, point_body) - (105, 150)) < 6) == result.reached


def test_a_stop_ends_the_push_with_no_further_motion(table, calibration, model, monkeypatch):
    robot, world, first, _ = table
    send = robot.send
    monkeypatch.setattr(robot, "send", lambda *command: (send(*command), robot.stop())[0])
    result = robotctl.push(robot, Goal([(pixel_on(world, first)[0], (128, 100))]), calibration=calibration, model=model)
    assert (result.ending, result.actions) == ("stopped", 1)


def test_a_stop_while_planning_is_not_lost(table, calibration, model):
    robot, world, first, _ = table
    goal = Goal([(pixel_on(world, first)[0], (128, 100))])
    result = robotctl.push(robot, goal, calibration=calibration, controller=Meddler(robot, model, robot.stop))
    assert result.ending == "stopped"
    assert sum(isinstance(step.sent.command, Move) for step in result.steps[:-1]) == 2


def test_a_push_that_starts_under_the_arm_looks_first(table, calibration, model):
    robot, world, first, _ = table
    robot.travel(0.08, -0.1)
    robot.wait()
    scene = Scene(calibration, robot.observe())
    goal = Goal([(scene.object_pixels()[0], (128, 100))])
    result = robotctl.push(robot, goal, calibration=calibration, model=model)
    assert result.steps[0].sent.command == calibration.park
    assert result.reached
    assert np.linalg.norm(pixel_on(world, first)[0] - (128, 100)) < 25


def test_a_goal_image_moves_what_differs_and_keeps_the_rest(table, calibration, model):
    robot, world, first, second = table
    place(world, first, -0.07, -0.03, 1.0)
    picture, (position, rotation), kept = robot.observe().frame, world.pose(first), world.pose(second)[0]
    place(world, first, 0.02, -0.1, -1.0)
    bad = {"256×256": picture[:100], "not from this camera": picture[::-1], "in place already": robot.observe().frame}
    bad["smaller than the camera's"] = picture[::2, ::2]
    for cause, image in bad.items():
        with pytest.raises(GoalError, match=cause):
            robotctl.push(robot, image, calibration=calibration, model=model)
    assert robotctl.push(robot, picture, calibration=calibration, model=model).reached
    assert_allclose(world.pose(first)[0], position, atol=0.008)
    assert_allclose(world.pose(first)[1], rotation, atol=0.2)
    assert_allclose(world.pose(second)[0], kept, atol=0.002)


def test_a_goal_image_is_read_as_a_viewer_shows_it(tmp_path):
    upright, exif = np.random.default_rng(0).integers(256, size=(4, 6, 3), dtype=np.uint8), Image.Exif()
    exif[ExifTags.Base.Orientation] = 6  # To be shown turned clockwise.
    Image.fromarray(np.rot90(upright)).save(tmp_path / "goal.png", exif=exif)
    assert np.array_equal(robotctl.read_image(tmp_path / "goal.png"), upright)


def test_a_saved_goal_comes_back_in_the_pixels_of_any_copy_of_its_picture(tmp_path):
    path = tmp_path / "goal.json"
    Goal([((99.5, 199.5), (299.5, 9.5))], [(-0.5, 399.5)], (400, 400)).save(path)
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes() + b"\r\n")
    goal = Goal.load(path).for_image(200, 200)
    assert (goal.moves, goal.keep) == ([[[49.5, 99.5], [149.5, 4.5]]], [[-0.5, 199.5]])
    with pytest.raises(GoalError, match="another shape"):
        goal.for_image(640, 480)
    for text in ("", "[]", '{"moves": []}', '{"moves": [[[1, 2], [3, NaN]]]}', '{"format_version": 2, "moves": []}'):
        path.write_text(text)
        with pytest.raises(GoalError):
            Goal.load(path)


def test_a_push_goes_on_after_the_camera_drops_out(table, calibration, model, monkeypatch):
    robot, world, first, _ = table
    capture, count = robot.driver.capture, itertools.count()

    def flaky():
        if next(count) in (3, 4):
            raise CameraError("The camera is gone.")
        return capture()

    monkeypatch.setattr(robot.driver, "capture", flaky)
    result = robotctl.push(robot, Goal([(pixel_on(world, first)[0], (128, 100))]), calibration=calibration, model=model)
    assert result.reached
    assert result.steps[2].outcome is robotctl.Outcome.STOPPED
