"""RoboNet: an HDF5 file for each trajectory."""

import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from robotctl.arrays import Array
from robotctl.data.formats.media import decode_image, decode_video
from robotctl.data.formats.recording import Choices, Recording

NAMES = ("x", "y", "z", "angle", "gripper")
"""Robots that have fewer are padded with zeros, so that all fit one dataset."""
MAX_ARRAY_BYTES = 2**30


def read_robonet(path: Path, choices: Choices) -> Iterator[Recording]:
    import h5py

    with h5py.File(path, "r") as file:
        for key in ("env/state", "policy/actions"):
            if not isinstance(file.get(key), h5py.Dataset) or file[key].ndim != 2:
                raise ValueError(f"it has no table {key}, so it is not a RoboNet trajectory")
        states, actions = _padded(file["env/state"]), _padded(file["policy/actions"])
        numbers = itertools.takewhile(lambda number: f"env/cam{number}_video" in file, itertools.count())
        camera = choices.pick_camera([f"cam{number}" for number in numbers])
        frames = list(itertools.islice(_frames(file[f"env/{camera}_video"]), min(len(states), len(actions) + 1)))
    yield Recording("robonet", path.name, frames, actions, states[: len(frames)], NAMES, NAMES, camera)


def _frames(video: Any) -> Iterator[Array]:
    if "frames" in video:
        for _, frame in decode_video(_read(video["frames"]).tobytes()):
            yield frame[..., ::-1] if _is_bgr(video["frames"]) else frame
    else:
        for key in itertools.takewhile(video.__contains__, map("frame{}".format, itertools.count())):
            # `image_format` describes the array that was given to OpenCV's encoder, which takes any array for BGR.
            frame = decode_image(_read(video[key]).tobytes())
            yield frame if _is_bgr(video[key]) else frame[..., ::-1]


def _is_bgr(array: Any) -> bool:
    return array.attrs.get("image_format") in ("BGR", b"BGR")


def _padded(table: Any) -> Array:
    return np.pad(_read(table), ((0, 0), (0, max(len(NAMES) - table.shape[1], 0))))


def _read(array: Any) -> Array:
    if array.nbytes > MAX_ARRAY_BYTES:
        raise ValueError(f"its {array.name} is larger than {MAX_ARRAY_BYTES:,} bytes")
    return array[()]
