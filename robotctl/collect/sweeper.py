"""Play that keeps objects in reach on a table that nobody resets."""

import cmath

import numpy as np

from robotctl.arrays import Array, as_xy
from robotctl.collect.explorer import Explorer
from robotctl.perception.images import pieces
from robotctl.perception.topview import View

STRAY_M, HOME_M = 0.05, 0.1
"""An object whose middle is this near the edge is swept until it is this far in, on a table 32 cm wide or more."""
SWEEP_SHARE = 0.7
"""The share of landings that go to a stray. The rest play on, so that one that is stuck cannot take the night."""
SWEEP_MOVES = 8
MIN_CELLS = 10
FOLLOW_M = 0.06
_WAYS = np.exp(2j * np.pi * np.arange(24) / 24)[:, None]
_BACK_M = np.arange(0.015, 0.085, 0.005)


class Sweeper(Explorer):
    """An explorer that gets behind what lies at the rim or in a corner, and pushes it back towards the middle."""

    _is_sweeping = False

    def _land(self, view: View) -> complex | None:
        rng = self._rng
        centres = [self._things(piece).mean() for piece in pieces(view.visible, MIN_CELLS)]
        strays = [centre for centre in centres if not self._is_inside(centre, STRAY_M)]
        if strays and rng.random() < SWEEP_SHARE and (spot := self._behind(view, rng.choice(strays))) is not None:
            self._is_sweeping, self._moves_left = True, SWEEP_MOVES
            return spot
        self._is_sweeping = False
        return super()._land(view)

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
        if not self._is_sweeping:
            return super()._push(view, tip)
        things = self._things_near(view, tip, FOLLOW_M)
        ahead = things[((things - tip) * cmath.rect(1, -self._heading_rad)).real > 0]
        if not len(ahead) or self._is_inside(centre := ahead.mean(), HOME_M):
            self._is_sweeping = False
            return super()._push(view, tip)
        # An object slips away from the side on which it is pushed, so the tool aims at its outer side.
        aim_rad = cmath.phase(centre - tip)
        off_rad = cmath.phase((self._middle - centre) / (centre - tip))
        self._heading_rad = aim_rad - 0.4 * np.clip(off_rad, -1, 1) + self._rng.normal(0, 0.1)
        return self._safe_step(tip, self._rig.limits.step_m * self._rng.uniform(0.6, 1.0))

    @property
    def _middle(self) -> complex:
        return complex(*np.mean(self._rig.workspace.bounds(), axis=0))

    def _is_inside(self, point: Array | complex, margin_m: float) -> bool:
        low, high = self._rig.workspace.bounds()
        scale = min(float((high - low).min()) / 0.32, 1.0)
        return bool(self._rig.workspace.overhang(as_xy(np.asarray(point))) < -margin_m * scale)
