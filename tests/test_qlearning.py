"""The learners, on small environments whose answers are known."""

import itertools
import math

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from stable_baselines3.common.envs import BitFlippingEnv

import robotctl
from robotctl.errors import ModelError, RobotctlError
from robotctl.learning.q.config import SCHEDULES, QConfig
from robotctl.learning.q.dqn import Dqn
from robotctl.learning.q.playing import Step, play
from robotctl.learning.q.replay import Replay
from robotctl.learning.q.tabular import QTable

SMALL = {"hidden": (16,), "batch": 32, "warm_up": 20, "updates_per_step": 1, "target_lag": 10, "step_size": 0.02}
SMALL |= {"device": "cpu", "tests": 0}


class Salary(gymnasium.Env):
    """Action 6 pays 1, and action 5 nothing. Each trial is one step, which ends it or times it out."""

    observation_space, action_space = spaces.Discrete(1, start=3), spaces.Discrete(2, start=5)

    def __init__(self, ends=True, fails_at=None, pay=1.0):
        self.ends, self.fails_at, self.pay, self.steps = ends, fails_at, pay, 0

    def reset(self, *, seed=None, options=None):
        return 3, {}

    def step(self, action):
        self.steps += 1
        if self.steps == self.fails_at:
            raise KeyboardInterrupt
        return 3, self.pay * (action - 5), self.ends, not self.ends, {}


@pytest.mark.parametrize(
    ("schedule", "rate", "expected"),
    [
        ("linear", 0.05, [1, 0.9, 0.5, 0]),
        ("power", 0.9, [1, 0.81, 0.34868, 0.00003]),
        ("inverse-square", None, [1, 0.25, 0.01, 0.0001]),
        ("exponential", 0.1, [1, 0.81873, 0.36788, 0.00005]),
        ("cosine", 0.06, [1, 0.99281, 0.82534, 0]),
    ],
)
def test_schedules(schedule, rate, expected):
    config = QConfig(schedule=schedule, rate=rate)
    assert [config.epsilon(trials, 0.5) for trials in (0, 2, 10, 100)] == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("schedule", SCHEDULES)
def test_exploring_ends_with_the_budget(schedule):
    epsilons = [record.epsilon for record in robotctl.qlearn(Salary(), trials=200, schedule=schedule).history]
    assert epsilons == sorted(epsilons, reverse=True)
    assert epsilons[0] == 1
    assert epsilons[-1] == pytest.approx(0 if schedule == "inverse-square" else 0.054, abs=0.005)


def test_value_iteration_agrees_with_a_linear_solve_of_its_own_policy():
    env = gymnasium.make("FrozenLake-v1")
    q = robotctl.value_iteration(env, 0.95)
    system, earned = np.eye(16), np.zeros(16)
    for state, action in enumerate(q.argmax(1)):
        for chance, end, reward, ended in env.unwrapped.P[state][action]:
            system[state, end] -= 0.95 * chance * (not ended)
            earned[state] += chance * reward
    np.testing.assert_allclose(q.max(1), np.linalg.solve(system, earned), atol=1e-8)
    assert q[0].max() > 0.1


def test_a_table_finds_the_cliff_edge_while_it_explores():
    result = robotctl.qlearn("CliffWalking-v1", trials=200, rate=0.05, step_size=1.0, discount=1.0)
    assert (result.method, result.test.reward, result.test.reliability) == ("table", -13, None)
    assert result.test.safety_grade is None


@pytest.mark.parametrize(("method", "settings"), [("table", {"step_size": 0.5}), ("dqn", SMALL)])
@pytest.mark.parametrize(("ends", "expected"), [(True, [0, 1]), (False, [1, 2])])
def test_a_timeout_is_not_an_ending(method, settings, ends, expected):
    result = robotctl.qlearn(Salary(ends), method=method, trials=250, discount=0.5, schedule="cosine", **settings)
    np.testing.assert_allclose(result.learner.values([3])[0], expected, atol=0.03)


def test_dqn_values_a_rare_disaster_at_its_mean():
    config = QConfig(hidden=(), warm_up=20, updates_per_step=300, batch=512, step_size=0.05)
    learner = Dqn(Salary(), config, np.random.default_rng(0), "cpu")
    for reward in [-39.0] + [1.0] * 19:
        learner.learn(0, Step(3, 0, reward, 3, True, True))
    assert learner.values([3])[0, 0] == pytest.approx(-1, abs=0.4)  # Huber's loss gives 0.95.


@pytest.mark.parametrize("seed", range(3))
def test_the_default_table_solves_the_frozen_lake(seed):
    env = gymnasium.make("FrozenLake-v1")
    assert robotctl.qlearn(env, tests=300, seed=seed).test.reward > 0.65  # The best is 0.74, and the next kind 0.51.


def test_the_online_network_picks_and_the_target_network_values():
    config = QConfig(hidden=(), discount=1, warm_up=1, updates_per_step=1, target_lag=10**6, step_size=0.05, batch=1)
    learner = Dqn(Salary(), config, np.random.default_rng(0), "cpu")
    state = learner.state()
    for network, values in (("network", [0, 5]), ("target", [4, 1])):
        state[f"{network}/layers.0.weight"] = np.zeros((2, 1), np.float32)
        state[f"{network}/layers.0.bias"] = np.array(values, np.float32)
    learner.restore(state)
    for _ in range(150):
        learner.learn(0, Step(3, 0, 0.0, 3, False, True))
    # Plain DQN would give 4, and one with no target network 5.
    assert learner.values([3])[0, 0] == pytest.approx(1, abs=0.02)


def test_hindsight_solves_bit_flipping_and_plain_replay_does_not():
    settings = SMALL | {"hidden": (128,), "batch": 64, "step_size": 0.01, "discount": 0.8, "updates_per_step": 0.5}
    settings |= {"trials": 350, "tests": 40, "target_lag": 40}
    with_it, without = (robotctl.qlearn(BitFlippingEnv(9), hindsight=h, **settings).test for h in (0.8, 0))
    assert with_it.reliability >= 0.8
    assert without.reliability <= 0.3


@given(st.lists(st.integers(1, 30), min_size=1, max_size=12), st.integers(2, 60))
def test_replay_never_crosses_from_one_trial_to_another(lengths, capacity):
    first, replay, rng = Replay(capacity), Replay(capacity), np.random.default_rng(0)
    for trial, length in enumerate(lengths):
        first.add({"at": 100 * trial + np.arange(length + 1)})
    replay.restore(first.state())
    newest = np.concatenate([100 * trial + np.arange(length + 1) for trial, length in enumerate(lengths)])[-capacity:]
    for memory in (first, replay):
        rows = memory.draw(50, rng)
        now, then, later = (memory.get("at", at) for at in (rows, rows + 1, memory.later(rows, rng)))
        assert (then == now + 1).all()
        assert ((later > now) & (later // 100 == now // 100) & np.isin(later, newest)).all()
        assert len(memory) == np.isin(newest + 1, newest).sum()


def test_each_observation_has_a_row_of_its_own():
    env = Salary()
    env.observation_space = spaces.MultiDiscrete([2, 3, 4], start=[-1, 0, 7])
    table, observations = QTable(env), itertools.product(range(-1, 1), range(3), range(7, 11))
    assert [table.row(np.array(observation)) for observation in observations] == list(range(24))
    with pytest.raises(RobotctlError, match="outside"):
        table.row(np.array([0, 3, 7]))
    assert robotctl.qlearn("Blackjack-v1", trials=5).learner.q.shape == (32 * 11 * 2, 2)


def test_copies_of_an_environment_each_play_one_whole_trial():
    copies, steps = gymnasium.make_vec("FrozenLake-v1", 5), []
    table, rng = QTable(gymnasium.make("FrozenLake-v1")), np.random.default_rng(0)
    records = play(copies, table, rng, 1.0, seed=0, on_step=lambda *step: steps.append(step))
    assert len({record.steps for record in records}) > 1
    for copy, record in enumerate(records):
        own = [step for whose, step in steps if whose == copy]
        assert [step.is_last for step in own] == [False] * (record.steps - 1) + [True]
        assert [step.observation for step in own] == [0] + [step.following for step in own[:-1]]


@pytest.mark.parametrize(("method", "settings"), [("table", {"tests": 0}), ("dqn", SMALL)])
def test_an_interrupted_run_goes_on_where_it_was(tmp_path, method, settings):
    out = tmp_path / "q.safetensors"
    with pytest.raises(KeyboardInterrupt):
        robotctl.qlearn(Salary(fails_at=61), out, method=method, trials=100, **settings)
    result = robotctl.qlearn(env := Salary(), out, method=method, trials=100, **settings)
    assert (result.resumed, result.trials, env.steps) == (True, 100, 40)
    assert result.history[60].epsilon == pytest.approx(0.05**0.6)

    again = robotctl.qlearn(env, out, method=method, trials=100, **settings)
    assert env.steps == 40
    np.testing.assert_equal(again.learner.state(), result.learner.state())
    folder = tmp_path / "q.safetensors.learning"
    assert Image.open(folder / "curves.png").size == (900, 550)
    assert np.genfromtxt(folder / "trials.csv", delimiter=",", names=True)["steps"].tolist() == [1] * 100

    with pytest.raises(ModelError, match=f"holds {method} on Salary"):
        robotctl.qlearn("FrozenLake-v1", out)
    with pytest.raises(ModelError, match="with schedule exponential, seed 0;"):
        robotctl.qlearn(env, out, method=method, schedule="cosine", seed=1, **settings)
    (folder / "state.safetensors").write_bytes(b"damaged")
    with pytest.raises(ModelError, match="Cannot resume"):
        robotctl.qlearn(env, out, method=method, **settings)
    (folder / "state.safetensors").unlink()
    with pytest.raises(ModelError, match="would be lost"):
        robotctl.qlearn(env, out, method=method, **settings)


def test_a_seed_fixes_the_run():
    first, same, other = (robotctl.qlearn("CartPole-v1", trials=4, seed=seed, **SMALL) for seed in (1, 1, 2))
    weights = [result.learner.network.layers[0].weight for result in (first, same, other)]
    assert torch.equal(weights[0], weights[1])
    assert not torch.equal(weights[0], weights[2])


@pytest.mark.parametrize(
    ("env", "options", "message"),
    [
        ("Nothing-v0", {}, "Cannot make"),
        ("no_module:Nothing-v0", {}, "Cannot make"),
        ("Pendulum-v1", {}, "Discrete actions"),
        ("CartPole-v1", {"method": "table"}, "use --method dqn"),
        ("CartPole-v1", {"method": "value-iteration"}, "Value iteration needs"),
        ("Blackjack-v1", {"method": "value-iteration"}, "Value iteration needs"),
        ("CartPole-v1", {"robot": "sim"}, "leave those out"),
        ("CartPole-v1", {"init": robotctl.__path__[0] + "/models/weights/dqn.safetensors"}, "not learned by DQN on"),
        ("CartPole-v1", {"schedule": "sine"}, "schedule"),
        ("CartPole-v1", {"schedule": "inverse-square", "rate": 0.5}, "has no rate"),
        ("CartPole-v1", {"discount": math.nan}, "discount"),
        ("CartPole-v1", {"trials": 0}, "trials"),
        ("FrozenLake-v1", {"device": "tpu"}, "device"),
        (Salary(pay=math.inf), {}, "rewards are finite"),
    ],
)
def test_what_does_not_fit_is_refused(env, options, message):
    with pytest.raises(RobotctlError, match=message):
        robotctl.qlearn(env, **options)


def test_the_command(cli, tmp_path):
    done = cli("qlearn", "--env", "CliffWalking-v1", "--method", "value-iteration", "--json")
    assert done.json()["test"]["reward"] == -13
    assert (tmp_path / done.json()["model"]).is_file()
    with pytest.raises(ModelError, match="is a Q table"):
        robotctl.load_model(tmp_path / done.json()["model"])
