"""Decoding images and videos that others wrote."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image, ImageOps

from robotctl.arrays import Array

if TYPE_CHECKING:
    from av.container import InputContainer

MAX_SIDE_PX = 8192
IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".webp", ".tif", ".tiff")
VIDEO_SUFFIXES = (".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm")


def decode_image(source: Path | bytes) -> Array:
    """RGB, the way up that a viewer would show it."""
    name = source.name if isinstance(source, Path) else "a frame"
    try:
        with Image.open(source if isinstance(source, Path) else io.BytesIO(source)) as image:
            _check_size(*image.size)
            if image.mode.startswith(("I", "F")):
                raise ValueError(f"{name} has more than 8 bits a pixel; give colour images")
            return np.asarray(ImageOps.exif_transpose(image).convert("RGB"))
    except (OSError, SyntaxError, Image.DecompressionBombError) as error:
        raise ValueError(f"{name} is missing or is not a whole image ({error})") from None


def decode_video(source: Path | bytes, from_s: float | None = None) -> Iterator[tuple[float, Array]]:
    """Each frame's time, or NaN if it has none, and its RGB pixels, the way up that a player would show them."""
    with _open_video(source) as video:
        stream = video.streams.video[0]
        if from_s is not None and stream.time_base:
            video.seek(int(max(from_s, 0) / stream.time_base), stream=stream)
        for frame in video.decode(stream):
            if frame.is_corrupt:
                raise ValueError(f"its video is damaged at {frame.time} s")
            time_s = np.nan if frame.time is None else frame.time
            if from_s is None or time_s >= from_s:
                yield time_s, np.rot90(frame.to_ndarray(format="rgb24"), round(frame.rotation / 90))


def measure_video(path: Path) -> tuple[int, float | None]:
    """How many frames there are, and how many a second. What a file claims of its length is often wrong."""
    with _open_video(path) as video:
        rate = video.streams.video[0].average_rate
        return sum(1 for _ in video.decode(video=0)), float(rate) if rate else None


@contextmanager
def _open_video(source: Path | bytes) -> Iterator[InputContainer]:
    import av

    try:
        with av.open(str(source.absolute()) if isinstance(source, Path) else io.BytesIO(source), "r") as video:
            if not video.streams.video:
                raise ValueError("it has no picture")
            if (codec := video.streams.video[0].codec_context) is None:
                raise ValueError("its codec is unknown; convert it to H.264")
            _check_size(codec.width, codec.height)
            yield video
    except av.FFmpegError as error:
        raise ValueError(f"a video is missing or damaged ({error})") from None


def _check_size(width: int, height: int) -> None:
    if max(width, height) > MAX_SIDE_PX:
        raise ValueError(f"its frames are {width}×{height}; shrink them to at most {MAX_SIDE_PX} pixels a side")
