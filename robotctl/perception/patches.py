"""Telling a plain object that touches others from a patch of a pattern."""

from collections.abc import Iterator

import cv2
import numpy as np

from robotctl.arrays import Array
from robotctl.perception.colour import thin_out
from robotctl.perception.images import grow, pieces

MIN_PATCH_CELLS = 90
SAME_TINT = 0.05
"""A distance between colours whose channels add up to 1."""
VIVID = 0.25
NOTCH_CELLS = 6
PATTERN_CELLS = 12
"""A pattern repeats within this distance."""
_SMALL, _DISC = np.ones((3, 3), np.uint8), cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (13, 13))


def plain_objects(piece: Array, colour: Array) -> list[Array]:
    """The cores of the objects in a connected mask: each plain one, and whatever is left between them.

    Where two objects meet, the outline has notches. Where a pattern meets its object's outline, it has none.
    """
    tints, rest = colour / (colour.sum(-1, keepdims=True) + 1e-3) - 1 / 3, piece
    cores: list[Array] = []
    # Light and shade make a vivid colour more or less so, and leave its hue alone.
    tints /= np.sqrt(1 + (tints * tints).sum(-1, keepdims=True) / VIVID**2)
    # An object in the middle of a crowd has notches once those around it are gone.
    common = list(_common_tints(piece, tints))
    is_crowd = _count_distinct(piece, common) > 2
    for gaps in 2 * common:
        alike = cv2.morphologyEx(piece * (gaps < SAME_TINT), cv2.MORPH_OPEN, _SMALL)
        for patch in pieces(alike & rest, MIN_PATCH_CELLS):
            unlike = cv2.morphologyEx(rest * (gaps > 1.5 * SAME_TINT), cv2.MORPH_OPEN, _SMALL)
            others = cv2.morphologyEx(rest & ~grow(patch, 1), cv2.MORPH_OPEN, _SMALL)
            parts = [part for part in pieces(others, MIN_PATCH_CELLS) if 2 * _area(part & unlike) > _area(part)]
            if not parts or _is_ground(patch, parts):
                continue
            others = np.bitwise_or.reduce(parts)
            repeats = _area(
                alike & grow(others, 1) & ~patch & grow(patch, PATTERN_CELLS if is_crowd else 40)
            ) > 0.06 * _area(patch)
            may_be_whole = not repeats and (is_crowd or len(parts) == 1)
            if may_be_whole and _notches(rest, patch, others) >= (1 if is_crowd else 2):
                cores, rest = [*cores, patch], rest & grow(others, 1)
    return [*cores, *pieces(rest, MIN_PATCH_CELLS)] if cores else [piece]


def _common_tints(piece: Array, tints: Array) -> Iterator[Array]:
    """For each common tint in turn, every cell's distance from it."""
    inner = tints[cv2.erode(piece, _SMALL) > 0]
    samples = thin_out(inner, 150) if len(inner) > MIN_PATCH_CELLS else inner[:0]
    while len(samples):
        near = np.linalg.norm(samples[:, None] - samples, axis=-1) < SAME_TINT
        own = near[near.sum(1).argmax()]
        if not own.sum() / 150 * len(inner) > 0.4 * MIN_PATCH_CELLS or own.sum() > 145:
            return
        yield np.linalg.norm(tints - samples[own].mean(0), axis=-1)
        samples = samples[~own]


def _count_distinct(piece: Array, common: list[Array]) -> int:
    """How many of the tints are no shade of another, and fill more than the seam between two others."""
    distinct: list[Array] = []
    for gaps in common:
        solid = cv2.erode(piece * (gaps < SAME_TINT), _SMALL) > 0
        if solid.sum() > MIN_PATCH_CELLS / 3 and all(other[solid].mean() > 2 * SAME_TINT for other in distinct):
            distinct.append(gaps)
    return len(distinct)


def _is_ground(patch: Array, parts: list[Array]) -> bool:
    """Whether the patch is what a pattern is drawn on: it is riddled, or it wraps around one of the parts."""
    hull = cv2.fillConvexPoly(np.zeros_like(patch), cv2.convexHull(cv2.findNonZero(patch)), 255)
    return _area(_closed(patch)) > 1.18 * _area(patch) or any(_area(part & hull) > 0.45 * _area(part) for part in parts)


def _closed(mask: Array) -> Array:
    return cv2.morphologyEx(mask, cv2.MORPH_CLOSE, _DISC)


def _notches(whole: Array, patch: Array, others: Array) -> int:
    """How many dents in the outline lie between the patch and the others."""
    dents = _closed(whole) & ~whole & ~_closed(whole & grow(patch, 1)) & ~_closed(whole & grow(others, 1))
    seam = grow(patch, 4) & grow(others, 4)
    return sum(bool(_area(dent & seam)) for dent in pieces(dents, NOTCH_CELLS))


def _area(mask: Array) -> int:
    return cv2.countNonZero(mask)
