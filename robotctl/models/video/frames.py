"""Episodes shrunk to a network's size, a row of bytes for each frame, and shuffled windows of them."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import torch
from torch import Tensor

from robotctl.data.clip import Clip
from robotctl.models.examples import Preparation, pools
from robotctl.models.video.config import VideoConfig
from robotctl.models.video.predictor import shrink


@dataclass(frozen=True)
class Frames:
    """Rows of any shape (...), such as windows (N, T)."""

    images: Tensor
    """(..., 3, side, side), from 0 to 1."""
    actions: Tensor
    """(..., A): the one after each frame."""
    states: Tensor

    @classmethod
    def unpack(cls, rows: Tensor, config: VideoConfig) -> Self:
        side = config.side_px
        images, floats = rows[..., : 3 * side**2], rows[..., 3 * side**2 :].contiguous().view(torch.float32)
        actions, states, _ = floats.split([config.action_size, config.state_size, 1], -1)
        return cls(images.unflatten(-1, (3, side, side)) / 255, actions, states)


@dataclass(frozen=True)
class Shrinking(Preparation):
    """Decoding a frame costs more than learning from it, so each is decoded once."""

    side_px: int

    @property
    def layout(self) -> object:
        return self.side_px

    def examples(self) -> Iterator[tuple[int, dict[str, Tensor]]]:
        return ((clip.index, {"frames": _pack(clip, self.side_px)}) for clip in self.shard.clips())


def _pack(clip: Clip, side_px: int) -> Tensor:
    """The image, then as floats the action, the state, and how many frames the episode has from here on."""
    images = shrink(clip.frames, side_px).transpose(0, 3, 1, 2).reshape(len(clip.frames), -1)
    floats = np.c_[np.pad(clip.actions, ((0, 1), (0, 0))), clip.states, np.arange(len(images), 0, -1)]
    return torch.from_numpy(np.hstack([images, floats.astype(np.float32, order="C").view(np.uint8)]))


def windows(pool: Tensor, length: int) -> Tensor:
    """The row numbers (N, length) of every window that lies within one episode."""
    left = pool[:, -4:].contiguous().view(torch.float32)[:, 0]
    return (left >= length).nonzero() + torch.arange(length, device=pool.device)


def batches(
    files: Sequence[Path], size: int, length: int, rng: np.random.Generator, device: torch.device
) -> Iterator[Tensor]:
    """Shuffled training windows (N, length, bytes), without end.

    A pool of frames lies on the device, and batches are cut from it there. A thread reads the next pool meanwhile.
    """

    def load() -> Iterator[tuple[Tensor, Tensor]]:
        while True:
            for pool in pools([files[index] for index in rng.permutation(len(files)).tolist()], "training frames"):
                if len(rows := windows(pool, length)):
                    rows = rows[torch.from_numpy(rng.permutation(len(rows)))]
                    yield (pool.pin_memory(), rows.pin_memory()) if device.type == "cuda" else (pool, rows)

    with ThreadPoolExecutor(1) as reader:
        coming = reader.submit(next, loaded := load())
        while True:
            pool, order = (values.to(device, non_blocking=True) for values in coming.result())
            coming = reader.submit(next, loaded)
            for rows in order.tensor_split(max(len(order) // size, 1)):
                yield pool[rows]
