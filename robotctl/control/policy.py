"""Pushing with a distilled policy: one pass of a small network, and no predictions."""

import numpy as np

from robotctl.arrays import Array, as_complex, as_xy, shorten
from robotctl.control.candidates import LANDS, SLIDES, Candidates
from robotctl.control.controller import Decision, plan_bounds
from robotctl.control.cost import EDGE_POINTS, PROTECTED_GAP_M
from robotctl.control.goals import Objective
from robotctl.control.route import Leg, Router
from robotctl.control.setbacks import Setbacks
from robotctl.models.policy import PolicyNetwork
from robotctl.perception.scene import Scene
from robotctl.robot.messages import Move, Travel
from robotctl.robot.rig import Rig

SWINGS = np.array([1, np.exp(0.6j), np.exp(-0.6j)])
"""The ways in which a point of a pushed object may go, relative to the push."""


class PolicyController:
    """It has the planner's routes, its memory of dead ends and its rule for where to land."""

    def __init__(self, rig: Rig, network: PolicyNetwork, rng: np.random.Generator) -> None:
        self._rig, self._score, self._rng = rig, network.frozen(), rng
        self._router, self._setbacks = Router(), Setbacks()
        self._has_just_landed = False

    def decide(self, scene: Scene, objective: Objective) -> Decision | None:
        leg = self._router.next_leg(scene, objective)
        may_slide = self._setbacks.review(scene, leg.group) and scene.tool_is_lowered
        candidates = Candidates(scene, leg.group.body, self._rng)
        scores = self._score(candidates.features(leg, self._setbacks.caution))
        if leg.protected:
            scores[self._endangers(scene, leg, candidates)] = -np.inf
        if not may_slide:
            scores[:SLIDES] = -np.inf
        elif self._has_just_landed and np.isfinite(scores[:SLIDES]).any():
            scores[LANDS] = -np.inf  # Or it might hop to and fro between two places that score alike.
        if LANDS[scores.max(1).argmax()]:
            scores[LANDS & ~scene.landing_map(self._setbacks.dead_ends).allows(as_xy(candidates.starts))] = -np.inf
        push, depth = np.unravel_index(scores.argmax(), scores.shape)
        if not np.isfinite(scores[push, depth]):
            return None
        self._has_just_landed, start = bool(LANDS[push]), as_xy(candidates.starts[push])
        if self._has_just_landed:
            self._setbacks.landing = start
            return Decision(Travel(*start.tolist()))
        step_m = self._rig.limits.step_m
        end = start + as_xy(candidates.aheads[push] * min(candidates.lengths_m[push, depth], step_m))
        move = shorten(end.clip(*plan_bounds(self._rig.workspace)) - start, step_m)
        return Decision(Move(*move.tolist()))

    def guess(self, scene: Scene, leg: Leg, count: int = 16) -> Array:
        """Its favourite plans (count, 1 + HORIZON, 2), for `Mpc` to start from."""
        candidates = Candidates(scene, leg.group.body, self._rng)
        scores = self._score(candidates.features(leg, 1.0))
        scores[: SLIDES * (not scene.tool_is_lowered)] = -np.inf
        best = np.argsort(-scores.max(1))[:count]
        return candidates.plans(self._rig.limits.step_m)[best, scores[best].argmax(1)]

    def _endangers(self, scene: Scene, leg: Leg, candidates: Candidates) -> Array:
        """Whether each candidate's first move closes in on a protected body, or on another that is next to one."""
        body, radius_m = leg.group.body, self._rig.tool.radius_m
        guarded = [other for other in leg.protected if other is not body]
        guarded += [
            other
            for other in scene.bodies
            if other is not body and any(kept.distance[other.mask > 0].min() < PROTECTED_GAP_M for kept in guarded)
        ]
        if not guarded:
            return np.zeros(candidates.lengths_m.shape, bool)
        room_m = np.min([other.distance for other in guarded], axis=0)

        def closes_in(points: Array, moves: Array, least_m: float) -> Array:
            """For points (PUSHES or 1, P) that each make moves (PUSHES, depths, M)."""
            ends = points[:, None, None] + moves[..., None]
            after_m = candidates.sample(room_m, ends.reshape(len(ends), -1)).reshape(*moves.shape[:2], -1).min(-1)
            return after_m < np.minimum(candidates.sample(room_m, points).min(1, keepdims=True), least_m)

        aheads, lengths_m = candidates.aheads[:, None, None], candidates.lengths_m.clip(max=self._rig.limits.step_m)
        depths_m = (lengths_m - candidates.gaps_m[:, None]).clip(0)
        edge = as_complex(body.edge_plane(EDGE_POINTS))[None]
        strides = aheads * lengths_m[..., None] * (0.5, 1)
        by_tool = closes_in(candidates.starts[:, None], strides, radius_m + PROTECTED_GAP_M)
        return by_tool | closes_in(edge, aheads * depths_m[..., None] * SWINGS, PROTECTED_GAP_M)
