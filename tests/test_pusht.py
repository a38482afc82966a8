"""The Push-T example. It needs examples/pusht/requirements.txt."""

import runpy
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import robotctl
from robotctl import Dataset, Move, Scene
from robotctl.arrays import norm

pytest.importorskip("pusht_robot")
EXAMPLE = Path(__file__).parents[1] / "examples" / "pusht"
RIG = EXAMPLE / "rig.toml"


@pytest.fixture(scope="module")
def calibration():
    return robotctl.calibrate(RIG)


@pytest.fixture
def robot():
    with robotctl.connect(RIG) as opened:
        yield opened


def test_a_move_is_two_steps_and_ends_at_rest(robot):
    robot.new_scene(0, "empty")
    for count, move in enumerate([(0.025, 0), (-0.001, 0.002), (-0.01, -0.02)], start=1):
        before = robot.observe().arm.tip_table
        robot.move(*move)
        assert_allclose(robot.observe().arm.tip_table - before, (*move, 0), atol=1e-9)
        assert len(robot.driver.record) == 2 * count
        assert norm(robot.driver.record[-1]["vel_agent"]) < 1e-6


def test_actions_stay_in_the_packages_range_and_stop_at_its_limit(robot, monkeypatch):
    env, actions = robot.driver._env, []
    monkeypatch.setattr(env, "step", lambda action, step=env.step: actions.append(action) or step(action))
    for _ in range(160):
        robot.move(0.02, 0.015)
        seen = robot.observe()
    assert_allclose(seen.arm.tip_table[:2], (0.16, 0.16), atol=2e-4)
    assert 0 <= np.min(actions) <= np.max(actions) <= 512
    robot.new_scene(1)
    for sign in np.resize([1, -1], 160):
        robot.move(sign * 0.001, 0)
        robot.wait()
    assert (robot.driver.is_over, len(robot.driver.record)) == (True, 300)


def test_calibration_finds_the_packages_own_picture(calibration):
    corners_px = calibration.camera.project(np.array([(-0.16, 0.16, 0), (0.16, -0.16, 0)]))
    assert_allclose(corners_px, [(-0.5, -0.5), (255.5, 255.5)], atol=0.2)


def test_the_goal_image_shows_the_block_on_the_painted_goal(robot, calibration):
    image = robot.driver.goal_image()
    painted = (calibration.background.image == (144, 238, 144)).all(-1)
    assert painted.sum() == pytest.approx(6300 / 4, rel=0.1)
    assert image[painted][:, 1].max() < 180
    assert Scene(calibration, robot.observe()).bodies == []


def test_random_play_slides_and_moves_the_block(tmp_path):
    robotctl.collect_episodes(tmp_path, 2, RIG, actions=30, workers=1)
    for episode in Dataset(tmp_path).shards[0].episodes():
        assert all(isinstance(command, Move) for command in episode.commands)
        first, last = (Scene(episode.calibration, episode.observations[at]).bodies[0] for at in (0, -1))
        assert norm(first.centre_plane - last.centre_plane) > 0.005


@pytest.mark.parametrize("seed", range(3))
def test_the_shipped_model_brings_the_block_to_the_goal(robot, calibration, model, seed):
    score = runpy.run_path(str(EXAMPLE / "run.py"))["attempt"](robot, calibration, seed, model=model)
    assert score.best_coverage > 0.85
    assert max(score.error_px, score.error_deg) < 20
