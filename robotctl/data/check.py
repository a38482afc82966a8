"""Reading all of a dataset, to find what is wrong with it before training does."""

from collections import defaultdict
from dataclasses import dataclass
from functools import partial

import numpy as np

from robotctl import files
from robotctl.data.dataset import no_episodes
from robotctl.data.shard import PATTERN, Shard
from robotctl.data.store import Location, Store
from robotctl.errors import DataError
from robotctl.parallel import run_jobs, worker_count
from robotctl.progress import progress

BYTES_PER_WORKER = 2**25
"""Less than this is read before a worker has started."""


@dataclass(frozen=True)
class Soundness:
    episodes: int
    frames: int
    shards: int
    """These three count what is whole."""
    damaged: dict[str, str]
    """What is wrong with each damaged shard."""
    duplicates: dict[int, list[str]]
    """The shards of each episode that is there more than once."""
    missing: list[tuple[int, int]]
    """The first and the last number of each run of episodes that no whole shard holds. A cut-short run leaves some."""
    leftovers: list[str]
    """Files that are being written, or whose writer was killed. Nothing reads them, and the next run clears them."""

    @property
    def ok(self) -> bool:
        return not (self.damaged or self.duplicates)


def check_dataset(folder: Location, *, workers: int | None = None, show_progress: bool = False) -> Soundness:
    """Verify every checksum and decode every frame. This changes nothing, and may run beside a writer."""
    store = Store.at(folder)
    if not (sizes := store.list(PATTERN)):
        raise no_episodes(store)
    workers = min(worker_count(workers), len(sizes), 1 + sum(sizes.values()) // BYTES_PER_WORKER)
    damaged, holders, frames = {}, defaultdict(list), 0
    with progress("Checking", len(sizes), show_progress) as advance:
        for name, fault, episodes, count in run_jobs(partial(_check_shard, store.absolute()), sizes.items(), workers):
            if fault is not None:
                damaged[name] = fault
            for episode in episodes:
                holders[episode].append(name)
            frames += count
            advance(1, f"{frames:,} frames, {len(damaged)} damaged shards")
    numbers = np.array([-1, *sorted(holders)])
    return Soundness(
        episodes=sum(map(len, holders.values())),
        frames=frames,
        shards=len(sizes) - len(damaged),
        damaged=dict(sorted(damaged.items())),
        duplicates={episode: sorted(names) for episode, names in sorted(holders.items()) if len(names) > 1},
        missing=[(int(numbers[gap]) + 1, int(numbers[gap + 1]) - 1) for gap in np.flatnonzero(np.diff(numbers) > 1)],
        leftovers=list(store.list(files.PARTIALS)),
    )


def _check_shard(store: Store, file: tuple[str, int]) -> tuple[str, str | None, tuple[int, ...], int]:
    try:
        shard = Shard(store, *file)
        shard.verify()
    except DataError as error:
        return file[0], str(error), (), 0
    return file[0], None, shard.header.episodes, shard.frames
