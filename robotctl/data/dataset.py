"""A dataset: a folder of shards. The shards' footers are its only index."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from robotctl.data.episode import Episode
from robotctl.data.shard import PATTERN, Shard
from robotctl.errors import DataError


@dataclass(frozen=True)
class DatasetInfo:
    episodes: int
    frames: int
    shards: int
    bytes: int
    image_sizes_px: list[tuple[int, int]]
    drivers: list[str]


class Dataset:
    """Iterating yields one episode at a time, so a dataset may be larger than memory."""

    def __init__(self, folder: Path | str, allow_empty: bool = False) -> None:
        self.folder = Path(folder)
        self.shards = [Shard(path) for path in sorted(self.folder.glob(PATTERN))]
        if not self.shards and not allow_empty:
            raise DataError(f"There are no episodes in {folder}; run `robotctl collect --out {folder}` first.")

    def __len__(self) -> int:
        return sum(len(shard.header.episodes) for shard in self.shards)

    def __iter__(self) -> Iterator[Episode]:
        for shard in self.shards:
            yield from shard.episodes()

    def info(self) -> DatasetInfo:
        return DatasetInfo(
            episodes=len(self),
            frames=sum(shard.frames for shard in self.shards),
            shards=len(self.shards),
            bytes=sum(shard.path.stat().st_size for shard in self.shards),
            image_sizes_px=sorted({shard.header.image_size_px for shard in self.shards}),
            drivers=sorted({shard.header.rig.driver for shard in self.shards}),
        )
