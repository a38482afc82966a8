"""A dataset: a folder of shards. The shards' footers are its only index."""

import itertools
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from robotctl.data.clip import Clip
from robotctl.data.episode import Episode
from robotctl.data.header import Header, ImportedHeader
from robotctl.data.shard import PATTERN, Shard
from robotctl.data.store import Location, S3Store, Store
from robotctl.errors import DataError

S3_REQUESTS = 16
"""How many footers are fetched at once."""


@dataclass(frozen=True)
class DatasetInfo:
    episodes: int
    frames: int
    shards: int
    bytes: int
    image_sizes_px: list[tuple[int, int]]
    drivers: list[str]
    imported_from: list[str]


class Dataset:
    """Iterating yields one episode at a time, so a dataset may be larger than memory."""

    def __init__(self, folder: Location, allow_empty: bool = False) -> None:
        self.store = Store.at(folder)
        self.folder = self.store.location
        sizes = self.store.list(PATTERN)
        if not sizes and not allow_empty:
            raise no_episodes(self.store)
        with ThreadPoolExecutor(S3_REQUESTS) as pool:
            each = pool.map if isinstance(self.store, S3Store) else map
            self.shards: list[Shard] = list(each(lambda name: Shard(self.store, name, sizes[name]), sizes))

    def __len__(self) -> int:
        return sum(len(shard.header.episodes) for shard in self.shards)

    def __iter__(self) -> Iterator[Episode]:
        for shard in self.shards:
            yield from shard.episodes()

    def clips(self) -> Iterator[Clip]:
        """Each episode as arrays. Unlike iterating, this works on imported datasets too."""
        for shard in self.shards:
            yield from shard.clips()

    def free_numbers(self) -> Iterator[int]:
        """The numbers that no episode has, from the lowest."""
        taken = {index for shard in self.shards for index in shard.header.episodes}
        return itertools.filterfalse(taken.__contains__, itertools.count())

    def info(self) -> DatasetInfo:
        headers = [shard.header for shard in self.shards]
        return DatasetInfo(
            episodes=len(self),
            frames=sum(shard.frames for shard in self.shards),
            shards=len(self.shards),
            bytes=sum(shard.bytes for shard in self.shards),
            image_sizes_px=sorted({header.image_size_px for header in headers}),
            drivers=sorted({header.rig.driver for header in headers if isinstance(header, Header)}),
            imported_from=sorted({header.imported_from for header in headers if isinstance(header, ImportedHeader)}),
        )


def check_alike(shards: Sequence[Shard]) -> None:
    """Raise unless the shards' clips can be stacked in one batch."""
    for shard in shards:
        if (shape := _clip_shape(shard.header)) != (first := _clip_shape(shards[0].header)):
            raise DataError(
                f"{shards[0].path} has {first}, but {shard.path} has {shape}. "
                "Use episodes of one kind; `robotctl data import --size` sets the size of frames."
            )


def _clip_shape(header: Header | ImportedHeader) -> str:
    width, height = header.image_size_px
    return f"{width}×{height} frames, actions of {len(header.action_names)} and states of {len(header.state_names)}"


def no_episodes(store: Store) -> DataError:
    return DataError(
        f"There are no episodes in {store}; give the folder that holds the shards, "
        "or fill this one with `robotctl collect` or `robotctl data import`."
    )
