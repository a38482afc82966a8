"""Pushing as a choice among a few actions, each described in its own frame.

An action's frame has its origin where the tool starts or lands, and +x along the slide or towards the object. The
table looks the same from all of them, so what is learned of one action holds in every place and direction. Neither the
actions nor their descriptions depend on the goal, so a step can be replayed with another. Points are complex, x + iy.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from robotctl.arrays import Array, as_complex, as_xy, heading
from robotctl.control.goals import Group
from robotctl.control.setbacks import Setbacks
from robotctl.perception.body import Body
from robotctl.perception.scene import Scene
from robotctl.robot.messages import Command, Move, Outcome, Travel
from robotctl.robot.rig import Rig

ENVIRONMENT = "robotctl/Push-v0"
SLIDE_RAD = np.repeat([0, -0.3, 0.3, -0.65, 0.65, -1.15, 1.15], 3)
"""From straight at the object's centre."""
SLIDE_SHARES = np.tile([1, 0.5, 0.2], 7)
"""Of the rig's longest step."""
SLIDES, LANDINGS = len(SLIDE_RAD), 16
CHOICES = SLIDES + LANDINGS
COLUMNS, LIMIT = 30, 5.0
"""How many numbers describe an action, and how large each may be."""
MAX_GAP_M = 0.025
"""The tool slides only from this near the object."""
NEIGHBOUR_M = 0.02
"""No slide may take the centre of the object, or of one this near to it or to the tool, off the flat area."""

_LANDS = np.arange(CHOICES) >= SLIDES
_SECTORS_RAD = 2 * np.pi / LANDINGS * np.arange(LANDINGS)
_OUTLINE_M = np.array([x + 1j * y for x in (0, 0.012, 0.025) for y in (-0.012, 0, 0.012)])
_FRONT = np.array([1.8, 1.3 + 1.3j, 1.3 - 1.3j, 3])
"""In radii from the object's centre: where it would meet another."""


class Repertoire:
    """Offers the actions that are safe, and turns the chosen one into a command. Use one for each push."""

    def __init__(self, rig: Rig) -> None:
        self._rig, self._setbacks, self._has_landed = rig, Setbacks(), False

    def offer(self, scene: Scene, group: Group, goal_plane: Array) -> dict[str, Array]:
        """The environment's observation. Call it once after each action."""
        body, point_plane, tool = group.body, group.points_plane[0], as_complex(scene.tip_table)
        may_slide = self._setbacks.review(scene, group) and scene.tool_is_lowered
        spots, can_land = self._landings(scene, body)
        self._starts = np.r_[np.full(SLIDES, tool), spots]
        aheads = np.exp(
            1j * (np.angle(as_complex(body.centre_plane) - self._starts) + np.r_[SLIDE_RAD, [0] * LANDINGS])
        )
        self._moves = aheads * self._rig.limits.step_m * np.r_[SLIDE_SHARES, [0] * LANDINGS]
        can_slide = may_slide & self._are_safe(scene, body, self._moves[:SLIDES])
        # A landing is followed by a slide, or the tool might hop to and fro between two places that seem as good.
        can_land &= not (self._has_landed and can_slide.any())
        return {
            "observation": self._describe(scene, body, as_complex(point_plane), aheads).ravel(),
            "action_mask": np.r_[can_slide, can_land].astype(np.int8),
            "achieved_goal": point_plane.astype(np.float32),
            "desired_goal": goal_plane.astype(np.float32),
        }

    def take(self, action: int) -> Command:
        """The command for an action that is on offer."""
        self._has_landed = action >= SLIDES
        if not self._has_landed:
            return Move(*as_xy(self._moves[action]).tolist())
        self._setbacks.landing = as_xy(self._starts[action])
        return Travel(*self._setbacks.landing.tolist())

    def _landings(self, scene: Scene, body: Body) -> tuple[Array, Array]:
        """In each sector around the body, the free spot nearest to the middle, and whether there is one."""
        spots = scene.landing_map(self._setbacks.dead_ends).around(body.distance)
        if not len(spots):
            return np.full(LANDINGS, as_complex(body.centre_plane)), np.zeros(LANDINGS, bool)
        closeness = np.cos(heading(spots - body.centre_plane) - _SECTORS_RAD[:, None])
        return as_complex(spots[closeness.argmax(1)]), closeness.max(1) > np.cos(np.pi / LANDINGS)

    def _are_safe(self, scene: Scene, body: Body, moves: Array) -> Array:
        """Whether each slide stays within reach, and drives nothing up the rim."""
        workspace, sample, tool, steps = self._rig.workspace, scene.top.sample, scene.tip_table[:2], as_xy(moves)
        near = sample(body.distance, tool) < self._rig.tool.radius_m + MAX_GAP_M
        safe = near & (np.maximum(workspace.overhang(tool + steps), workspace.overhang(tool)) <= workspace.rim_reach_m)
        for other in scene.bodies:
            limit_m = max(0.0, workspace.overhang(other.centre_plane))
            if (beyond := workspace.overhang(other.centre_plane + steps) > limit_m).any():
                gaps_m = sample(other.distance, tool + steps) - self._rig.tool.radius_m
                safe &= ~beyond | (np.minimum(gaps_m, other.distance[body.mask > 0].min()) > NEIGHBOUR_M)
        return safe

    def _describe(self, scene: Scene, body: Body, point: Array, aheads: Array) -> Array:
        """(CHOICES, COLUMNS). `features` relies on the first six: the heading, and the ways to the point and centre."""
        starts, centre, back = self._starts, as_complex(body.centre_plane), aheads.conj()
        (xx, xy), (_, yy) = body.spread_m2
        radius_m = np.sqrt(xx + yy) + 1e-3
        front = centre + radius_m * np.outer(_FRONT, aheads)
        around = as_xy(np.vstack([front, starts + 0.02 * aheads]))
        crowding = np.zeros(around.shape[:2])
        for other in scene.bodies:
            if other is not body:
                crowding = np.maximum(crowding, 1 - scene.top.sample(other.distance, around) / 0.02)
        outline_m = scene.top.sample(body.distance, as_xy(starts + np.outer(_OUTLINE_M, aheads)))
        vectors = np.stack(
            [
                aheads,
                (point - centre) * back / 0.02,
                (centre - starts) * back / 0.03,
                2 * complex(xx - yy, 2 * xy) / radius_m**2 * back**2,
                scene.top.lean_of(centre) * back,
            ],
            -1,
        )
        rim_m = self._rig.workspace.overhang(as_xy(np.stack([front[0], starts])))
        columns: list[Any] = [
            ((outline_m - self._rig.tool.radius_m) / 0.01).clip(-2, 2),
            crowding,
            (1 + rim_m / 0.03).clip(0),
            [_LANDS, abs(self._moves) / 0.0125, np.full(CHOICES, radius_m / 0.01 - 2.5)],
            [np.full(CHOICES, scene.observations[-1].outcome is not Outcome.DONE)],
        ]
        return np.hstack([vectors.view(float), np.vstack(columns).T], dtype=np.float32).clip(-LIMIT, LIMIT)


def features(observations: Mapping[str, Array]) -> Array:
    """Each action's description with the goal in its frame, (batch, CHOICES, inputs), of one observation or a batch.

    The first four inputs are the way to the goal, at two scales.
    """
    rows = observations["observation"].reshape(-1, CHOICES, COLUMNS)
    way = as_complex((observations["desired_goal"] - observations["achieved_goal"]).reshape(-1, 1, 2))
    distance_m, (aheads, levers) = abs(way), np.moveaxis(rows.view(np.complex64)[..., :2], -1, 0)
    way = way * aheads.conj()
    result = np.empty((len(rows), CHOICES, COLUMNS + 6), np.float32)
    result[..., 8:] = rows[..., 2:]
    pairs = result.view(np.complex64)
    pairs[..., 0] = towards = way * (1.5 / (distance_m + 0.003))
    pairs[..., 1] = way * (3 / (distance_m + 0.05))
    pairs[..., 2] = towards.conj() * levers  # How the point lies from the centre, along the way and across it.
    pairs[..., 3] = np.log(distance_m / 0.03 + 0.1) + 1j * (distance_m / 0.05 - 1)
    return result
