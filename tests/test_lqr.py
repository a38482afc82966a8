import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.linalg import solve_discrete_are
from scipy.optimize import lsq_linear, minimize
from worlds import poised

from robotctl import Goal, Mpc, MpcConfig, Quadratic, lqr, simulate, slq
from robotctl.control.goals import Objective
from robotctl.control.polish import polish
from robotctl.control.route import Router
from robotctl.control.search import Search
from robotctl.control.setbacks import Setbacks


def repeated(steps, a, b, q, r):
    stacked = (np.repeat(m[None], count, 0) for m, count in ((a, steps), (b, steps), (q, steps + 1), (r, steps)))
    return Quadratic(*stacked, np.zeros((steps + 1, len(q))), np.zeros((steps, len(r))))


@pytest.mark.parametrize("seed", range(5))
def test_a_long_horizon_gives_scipys_riccati_solution(seed):
    rng = np.random.default_rng(seed)
    a, b, q, r = 0.6 * rng.normal(size=(4, 4)), rng.normal(size=(4, 2)), np.diag(rng.uniform(0.5, 2, 4)), np.eye(2)
    policy, expected = lqr(repeated(200, a, b, q, r)), solve_discrete_are(a, b, q, r)
    assert_allclose(policy.cost_to_go, expected, rtol=1e-8)
    assert_allclose(policy.gains[0], -np.linalg.solve(r + b.T @ expected @ b, b.T @ expected @ a), rtol=1e-7)


@given(st.integers(0, 10**6), st.integers(1, 5))
def test_a_limited_action_is_scipys_bounded_least_squares(seed, width):
    rng = np.random.default_rng(seed)
    b, target, low, high = rng.normal(size=(6, width)), 3 * rng.normal(size=6), -rng.random(width), rng.random(width)
    low[0] = 0
    problem = repeated(1, np.eye(6), b, np.eye(6), np.zeros((width, width)))
    problem.q[1] = -target
    policy, expected = lqr(problem, low, high), lsq_linear(b, target, (low, high), method="bvls")
    assert_allclose(policy.offsets[0], expected.x, atol=1e-8)
    assert not policy.gains[0, expected.active_mask != 0].any()


class Unicycle:
    """To park at the origin, facing along x."""

    weights = np.array([0.1] * 8 + [20.0])[:, None] * np.ones(3)

    def step(self, states, actions):
        (speed, turn), facing = actions.T, states[:, 2]
        return states + 0.4 * np.c_[speed * np.cos(facing), speed * np.sin(facing), turn]

    def cost(self, states, actions):
        return (self.weights * states**2).sum((1, 2)) / 2 + (actions**2).sum((1, 2)) / 2

    def expand(self, states, actions):
        inputs, nudges = np.c_[states[:-1], actions], 1e-6 * np.eye(5)
        ahead, behind = ([self.step(*np.split(inputs + s * nudge, [3], 1)) for nudge in nudges] for s in (1, -1))
        a, b = np.split((np.stack(ahead, -1) - np.stack(behind, -1)) / 2e-6, [3], 2)
        effort = np.tile(np.eye(2), (8, 1, 1))
        return Quadratic(a, b, self.weights[..., None] * np.eye(3), effort, self.weights * states, actions)


@pytest.mark.parametrize("limit", [np.inf, 0.5])
def test_slq_finds_what_slsqp_finds(limit):
    system, start = Unicycle(), np.array([-1.5, -0.6, 0.2])

    def cost(flat):
        states, actions = [start[None]], flat.reshape(1, 8, 2)
        for t in range(8):
            states.append(system.step(states[-1], actions[:, t]))
        return system.cost(np.stack(states, 1), actions)[0]

    expected = minimize(cost, np.zeros(16), method="SLSQP", bounds=[(-limit, limit)] * 16, tol=1e-12)
    idle = simulate(system, start, np.zeros((8, 2)))
    _, actions, found = slq(system, idle, -limit, limit, iterations=200, tolerance=1e-13)
    assert_allclose(found, expected.fun, rtol=1e-6)
    assert_allclose(actions.ravel(), expected.x, atol=2e-3)
    assert (np.abs(actions) == 0.5).any() == (limit == 0.5)


def test_slq_damps_a_cost_that_curves_the_wrong_way():
    class Dome(Unicycle):
        def expand(self, states, actions):
            quadratic = super().expand(states, actions)
            quadratic.R[:] *= -30
            return quadratic

    idle = simulate(Dome(), np.array([-1.0, 0, 0]), np.zeros((8, 2)))
    assert slq(Dome(), idle).cost < idle.cost / 3


@pytest.fixture(scope="module")
def rough_plan(sim_rig, calibration, model):
    robot, _, _, scene = poised(sim_rig, calibration, 1)
    leg = Router().next_leg(scene, Objective(scene, Goal([(scene.object_pixels()[0], (150, 105))])))
    search = Search(robot.rig, model, scene, leg, Setbacks())
    planner = Mpc(robot.rig, model, np.random.default_rng(0), MpcConfig(proposals=8, samples=2, elites=1, iterations=1))
    return search.problem, planner.solve(
        search.problem, search.to_problem(planner.propose(scene, leg, search, True)), 1
    )


def test_polishing_improves_a_rough_plan_by_the_planners_own_measure(rough_plan):
    problem, found = rough_plan
    polished = polish(problem, found, 8)
    again = problem.score(polished.plans[-1:].clone())
    assert again.totals_m[0] < found.totals_m[0] - 0.002
    assert_allclose(polished.totals_m[-1], again.totals_m[0], atol=3e-4)
    assert_allclose(polished.spots_plane[-1], again.spots_plane[0], atol=1e-3)
    assert polished.plans[-1, 1:].norm(dim=-1).max() <= problem.step_m
