"""Finding the camera from where the tool's end appears in the arm's silhouettes."""

from contextlib import suppress

import cv2
import numpy as np

from robotctl.arrays import Array, norm
from robotctl.errors import CalibrationError
from robotctl.perception.camera import Camera
from robotctl.perception.tooltip import THICK_SHARE, find_tip

MAX_ERROR_SHARE = 0.008
"""The largest fit error that is accepted, as a share of the image width."""

Sighting = tuple[Camera, float, Array]
"""The camera, its error in pixels, and the sightings that it explains, as pixels a radius above the tip."""


def find_camera(silhouettes: list[Array], tips_table: Array, radius_m: float) -> Sighting:
    """Look for a rod. Failing that, look for a tool that tapers, with each side of the image in turn as the bottom."""
    size, centres_table = silhouettes[0].shape[::-1], tips_table + (0, 0, radius_m)
    try:
        return _fit([find_tip(mask) for mask in silhouettes], centres_table, centres_table, size)
    except CalibrationError:
        for down in np.array([(0, 1), (1, 0), (-1, 0), (0, -1)]):
            with suppress(CalibrationError):
                sighting = _fit([find_point(mask, down) for mask in silhouettes], tips_table, centres_table, size)
                # The side of the wrist moves with the tool too, but does not point at the table.
                drop_px = np.subtract(*sighting[0].project(tips_table.mean(0) + [(0, 0, 0), (0, 0, 0.01)]))
                if drop_px @ down > 0.7 * norm(drop_px):
                    return sighting
        raise


def find_point(silhouette: Array, down: Array) -> Array | None:
    """The pixel where the arm ends in the direction `down`, unless that is at the edge of the image."""
    count, parts, statistics, _ = cv2.connectedComponentsWithStats(silhouette)
    if count == 1:
        return None
    # Where the arm passes in front of something of its own colour, it falls into pieces.
    areas = statistics[1:, cv2.CC_STAT_AREA]
    pixels = np.argwhere(np.isin(parts, 1 + np.flatnonzero(areas > 0.05 * areas.max())))[:, ::-1]
    along, side_px = pixels @ down, min(silhouette.shape)
    end = pixels[
        (along > along.max() - 0.008 * side_px) & (norm(pixels - pixels[along.argmax()]) < THICK_SHARE * side_px)
    ]
    return end.mean(0) if end.min() > 0 and (end.max(0) + 1 < silhouette.shape[::-1]).all() else None


def _fit(ends_px: list[Array | None], ends_table: Array, centres_table: Array, size: tuple[int, ...]) -> Sighting:
    width, height = size
    found = {shot: end for shot, end in enumerate(ends_px) if end is not None}
    ends_table, seen_px = ends_table[list(found)], np.reshape(list(found.values()), (-1, 2))
    camera, kept = Camera.fit(ends_table, seen_px, width, height)
    misses_px = (seen_px - (fitted_px := camera.project(ends_table)))[kept]
    error_px = float(np.sqrt(np.mean(norm(misses_px) ** 2)))
    if error_px > MAX_ERROR_SHARE * width or kept.sum() < len(ends_px) / 4 or camera.eye_table[2] < 0.15:
        raise CalibrationError(
            f"The fit is poor: {error_px:.1f} px, on {kept.sum()} of {len(ends_px)} frames. Clear the table, "
            "keep the camera and the light still, and check that the camera looks down on all of the workspace."
        )
    return camera, error_px, (seen_px + (camera.project(centres_table[list(found)]) - fitted_px))[kept]
