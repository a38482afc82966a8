"""Noticing that the camera has moved, from corners in the background."""

import cv2
import numpy as np

from robotctl.arrays import Array

WIDTH_PX = 256
"""Images are compared at this width, at which a shift of two pixels counts."""
PATCH_PX, SEARCH_PX = 5, 5
MIN_LANDMARKS = 8


class Landmarks:
    def __init__(self, background: Array) -> None:
        self._image = _shrink(cv2.cvtColor(background, cv2.COLOR_RGB2GRAY))
        inner, border = np.zeros_like(self._image), PATCH_PX + SEARCH_PX
        inner[border:-border, border:-border] = 255
        corners = cv2.goodFeaturesToTrack(cv2.GaussianBlur(self._image, (0, 0), 1), 40, 0.005, 16, mask=inner)
        self._corners = np.reshape([] if corners is None else corners, (-1, 2)).astype(int)

    def have_moved(self, frame: Array, hidden: Array) -> bool:
        """Objects may cover most corners. Those that can be found vote on whether they are in place."""
        image, hidden = _shrink(cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY)), _shrink(hidden)
        in_place = []
        corners = [(u, v) for u, v in self._corners if not _around(hidden, u, v, PATCH_PX).any()]
        for u, v in corners:
            window, patch = _around(image, u, v, PATCH_PX + SEARCH_PX), _around(self._image, u, v, PATCH_PX)
            likeness = cv2.matchTemplate(window, patch, cv2.TM_CCOEFF_NORMED)
            if likeness.max() > 0.8:
                in_place.append(_around(likeness, SEARCH_PX, SEARCH_PX, 1).max() > likeness.max() - 0.03)
        return len(corners) >= MIN_LANDMARKS and sum(in_place) < max(0.15 * len(corners), 0.6 * len(in_place))


def _shrink(image: Array) -> Array:
    scale = min(WIDTH_PX / image.shape[1], 1.0)
    return cv2.resize(image, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)


def _around(image: Array, u: int, v: int, reach_px: int) -> Array:
    return image[v - reach_px : v + reach_px + 1, u - reach_px : u + reach_px + 1]
