"""Splitting the foreground into objects, including ones that touch."""

import itertools

import cv2
import numpy as np

from robotctl.arrays import Array
from robotctl.perception.colour import resembles, thin_out
from robotctl.perception.images import distance_to, grow, pieces
from robotctl.perception.patches import plain_objects
from robotctl.perception.topview import box_around

MIN_CELLS = 40
"""Smaller patches (1.6 cm² at 2 mm a cell) are noise."""
NECK_SHARE = 0.8
THIN_NECK_SHARE = 0.45
"""A neck this thin, beside the parts that it joins, is a contact whatever their colours."""
MIN_SHARED_COLOUR = 0.5


def find_objects(mask: Array, colour: Array) -> list[Array]:
    """One mask for each object. Plain objects are told apart by colour, and others where their outline narrows."""
    found = []
    for piece in pieces(mask, MIN_CELLS):
        box = box_around(piece, 8)
        for patch in _share(piece[box], plain_objects(piece[box], colour[box])):
            for part in _cut(patch, colour[box]):
                found.append(np.zeros_like(mask))
                found[-1][box] = part
    return found


def _share(piece: Array, cores: list[Array]) -> list[Array]:
    """Give each cell to the nearest core."""
    nearest = np.argmin([distance_to(core) for core in cores], axis=0)
    return [piece * (nearest == number) for number in range(len(cores))]


def _cut(piece: Array, colour: Array) -> list[Array]:
    depth = distance_to(piece == 0)
    cores: list[Array] = []
    for level in np.arange(depth.max(), 1.5, -0.75):
        for island in pieces((depth >= level).view(np.uint8), 1):
            is_new = not any(cv2.countNonZero(core & island) for core in cores)
            if is_new and depth[island > 0].max() * NECK_SHARE >= level:
                cores.append(island)
    if len(cores) < 2:
        return [piece]
    # Flooding from the cores follows colour edges. The outside is painted over so that none floods into it.
    markers = np.zeros(piece.shape, np.int32)
    for number, core in enumerate(cores, start=1):
        markers[core > 0] = number
    markers[grow(piece, 1) == 0] = -1
    labels = cv2.watershed(
        np.where(piece[..., None] > 0, cv2.convertScaleAbs(colour, alpha=0.7), np.uint8(255)), markers
    )
    parts = [piece & ((labels == number).view(np.uint8) * np.uint8(255)) for number in range(1, len(cores) + 1)]
    return _share(piece, _join([part for part in parts if part.any()] or [piece], depth, colour))


def _join(parts: list[Array], depth: Array, colour: Array) -> list[Array]:
    for first, second in itertools.combinations(range(len(parts)), 2):
        if _one_object(parts[first], parts[second], depth, colour):
            parts[first] = parts[first] | parts.pop(second)
            return _join(parts, depth, colour)
    return parts


def _one_object(first: Array, second: Array, depth: Array, colour: Array) -> bool:
    neck = (grow(first, 2) & second) > 0
    if not neck.any():
        return False
    if min(cv2.countNonZero(first), cv2.countNonZero(second)) < 2 * MIN_CELLS:
        return True
    if depth[neck].max() < THIN_NECK_SHARE * min(depth[first > 0].max(), depth[second > 0].max()):
        return False
    ours, theirs = (thin_out(colour[part > 0], 60) for part in (first, second))
    return bool(min(resembles(ours, theirs).mean(), resembles(theirs, ours).mean()) > MIN_SHARED_COLOUR)
