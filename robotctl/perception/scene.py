"""Scene memory: the objects on the table, followed from frame to frame, through what the arm hides."""

import functools
import itertools
from collections import deque
from collections.abc import Iterable, Mapping

import cv2
import numpy as np

from robotctl.arrays import Array, as_complex, norm
from robotctl.perception.body import Body
from robotctl.perception.calibration import Calibration
from robotctl.perception.colour import resembles, thin_out
from robotctl.perception.detour import is_parked, landing_map
from robotctl.perception.images import differs, distance_to, grow, pieces
from robotctl.perception.landing import LandingMap
from robotctl.perception.mark import Mark
from robotctl.perception.registration import Registration
from robotctl.perception.relief import Relief
from robotctl.perception.segmentation import MIN_CELLS, find_objects
from robotctl.perception.topview import box_around, top_view
from robotctl.robot.messages import Observation
from robotctl.robot.rig import is_lowered

MAX_BODIES = 32
RENEW_MISFIT_M = 0.003
SOLID_MISMATCH = 0.03
CLAIMS, CLAIM_REACH_M = 64, 0.03
SHARE_CELLS = 20
"""How far from where a body is expected it may take in cells."""
CLICK_SLACK_M = 0.003
# Motions to try: shares of the tool's move along it and across it, and turns.
_TRIES = np.array(list(itertools.product((0, 0.33, 0.66, 1), (-0.25, 0, 0.25), np.linspace(-0.5, 0.5, 7))))
_ALONG = np.linspace(0, 1, 4)[:, None]


class Scene:
    """The history that predictors and controllers work from. It reads frames and tool positions only."""

    def __init__(self, calibration: Calibration, observation: Observation, thorough: bool = False) -> None:
        """`thorough` measures the motion of every body that is no prism as closely as a marked one's."""
        self.calibration, self.top, self._thorough = calibration, top_view(calibration), thorough
        self.observations = deque([observation], maxlen=4)
        self.view = self.top.see(observation)
        self.bodies: list[Body] = []
        self._newcomers: list[Body] = []
        self.unseen = self.view.hidden
        """Top-view cells that the arm has hidden in every frame so far."""
        self._add_bodies(self.view.visible)

    @property
    def tip_table(self) -> Array:
        return self.observations[-1].arm.tip_table

    @property
    def tool_is_lowered(self) -> bool:
        return is_lowered(self.calibration.workspace, self.calibration.tool, self.tip_table)

    @property
    def arm_is_parked(self) -> bool:
        return is_parked(self.top, self.view, self.tip_table)

    @property
    def arm_is_in_the_way(self) -> bool:
        """Whether lifting away would show more of the workspace."""
        over_flat = self.calibration.workspace.overhang(self.top.cells_plane[self.view.hidden > 0]) < 0.01
        return not self.arm_is_parked and bool(over_flat.any())

    @property
    def things(self) -> Array:
        """Top-view cells where an object is seen or remembered."""
        return self.view.visible | self._union(body.mask for body in self.bodies)

    def object_pixels(self) -> list[tuple[int, int]]:
        """For each body, the pixel (u, v) that is deepest inside it."""
        cells = [np.unravel_index(body.distance.argmin(), self.top.shape) for body in self.bodies]
        pixels = [self.top.to_pixels(self.top.cells_plane[cell]) for cell in cells]
        return sorted((round(u), round(v)) for u, v in pixels)

    def body_at(self, point_plane: Array) -> Body | None:
        gaps_m = [float(self.top.sample(body.distance, point_plane)) for body in self.bodies]
        return self.bodies[int(np.argmin(gaps_m))] if gaps_m and min(gaps_m) < CLICK_SLACK_M else None

    def mark(self, body: Body, point_plane: Array) -> Mark:
        """Follow a point of a body from now on."""
        return body.mark(self.view, point_plane)

    def landing_map(self, avoid_table: Iterable[Array] = ()) -> LandingMap:
        return landing_map(self.top, self.things, self.unseen, self.tip_table, avoid_table)

    def update(self, observation: Observation, expected: Mapping[Body, Array] | None = None) -> None:
        """Take in the next frame. `expected` holds a model's guess at each body's `motion`."""
        before, start, was_lowered = self.view, self.tip_table, self.tool_is_lowered
        self.observations.append(observation)
        self.view = view = self.top.see(observation)
        self.unseen = self.unseen & view.hidden
        changed = differs(view.rgb, before.rgb, 1.5 * self.calibration.threshold) & ~(view.hidden | before.hidden)
        uncovered = before.hidden & ~view.hidden
        slid = norm(self.tip_table[:2] - start[:2]) < 0.03 and was_lowered and self.tool_is_lowered
        path = start[:2] + _ALONG * (self.tip_table - start)[:2] if slid else self.tip_table[None, :2]

        registration, stirred = Registration(self.top, view), []
        for body in self.bodies:
            body.fit, body.motion, body.upset = None, np.zeros(3), 0.0
            unsure = body.lost or body.hidden_share > 0.3 or body.template.hidden_share > 0
            moved = cv2.countNonZero(changed & body.mask) > 3
            moved = moved or (body.hidden_share > 0.3 and self.top.sample(body.distance, path).min() < 0.012)
            if moved or (unsure and cv2.countNonZero(uncovered & grow(body.mask, 2))) or body.lost:
                self._follow(body, registration, path[-1] - path[0], (expected or {}).get(body))
                stirred.append(body)
            else:
                body.hidden_share = cv2.countNonZero(body.mask & view.hidden) / cv2.countNonZero(body.mask)
        earlier = {body: (body.mask, body.template) for body in stirred}
        self._share_out(stirred, registration)
        for body, (mask, template) in earlier.items():
            if self._thorough and not body.relief and (body.mismatch > SOLID_MISMATCH or body.template is not template):
                body.relief = Relief(self.top, before, mask)
            body.measure(view, (expected or {}).get(body))

    def _follow(self, body: Body, registration: Registration, push: Array, guess: Array | None) -> None:
        shifts = _TRIES[:, :1] * push + _TRIES[:, 1:2] * (-push[1], push[0])
        guess = np.zeros(3) if guess is None else guess
        starts = body.poses_after(np.vstack([guess, np.c_[shifts, _TRIES[:, 2]]]))
        body.accept(registration.fit(body.template, self._claims(body), starts, starts[0], body.height_sigma_m))

    def _claims(self, body: Body) -> Array:
        """Points in view near where the body was, of its colours, and not where another body was."""
        box = box_around(body.mask, round(CLAIM_REACH_M / self.top.cell_m) + 4)
        others = self._union(other.mask for other in self.bodies if other is not body and not other.lost)
        near = cv2.erode(self.view.visible[box], None) & ~grow(others[box], 3)
        near &= (body.distance[box] < CLAIM_REACH_M).view(np.uint8)
        if (cells := cv2.findNonZero(near)) is None:
            return np.empty(0, complex)
        columns, rows = (thin_out(cells.reshape(-1, 2), CLAIMS) + (box[1].start, box[0].start)).T
        own = resembles(self.view.colour[rows, columns], body.template.palette)
        return as_complex(self.top.cells_plane[rows, columns][own])

    def _union(self, masks: Iterable[Array]) -> Array:
        return functools.reduce(np.bitwise_or, masks, np.zeros(self.top.shape, np.uint8))

    def _share_out(self, stirred: list[Body], registration: Registration) -> None:
        """Give each visible cell to the body that explains it, and make new bodies of the rest."""
        view = self.view
        drawn = {body: body.template.draw(body.pose) for body in stirred}
        for body in stirred:
            # A lost object that was seen somewhere else has since been taken for a new one.
            known = (drawn.get(b, b.mask) for b in self.bodies if not b.lost and b not in self._newcomers)
            if body.lost and self._search(body, registration, view.visible & ~grow(self._union(known), 2)):
                drawn[body] = body.template.draw(body.pose)
                for double in [b for b in self._newcomers if b is not body and _mostly_in(b.mask, drawn[body])]:
                    self._forget(double)
        drawn = {body: mask for body, mask in drawn.items() if body in self.bodies}
        still = self._union(body.mask for body in self.bodies if body not in drawn)
        for body, mask in drawn.items():
            rivals = self._union([still, *(theirs for other, theirs in drawn.items() if other is not body)])
            if (own := self._own_cells(body, mask, rivals)) is not None:
                body.reshape(own, mask, view)
                self._renew_if_stale(body)
            elif body.marks:
                body.lost = True
            else:
                self._forget(body)
        self._absorb_fragments(list(drawn))
        self._newcomers += self._add_bodies(view.visible & ~grow(self._union(body.mask for body in self.bodies), 2))

    def _own_cells(self, body: Body, drawn: Array, rivals: Array) -> Array | None:
        """The piece of the view that is nearer to where a body is expected than to any rival, if there is one."""
        box = box_around(drawn, 2 * SHARE_CELLS)
        visible, expected = self.view.visible[box], drawn[box]
        own = expected & (self.view.hidden[box] | visible)
        if (rest := visible & ~expected & ~rivals[box]).any():
            gap = distance_to(expected)
            rest *= gap < SHARE_CELLS
            if rivals[box].any():
                rest *= gap <= distance_to(rivals[box])
            # Past the outline, as after a tumble, only the body's own colours are taken in.
            if (beyond := (rest > 0) & (gap > 2)).any():
                rest[beyond] = 255 * resembles(self.view.colour[box][beyond], body.template.palette)
            own |= rest
        for part in pieces(own, MIN_CELLS // 2):
            if cv2.countNonZero(part & expected):
                whole = np.zeros_like(drawn)
                whole[box] = part
                return whole
        return None

    def _absorb_fragments(self, stirred: list[Body]) -> None:
        """A part that came into view by itself, and now adjoins a body of its colours, is a part of that body."""
        for part in [body for body in self._newcomers if not body.marks]:
            for body in stirred:
                if body is part or body.lost or body not in self.bodies or (body.distance[part.mask > 0].min() > 0.003):
                    continue
                is_smaller = cv2.countNonZero(part.mask) <= cv2.countNonZero(body.mask)
                if is_smaller and resembles(part.template.palette, body.template.palette).mean() > 0.7:
                    self._forget(part)
                    body.annex(part.mask, self.view)
                    break

    def _forget(self, body: Body) -> None:
        self.bodies.remove(body)
        self._newcomers = [other for other in self._newcomers if other is not body]

    def _search(self, body: Body, registration: Registration, spare: Array) -> bool:
        """Look for a lost body, at any angle, in the patches that nothing else explains."""
        centres = [self.top.cells_plane[piece > 0].mean(0) for piece in pieces(spare, MIN_CELLS)[:4]]
        if not centres or body.fit is None:
            return False
        fit = registration.search(body.template, centres, body.pose, body.height_sigma_m)
        if fit.match < 0.7 or fit.cost > body.fit.cost:
            return False
        earlier = body.motion
        body.accept(fit)
        body.motion = body.motion + earlier
        chord = 2 * np.sin(registration.rival_turn_rad(body.template, fit) / 2) if body.marks else 0
        for mark in body.marks:
            mark.spin_doubt_m += float(chord * norm(mark.point_plane - body.centre_plane))
        return True

    def _renew_if_stale(self, body: Body) -> None:
        assert body.fit is not None
        stale = body.fit.misfit_m > RENEW_MISFIT_M or body.fit.match < 0.7
        clearer = body.hidden_share < body.template.hidden_share - 0.02
        if (clearer or (stale and body.hidden_share < 0.3)) and not (body.lost and body.marks):
            body.renew(self.view)

    def _add_bodies(self, mask: Array) -> list[Body]:
        found = find_objects(mask, self.view.colour) if cv2.countNonZero(mask) >= MIN_CELLS else []
        added = [Body(self.top, self.view, part) for part in found[: MAX_BODIES - len(self.bodies)]]
        self.bodies += added
        return added


def _mostly_in(mask: Array, other: Array) -> bool:
    return 2 * cv2.countNonZero(mask & other) > cv2.countNonZero(mask)
