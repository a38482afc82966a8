"""TFRecords without TensorFlow: Google's push dataset, BAIR's robot pushing, and RLDS. The keys say which."""

import itertools
import struct
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from robotctl.arrays import Array
from robotctl.data.formats.media import decode_image
from robotctl.data.formats.recording import Choices, Recording

MAX_RECORD_BYTES = 2**31
POSE_NAMES = ("x", "y", "z", "pitch", "yaw")
BAIR_SHAPE = (64, 64, 3)
_IMAGE_STARTS = (b"\xff\xd8\xff", b"\x89PNG")

Example = dict[str, Sequence[Any]]


def read_tfrecords(path: Path, choices: Choices) -> Iterator[Recording]:
    from google.protobuf.message import DecodeError
    from tfrecord import example_pb2

    for number, record in enumerate(records(path)):
        try:
            features = example_pb2.Example.FromString(record).features.feature
        except DecodeError:
            raise ValueError(f"record {number} is not a tf.train.Example") from None
        example = {key: field.value for key in features for _, field in features[key].ListFields()}
        if any(key.startswith("move/") for key in example):
            read = _google_push
        elif "0/action" in example:
            read = _bair
        elif "steps/is_first" in example:
            read = _rlds
        else:
            keys = ", ".join(sorted(example)[:4])
            raise ValueError(f"record {number} is not Google push, BAIR or RLDS: its keys begin {keys}")
        yield read(example, f"{path.name}#{number}", choices)


def records(path: Path) -> Iterator[bytes]:
    """Each record's payload. The `tfrecord` package's own reader verifies no checksum."""
    from crc32c import crc32c

    def checksum(content: bytes) -> bytes:
        crc = crc32c(content)
        return struct.pack("<I", (((crc >> 15) | (crc << 17)) + 0xA282EAD8) % 2**32)

    with path.open("rb") as file:
        for number in itertools.count():
            if not (head := file.read(12)):
                return
            length = int.from_bytes(head[:8], "little")
            is_whole = head[8:] == checksum(head[:8]) and length <= MAX_RECORD_BYTES
            if not (is_whole and checksum(payload := file.read(length)) == file.read(4)):
                raise ValueError(f"record {number} is cut short or fails its checksum; download or unpack it again")
            yield payload


def _google_push(example: Example, name: str, choices: Choices) -> Recording:
    camera = choices.pick_camera(["image"])
    images = _steps(example, "move/{}/image/encoded")
    states = _steps(example, "move/{}/endeffector/vec_pitch_yaw")
    actions = _steps(example, "move/{}/commanded_pose/vec_pitch_yaw")
    length = min(len(images), len(states), len(actions) + 1)
    frames = (decode_image(image[0]) for image in images)
    names = [f"commanded_{name}" for name in POSE_NAMES]
    return Recording("google-push", name, frames, _rows(actions), _rows(states[:length]), names, POSE_NAMES, camera)


def _bair(example: Example, name: str, choices: Choices) -> Recording:
    cameras = [camera for camera in ("image_aux1", "image_main") if f"0/{camera}/encoded" in example]
    camera = choices.pick_camera(cameras)
    images = _steps(example, f"{{}}/{camera}/encoded")
    actions, states = _rows(_steps(example, "{}/action")), _rows(_steps(example, "{}/endeffector_pos"))
    if len(states) != len(images) or any(len(image[0]) != np.prod(BAIR_SHAPE) for image in images):
        raise ValueError(f"{name} does not have a raw 64×64 RGB frame and a position at each step, as BAIR's do")
    frames = (np.frombuffer(image[0], np.uint8).reshape(BAIR_SHAPE) for image in images)
    names = ("dx", "dy", "steps_closed", "steps_lifted")
    return Recording("bair", name, frames, actions, states, names, POSE_NAMES[:3], camera)


def _rlds(example: Example, name: str, choices: Choices) -> Recording:
    length, prefix = len(example["steps/is_first"]), "steps/observation/"
    cameras = [
        key.removeprefix(prefix)
        for key, values in sorted(example.items())
        if key.startswith(prefix) and "depth" not in key and _are_images(values)
    ]
    camera = choices.pick_camera(cameras)
    if "steps/action" not in example:
        raise ValueError("its actions have several parts; only RLDS with one `action` vector is read")
    actions, states = (
        np.array(example.get(key, ()), float).reshape(length, -1) for key in ("steps/action", f"{prefix}state")
    )
    return Recording("rlds", name, map(decode_image, example[prefix + camera]), actions, states, camera=camera)


def _are_images(values: Sequence[Any]) -> bool:
    return len(values) > 0 and isinstance(values[0], bytes) and values[0].startswith(_IMAGE_STARTS)


def _steps(example: Example, key: str) -> list[Sequence[Any]]:
    """The values under a numbered key, up to the first that is missing or empty."""
    values = (example.get(key.format(step), ()) for step in itertools.count())
    return list(itertools.takewhile(lambda value: len(value) and value[0] != b"", values))


def _rows(steps: list[Sequence[Any]]) -> Array:
    return np.array([list(step) for step in steps], float) if steps else np.empty((0, 0))
