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
    tints, rest, cores = colour / (colour.sum(-1, keepdims=True) + 1e-3) - 1 / 3, piece, []
    # Light and shade make a vivid colour more or less so, and leave its hue alone.
    tints /= np.sqrt(1 + (tints * tints).sum(-1, keepdims=True) / VIVID**2)
    # An object in the middle of a crowd has notches once those around it are gone.
    for gaps in 2 * list(_common_tints(piece, tints)):
        alike = cv2.morphologyEx(piece * (gaps < SAME_TINT), cv2.MORPH_OPEN, _SMALL)
        for patch in pieces(alike & rest, MIN_PATCH_CELLS):
            unlike = cv2.morphologyEx(rest * (gaps > 1.5 * SAME_TINT), cv2.MORPH_OPEN, _SMALL)
            others = cv2.morphologyEx(rest & ~grow(patch, 1), cv2.MORPH_OPEN, _SMALL)
            parts = [part for part in pieces(others, MIN_PATCH_CELLS) if 2 * _area(part & unlike) > _area(part)]
            if not parts:
                continue
            others = np.bitwise_or.reduce(parts)
            repeats = _area(alike & others & grow(patch, PATTERN_CELLS)) > 0.08 * _area(patch)
            if _notches(rest, patch, others) > (1 if repeats else 0) and not (repeats and len(parts) > 1):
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


def _notches(whole: Array, patch: Array, others: Array) -> int:
    """How many dents in the outline lie between the patch and the others."""

    def closed(mask: Array) -> Array:
        return cv2.morphologyEx(mask, cv2.MORPH_CLOSE, _DISC)

    dents = closed(whole) & ~whole & ~closed(whole & grow(patch, 1)) & ~closed(whole & grow(others, 1))
    seam = grow(patch, 4) & grow(others, 4)
    return sum(bool(_area(dent & seam)) for dent in pieces(dents, NOTCH_CELLS))


def _area(mask: Array) -> int:
    return cv2.countNonZero(mask)
