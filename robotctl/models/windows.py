"""Datasets for PyTorch: windows of consecutive frames, read from the shards as they are asked for."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch.utils import data

from robotctl.data.clip import Clip
from robotctl.data.dataset import Dataset, check_alike
from robotctl.data.shard import Shard
from robotctl.data.store import Location
from robotctl.errors import DataError, check_range

Window = dict[str, Any]
"""`frames`, uint8 (T, height, width, 3); `actions` (T - 1, A); `states` (T, S); and `episode` and `start`."""
POOL_BYTES = 2**28


class Windows(data.Dataset[Window]):
    """Every run of `frames` frames that starts at a multiple of `stride`, in the episodes whose number `keep` takes.

    No frame stays in memory, and a damaged shard raises when it is met.
    """

    def __init__(
        self,
        folders: Location | Sequence[Location],
        frames: int = 12,
        *,
        stride: int = 1,
        keep: Callable[[int], bool] = lambda episode: True,
    ) -> None:
        check_range("frames", frames, 1, 1001)
        check_range("stride", stride, 1, 1001)
        self.frames, self.stride = frames, stride
        folders = [folders] if isinstance(folders, Location) else folders
        self._shards = [shard for folder in folders for shard in Dataset(folder).shards]
        check_alike(self._shards)
        places = (
            (number, position, len(self._starts(length)))
            for number, shard in enumerate(self._shards)
            for position, length in enumerate(shard.lengths)
            if length >= frames and keep(shard.header.episodes[position])
        )
        self._places = np.fromiter(places, np.dtype((np.int32, 3)))
        if not len(self._places):
            raise DataError(f"No episode has {frames} frames and is kept; ask for shorter windows, or keep more.")
        self._firsts = np.r_[0, self._places[:, 2].cumsum()]

    def __len__(self) -> int:
        return int(self._firsts[-1])

    def __getitem__(self, index: int) -> Window:
        index = range(len(self))[index]
        episode = int(self._firsts.searchsorted(index, "right")) - 1
        shard, position = self._place(episode)
        start = int(index - self._firsts[episode]) * self.stride
        return _window(shard.clip(position, start, start + self.frames), start)

    def stream(self, seed: int = 0, pool_bytes: int = POOL_BYTES) -> data.IterableDataset[Window]:
        """Windows without end, drawn from a pool of whole episodes that are each read once a pass.

        This is less thoroughly shuffled than indexing, and much faster on S3, with long episodes or with short
        windows. Each loader worker and each distributed rank has an order and a pool of its own.
        """
        rank = torch.distributed.get_rank() if torch.distributed.is_initialized() else 0
        return _Stream(self, [seed, rank], pool_bytes)

    def _starts(self, length: int) -> range:
        return range(0, length - self.frames + 1, self.stride)

    def _place(self, episode: int) -> tuple[Shard, int]:
        number, position, _ = self._places[episode].tolist()
        return self._shards[number], position

    def _shuffled(self, rng: np.random.Generator, pool_bytes: int) -> Iterator[Window]:
        """Every window once."""
        pool: list[tuple[Clip, list[int]]] = []
        held = 0
        for read, episode in enumerate(rng.permutation(len(self._places)).tolist(), start=1):
            shard, position = self._place(episode)
            clip = shard.clip(position)
            pool.append((clip, rng.permutation(self._starts(len(clip.frames))).tolist()))
            held += clip.frames.nbytes
            while pool and (held > pool_bytes or read == len(self._places)):
                clip, starts = pool[chosen := int(rng.integers(len(pool)))]
                start = starts.pop()
                if not starts:
                    held -= pool.pop(chosen)[0].frames.nbytes
                yield _window(clip.cut(start, start + self.frames), start)


class _Stream(data.IterableDataset[Window]):
    def __init__(self, windows: Windows, seeds: list[int], pool_bytes: int) -> None:
        self._windows, self._seeds, self._pool_bytes = windows, seeds, pool_bytes

    def __iter__(self) -> Iterator[Window]:
        worker = data.get_worker_info()
        rng = np.random.default_rng([*self._seeds, worker.id if worker else 0])
        while True:
            yield from self._windows._shuffled(rng, self._pool_bytes)


def _window(clip: Clip, start: int) -> Window:
    arrays = {name: torch.from_numpy(getattr(clip, name)) for name in ("frames", "actions", "states")}
    return {**arrays, "episode": clip.index, "start": start}
