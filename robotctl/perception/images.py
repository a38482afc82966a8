"""Lossless images as bytes, and what differs between two images."""

import cv2
import numpy as np

from robotctl.arrays import Array

_UNDEFLATED = (
    *(cv2.IMWRITE_PNG_COMPRESSION, 0),
    *(cv2.IMWRITE_PNG_FILTER, cv2.IMWRITE_PNG_FILTER_UP),
    *(cv2.IMWRITE_PNG_ZLIBBUFFER_SIZE, 2**20),
)


def encode_png(image: Array, deflate: bool = True) -> bytes:
    """Encode an RGB or grey uint8 image. Without `deflate`, compressing it is left to whatever stores it."""
    image = cv2.cvtColor(image, cv2.COLOR_RGB2BGR) if image.ndim == 3 else image
    return cv2.imencode(".png", image, () if deflate else _UNDEFLATED)[1].tobytes()


def decode_png(png: bytes | memoryview) -> Array:
    image = cv2.imdecode(np.frombuffer(png, np.uint8), cv2.IMREAD_UNCHANGED) if png else None
    if image is None:
        raise ValueError("an image is damaged")
    return cv2.cvtColor(image, cv2.COLOR_BGR2RGB) if image.ndim == 3 else image


def differs(image: Array, other: Array, threshold: float) -> Array:
    """255 where any channel differs by more than `threshold`, else 0."""
    return ~cv2.inRange(cv2.absdiff(image, other), np.zeros(3), np.full(3, float(threshold)))


def interpolate(image: Array, pixels: Array) -> Array:
    """An image's values at float32 pixels (rows, columns, 2)."""
    return cv2.remap(image, pixels, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)


def grow(mask: Array, cells: int) -> Array:
    return cv2.dilate(mask, np.ones((2 * cells + 1,) * 2, np.uint8))


def distance_to(mask: Array) -> Array:
    """For each cell, how many cells away the nearest one of `mask` is."""
    return cv2.distanceTransform((mask == 0).view(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_5)


def pieces(mask: Array, min_cells: int) -> list[Array]:
    """The connected parts of a mask, largest first."""
    _, labels, stats, _ = cv2.connectedComponentsWithStats(mask, ltype=cv2.CV_16U)
    areas = stats[:, cv2.CC_STAT_AREA]
    order = np.argsort(-areas, kind="stable")
    return [(labels == label).view(np.uint8) * np.uint8(255) for label in order if label and areas[label] >= min_cells]
