"""The shard format: an immutable Parquet file with a row for each frame and a row group for each episode."""

import io
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from robotctl.data.episode import Episode
from robotctl.errors import DataError, explain
from robotctl.files import publish
from robotctl.perception.calibration import Calibration
from robotctl.perception.images import decode_png, encode_png
from robotctl.robot.messages import ArmState, Command, Move, Observation, Outcome, Travel
from robotctl.robot.rig import Rig, Settings

PATTERN = "episodes-*.parquet"
ACTION_CONVENTION = (
    "A row's command was sent after its frame. Metres in the table frame, z up. "
    "move: command_xy is the tool's displacement. "
    "travel, lift: command_xy is where the lifted tool goes; travel lands there and lift does not."
)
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


class Header(Settings):
    """The footer's `robotctl` entry. The calibration has an entry of its own."""

    format_version: Literal[1] = 1
    action_convention: str = ACTION_CONVENTION
    rig: Rig
    image_size_px: tuple[int, int]
    episodes: tuple[int, ...]
    seeds: tuple[int, ...]


def write_shard(folder: Path, episodes: Iterator[Episode]) -> tuple[int, int]:
    """Publish episodes from one rig as one shard. Return how many episodes and frames it holds."""
    tables, indices, seeds = [], [], []
    for episode in episodes:
        commands: Sequence[Command | None] = [*episode.commands, None]
        rows = [_row(episode.index, *step) for step in zip(episode.observations, commands, strict=True)]
        tables.append(pa.Table.from_pylist(rows, SCHEMA))
        indices.append(episode.index)
        seeds.append(episode.seed)
    camera = episode.calibration.camera
    size_px = (camera.width_px, camera.height_px)
    header = Header(rig=episode.rig, image_size_px=size_px, episodes=tuple(indices), seeds=tuple(seeds))
    metadata = {"robotctl": header.model_dump_json(), "calibration": episode.calibration.model_dump_json()}
    content = io.BytesIO()
    with pq.ParquetWriter(
        content, SCHEMA, compression="zstd", use_dictionary=False, write_statistics=False, write_page_checksum=True
    ) as writer:
        for table in tables:
            writer.write_table(table)
        writer.add_key_value_metadata(metadata)
    publish(folder / PATTERN.replace("*", f"{indices[0]:08d}"), content.getvalue())
    return len(tables), sum(map(len, tables))


class Shard:
    """Opening one reads only its footer."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with self._open() as file:
            text = file.metadata.metadata[b"robotctl"]
            self.header = Header.model_validate_json(text)
            self.frames: int = file.metadata.num_rows

    def episodes(self) -> Iterator[Episode]:
        with self._open() as file:
            calibration = Calibration.model_validate_json(file.metadata.metadata[b"calibration"])
            for group, (index, seed) in enumerate(zip(self.header.episodes, self.header.seeds, strict=True)):
                rows = file.read_row_group(group, use_threads=False).to_pylist()
                observations, commands = list(map(_observation, rows)), list(map(_command, rows[:-1]))
                yield Episode(index, seed, self.header.rig, calibration, observations, commands)

    @contextmanager
    def _open(self) -> Iterator[pq.ParquetFile]:
        try:
            with pq.ParquetFile(self.path, page_checksum_verification=True) as file:
                yield file
        except (OSError, ValueError, KeyError, TypeError, pa.ArrowException) as error:
            raise DataError(
                f"Shard {self.path} is damaged, or from a newer robotctl ({explain(error).strip()}). "
                "Upgrade, restore it, or move it away and run `robotctl collect` again."
            ) from None


def _row(index: int, observation: Observation, command: Command | None) -> dict[str, Any]:
    name, xy = None, None
    if isinstance(command, Move):
        name, xy = "move", [command.dx_m, command.dy_m]
    elif isinstance(command, Travel):
        name, xy = "travel" if command.lower else "lift", [command.x_m, command.y_m]
    return {
        "episode": index,
        "frame_png": encode_png(observation.frame),
        "frame_time_s": observation.frame_time_s,
        "arm_time_s": observation.arm_time_s,
        **vars(observation.arm),
        "contact": observation.contact,
        "outcome": observation.outcome.value,
        "command": name,
        "command_xy": xy,
    }


def _observation(row: dict[str, Any]) -> Observation:
    arm = ArmState(*(np.array(row[key]) for key in ("tip_table", "quaternion_table", "joints_rad")))
    frame = decode_png(row["frame_png"])
    return Observation(frame, arm, row["contact"], Outcome(row["outcome"]), row["frame_time_s"], row["arm_time_s"])


def _command(row: dict[str, Any]) -> Command:
    x, y = row["command_xy"]
    return Move(x, y) if row["command"] == "move" else Travel(x, y, row["command"] == "travel")
