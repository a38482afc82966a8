"""Colour with most of the shading taken out, since an object's shading changes as it turns."""

import functools

import cv2
import numpy as np

from robotctl.arrays import Array

SHADING_KEPT = 0.6
"""Brightness is raised to this power."""
SAME_COLOUR = 22.0
_MEAN = np.full(3, 1 / 3 / 128, np.float32)


def flatten_shading(rgb: Array) -> Array:
    """A slightly blurred float image, on the scale of 0 to 255."""
    soft = cv2.GaussianBlur(rgb, (3, 3), 0).astype(np.float32)
    gain = cv2.exp((SHADING_KEPT - 1) * cv2.log((soft.reshape(-1, 3) @ _MEAN).reshape(rgb.shape[:2]) + 0.15))
    return soft * cv2.cvtColor(gain, cv2.COLOR_GRAY2RGB)


def resembles(colours: Array, palette: Array) -> Array:
    """Whether each of colours (N, 3) is close to more than a stray few of a palette (M, 3)."""
    squared = (colours**2).sum(1)[:, None] + (palette**2).sum(1) - 2 * colours @ palette.T
    return (squared < SAME_COLOUR**2).mean(1) > 0.03


def thin_out(items: Array, count: int) -> Array:
    """Exactly `count` evenly spaced items."""
    return items[_spaced(len(items), count)]


@functools.lru_cache(maxsize=1024)
def _spaced(length: int, count: int) -> Array:
    return np.linspace(0, length - 1, count).astype(int)
