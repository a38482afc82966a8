"""Lossless images as bytes, and what differs between two images."""

import io
from collections.abc import Sequence

import cv2
import numpy as np
from PIL import Image

from robotctl.arrays import Array


def encode_png(image: Array) -> bytes:
    """Encode an RGB or grey uint8 image."""
    return cv2.imencode(".png", cv2.cvtColor(image, cv2.COLOR_RGB2BGR) if image.ndim == 3 else image)[1].tobytes()


def decode_png(png: bytes) -> Array:
    image = cv2.imdecode(np.frombuffer(png, np.uint8), cv2.IMREAD_UNCHANGED) if png else None
    if image is None:
        raise ValueError("an image is damaged")
    return cv2.cvtColor(image, cv2.COLOR_BGR2RGB) if image.ndim == 3 else image


def encode_gif(images: Sequence[Array], step_ms: int, pause_ms: int) -> bytes:
    """A looping animation of RGB images, which rests on the first and the last."""
    # One palette for all frames, so that the table does not flicker.
    sample = Image.fromarray(np.vstack([images[index] for index in (0, len(images) // 3, len(images) // 2, -1)]))
    palette = sample.quantize(255, Image.Quantize.MAXCOVERAGE, kmeans=1)
    first, *rest = [Image.fromarray(image).quantize(palette=palette, dither=Image.Dither.NONE) for image in images]
    durations_ms = [step_ms if 0 < number < len(rest) else pause_ms for number in range(len(images))]
    gif = io.BytesIO()
    first.save(gif, "GIF", save_all=True, append_images=rest, duration=durations_ms if rest else pause_ms, loop=0)
    return gif.getvalue()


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
