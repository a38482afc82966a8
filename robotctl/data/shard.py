"""The shard format: an immutable Parquet file with a row for each frame and a row group for each episode."""

import functools
import io
import json
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from robotctl.arrays import Array
from robotctl.data.clip import Clip
from robotctl.data.episode import Episode
from robotctl.data.frames import decode_frames, encode_frame
from robotctl.data.header import Header, ImportedHeader, uncalibrated
from robotctl.data.store import Location, Store
from robotctl.errors import DataError, explain
from robotctl.perception.calibration import Calibration
from robotctl.robot.messages import ArmState, Command, Move, Observation, Outcome, Travel
from robotctl.robot.rig import Rig

PATTERN = "episodes-*.parquet"
_VECTOR = pa.list_(pa.float64())
SCHEMA = pa.schema(
    {
        "episode": pa.int64(),
        "frame_png": pa.binary(),
        "frame_time_s": pa.float64(),
        "arm_time_s": pa.float64(),
        "tip_table": _VECTOR,
        "quaternion_table": _VECTOR,
        "joints_rad": _VECTOR,
        "contact": pa.bool_(),
        "outcome": pa.string(),
        "command": pa.string(),
        "command_xy": _VECTOR,
    }
)
IMPORTED_SCHEMA = pa.schema(
    {"episode": pa.int64(), "frame_png": pa.binary(), "action": pa.list_(pa.float32()), "state": pa.list_(pa.float32())}
)


def shard_name(first_episode: int) -> str:
    return PATTERN.replace("*", f"{first_episode:08d}")


class ShardWriter:
    """Builds a shard in memory, an episode at a time."""

    def __init__(self, schema: pa.Schema) -> None:
        self.content = io.BytesIO()
        self.frames = 0
        self._writer = pq.ParquetWriter(
            self.content,
            schema,
            compression="zstd",
            compression_level=3,
            data_page_size=16 * 2**20,
            write_batch_size=8,
            use_dictionary=False,
            write_statistics=False,
            write_page_checksum=True,
        )

    def add(self, rows: list[dict[str, Any]], frames: Iterable[Array]) -> None:
        rows = [row | {"frame_png": encode_frame(frame)} for row, frame in zip(rows, frames, strict=True)]
        self._writer.write_table(pa.Table.from_pylist(rows, self._writer.schema))
        self.frames += len(rows)

    def publish(self, store: Store, header: Header | ImportedHeader, calibration: Calibration | None = None) -> None:
        footer = {b"robotctl": header.model_dump_json().encode()}
        if calibration is not None:
            footer[b"calibration"] = calibration.model_dump_json().encode()
        self._writer.add_key_value_metadata(footer | {b"crc32": _checksum(footer)})
        self._writer.close()
        store.publish(shard_name(header.episodes[0]), self.content.getvalue())


def write_shard(folder: Location, episodes: Iterable[Episode]) -> tuple[int, int]:
    """Publish episodes from one rig as one shard. Return how many episodes and frames it holds."""
    writer, indices, seeds = ShardWriter(SCHEMA), [], []
    for episode in episodes:
        commands: Sequence[Command | None] = [*episode.commands, None]
        rows = [_row(episode.index, *step) for step in zip(episode.observations, commands, strict=True)]
        writer.add(rows, (observation.frame for observation in episode.observations))
        indices.append(episode.index)
        seeds.append(episode.seed)
    if indices:
        camera = episode.calibration.camera
        size_px = (camera.width_px, camera.height_px)
        header = Header(rig=episode.rig, image_size_px=size_px, episodes=tuple(indices), seeds=tuple(seeds))
        writer.publish(Store.at(folder), header, episode.calibration)
    return len(indices), writer.frames


class Shard:
    """Opening one reads only its footer. Whatever reads a damaged part raises, and names the shard."""

    def __init__(self, store: Store, name: str, size: int) -> None:
        self.store, self.name, self.bytes = store, name, size
        with self._open() as file:
            metadata = file.metadata
            self.header = _read_header(metadata.metadata)
            self.lengths: tuple[int, ...] = tuple(
                metadata.row_group(group).num_rows for group in range(metadata.num_row_groups)
            )
            """How many frames each episode has."""
            self.frames: int = metadata.num_rows
            if len(self.lengths) != len(self.header.episodes) or sum(self.lengths) != self.frames:
                raise ValueError("its footer does not match its rows")

    @property
    def path(self) -> Any:
        """A `Path`, or on S3 a URI."""
        return self.store.path(self.name)

    @property
    def is_imported(self) -> bool:
        return isinstance(self.header, ImportedHeader)

    def calibration(self) -> Calibration:
        self._collected_header()
        with self._open() as file:
            return _read_calibration(file.metadata.metadata[b"calibration"])

    def episodes(self, positions: Iterable[int] | None = None) -> Iterator[Episode]:
        """All episodes, or those at some positions in the shard."""
        header, calibration = self._collected_header(), self.calibration()
        with self._open() as file:
            for position in range(len(self.lengths)) if positions is None else positions:
                table = self._read(file, position)
                frames = decode_frames(table["frame_png"], *header.image_size_px)
                rows = table.drop_columns("frame_png").to_pylist()
                observations, commands = (
                    list(map(_observation, rows, frames, strict=True)),
                    list(map(_command, rows[:-1])),
                )
                index, seed = header.episodes[position], header.seeds[position]
                yield Episode(index, seed, header.rig, calibration, observations, commands)

    def clips(self) -> Iterator[Clip]:
        with self._open() as file:
            for position in range(len(self.lengths)):
                yield self._clip(self._read(file, position, self._clip_columns), position)

    def clip(self, position: int, start: int = 0, stop: int | None = None) -> Clip:
        """Frames `start` to `stop` of the episode at a position in the shard. Only those are decoded."""
        with self._open(_footer(self)) as file:
            return self._clip(self._read(file, position, self._clip_columns)[start:stop], position)

    def motions(self) -> Iterator[tuple[Array, Array]]:
        """Each episode's actions and states, without reading its frames."""
        with self._open() as file:
            for position in range(len(self.lengths)):
                yield self._motion(self._read(file, position, self._motion_columns))

    def tables(self, columns: list[str] | None = None) -> Iterator[pa.Table]:
        """Each episode's rows as they are stored."""
        with self._open() as file:
            for position in range(len(self.lengths)):
                yield self._read(file, position, columns)

    def verify(self) -> None:
        """Read everything, and raise unless it is what the footer says."""
        if not self.is_imported:
            self.calibration()
        with self._open() as file:
            for position, index in enumerate(self.header.episodes):
                table = self._read(file, position)
                clip = self._clip(table, position)
                if set(table["episode"].to_pylist()) != {index}:
                    raise ValueError(f"the rows of episode {index} bear another number")
                if not (np.isfinite(clip.actions).all() and np.isfinite(clip.states).all()):
                    raise ValueError(f"episode {index} has an action or a state that is not a finite number")
                if not self.is_imported:
                    if table.schema.names != SCHEMA.names:
                        raise ValueError("its columns are not a shard's")
                    for outcome in set(table["outcome"].to_pylist()):
                        Outcome(outcome)

    @property
    def _clip_columns(self) -> list[str]:
        return ["frame_png", *self._motion_columns]

    @property
    def _motion_columns(self) -> list[str]:
        return ["action", "state"] if self.is_imported else ["tip_table", "command", "command_xy"]

    def _clip(self, table: pa.Table, position: int) -> Clip:
        frames = decode_frames(table["frame_png"], *self.header.image_size_px)
        return Clip(frames, *self._motion(table), self.header.episodes[position])

    def _motion(self, table: pa.Table) -> tuple[Array, Array]:
        def vectors(name: str, rows: int, size: int) -> Array:
            return np.array(table[name][:rows].to_pylist()).reshape(rows, size)

        steps = len(table) - 1
        if self.is_imported:
            actions = vectors("action", steps, len(self.header.action_names))
            states = vectors("state", steps + 1, len(self.header.state_names))
        else:
            states = vectors("tip_table", steps + 1, 3)
            lifted = np.not_equal(vectors("command", steps, 1).astype(str), "move")
            actions = np.hstack([vectors("command_xy", steps, 2) - lifted * states[:-1, :2], lifted])
        return actions.astype(np.float32), states.astype(np.float32)

    def _read(self, file: pq.ParquetFile, position: int, columns: list[str] | None = None) -> pa.Table:
        table = file.read_row_group(position, columns, use_threads=False)
        if len(table) != self.lengths[position]:
            raise ValueError(f"episode {self.header.episodes[position]} has lost rows")
        return table

    def _collected_header(self) -> Header:
        if isinstance(self.header, ImportedHeader):
            raise uncalibrated(f"{self.store} was imported from {self.header.imported_from}")
        return self.header

    @contextmanager
    def _open(self, footer: pq.FileMetaData | None = None) -> Iterator[pq.ParquetFile]:
        try:
            with self.store.open(self.name) as source:
                yield pq.ParquetFile(source, metadata=footer, page_checksum_verification=True, pre_buffer=False)
        except (OSError, ValueError, KeyError, TypeError, AttributeError, pa.ArrowException) as error:
            raise DataError(
                f"Shard {self.path} is damaged or cannot be read ({' '.join(explain(error).split())}). "
                "Restore it, or move it away and run `robotctl collect` or `robotctl data import` again."
            ) from None


@functools.lru_cache(maxsize=64)
def _footer(shard: Shard) -> pq.FileMetaData:
    """Reading it again for each clip can take longer than a short clip does, and on S3 a request."""
    with shard._open() as file:
        return file.metadata


def _checksum(footer: dict[bytes, bytes]) -> bytes:
    return b"%08x" % zlib.crc32(footer.get(b"calibration", b""), zlib.crc32(footer[b"robotctl"]))


@functools.lru_cache(maxsize=4)
def _read_calibration(text: bytes) -> Calibration:
    """Most shards of a dataset hold the same one, and reading it decodes a hundred images."""
    return Calibration.model_validate_json(text)


def _read_header(footer: dict[bytes, bytes]) -> Header | ImportedHeader:
    entries = dict(json.loads(footer[b"robotctl"]))
    if (version := entries.get("format_version")) != 1:
        raise ValueError(f"its format_version is {version}, and this robotctl reads version 1; upgrade robotctl")
    if b"crc32" in footer and footer[b"crc32"] != _checksum(footer):
        raise ValueError("its footer fails its checksum")
    if "imported_from" in entries:
        return ImportedHeader.model_validate(entries)
    return Header.model_validate(entries | {"rig": _read_rig(json.dumps(entries["rig"]))})


@functools.lru_cache(maxsize=256)
def _read_rig(text: str) -> Rig:
    """Shards share their rig, which would otherwise be most of an open dataset's memory."""
    return Rig.model_validate_json(text)


def _row(index: int, observation: Observation, command: Command | None) -> dict[str, Any]:
    name, xy = None, None
    if isinstance(command, Move):
        name, xy = "move", [command.dx_m, command.dy_m]
    elif isinstance(command, Travel):
        name, xy = "travel" if command.lower else "lift", [command.x_m, command.y_m]
    return {
        "episode": index,
        "frame_time_s": observation.frame_time_s,
        "arm_time_s": observation.arm_time_s,
        **vars(observation.arm),
        "contact": observation.contact,
        "outcome": observation.outcome.value,
        "command": name,
        "command_xy": xy,
    }


def _observation(row: dict[str, Any], frame: Array) -> Observation:
    arm = ArmState(*(np.array(row[key]) for key in ("tip_table", "quaternion_table", "joints_rad")))
    return Observation(frame, arm, row["contact"], Outcome(row["outcome"]), row["frame_time_s"], row["arm_time_s"])


def _command(row: dict[str, Any]) -> Command:
    x, y = row["command_xy"]
    return Move(x, y) if row["command"] == "move" else Travel(x, y, row["command"] == "travel")
