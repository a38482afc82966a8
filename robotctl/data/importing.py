"""Importing other formats into a dataset. The same command goes on where it was, and adds no episode twice."""

import hashlib
import itertools
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from robotctl.arrays import Array
from robotctl.data.dataset import Dataset
from robotctl.data.formats.media import MAX_SIDE_PX
from robotctl.data.formats.recording import Choices, Recording, explained
from robotctl.data.formats.sources import READERS, find_sources
from robotctl.data.header import ImportedHeader
from robotctl.data.shard import IMPORTED_SCHEMA, ShardWriter
from robotctl.data.store import Location, Store
from robotctl.errors import DataError, check_choice, check_range
from robotctl.progress import progress

MAX_ACTIONS, MAX_EPISODE_BYTES = 1000, 2**29
"""A longer recording becomes several episodes, each of which begins with the last frame of the one before."""
SHARD_BYTES, SHARD_EPISODES = 2**26, 256


@dataclass(frozen=True)
class Imported:
    episodes: int
    frames: int
    """Both count all that the dataset now holds."""
    added: int
    already_there: int
    too_short: int
    """Recordings of fewer than two frames."""
    camera: str
    action_names: tuple[str, ...]
    state_names: tuple[str, ...]


def import_episodes(
    sources: Path | str | Sequence[Path | str],
    out: Location,
    *,
    format: str | None = None,
    camera: str | None = None,
    size: int | str | None = None,
    actions: Path | str | None = None,
    show_progress: bool = False,
) -> Imported:
    """Add the episodes in files or folders of another format to the dataset `out`.

    `size`, such as 64 or "64x48", cuts the middle of each frame to that shape and scales it. `actions` is the CSV file
    of a single video or folder of images.
    """
    kind = None if format is None else check_choice("format", format, READERS)
    paths = [sources] if isinstance(sources, Path | str) else sources
    found = [each for path in paths for each in find_sources(Path(path).expanduser(), kind)]
    choices, size_px = Choices(camera, None if actions is None else Path(actions).expanduser()), _parse_size(size)
    if actions is not None and [name for name, _ in found] not in (["video"], ["images"]):
        raise DataError("--actions goes with one video or one folder of images; put each one's CSV file beside it.")
    store = Store.at(out)
    with store.claim() as claimed, progress("Importing", len(found), show_progress) as advance:
        importer = _Importer(claimed, size_px)
        try:
            for name, path in found:
                with explained(f"Cannot import {path}"):
                    for recording in READERS[name](path, choices):
                        importer.add(recording)
                        advance(0, f"{importer.counts['added']:,} episodes")
                advance(1, f"{importer.counts['added']:,} episodes")
        except DataError:
            importer.publish()
            raise
        importer.publish()
    if (last := importer.last) is None:
        raise DataError(f"{paths[0]} has no episode of two frames or more; give another source.")
    held = Dataset(store).info()
    added, there, short = (importer.counts[key] for key in ("added", "already there", "too short"))
    return Imported(held.episodes, held.frames, added, there, short, last.camera, last.action_names, last.state_names)


class _Importer:
    def __init__(self, store: Store, size_px: tuple[int, int] | None) -> None:
        self._store, self._size_px = store, size_px
        self._digests: set[str] = set()
        self._open: tuple[ShardWriter, ImportedHeader] | None = None
        self.last: ImportedHeader | None = None
        self.counts = Counter[str]()
        held = Dataset(store, allow_empty=True)
        self._numbers = held.free_numbers()
        for shard in held.shards:
            if not isinstance(shard.header, ImportedHeader):
                raise DataError(f"{store} holds collected episodes; import into another --out.")
            self._digests.update(shard.header.digests)
            self.last = shard.header

    def add(self, recording: Recording) -> None:
        states = np.asarray(recording.states, np.float32)
        actions = np.asarray(recording.actions, np.float32)[: len(states) - 1]
        if len(states) < 2:
            self.counts["too short"] += 1
            return
        if len(actions) < len(states) - 1 or not actions.size:
            raise ValueError(f"{recording.name} has {len(states)} frames but only {len(actions)} actions")
        if not (np.isfinite(actions).all() and np.isfinite(states).all()):
            raise ValueError(f"{recording.name} has an action or a state that is not a finite number")
        source = (_fit(frame, self._size_px) for frame in recording.frames)
        if not (frames := list(itertools.islice(source, 1))):
            raise ValueError(f"{recording.name} has no frames")
        header = self._describe(recording, frames[0], actions, states)
        identity = hashlib.sha256(ascii(recording.name).encode() + frames[0].tobytes())
        identity.update(actions.tobytes() + states.tobytes())
        most = int(np.clip(MAX_EPISODE_BYTES // frames[0].nbytes - 1, 1, MAX_ACTIONS))
        digests = {start: f"{identity.hexdigest()[:24]}-{start}" for start in range(0, len(actions), most)}
        self.counts["already there"] += len(self._digests.intersection(digests.values()))
        for start, digest in digests.items():
            if self._digests.issuperset(digests.values()):
                break
            stop = min(start + most, len(actions))
            frames = [frames[-1], *itertools.islice(source, stop - start)]
            if len(frames) <= stop - start:
                raise ValueError(f"{recording.name} has {len(states)} steps but only {start + len(frames)} frames")
            if any(frame.shape != frames[0].shape for frame in frames):
                raise ValueError(f"the frames of {recording.name} differ in size; give them one with --size")
            if digest not in self._digests:
                name = f"{recording.name} from frame {start}" if start else recording.name
                self._write(header, name, digest, frames, actions[start:stop], states[start : stop + 1])

    def publish(self) -> None:
        opened, self._open = self._open, None
        if opened is not None:
            opened[0].publish(self._store, opened[1])

    def _describe(self, recording: Recording, frame: Array, actions: Array, states: Array) -> ImportedHeader:
        """The header of a shard that would begin with this recording."""
        header = ImportedHeader(
            imported_from=recording.format,
            camera=recording.camera,
            fps=recording.fps,
            action_names=_names(recording.action_names, "action", actions.shape[1]),
            state_names=_names(recording.state_names, "state", states.shape[1]),
            image_size_px=(frame.shape[1], frame.shape[0]),
        )
        for describe, remedy in ((_size, "give frames one size with --size"), (_columns, "choose another --out")):
            if (ours := describe(header)) != (theirs := describe(self.last or header)):
                raise ValueError(f"{recording.name} has {ours}, but {self._store} has {theirs}; {remedy}")
        if self._open is not None and header != self.last:
            self.publish()
        self.last = header
        return header

    def _write(
        self, header: ImportedHeader, name: str, digest: str, frames: list[Array], actions: Array, states: Array
    ) -> None:
        writer, header = self._open or (ShardWriter(IMPORTED_SCHEMA), header)
        index, steps = next(self._numbers), zip([*actions.tolist(), None], states.tolist(), strict=True)
        writer.add([{"episode": index, "action": action, "state": state} for action, state in steps], frames)
        added = {"episodes": index, "sources": name, "digests": digest}
        header = header.model_copy(update={key: (*getattr(header, key), value) for key, value in added.items()})
        self._open = writer, header
        self._digests.add(digest)
        self.counts["added"] += 1
        if writer.content.tell() >= SHARD_BYTES or len(header.episodes) >= SHARD_EPISODES:
            self.publish()


def _size(header: ImportedHeader) -> str:
    return "{}×{} frames".format(*header.image_size_px)


def _columns(header: ImportedHeader) -> str:
    """The names count, since two files may order their columns differently."""
    return f"actions ({', '.join(header.action_names)}) and states ({', '.join(header.state_names)})".lower()


def _names(given: Sequence[str], kind: str, count: int) -> tuple[str, ...]:
    return tuple(given) if len(given) == count else tuple(f"{kind}_{number}" for number in range(count))


def _parse_size(size: int | str | None) -> tuple[int, int] | None:
    if size is None:
        return None
    if not (sides := re.fullmatch(r"\s*(\d{1,6})\s*(?:[xX×]\s*(\d{1,6})\s*)?", str(size))):
        raise DataError(f"Cannot read the size {size!r}; give one such as 64, or a width and a height such as 64x48.")
    width, height = int(sides[1]), int(sides[2] or sides[1])
    for side in (width, height):
        check_range("size", side, 8, MAX_SIDE_PX)
    return width, height


def _fit(frame: Array, size_px: tuple[int, int] | None) -> Array:
    frame = np.ascontiguousarray(frame)
    if size_px is None:
        return frame
    whole = np.array(frame.shape[1::-1])
    width, height = kept = np.maximum(np.round(np.multiply(size_px, (whole / size_px).min())), 1).astype(int)
    left, top = (whole - kept) // 2
    return cv2.resize(frame[top : top + height, left : left + width], size_px, interpolation=cv2.INTER_AREA)
