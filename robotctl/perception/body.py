"""One object as the tracker remembers it."""

import math
from dataclasses import replace

import cv2
import numpy as np

from robotctl.arrays import Array, as_complex, as_xy, norm
from robotctl.perception.colour import thin_out
from robotctl.perception.images import grow
from robotctl.perception.mark import Mark
from robotctl.perception.registration import Fit
from robotctl.perception.relief import Relief
from robotctl.perception.template import Template
from robotctl.perception.topview import TopView, View, box_around

HEIGHT_SIGMA_M = 0.006
MIN_MATCH = 0.5
MAX_UPSET, MAX_SURPRISE, MAX_NUDGE_M = 0.3, 0.08, 0.008
"""Past any of these, the object has probably tumbled."""
PRISM_MISMATCH, LEAP_RAD = 0.1, 0.8
TURN_SIGMA_RAD, SURE_TURN_SIGMA_RAD = 0.25, 0.03
UNSEEN_SPIN = 0.2
"""How far a point may stray by an unseen spin, for each metre pushed and radius from the centre."""


class Body:
    """A prism finds it among the others and fills in what is hidden. A relief, if it has one, measures its motion."""

    def __init__(self, top: TopView, view: View, mask: Array) -> None:
        self._top = top
        self.template = Template(top, view, mask)
        self.pose = np.array([0, 0, 0, self.template.height_m])
        self.height_sigma_m = HEIGHT_SIGMA_M
        self.fit: Fit | None = None
        """The latest registration. None if the latest frame showed nothing new."""
        self.motion = np.zeros(3)
        """Between the last two frames: the shift of the earlier `centre_plane`, and the turn."""
        self.mismatch = 0.0
        """The share of the body's area in which its outline and its template disagree."""
        self.upset = 0.0
        """How much `mismatch` grew in the latest frame. An object that tumbles has much of it."""
        self.lost = False
        self.marks: list[Mark] = []
        self.relief: Relief | None = None
        self._unmeasured = np.zeros(3)
        """The motion since the relief last saw it."""
        self._marked_pose: Array | None = None
        """The prism's pose when the relief was made, for as long as that template lasts."""
        self._set_mask(mask, view)

    @property
    def is_in_plain_view(self) -> bool:
        return not self.lost and self.hidden_share < 0.45

    @property
    def turn_seen(self) -> bool:
        return self.fit is None or self.fit.turn_seen

    @property
    def slip_m(self) -> float:
        """How far its points may have gone in the latest frame besides `motion`, by tumbling."""
        surprise = self.relief.surprise if self.relief and self.fit else 0.0
        return 3 * self.template.radius_m * min(max(self.upset - 0.1, 3 * surprise - 0.15, 0), 0.4)

    def mark(self, view: View, point_plane: Array) -> Mark:
        if self.relief is None:
            self.relief, self._marked_pose = Relief(self._top, view, self.mask), self.pose
        self.marks.append(Mark(self, self.relief, point_plane))
        return self.marks[-1]

    def reshape(self, mask: Array, drawn: Array, view: View) -> None:
        """Take on the outline in view, given the one that the template led us to expect."""
        self._set_mask(mask, view)
        box = box_around(mask | drawn, 1)
        mask, drawn = mask[box], drawn[box]
        disagreeing = cv2.countNonZero((mask & ~grow(drawn, 1)) | (drawn & ~grow(mask, 1)))
        mismatch = disagreeing / cv2.countNonZero(mask)
        self.mismatch, self.upset = mismatch, max(mismatch - self.mismatch, 0.0)

    def measure(self, view: View, expected: Array | None) -> None:
        """Let the relief correct `motion`, and carry the marks along. `expected` is a model's guess at it."""
        if self.relief is None or self.fit is None:
            return
        self._unmeasured += self.motion
        if self.lost and self.marks:
            return
        self.motion, self._unmeasured = self._consult(self.relief, view, expected), np.zeros(3)
        for mark in self.marks:
            mark.review()
        for mark in self.marks:
            mark.nudge_plane = np.zeros(2)
            mark.settle()
            self._check(mark)

    @property
    def _is_prism(self) -> bool:
        """Whether the prism that it was marked as still explains it, so that it cannot have tumbled."""
        is_flat = self._marked_pose is not None and self.relief is not None and self.relief.is_flat
        return is_flat and self.mismatch < PRISM_MISMATCH

    def _consult(self, relief: Relief, view: View, expected: Array | None) -> Array:
        guesses = [self._unmeasured] if expected is None else [self._unmeasured, expected]
        turn_rad, sigma_rad = guesses[-1][2], TURN_SIGMA_RAD if self.turn_seen else SURE_TURN_SIGMA_RAD
        if self._is_prism and self._marked_pose is not None:  # A prism does not drift, and is known at any angle.
            total_rad = self.pose[2] - self._marked_pose[2]
            turn_rad, sigma_rad = total_rad - relief.placing.turn_rad, SURE_TURN_SIGMA_RAD
            if abs(turn_rad) > LEAP_RAD or abs(turn_rad - self._unmeasured[2]) > LEAP_RAD / 4:
                middle, poses = as_xy(np.array(self.template.pivot)), (self._marked_pose, self.pose)
                start, end = (self.template.point_at(middle, np.append(pose[:3], self.pose[3])) for pose in poses)
                relief.leap(view, self.mask, total_rad, start, end)
                return self._unmeasured
        return relief.follow(view, self.mask, guesses, turn_rad, sigma_rad)

    def _check(self, mark: Mark) -> None:
        assert self.relief is not None
        if not self.turn_seen:
            share = min(float(norm(mark.point_plane - self.centre_plane)) / self.template.radius_m, 1.5)
            mark.spin_doubt_m = math.hypot(mark.spin_doubt_m, UNSEEN_SPIN * share * norm(self.motion))
        # Wherever a point of the object is, it appears inside the object's outline.
        if self._top.sample(self.distance, mark.point_plane) > 0:
            offsets = self._top.cells_plane[self.mask > 0] - mark.point_plane
            mark.nudge_plane = offsets[norm(offsets).argmin()]
        if self._is_prism:
            mark.may_have_tumbled = False
        elif self.upset > MAX_UPSET or self.relief.surprise > MAX_SURPRISE or norm(mark.nudge_plane) > MAX_NUDGE_M:
            mark.may_have_tumbled = True

    def _set_mask(self, mask: Array, view: View) -> None:
        """`mask` is all of the object, hidden parts included."""
        rows, columns = box = box_around(mask, 0)
        moments = cv2.moments(mask[box], binaryImage=True)
        area = moments["m00"]
        self.mask = mask
        self.centre_plane = self._top.to_plane(
            np.array([moments["m10"], moments["m01"]]) / area + (columns.start, rows.start)
        )
        spread = [[moments["mu20"], moments["mu11"]], [moments["mu11"], moments["mu02"]]]
        self.spread_m2 = np.array(spread) / area * self._top.cell_m**2
        self.hidden_share = cv2.countNonZero(mask[box] & view.hidden[box]) / area
        self._distance: Array | None = None

    @property
    def distance(self) -> Array:
        """Signed metres to the outline, over the top view."""
        if self._distance is None:
            self._distance = self._top.signed_distance(self.mask)
        return self._distance

    def edge_plane(self, count: int) -> Array:
        """Points (count, 2) spread along the outline."""
        contours = cv2.findContours(self.mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)[0]
        return self._top.to_plane(thin_out(np.vstack(contours)[:, 0], count))

    def poses_after(self, motions: Array) -> Array:
        """The poses (..., 4) that motions (..., 3) would lead to."""
        centre = as_complex(self.centre_plane)
        arm = self.template.pivot + as_complex(self.pose) - centre
        shift = centre + as_complex(motions) + arm * np.exp(1j * motions[..., 2]) - self.template.pivot
        turn = self.pose[2] + motions[..., 2]
        return np.stack([shift.real, shift.imag, turn, np.full_like(turn, self.pose[3])], -1)

    def accept(self, fit: Fit) -> None:
        if fit.match < MIN_MATCH:  # A failed match says nothing about the height.
            fit = replace(fit, pose=np.append(fit.pose[:3], self.pose[3]), height_sigma_m=self.height_sigma_m)
        turn = fit.pose[2] - self.pose[2]
        shift = as_complex(fit.pose - self.poses_after(np.array([0, 0, turn])))
        # A new idea of the height moves the pivot's image, though not the object.
        lift = 0.5 * (fit.pose[3] - self.pose[3]) * complex(*self.template.lean) * (1 - np.exp(1j * self.pose[2]))
        shift += lift
        self.motion = np.array([shift.real, shift.imag, turn])
        self.fit, self.pose, self.height_sigma_m = fit, fit.pose, fit.height_sigma_m
        self.lost = fit.match < MIN_MATCH

    def annex(self, mask: Array, view: View) -> None:
        self._set_mask(self.mask | mask, view)
        self.renew(view)

    def renew(self, view: View) -> None:
        """Take a new template, because the object has tumbled or more of it has come into view."""
        self.mismatch, self._marked_pose = 0.0, None
        self.template = Template(self._top, view, self.mask, float(self.pose[3]))
        self.pose = np.array([0, 0, 0, self.pose[3]])
        self.height_sigma_m = HEIGHT_SIGMA_M
