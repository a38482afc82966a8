"""The array type, and plane geometry that several packages share."""

from typing import Any

import numpy as np

Array = np.ndarray[Any, np.dtype[Any]]


def as_complex(xy: Array) -> Array:
    """Vectors (..., 2) as x + iy."""
    return xy[..., 0] + 1j * xy[..., 1]


def as_xy(points: Array) -> Array:
    return np.ascontiguousarray(points, np.complex128).view(np.float64).reshape(*np.shape(points), 2)


def rotate(vectors: Array, angle_rad: Array | float) -> Array:
    """Turn vectors (..., 2) anticlockwise. The angle broadcasts against (...)."""
    cos, sin = np.cos(angle_rad), np.sin(angle_rad)
    x, y = vectors[..., 0], vectors[..., 1]
    return np.stack([cos * x - sin * y, sin * x + cos * y], -1)


def heading(vectors: Array) -> Array:
    """The angle of vectors (..., 2) from +x."""
    return np.arctan2(vectors[..., 1], vectors[..., 0])


def polar(length: Array | float, angle_rad: Array | float) -> Array:
    """Vectors (..., 2) of the given length and heading."""
    return np.stack([length * np.cos(angle_rad), length * np.sin(angle_rad)], -1)


def norm(vectors: Array) -> Array:
    """The length of vectors (..., 2)."""
    return np.hypot(vectors[..., 0], vectors[..., 1])


def wrap(angle_rad: Array) -> Array:
    """The same angle in [-π, π)."""
    return (angle_rad + np.pi) % (2 * np.pi) - np.pi


def shorten(vectors: Array, limit: float) -> Array:
    """Scale down each vector (..., 2) that is longer than `limit`."""
    return vectors * (limit / np.maximum(norm(vectors), limit))[..., None]
