"""Noticing that the camera has moved, from corners in the background."""

import cv2
import numpy as np

from robotctl.arrays import Array

WIDTH_PX = 256
"""Images are compared at this width, at which a shift of two pixels counts."""
PATCH_PX, SEARCH_PX = 5, 5
MIN_LANDMARKS = 8
MARGIN, MAJORITY = 0.03, 0.6


class Landmarks:
    def __init__(self, background: Array) -> None:
        self._image = _shrink(cv2.cvtColor(background, cv2.COLOR_RGB2GRAY))
        inner, border = np.zeros_like(self._image), PATCH_PX + SEARCH_PX
        inner[border:-border, border:-border] = 255
        corners = cv2.goodFeaturesToTrack(cv2.GaussianBlur(self._image, (0, 0), 1), 40, 0.005, 16, mask=inner)
        self._corners = np.reshape([] if corners is None else corners, (-1, 2)).astype(int)
        rows, columns = np.mgrid[-PATCH_PX : PATCH_PX + 1, -PATCH_PX : PATCH_PX + 1].reshape(2, -1)
        self._patches = (self._corners[:, 1:] + rows) * self._image.shape[1] + self._corners[:, :1] + columns
        """The flat indices of the pixels around each corner."""
        self._looks = _normalised(self._image.take(self._patches))

    def have_moved(self, frame: Array, hidden: Array) -> bool:
        """Objects may cover most corners. Those that can be found vote on whether they are in place."""
        image = _shrink(cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY))
        in_view = ~_shrink(hidden).take(self._patches).any(1)
        likenesses = (_normalised(image.take(self._patches)) * self._looks).sum(1)[in_view]
        # Nothing can beat a match this good by the margin, so it needs no search.
        in_place = [True] * int((likenesses > 1 - MARGIN).sum())
        for u, v in self._corners[in_view][np.argsort(-likenesses)][len(in_place) :]:
            if sum(in_place) >= MAJORITY * len(likenesses):
                break
            window, patch = _around(image, u, v, PATCH_PX + SEARCH_PX), _around(self._image, u, v, PATCH_PX)
            likeness = cv2.matchTemplate(window, patch, cv2.TM_CCOEFF_NORMED)
            if (best := likeness.max()) > 0.8:
                in_place.append(_around(likeness, SEARCH_PX, SEARCH_PX, 1).max() > best - MARGIN)
        needed = max(0.15 * len(likenesses), MAJORITY * len(in_place))
        return len(likenesses) >= MIN_LANDMARKS and sum(in_place) < needed


def _normalised(patches: Array) -> Array:
    centred = patches - patches.mean(1, keepdims=True)
    return centred / (np.linalg.norm(centred, axis=1, keepdims=True) + 1e-9)


def _shrink(image: Array) -> Array:
    scale = min(WIDTH_PX / image.shape[1], 1.0)
    return cv2.resize(image, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)


def _around(image: Array, u: int, v: int, reach_px: int) -> Array:
    return image[v - reach_px : v + reach_px + 1, u - reach_px : u + reach_px + 1]
