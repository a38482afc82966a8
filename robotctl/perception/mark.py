"""Points fixed to objects. A click gives only a ray, and the point's height on it becomes known as the object turns."""

from typing import TYPE_CHECKING, Protocol

import numpy as np

from robotctl.arrays import Array, as_xy
from robotctl.perception.relief import HEIGHTS_M, KnownCosts, Relief

if TYPE_CHECKING:
    from robotctl.perception.body import Body

OUTLINES_WORTH = 3.0
"""What all the outlines together count for, beside one keyframe's surface."""


class Spot(Protocol):
    """A point on a body, as predictors need it."""

    @property
    def body(self) -> Body: ...

    @property
    def point_plane(self) -> Array: ...

    @property
    def height_m(self) -> float: ...


class Mark:
    def __init__(self, body: Body, relief: Relief, point_plane: Array) -> None:
        self.body, self._relief = body, relief
        self.ray, self._turn_rad = relief.ray(point_plane), relief.placing.turn_rad
        self.may_have_tumbled, self.spin_doubt_m = False, 0.0
        self.nudge_plane = np.zeros(2)
        self.partners: list[tuple[Mark, Array]] = []
        """Other marks, each with the likelihood of every pair of heights, this mark's first."""
        self._strays, self._views = np.zeros(len(HEIGHTS_M)), 0
        self._known_costs: KnownCosts = {}
        self.review()
        self.settle()

    @property
    def point_plane(self) -> Array:
        return self._place_plane + self.nudge_plane

    @property
    def doubt_m(self) -> float:
        """How far off the point may be, through motion that could not be followed: a tumble, or an unseen spin."""
        return self.spin_doubt_m + 2 * self.body.template.radius_m * self.may_have_tumbled

    def review(self) -> None:
        """Take in the relief's latest view."""
        self._strays, self._views = self._strays + self._relief.strays(self.ray), self._views + 1
        costs = self._relief.surface_costs(self.ray, self._turn_rad, self._known_costs)
        costs += OUTLINES_WORTH * self._strays / max(self._views, 10)
        self._likelihood = np.exp((costs.min() - costs) / 2)

    def settle(self) -> None:
        """Work out where the point is, once all of the body's marks have been reviewed."""
        belief = self._likelihood ** (1 if self.partners else 2)
        for other, likelihood in self.partners:
            belief = belief * (likelihood @ other._likelihood)
        belief = belief / belief.sum()
        places = self._relief.appear(self.ray, HEIGHTS_M)
        self.height_m, self._place_plane = float(belief @ HEIGHTS_M), as_xy(belief @ places)
