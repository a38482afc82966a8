import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from worlds import open_world, place

import robotctl
from robotctl import Foresight, ForesightConfig, Goal, Scene
from robotctl.arrays import norm
from robotctl.control.foresight import distance_cost, probability_cost
from robotctl.control.goals import Objective
from robotctl.errors import ModelError, RobotctlError
from robotctl.models.video.config import video_config
from robotctl.models.video.motion import Motion
from robotctl.models.video.predictor import VideoPredictor
from robotctl.robot.messages import Move, Travel


class Conveyor(VideoPredictor):
    """Predicts that a slide shifts the whole image as it does the middle of the table."""

    def __init__(self, camera):
        super().__init__(video_config("stp"))
        corners_px = camera.project(np.array([[0, 0, 0], [0.01, 0, 0], [0, 0.01, 0]]))
        self.per_m = self.tensor((corners_px[1:] - corners_px[0]) / 0.01 * 2 / camera.width_px)
        self.futures, self.shares = 0, torch.tensor([0.0, 1])

    def think(self, images, robot, actions, memory):
        self.futures += len(actions)
        affines = torch.eye(2, 3).repeat(len(actions), 1, 1, 1)
        affines[:, 0, :, 2] = -(actions[:, :2] * (1 - actions[:, 2:])) @ self.per_m
        masks = self.shares[:, None, None].expand(len(actions), 2, 32, 32)
        return Motion(masks, affines=affines), robot, memory


@pytest.fixture
def table(sim_rig, calibration):
    robot, world = open_world(sim_rig(objects="flat-dev", object_count=1), 1)
    place(world, *world.objects, 0, 0)
    with robot:
        yield robot, Scene(calibration, robot.observe())


def goal_for(scene, way):
    (start,) = scene.object_pixels()
    return Goal([(start, scene.top.to_pixels(scene.top.from_pixels(np.array(start, float)) + way))])


def test_both_costs_on_known_maps():
    cells = torch.cartesian_prod(torch.arange(5.0), torch.arange(5.0)).view(5, 5, 2)
    maps = torch.zeros(2, 2, 1, 5, 5)
    maps[:, 0, 0, 3, 4] = maps[0, 1, 0, 0, 1] = 1
    maps[1, 1, 0, 0, 0], maps[1, 1, 0, 4, 0] = 0.25, 0.75
    assert_allclose(distance_cost(maps, cells, torch.zeros(1, 2)), [(5 + 10 * 1) / 11, (5 + 10 * 3) / 11], rtol=1e-6)
    near, likely = probability_cost(maps, (cells.sum(-1) == 0)[None].float())
    assert likely == pytest.approx(np.log(4))
    assert likely < near < np.inf


@pytest.mark.parametrize(
    ("cost", "way"), [("distance", (0.1, 0)), ("probability", (0, 0.04)), ("probability", (0, -0.14))]
)
def test_it_lands_behind_the_object_and_then_slides_at_the_goal(table, calibration, cost, way):
    (robot, scene), model = table, Conveyor(calibration.camera)
    objective, ahead = Objective(scene, goal_for(scene, way)), way / norm(np.array(way))
    planner = Foresight(robot.rig, model, np.random.default_rng(0), ForesightConfig(cost))
    landing = planner.decide(scene, objective)
    assert isinstance(landing.command, Travel)
    assert scene.landing_map().allows(spot := np.array([landing.command.x_m, landing.command.y_m]))
    assert (spot - scene.bodies[0].centre_plane) @ ahead < -0.01
    assert model.futures < 200 * 3 * 2 + 40, "Each landing is predicted once."
    assert_allclose(landing.paths_plane[0, 0], objective.marks[0].point_plane, atol=0.0005)
    assert_allclose(landing.paths_plane[-1, 0] - landing.paths_plane[0, 0], landing.actions[1:, :2].sum(0), atol=0.004)
    robot.send(landing.command)
    scene.update(robot.observe())
    slide = planner.decide(scene, objective).command
    assert isinstance(slide, Move)
    assert np.array([slide.dx_m, slide.dy_m]) @ ahead > 0.01
    assert not robot.send(slide).clamped


def test_one_elite_and_free_slides_plan_and_a_broken_model_does_not(table, calibration):
    (robot, scene), model = table, Conveyor(calibration.camera)
    config = ForesightConfig(samples=20, elites=1, horizon=5, hold=2, aimed=False)
    objective = Objective(scene, goal_for(scene, (0.1, 0)))
    actions = Foresight(robot.rig, model, np.random.default_rng(0), config).decide(scene, objective).actions
    assert actions[1:, 0].sum() > 0.03
    assert norm(actions[1:, :2]).max() <= robot.rig.limits.step_m + 1e-9
    model.shares[:] = torch.nan
    with pytest.raises(ModelError, match="no finite outcome"):
        Foresight(robot.rig, model, np.random.default_rng(0), config).decide(scene, objective)
    with pytest.raises(RobotctlError, match="distance, probability"):
        ForesightConfig("likeness")


def test_push_takes_a_video_model_and_makes_headway_with_a_rough_one(table, calibration):
    robot, scene = table
    result = robotctl.push(robot, goal_for(scene, (0.12, 0)), model=Conveyor(calibration.camera), max_actions=9)
    assert result.error_m < 0.07
