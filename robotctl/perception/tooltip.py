"""Finding the end of the tool in the arm's silhouette."""

import cv2
import numpy as np

from robotctl.arrays import Array, norm
from robotctl.perception.images import distance_to, pieces

THICK_SHARE = 0.045
"""Parts with a radius above this share of the image's short side are arm, not tool."""
MIN_PUCK_PX, MIN_PUCK_FILL = 12, 0.8


def find_tip(silhouette: Array) -> Array | None:
    """The pixel at the centre of the tool's rounded end, or None if there is no puck and no rod sticks out."""
    if (puck := _find_puck(silhouette)) is not None:
        return puck
    thick_px = THICK_SHARE * min(silhouette.shape)
    arm = distance_to(distance_to(silhouette == 0) > thick_px) <= thick_px + 1
    arm[[0, -1]] |= silhouette[[0, -1]] > 0  # The rest of the arm may be out of view.
    arm[:, [0, -1]] |= silhouette[:, [0, -1]] > 0
    if not arm.any():
        return None
    _, parts = cv2.connectedComponents(silhouette)
    attached = np.isin(parts, parts[arm & (silhouette > 0)])
    reach = distance_to(arm) * attached
    end = np.array(np.unravel_index(reach.argmax(), reach.shape)[::-1])
    if reach.max() < 1.5 * thick_px:
        return None
    pixels = np.argwhere(parts == parts[end[1], end[0]])[:, ::-1]
    rod = pixels[norm(pixels - end) < min(0.8 * reach.max(), 3 * thick_px)]
    if len(rod) < 8:
        return None
    middle = rod.mean(0)
    axis = np.linalg.svd(rod - middle, full_matrices=False)[2][0]
    along = (rod - middle) @ axis * (sign := np.sign((end - middle) @ axis))
    # Areas give the width and the length to a fraction of a pixel, where extreme pixels would not.
    # Perspective tapers the rod, so only the last few widths of it are measured.
    rough_width = len(rod) / max(np.ptp(along), 1.0)
    start = max(0.7 * along.min(), along.max() - 2.5 * rough_width)
    shaft = max(along.max() - 0.7 * rough_width - start, 1.0)
    width = (np.abs(along - start - shaft / 2) <= shaft / 2).sum() / shaft
    if width == 0:
        return None
    length = ((along >= start).sum() - np.pi * width**2 / 8) / width
    return middle + sign * axis * (start + length)


def _find_puck(silhouette: Array) -> Array | None:
    """The centre of a disc that is all there is to see: a tool with no arm, from above."""
    parts = pieces(silhouette, MIN_PUCK_PX)
    if len(parts) != 1 or parts[0][[0, -1]].any() or parts[0][:, [0, -1]].any():
        return None
    pixels = np.argwhere(parts[0])[:, ::-1]
    centre = pixels.mean(0)
    return centre if len(pixels) > MIN_PUCK_FILL * np.pi * norm(pixels - centre).max() ** 2 else None
