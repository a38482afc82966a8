"""Splitting the foreground into objects, including ones that touch."""

import itertools

import cv2
import numpy as np

from robotctl.arrays import Array
from robotctl.perception.images import distance_to, grow

MIN_CELLS = 40
"""Smaller patches (1.6 cm² at 2 mm a cell) are noise."""
NECK_SHARE = 0.8
MAX_SHARED_COLOUR = 0.25


def pieces(mask: Array, min_cells: int = MIN_CELLS) -> list[Array]:
    """The connected parts of a mask, largest first."""
    _, labels, stats, _ = cv2.connectedComponentsWithStats(mask, ltype=cv2.CV_16U)
    areas = stats[:, cv2.CC_STAT_AREA]
    order = np.argsort(-areas, kind="stable")
    return [(labels == label).view(np.uint8) * np.uint8(255) for label in order if label and areas[label] >= min_cells]


def find_objects(mask: Array, rgb: Array) -> list[Array]:
    """One mask for each object. A patch is cut where it narrows, if the two sides differ in colour."""
    return [part for piece in pieces(mask) for part in _cut(piece, rgb)]


def _cut(piece: Array, rgb: Array) -> list[Array]:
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
    shade_free = _chroma(rgb)
    labels = cv2.watershed(np.where(piece[..., None] > 0, shade_free, np.uint8(255)), markers)
    parts = [piece & ((labels == number).view(np.uint8) * np.uint8(255)) for number in range(1, len(cores) + 1)]
    while pair := next((p for p in itertools.combinations(range(len(parts)), 2) if _alike(parts, p, shade_free)), None):
        parts[pair[0]] = parts[pair[0]] | parts.pop(pair[1])
    nearest = np.argmin([distance_to(part) for part in parts], axis=0)
    return [piece * (nearest == number) for number in range(len(parts))]


def _chroma(rgb: Array) -> Array:
    """Colour with most of the shading divided out."""
    return (rgb * (200.0 / (rgb.max(-1, keepdims=True) + 25.0))).astype(np.uint8)


def _alike(parts: list[Array], pair: tuple[int, ...], chroma: Array) -> bool:
    first, second = (parts[index] for index in pair)
    if not cv2.countNonZero(grow(first, 2) & second):
        return False
    if min(cv2.countNonZero(first), cv2.countNonZero(second)) < 2 * MIN_CELLS:
        return True
    samples = [chroma[part > 0].astype(float) for part in (first, second)]
    ours, theirs = (colours[:: len(colours) // 60 + 1] for colours in samples)
    close = np.abs(ours[:, None] - theirs).max(-1) < 20
    shared = max((close.mean(1) > 0.1).mean(), (close.mean(0) > 0.1).mean())
    return bool(shared > MAX_SHARED_COLOUR)
