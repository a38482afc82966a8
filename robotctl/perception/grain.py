"""Finding objects of the table's own hue: a shadow lets the table's grain show, and an object does not."""

import cv2
import numpy as np

from robotctl.arrays import Array
from robotctl.perception.background import Background, unexplained
from robotctl.perception.images import differs, grow

NOISE = 0.005
"""A slope in log brightness, per cell, that says nothing."""
MIN_EVIDENCE = 0.55
PLAIN_CONTRAST = 6.0
"""Next to this many thresholds of colour contrast, the colour alone draws the better outline."""


class Grain:
    def __init__(self, background: Background) -> None:
        """`background` is seen from above, at a few millimetres a cell."""
        self._background, self._slopes = background, _slopes(background.image)

    def covered(self, rgb: Array, found: Array) -> Array:
        """`found`, the objects that differ in colour, and all else that covers the grain. `rgb` has a gain of 1."""
        background, slopes = self._background, _slopes(rgb)
        contrast = unexplained(rgb, background.image, background.shadow)[0] / background.threshold
        # At a strong edge, of an object or of a shadow, the two slopes are alike and cancel.
        evidence = cv2.log((NOISE**2 + _squared(slopes - self._slopes)) / (NOISE**2 + _squared(slopes)))
        evidence += 0.25 * np.minimum(contrast * contrast, 2) * (grow(found, 2) == 0)
        evidence = cv2.GaussianBlur(evidence, (0, 0), 2)
        changed = differs(rgb, background.image, 1.2 * background.threshold)
        core = cv2.morphologyEx(changed, cv2.MORPH_CLOSE, np.ones((5, 5), np.uint8)) * (evidence > MIN_EVIDENCE)
        core = cv2.morphologyEx(core, cv2.MORPH_OPEN, np.ones((3, 3), np.uint8))
        core *= grow((contrast > PLAIN_CONTRAST).view(np.uint8), 2) == 0
        if not (core & ~found).any():
            return found
        # The evidence fades towards an object's edge, so the core spreads over what has its colour.
        seed = cv2.erode(core, np.ones((3, 3), np.uint8))
        colour = cv2.blur(cv2.copyTo(rgb, seed).astype(np.float32), (9, 9))
        colour /= cv2.blur(seed.astype(np.float32) / 255, (9, 9))[..., None] + 1e-6
        alike = ~differs(rgb, cv2.convertScaleAbs(colour), 1.2 * background.threshold) * (evidence > -0.4)
        return found | cv2.medianBlur(found | core | (grow(seed, 3) & alike), 3)


def _slopes(rgb: Array) -> Array:
    light = cv2.log(cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY).astype(np.float32) + 8)
    return np.stack([cv2.Sobel(light, -1, *axis, scale=1 / 8) for axis in ((1, 0), (0, 1))])


def _squared(slopes: Array) -> Array:
    return slopes[0] * slopes[0] + slopes[1] * slopes[1]
