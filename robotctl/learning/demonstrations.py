"""Labels from recorded demonstrations. These hold no goals, so an object's goal is wherever the person left it."""

import copy
import itertools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from robotctl.arrays import Array, as_complex, as_xy
from robotctl.control.candidates import LANDS, Candidates
from robotctl.control.goals import Group
from robotctl.control.route import Leg
from robotctl.data.episode import Episode
from robotctl.models.policy import DEPTHS_M
from robotctl.perception.body import Body
from robotctl.perception.scene import Scene
from robotctl.perception.topview import PLANE_Z_M
from robotctl.robot.messages import Move, Outcome

MOVED_M, TOUCH_M = 0.0005, 0.015
"""A slide pushed a body if that moved this far, with its outline no farther than this from the tool's side."""
STRAIGHT_RAD, AIM_M = 0.5, 0.025
"""Slides make one stroke while they keep their heading to within this. Its first stretch sets its aim."""
ASIDE_SIGMA_M, HEADING_SIGMA_RAD, DEPTH_SIGMA = 0.005, 0.2, 0.4
"""How unlike the person's push a candidate is at a regret of 1/2. Depths are compared by their logarithms."""
WRONG_KIND, UNLIKE = 12.0, 8.0
"""The regret of landing where the person slid, or the reverse, and that at which no candidate is what they did."""


@dataclass(frozen=True)
class _Moment:
    """A frame, and what the next command did."""

    scene: Scene
    """A copy, with copies of the bodies as they were."""
    bodies: dict[Body, Body]
    """The copy of each body."""
    slide: complex
    """0 unless the tool slid, lowered."""
    motions: dict[Body, Array]
    pushed: Body | None


@dataclass(frozen=True)
class _Point:
    body: Body
    point_plane: Array
    height_m: float = PLANE_Z_M


def demonstration_labels(episode: Episode, rng: np.random.Generator) -> Iterator[tuple[Array, Array]]:
    """Features and regrets. It is not known whether the turn was meant, so each state gets a goal of either kind.

    However the person got from one stroke to the next, through the air or around the object, it is taught as a landing.
    """
    moments = _track(episode)
    pushes = [(index, moment.pushed) for index, moment in enumerate(moments) if moment.pushed is not None]
    free_from = 0
    for body, stretch in itertools.groupby(pushes, key=lambda push: push[1]):
        indices = [index for index, _ in stretch]
        for index in indices:
            # The slides that led straight up to this one are part of its stroke.
            first = index
            while first > free_from and _is_aligned(moments[first - 1].slide, moments[index].slide):
                first -= 1
            states = [(free_from, True)] * (first > free_from) + [(at, False) for at in range(first, index + 1)]
            for at, lands in states:
                onward = moments[at : indices[-1] + 1]
                if all(body in moment.motions for moment in onward):
                    yield from _label(onward, body, _stroke(moments[index : indices[-1] + 1]), lands, rng)
            free_from = index + 1


def _track(episode: Episode) -> list[_Moment]:
    scene, moments = Scene(episode.calibration, episode.observations[0], thorough=True), []
    reach_m = episode.calibration.tool.radius_m + TOUCH_M
    for command, after in zip(episode.commands, episode.observations[1:], strict=True):
        before, bodies = copy.copy(scene), {body: copy.copy(body) for body in scene.bodies}
        before.bodies, before.observations = list(bodies.values()), scene.observations.copy()
        scene.update(after)
        slid = isinstance(command, Move) and before.tool_is_lowered and after.outcome is Outcome.DONE
        slide = complex(*(scene.tip_table - before.tip_table)[:2]) * slid
        motions = {body: body.motion.copy() for body in bodies if body in scene.bodies and not body.lost}
        gaps_m = {
            body: float(scene.top.sample(body.distance, scene.tip_table[:2]))
            for body, (x_m, y_m, turn_rad) in motions.items()
            if slide and np.linalg.norm([x_m, y_m, turn_rad * np.sqrt(body.spread_m2.trace())]) > MOVED_M
        }
        pushed = min((body for body in gaps_m if gaps_m[body] < reach_m), key=gaps_m.__getitem__, default=None)
        moments.append(_Moment(before, bodies, slide, motions, pushed))
    return moments


def _is_aligned(slide: complex, other: complex) -> bool:
    return bool(slide and abs(np.angle(slide / other)) < STRAIGHT_RAD)


def _stroke(moments: list[_Moment]) -> tuple[complex, complex, float]:
    """Where the straight run of slides that these moments begin with starts, its unit heading, and its length."""
    slides = np.array([m.slide for m in itertools.takewhile(lambda m: _is_aligned(m.slide, moments[0].slide), moments)])
    aim = slides[abs(slides).cumsum() - abs(slides) < 0.8 * AIM_M].sum()
    return complex(*moments[0].scene.tip_table[:2]), aim / abs(aim), float(abs(slides).sum())


def _label(
    onward: list[_Moment], body: Body, stroke: tuple[complex, complex, float], lands: bool, rng: np.random.Generator
) -> Iterator[tuple[Array, Array]]:
    scene, then = onward[0].scene, onward[0].bodies[body]
    candidates, (start, ahead, length_m) = Candidates(scene, then, rng), stroke
    contacts = (candidates.contacts - start) / ahead
    depths_m = (length_m - contacts.real).clip(min(DEPTHS_M), 2 * AIM_M)
    regrets = (contacts.imag / ASIDE_SIGMA_M) ** 2 + (np.angle(candidates.aheads / ahead) / HEADING_SIGMA_RAD) ** 2
    regrets = regrets[:, None] + (np.log(np.minimum(DEPTHS_M, 2 * AIM_M) / depths_m[:, None]) / DEPTH_SIGMA) ** 2
    regrets = regrets / 2 + WRONG_KIND * (LANDS[:, None] ^ lands)
    regrets[~LANDS & (not scene.tool_is_lowered)] = np.inf
    if regrets.min() > UNLIKE:
        return
    for count in (1, 2):
        points = rng.choice(scene.top.cells_plane[then.mask > 0], count, replace=False)
        goals = as_complex(points)
        for moment in onward:
            centre, motion = complex(*moment.bodies[body].centre_plane), moment.motions[body]
            goals = centre + as_complex(motion) + (goals - centre) * np.exp(1j * motion[2])
        group = Group(then, [_Point(then, point) for point in points], as_xy(goals))
        yield candidates.features(Leg(group, group.goals_plane, []), 1.0), regrets - regrets.min()
