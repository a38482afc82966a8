"""Finite-horizon LQR, and sequential linear-quadratic control (iLQR) on top of it, for any smooth system."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from robotctl.arrays import Array

STEP_SIZES = 2.0 ** np.arange(2, -6, -0.5)
MIN_DAMPING, MAX_DAMPING = 1e-9, 1e9


@dataclass(frozen=True)
class Quadratic:
    """T steps of x ← A x + B u. Each of the T + 1 states costs xᵀQx / 2 + qᵀx, and each action uᵀRu / 2 + rᵀu."""

    A: Array
    B: Array
    Q: Array
    R: Array
    q: Array
    r: Array


@dataclass(frozen=True)
class Policy:
    """u[t] = offsets[t] + gains[t] @ x[t]. The cost from x[0] on has the Hessian `cost_to_go`."""

    offsets: Array
    gains: Array
    cost_to_go: Array


def lqr(problem: Quadratic, low: Array | float = -np.inf, high: Array | float = np.inf, damping: float = 0.0) -> Policy:
    """The Riccati recursion. An offset stays within its limits (T, m), and one that meets a limit gets no feedback.

    `damping` is added to the curvature of each action's cost. Raises `LinAlgError` where that is not positive.
    """
    steps, size, width = problem.B.shape
    offsets, gains = np.zeros((steps, width)), np.zeros((steps, width, size))
    lows, highs = np.broadcast_to(low, offsets.shape), np.broadcast_to(high, offsets.shape)
    hessian, slope = problem.Q[-1], problem.q[-1]
    for t in reversed(range(steps)):
        a, b = problem.A[t], problem.B[t]
        q_u, q_uu, q_ux = problem.r[t] + b.T @ slope, problem.R[t] + b.T @ hessian @ b, b.T @ hessian @ a
        damped = q_uu + damping * np.eye(width)
        np.linalg.cholesky(damped)
        offsets[t], free = _least_in_box(damped, q_u, lows[t], highs[t])
        gains[t, free] = -np.linalg.solve(damped[free][:, free], q_ux[free])
        k, gain = offsets[t], gains[t]
        slope = problem.q[t] + a.T @ slope + gain.T @ (q_uu @ k + q_u) + q_ux.T @ k
        hessian = problem.Q[t] + a.T @ hessian @ a + gain.T @ (q_uu @ gain + q_ux) + q_ux.T @ gain
        hessian = (hessian + hessian.T) / 2
    return Policy(offsets, gains, hessian)


def _least_in_box(hessian: Array, slope: Array, low: Array, high: Array) -> tuple[Array, Array]:
    """The minimum of a convex quadratic in a box, by the active-set method, and which coordinates no limit holds."""
    point = np.zeros(len(slope)).clip(low, high)
    free = (low < point) & (point < high)
    for _ in range(10 * len(slope)):
        step = np.zeros(len(slope))
        step[free] = -np.linalg.solve(hessian[free][:, free], (slope + hessian @ point)[free])
        wall = np.where(step > 0, high, low)
        shares = np.divide(wall - point, step, out=np.full(len(step), np.inf), where=step != 0)
        if shares[first := shares.argmin()] < 1:
            point = point + shares[first] * step
            point[first], free[first] = wall[first], False
            continue
        point = point + step
        gradient = slope + hessian @ point
        pull = ~free * (np.maximum(gradient, 0) * (point > low) + np.maximum(-gradient, 0) * (point < high))
        if pull.max() <= 1e-12 * np.abs(slope).max():
            break
        free[pull.argmax()] = True
    return point, free


class System(Protocol):
    def step(self, states: Array, actions: Array) -> Array:
        """(K, n), from states (K, n) and actions (K, m)."""

    def cost(self, states: Array, actions: Array) -> Array:
        """(K,), of trajectories (K, T + 1, n) and (K, T, m)."""

    def expand(self, states: Array, actions: Array) -> Quadratic:
        """The dynamics and the cost about one trajectory."""


class Trajectory(NamedTuple):
    states: Array
    """(T + 1, n)"""
    actions: Array
    cost: float


def simulate(system: System, start: Array, actions: Array) -> Trajectory:
    """Where actions (T, m) lead from a state."""
    return _best_of(system, start[None], len(actions), lambda t, _: actions[t, None])


def _best_of(system: System, starts: Array, steps: int, act: Callable[[int, Array], Array]) -> Trajectory:
    states, actions = [starts], []
    for t in range(steps):
        actions.append(act(t, states[-1]))
        states.append(system.step(states[-1], actions[-1]))
    tried = np.stack(states, 1), np.stack(actions, 1)
    costs = np.nan_to_num(system.cost(*tried), nan=np.inf, posinf=np.inf)
    return Trajectory(tried[0][costs.argmin()], tried[1][costs.argmin()], float(costs.min()))


def slq(
    system: System,
    best: Trajectory,
    low: Array | float = -np.inf,
    high: Array | float = np.inf,
    *,
    iterations: int = 50,
    damping: float = 1e-3,
    tolerance: float = 1e-9,
) -> Trajectory:
    """Improve a trajectory whose actions are within their limits. Its cost never rises.

    Each iteration solves the LQR problem about the trajectory, and tries all step sizes in one batch.
    """

    def corrected(t: int, now: Array) -> Array:
        change = STEP_SIZES[:, None] * policy.offsets[t] + (now - best.states[t]) @ policy.gains[t].T
        return (best.actions[t] + change).clip(low, high)

    starts, quadratic = np.tile(best.states[0], (len(STEP_SIZES), 1)), None
    for _ in range(iterations):
        quadratic = quadratic or system.expand(best.states, best.actions)
        try:
            policy = lqr(quadratic, low - best.actions, high - best.actions, damping)
        except np.linalg.LinAlgError:
            damping *= 10
            continue
        tried = _best_of(system, starts, len(best.actions), corrected)
        if (gain := best.cost - tried.cost) > 0:
            best, quadratic = tried, None
        if abs(gain) <= tolerance * abs(best.cost) or damping > MAX_DAMPING:
            break
        damping = max(damping / 3, MIN_DAMPING) if gain > 0 else damping * 10
    return best
