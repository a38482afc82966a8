"""Exporting a dataset as LeRobotDataset v3."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from robotctl.arrays import Array
from robotctl.data.dataset import Dataset, check_alike
from robotctl.data.formats.lerobot import ACTION, STATE
from robotctl.data.formats.lerobot_writer import Layout, LeRobotWriter
from robotctl.data.formats.recording import explained
from robotctl.data.header import ImportedHeader
from robotctl.data.store import Location, local_folder
from robotctl.errors import check_range
from robotctl.files import publish_folder
from robotctl.progress import Advance, progress

NOMINAL_FPS = 10
"""For episodes that have no rate. A collected frame follows each action, however long that took."""
TASK = "Push objects on a table."
_MEASURED = ["frame_time_s", "contact"]


@dataclass(frozen=True)
class Exported:
    episodes: int
    frames: int
    bytes: int
    fps: int


def export_lerobot(
    folder: Location,
    out: Path | str,
    *,
    video: bool = False,
    fps: int | None = None,
    task: str | None = None,
    show_progress: bool = False,
) -> Exported:
    """Write a dataset to the new folder `out`, which appears whole or not at all.

    Frames are lossless images, or with `video` lossy AV1. Each episode's last row has `is_last` and a zero action.
    """
    dataset, target = Dataset(folder), local_folder(out)
    check_alike(dataset.shards)
    header, drivers = dataset.shards[0].header, dataset.info().drivers
    camera, rate = (header.camera, header.fps) if isinstance(header, ImportedHeader) else ("", None)
    fps = max(round(rate or NOMINAL_FPS), 1) if fps is None else fps
    check_range("fps", fps, 1, 240)
    name = "observation.images." + (camera.rpartition(".")[2].replace("/", "_") or "camera")
    names = {ACTION: header.action_names, STATE: header.state_names}
    layout = Layout(name, fps, video, task or TASK, "+".join(drivers) or None, names)
    with (
        explained(f"Cannot export to {out}"),
        publish_folder(target) as root,
        progress("Exporting", len(dataset), show_progress) as advance,
    ):
        writer = LeRobotWriter(root, layout)
        writer.write(_episodes(dataset, advance))
        size = sum(path.stat().st_size for path in root.rglob("*") if path.is_file())
    return Exported(writer.episodes, writer.frames, size, fps)


def _episodes(dataset: Dataset, advance: Advance) -> Iterator[tuple[Array, dict[str, Array]]]:
    measured = [] if any(shard.is_imported for shard in dataset.shards) else _MEASURED
    for shard in dataset.shards:
        for clip, table in zip(shard.clips(), shard.tables(["episode", *measured]), strict=True):
            columns = {STATE: clip.states} if clip.states.size else {}
            columns[ACTION] = np.pad(clip.actions, ((0, 1), (0, 0)))
            columns["is_last"] = np.arange(len(clip.frames)) == len(clip.actions)
            yield clip.frames, columns | {key: table[key].to_numpy() for key in measured}
            advance(1)
