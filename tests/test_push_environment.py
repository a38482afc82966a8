"""The Gymnasium environment, and the controller that was learned in it."""

import gymnasium
import numpy as np
import pytest
import stable_baselines3
from gymnasium.utils.env_checker import check_env
from stable_baselines3.common import env_checker

import robotctl
from robotctl.arrays import as_complex, norm, rotate
from robotctl.control.choice import load_for
from robotctl.control.repertoire import CHOICES, COLUMNS, SLIDES, features
from robotctl.errors import CommandError, GoalError, ModelError, RobotctlError
from robotctl.learning import environment
from robotctl_sim.benchmark import SimBenchmark


@pytest.fixture(scope="module")
def env(calibration):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(environment, "calibration_for", lambda rig: calibration)
        with gymnasium.make("robotctl.learning:robotctl/Push-v0", objects="flat") as made:
            yield made


@pytest.fixture
def benchmark(sim_rig):
    opened = SimBenchmark(sim_rig(objects="flat-dev"))
    with opened.robot:
        yield opened


@pytest.mark.filterwarnings("error")
def test_both_checkers_pass_with_no_warning(env):
    check_env(env.unwrapped)
    env_checker.check_env(env.unwrapped)


@pytest.mark.parametrize("buffer", [None, stable_baselines3.HerReplayBuffer])
def test_stable_baselines_trains_on_it(env, buffer):
    agent = stable_baselines3.DQN(
        "MultiInputPolicy", env, buffer_size=200, learning_starts=41, replay_buffer_class=buffer, seed=0, device="cpu"
    )
    before = agent.policy.parameters_to_vector()
    after = agent.learn(60).policy.parameters_to_vector()
    assert np.isfinite(after).all()
    assert (after != before).any()


def test_random_actions_are_safe_and_each_is_one_command(env, monkeypatch):
    robot, rng, sent = env.unwrapped.robot, np.random.default_rng(0), []
    monkeypatch.setattr(robot, "send", lambda *given, send=robot.send: sent.append(send(*given)) or sent[-1])
    for seed in range(3):
        seen, over, steps = env.reset(seed=seed)[0], False, 0
        assert 0.079 < norm(seen["desired_goal"] - seen["achieved_goal"]) < 0.161
        sent.clear()
        while not over:
            seen, _, terminated, truncated, info = env.step(rng.choice(np.flatnonzero(seen["action_mask"])))
            over, steps = terminated or truncated, steps + 1
            assert seen in env.observation_space
            assert info["violation"] == 0
        assert (terminated, steps, len(sent)) == (False, 40, 40)
        assert not any(command.clamped for command in sent)


def test_no_slide_drives_an_object_up_the_rim(env):
    task, seen = env.unwrapped, env.reset(seed=1)[0]
    world = task.robot.driver.world
    starts = {body: world.pose(body)[0][:2] for body in world.objects}
    seen, *_ = env.step(SLIDES + int(seen["action_mask"][SLIDES:].argmax()))
    while seen["action_mask"][0]:  # Straight on, for as long as that is offered.
        seen, _, terminated, truncated, _ = env.step(0)
        assert (terminated, truncated) == (False, False)
    pushed = max(starts, key=lambda body: norm(world.pose(body)[0][:2] - starts[body]))
    assert -0.04 < task.robot.rig.workspace.overhang(world.pose(pushed)[0][:2]) < 0.005


def test_the_arm_stays_still_for_an_action_that_is_not_on_offer(env):
    seen, robot = env.reset(seed=0)[0], env.unwrapped.robot
    start = robot.observe().arm.tip_table
    assert not seen["action_mask"][0]
    assert env.step(0)[4]["violation"] == 1
    for action in (-1, CHOICES, 0.5):
        with pytest.raises(CommandError, match="no action"):
            env.step(action)
    robot.stop()
    with pytest.raises(RobotctlError, match="was stopped"):
        env.step(int(seen["action_mask"].argmax()))
    with pytest.raises(gymnasium.error.ResetNeeded):
        env.step(int(seen["action_mask"].argmax()))
    np.testing.assert_allclose(robot.observe().arm.tip_table, start, atol=1e-4)


def test_features_are_the_same_on_a_turned_table(env):
    seen = env.reset(seed=2)[0]
    rows = seen["observation"].reshape(CHOICES, COLUMNS).copy()
    rows[:, :2] = rotate(rows[:, :2], 1.0)
    turned = {key: rotate(seen[key], 1.0) + 0.05 for key in ("achieved_goal", "desired_goal")}
    np.testing.assert_allclose(features(turned | {"observation": rows}), features(seen), atol=1e-5)
    way = as_complex(seen["desired_goal"] - seen["achieved_goal"])
    best = features(seen)[0, SLIDES:, 0].argmax()
    assert abs(np.angle(-np.exp(2j * np.pi * best / 16) / way)) < 0.4  # The landing behind it faces the goal.


def test_practice_draws_training_objects_and_low_seeds(env, monkeypatch):
    robot, scenes = env.unwrapped.robot, []
    monkeypatch.setattr(robot, "new_scene", lambda *given, lay=robot.new_scene: scenes.append(given) or lay(*given))
    env.reset(seed=5_000_000)
    assert scenes
    assert all(seed < 1_000_000 and kind == "play" for seed, kind in scenes)


def test_what_qlearn_writes_is_a_controller(env, benchmark, calibration, tmp_path):
    out, shipped = tmp_path / "dqn.safetensors", robotctl.__path__[0] + "/models/weights/dqn.safetensors"
    settings = {"trials": 3, "tests": 0, "rate": 0.9, "warm_up": 20, "updates_per_step": 1, "step_size": 1e-5}
    robotctl.qlearn(env, out, init=shipped, **settings)
    network = load_for("dqn", out, "cpu")
    assert not network.layers[0].weight.equal(load_for("dqn", None, "cpu").layers[0].weight)
    for seed in range(3):
        goal = benchmark.start("point", seed)
        result = robotctl.push(benchmark.robot, goal, calibration=calibration, controller="dqn", model=network)
        verdict = benchmark.judge()
        assert verdict.error_m < 0.02
        assert not verdict.collided
        assert not any(step.sent.clamped for step in result.steps[:-1])


@pytest.mark.parametrize(("suite", "message"), [("pose", "cannot turn"), ("clutter", "cannot keep")])
def test_other_goals_are_refused_before_any_motion(benchmark, calibration, suite, message, monkeypatch):
    goal = benchmark.start(suite, 0)
    monkeypatch.setattr(robotctl.Scene, "arm_is_in_the_way", True)
    monkeypatch.setattr(benchmark.robot, "send", pytest.fail)
    with pytest.raises(GoalError, match=message):
        robotctl.push(benchmark.robot, goal, calibration=calibration, controller="dqn")


def test_a_network_for_another_task_is_refused(benchmark, calibration):
    network = robotctl.qlearn("CartPole-v1", trials=1, tests=0).learner.network
    with pytest.raises(ModelError, match="CartPole"):
        robotctl.push(
            benchmark.robot, benchmark.start("point", 0), calibration=calibration, controller="dqn", model=network
        )
