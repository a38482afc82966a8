"""Play that keeps objects in reach on a table that nobody resets."""

import cmath

import numpy as np

from robotctl.arrays import Array
from robotctl.collect.explorer import NEARBY_M, Explorer
from robotctl.perception.calibration import Calibration
from robotctl.perception.images import grow, pieces
from robotctl.perception.topview import View
from robotctl.robot.rig import Rig

TABLE_M = 0.32
"""On a narrower table the next three shrink in proportion."""
BEHIND_M = 0.04
"""The room that the tool needs behind an object. Where it cannot ride that far up a rim, the edge lies further in."""
STRAY_M, HOME_M = 0.05, 0.1
"""An object whose middle is this near the edge is swept until it is this far in."""
SWEEP_SHARE = 0.7
"""The share of landings that go to a stray. It halves with each sweep that moves nothing, since that may be stuck."""
SWEEP_MOVES, LANDING_DRAWS = 8, 8
MIN_CELLS = 10
FOLLOW_M = 0.06
HEAP_CELLS = 2
"""Objects within twice this of each other are a heap, and may move as one."""
MAX_REFUSALS = 4
"""A heap that reaches several edges may forbid every push. After this many in a row, those to the middle pass."""
_WAYS = np.exp(2j * np.pi * np.arange(24) / 24)[:, None]
_SIDES = np.array([1, 1j, -1, -1j])
_BACK_M = np.arange(0.015, 0.085, 0.005)


class Sweeper(Explorer):
    """An explorer that gets behind what lies at the rim or in a corner, and pushes it back towards the middle."""

    def __init__(self, rig: Rig, calibration: Calibration, rng: np.random.Generator) -> None:
        super().__init__(rig, calibration, rng)
        low, high = rig.workspace.bounds()
        self._middle, self._scale = complex(*(low + high) / 2), min(float((high - low).min()) / TABLE_M, 1.0)
        self._edge_m = min(rig.workspace.rim_reach_m - BEHIND_M * self._scale, 0.0)
        self._edges_m = np.r_[high, -low] + self._edge_m
        """How far out the edge is, along each of `_SIDES`."""
        self._is_sweeping, self._sweep_share = False, SWEEP_SHARE
        self._contacts_before_sweep: int | None = None
        self._refusals = self._contacts_at_refusal = 0

    def _land(self, view: View) -> complex | None:
        rng = self._rng
        if self._contacts_before_sweep is not None:
            self._sweep_share = SWEEP_SHARE if self.contacts > self._contacts_before_sweep else self._sweep_share / 2
        bodies = [self._things(piece) for piece in pieces(view.visible, MIN_CELLS)]
        strays = [
            body.mean() for body in bodies if self._edges_at(body).any() or self._edges_at(body.mean(), STRAY_M).any()
        ]
        spot = self._behind(view, rng.choice(strays)) if strays and rng.random() < self._sweep_share else None
        self._is_sweeping = spot is not None
        self._moves_left, self._contacts_before_sweep = (0, None) if spot is None else (SWEEP_MOVES, self.contacts)
        return self._beside(view) if spot is None else spot

    def _beside(self, view: View) -> complex | None:
        """One of the explorer's landings, and if it can be, one whose first push will be allowed."""
        for _ in range(LANDING_DRAWS):
            spot = super()._land(view)
            if spot is None or not self._loses_something(view, spot, cmath.rect(NEARBY_M, self._heading_rad)):
                break
        return spot

    def _behind(self, view: View, centre: complex) -> complex | None:
        """The free spot from which a push through `centre` leads most nearly to the middle."""
        spots = centre - _WAYS * _BACK_M
        inward = np.cos(np.angle(_WAYS) - cmath.phase(self._middle - centre))
        # Chance varies the approach, so that a sweep that failed is not repeated as it was.
        merit = inward + self._rng.normal(0, 0.15, _WAYS.shape) - 8 * _BACK_M
        merit[~self._can_land(view, spots) | (inward < 0)] = -np.inf
        way, back = np.unravel_index(merit.argmax(), merit.shape)
        self._heading_rad = cmath.phase(_WAYS[way, 0])
        return complex(spots[way, back]) if np.isfinite(merit[way, back]) else None

    def _push(self, view: View, tip: complex) -> complex | None:
        step = self._sweep(view, tip) if self._is_sweeping else super()._push(view, tip)
        if step is None or not self._loses_something(view, tip, step):
            return step
        self._refusals = self._refusals + 1 if self.contacts == self._contacts_at_refusal else 1
        self._contacts_at_refusal = self.contacts
        towards_middle = ((self._middle - tip) / step).real > 0.8 * abs((self._middle - tip) / step)
        return step if self._refusals > MAX_REFUSALS and towards_middle else None

    def _sweep(self, view: View, tip: complex) -> complex | None:
        things = self._things_near(view, tip, FOLLOW_M)
        ahead = things[((things - tip) * cmath.rect(1, -self._heading_rad)).real > 0]
        if not len(ahead) or not self._edges_at(centre := ahead.mean(), HOME_M).any():
            self._is_sweeping = False
            return super()._push(view, tip)
        # An object slips away from the side on which it is pushed, so the tool aims at its outer side.
        aim_rad = cmath.phase(centre - tip)
        off_rad = cmath.phase((self._middle - centre) / (centre - tip))
        self._heading_rad = aim_rad - 0.4 * np.clip(off_rad, -1, 1) + self._rng.normal(0, 0.1)
        return self._safe_step(tip, self._rig.limits.step_m * self._rng.uniform(0.6, 1.0))

    def _loses_something(self, view: View, tip: complex, step: complex) -> bool:
        """Whether a step would push outward on something that is at an edge, or on a heap that reaches one."""
        for heap in pieces(grow(view.visible, HEAP_CELLS), MIN_CELLS):
            things = self._things(heap & view.visible)
            touched = things[abs(things - tip - step / 2) < abs(step) / 2 + self._rig.tool.radius_m + 0.008]
            if len(touched):
                # It goes somewhere between the way of the step and the way from the tool to where that touches.
                along, away = np.cos(np.angle([step, touched.mean() - tip])[:, None] - np.angle(_SIDES))
                if (self._edges_at(things) & (np.maximum(along, (along + away) / 2) > 0.05)).any():
                    return True
        return False

    def _edges_at(self, points: Array, margin_m: float = 0.0) -> Array:
        """For each of `_SIDES`, whether any of the points is within a margin of that edge."""
        return (np.reshape(points, (-1, 1)) / _SIDES).real.max(0) > self._edges_m - margin_m * self._scale
