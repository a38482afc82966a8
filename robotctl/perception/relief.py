"""An object's solid shape and its exact motion, worked out from how it looks as it turns."""

import cmath
import math
import statistics
from collections import deque

import numpy as np

from robotctl.arrays import Array, as_complex
from robotctl.perception.images import distance_to
from robotctl.perception.keyframe import Alignment, Heights, Keyframe, Placing
from robotctl.perception.sketch import Sketch
from robotctl.perception.topview import PLANE_Z_M, TopView, View

KEYFRAMES_APART_RAD = 0.35
MAX_KEYFRAMES = 24
POOR_MISFIT = 0.045
"""This much above the usual, the object may have spun farther than was looked for."""
CHANGED_MISFIT = 0.09
"""This much above the usual, the object no longer looks like its keyframe, as after a tumble."""
HEIGHTS_M = np.arange(-0.03, 0.1, 0.002)
"""Those that a point may have. The common level is uncertain, so they start below the table."""
HEIGHT_SIGMA_M = 0.006
_NEAR_TURNS_RAD, _FAR_TURNS_RAD = np.linspace(-0.6, 0.6, 13), np.r_[0.7:2.2:0.12, -2.2:-0.7:0.12]

KnownCosts = dict[tuple[Keyframe, int, bool], Array]


class Relief:
    """The object's frame is the table's, as the object lay when this was made. Points are complex numbers."""

    def __init__(self, top: TopView, view: View, mask: Array) -> None:
        self._top, self.placing = top, Placing()
        self._sketch = Sketch(top, view, mask)
        self._keyframes = [Keyframe(top, self._sketch, self.placing)]
        self._outdated: set[Keyframe] = set()
        self._misfits = deque([0.03] * 2, maxlen=16)
        self.surprise = 0.0
        """By how much the latest view matched worse than is usual for this object and camera."""

    @property
    def is_flat(self) -> bool:
        return self._keyframes[0].unevenness_m < 0.012

    def follow(self, view: View, mask: Array, guesses: list[Array], turn_rad: float, turn_sigma_rad: float) -> Array:
        """Find the object in a new view, near some guesses at its motion and with a belief about its turn.

        A motion is the shift of the earlier outline's centre, taken at the height of the plane, and the turn.
        """
        before, sketch = self.placing, Sketch(self._top, view, mask, self._sketch.axis)
        likely_rad = statistics.fmean(guess[2] for guess in guesses)

        def distance(key: Keyframe) -> float:
            turned_rad = math.remainder(key.placing.turn_rad - before.turn_rad - likely_rad, math.tau)
            return abs(turned_rad) + key.sketch.hidden_share + 0.3 * (key in self._outdated)

        key = min(self._keyframes, key=distance)
        so_far, centre = before.after(key.placing.inverse()), np.array(self._sketch.centre)
        middle = complex(self._top.locate(centre, key.height_quantile_m(0.5)))

        def starts(shifts: list[complex], turns_rad: Array) -> list[Placing]:
            spins = [(turn, middle * (1 - cmath.exp(1j * turn))) for turn in (likely_rad + turns_rad).tolist()]
            return [Placing(turn, shift + offset).after(so_far) for shift in shifts for turn, offset in spins]

        drift = sketch.centre - self._sketch.centre
        near = starts([drift, *(complex(as_complex(guess)) for guess in guesses)], _NEAR_TURNS_RAD)
        found = key.align(sketch, near, so_far.turn_rad + turn_rad, turn_sigma_rad)
        usual = statistics.median(self._misfits)
        if found.misfit > usual + POOR_MISFIT and sketch.hidden_share < 0.4 and turn_sigma_rad > 0.1:
            other = key.align(sketch, starts([drift], _FAR_TURNS_RAD), so_far.turn_rad, 2.0)
            found = other if other.cost < 0.72 * found.cost else found
        self.placing, self._sketch = found.placing.after(key.placing), sketch
        self.surprise = found.misfit - usual
        self._misfits.append(found.misfit)
        self._remember(key, found)
        step = self.placing.after(before.inverse())
        shift = step(self._top.locate(centre, PLANE_Z_M)) - centre
        return np.array([shift.real, shift.imag, step.turn_rad])

    def leap(self, view: View, mask: Array, turn_rad: float, start_plane: Array, end_plane: Array) -> None:
        """Take on trust how far the object has turned in all, and where a point of its top was at first and is now."""
        key = self._keyframes[0]
        top_m = key.height_quantile_m(0.7)
        start, end = (complex(self._top.locate(as_complex(point), top_m)) for point in (start_plane, end_plane))
        self.placing = Placing(turn_rad, end - start * np.exp(1j * turn_rad))
        self._sketch, self.surprise = Sketch(self._top, view, mask, self._sketch.axis), 0.0
        known = Heights(np.array([self._sketch.centre]), np.array([top_m]), np.array([0.001]))
        self._add(Keyframe(self._top, self._sketch, self.placing, known))

    def _remember(self, key: Keyframe, found: Alignment) -> None:
        sketch, changed = self._sketch, self.surprise > CHANGED_MISFIT
        if changed:
            self._outdated.update(self._keyframes)
        else:
            self._outdated.discard(key)
            key.learn(found)
        apart_rad = abs(math.remainder(found.placing.turn_rad, math.tau))
        novelty = apart_rad + key.sketch.hidden_share - sketch.hidden_share
        if (changed or novelty > KEYFRAMES_APART_RAD) and sketch.hidden_share < 0.5:
            self._add(Keyframe(self._top, sketch, self.placing, key.heights_after(found)))

    def _add(self, key: Keyframe) -> None:
        self._keyframes.append(key)
        if len(self._keyframes) > MAX_KEYFRAMES:
            self._outdated.discard(self._keyframes.pop(MAX_KEYFRAMES // 2))

    def ray(self, point_plane: Array) -> Array:
        """The points of the object's frame, one at each of `HEIGHTS_M`, that now appear at a place."""
        return self.placing.inverse()(self._top.locate(as_complex(point_plane), HEIGHTS_M))

    def appear(self, points: Array, heights_m: Array, placing: Placing | None = None) -> Array:
        return self._top.appear((placing or self.placing)(points), heights_m)

    def strays(self, ray: Array) -> Array:
        """A cost for each point of a ray that is now outside the outline."""
        sketch = self._sketch
        cells = sketch.sample(distance_to((sketch.own > 0) | ~sketch.clear), self.appear(ray, HEIGHTS_M)[None])[0]
        return np.log1p(cells * cells)

    def surface_costs(self, ray: Array, turn_rad: float, known: KnownCosts) -> Array:
        """For each point of a ray that was seen at this turn, how badly it fits the keyframes' surfaces.

        `known` keeps the ray's costs between calls, since few keyframes change.
        """
        own = min(self._keyframes, key=lambda key: abs(key.placing.turn_rad - turn_rad))
        earlier = known.copy()
        known.clear()
        for key in self._keyframes:
            state = key, key.lessons, key is own
            known[state] = earlier[state] if state in earlier else self._surface_cost(ray, turn_rad, key, key is own)
        return np.sum(list(known.values()), axis=0)

    def _surface_cost(self, ray: Array, turn_rad: float, key: Keyframe, is_own: bool) -> Array:
        places = self.appear(ray, HEIGHTS_M, key.placing)[None]
        above_m = HEIGHTS_M - key.sketch.sample(key.surface_m, places)[0]
        misfit = np.log1p((above_m / HEIGHT_SIGMA_M) ** 2)
        if is_own:
            return misfit
        # Below the surface, the point may only have gone behind another part.
        misfit = np.where(above_m > 0, misfit, np.minimum(misfit, 1))
        misfit[key.sketch.sample(key.sketch.mask, places)[0] < 128] = 2.5
        return misfit * 2 * math.exp(-(((key.placing.turn_rad - turn_rad) / 1.2) ** 2))
