"""The books of a run: which episodes are still to come, whether they will fit, and how far it has got."""

import itertools
import logging
import math
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import astuple, dataclass
from functools import cached_property

from rich.filesize import decimal

from robotctl.data.dataset import Dataset
from robotctl.data.episode import Episode
from robotctl.data.shard import shard_name, write_shard
from robotctl.data.store import Store
from robotctl.errors import DataError

MAX_EPISODES = 10_000_000
RESERVE_BYTES = 50_000_000
"""A run leaves this much of the disk free."""
LEAST_BYTES_PER_ROW = 8
"""What the plainest frames take. It judges the free space until the first shard gives a better figure."""

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Tally:
    episodes: int = 0
    frames: int = 0
    contacts: int = 0
    """Actions that were seen to move an object."""
    bytes: int = 0

    def __add__(self, other: Tally) -> Tally:
        return Tally(*map(sum, zip(astuple(self), astuple(other), strict=True)))


def publish_played(store: Store, played: Iterable[tuple[Episode, int]]) -> Tally:
    """Make one shard of episodes, each given with its count of contacts."""
    contacts: dict[int, int] = {}

    def episodes() -> Iterator[Episode]:
        for episode, count in played:
            contacts[episode.index] = count
            yield episode

    count, frames = write_shard(store, episodes())
    with store.open(shard_name(next(iter(contacts)))) as shard:
        return Tally(count, frames, sum(contacts.values()), shard.size())


class Ledger:
    """Use `open_ledger`."""

    def __init__(self, store: Store, episodes: int | None, hours: float | None) -> None:
        self.store, self.done = store, Tally()
        held = Dataset(store, allow_empty=True)
        if any(shard.is_imported for shard in held.shards):
            raise DataError(f"{store} holds imported episodes; collect into another --out.")
        self.held = len(held)
        self.wanted = max((episodes or MAX_EPISODES) - self.held, 0)
        self._held_bytes = sum(shard.bytes for shard in held.shards)
        self._missing = itertools.islice(held.free_numbers(), self.wanted)
        self._is_timed = hours is not None
        self._allowed_s = math.inf if hours is None else 3600 * hours

    def take(self, count: int) -> list[int]:
        """The lowest indices that nobody has played yet. None once the time is up."""
        return list(itertools.islice(self._missing, count)) if self.spent_s < self._allowed_s else []

    def expect(self, frames: int, height_px: int) -> None:
        """Refuse a run whose episodes, of at least this size, cannot fit."""
        if self.wanted:
            self._check_room(0 if self._is_timed else self.wanted * frames * height_px * LEAST_BYTES_PER_ROW)

    def record(self, shard: Tally) -> None:
        is_first, self.done = not self.done.episodes, self.done + shard
        if self.share_done == 1:
            return
        to_come_bytes = self.done.bytes * (1 / self.share_done - 1) if is_first else 0
        if not self._is_timed:
            self._check_room(to_come_bytes)
        elif self._check_room(0) < to_come_bytes:
            log.warning("At this rate the disk fills before the time is up. The run will end just before that.")

    @cached_property
    def _started_s(self) -> float:
        """Read first by `take`, so the time that it takes to connect does not count."""
        return time.monotonic()

    @property
    def spent_s(self) -> float:
        return max(time.monotonic() - self._started_s, 1e-9)

    @property
    def share_done(self) -> float:
        return min(max(self.done.episodes / max(self.wanted, 1), self.spent_s / self._allowed_s), 1.0)

    def describe(self) -> str:
        done = self.done
        rate, contact = done.frames / self.spent_s, done.contacts / (done.frames - done.episodes)
        speed = f"{rate:,.0f}" if rate >= 10 else f"{rate:.2f}"
        return f"{speed} frames/s, {contact:.0%} contact, {decimal(self._held_bytes + done.bytes)}"

    def _check_room(self, needed_bytes: float) -> float:
        """Return the room that there is."""
        if (free_bytes := self.store.free_bytes()) is None:
            return math.inf
        if free_bytes < needed_bytes + RESERVE_BYTES:
            raise DataError(
                f"The disk of {self.store} has {decimal(free_bytes)} free, and this run needs at least "
                f"{decimal(int(needed_bytes + RESERVE_BYTES))}. What was published is whole; "
                "make room, or ask for less, and run the command again."
            )
        return free_bytes - RESERVE_BYTES


@contextmanager
def open_ledger(store: Store, episodes: int | None, hours: float | None = None) -> Iterator[Ledger]:
    """Be the dataset's only writer, until it holds `episodes` or `hours` have passed."""
    with store.claim() as claimed:
        yield Ledger(claimed, episodes, hours)
