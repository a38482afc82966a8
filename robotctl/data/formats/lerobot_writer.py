"""Writing LeRobotDataset v3, without lerobot."""

import json
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from robotctl.arrays import Array
from robotctl.data.formats.lerobot import INFO, VERSION
from robotctl.data.formats.statistics import Statistics
from robotctl.perception.images import encode_png

DATA_PATH = "data/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet"
VIDEO_PATH = "videos/{video_key}/chunk-{chunk_index:03d}/file-{file_index:03d}.mp4"
EPISODES_PATH = "meta/episodes/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet"
FILES_PER_CHUNK, DATA_MB, VIDEO_MB = 1000, 100, 200
FILE_EPISODES = 1000
FILE_S = 800
"""A video ends about here, since lerobot matches float32 times to 0.1 ms."""
PIXELS_PER_EPISODE = 8192
"""How many a camera's statistics look at."""
_IMAGE = pa.struct({"bytes": pa.binary(), "path": pa.string()})


@dataclass(frozen=True)
class Layout:
    camera: str
    """The feature's name."""
    fps: int
    video: bool
    task: str
    robot_type: str | None
    names: dict[str, tuple[str, ...]]
    """Of the parts of each vector feature."""


class LeRobotWriter:
    """Each data file has a video and a table of episodes with the same number."""

    def __init__(self, root: Path, layout: Layout) -> None:
        self._root, self._layout = root, layout
        self.episodes = self.frames = self._files = 0
        self._statistics: dict[str, Statistics] = {}
        self._features: dict[str, Any] = {}

    def write(self, episodes: Iterator[tuple[Array, dict[str, Array]]]) -> None:
        """Write episodes, each as frames (T, height, width, 3) and as features with a row for each frame."""
        while (first := next(episodes, None)) is not None:
            self._write_file(first, episodes)
            self._files += 1
        self._write_meta()

    def _write_file(self, episode: tuple[Array, dict[str, Array]] | None, more: Iterator[Any]) -> None:
        layout, first_frame = self._layout, self.frames
        rows: list[dict[str, Any]] = []
        place = {"chunk_index": self._files // FILES_PER_CHUNK, "file_index": self._files % FILES_PER_CHUNK}
        data = self._root / DATA_PATH.format(**place)
        video = self._root / VIDEO_PATH.format(**place, video_key=layout.camera)
        with ExitStack() as stack:
            while episode is not None:
                frames, columns = episode
                columns = self._with_bookkeeping(columns, len(frames))
                table = pa.table({key: _column(values) for key, values in columns.items()})
                row = self._describe(frames, columns) | _prefixed("data", place) | _prefixed("meta/episodes", place)
                if layout.video:
                    times_s = np.array([0, len(frames)]) + self.frames - first_frame
                    span = dict(zip(("from_timestamp", "to_timestamp"), (times_s / layout.fps).tolist(), strict=True))
                    row |= _prefixed(f"videos/{layout.camera}", place | span)
                else:
                    images = [{"bytes": encode_png(frame), "path": None} for frame in frames]
                    table = table.append_column(layout.camera, pa.array(images, _IMAGE))
                if not rows:
                    writer = stack.enter_context(pq.ParquetWriter(_made(data), table.schema, compression="snappy"))
                    film = stack.enter_context(_filming(_made(video), frames, layout.fps)) if layout.video else None
                writer.write_table(table)
                if film is not None:
                    film(frames)
                rows.append(row)
                self.episodes, self.frames = self.episodes + 1, self.frames + len(frames)
                is_full = _megabytes(data) >= DATA_MB or _megabytes(video) >= VIDEO_MB
                is_long = layout.video and self.frames - first_frame >= FILE_S * layout.fps
                episode = None if is_full or is_long or len(rows) == FILE_EPISODES else next(more, None)
        pq.write_table(pa.Table.from_pylist(rows), _made(self._root / EPISODES_PATH.format(**place)))

    def _with_bookkeeping(self, columns: dict[str, Array], length: int) -> dict[str, Array]:
        steps = np.arange(length, dtype=np.int64)
        return columns | {
            "timestamp": (steps / self._layout.fps).astype(np.float32),
            "frame_index": steps,
            "episode_index": np.full_like(steps, self.episodes),
            "index": steps + self.frames,
            "task_index": np.zeros_like(steps),
        }

    def _describe(self, frames: Array, columns: dict[str, Array]) -> dict[str, Any]:
        """An episode's row of meta/episodes, without its files. It also counts towards the whole set's statistics."""
        layout, length = self._layout, len(frames)
        if not self._features:
            self._features = {layout.camera: _camera_feature(frames, layout)} | {
                key: {"dtype": values.dtype.name, "shape": [values[0].size], "names": layout.names.get(key)}
                for key, values in columns.items()
            }
        row = {
            "episode_index": self.episodes,
            "tasks": [layout.task],
            "length": length,
            "dataset_from_index": self.frames,
            "dataset_to_index": self.frames + length,
        }
        pixels = np.random.default_rng(self.episodes).choice(frames.reshape(-1, 3), PIXELS_PER_EPISODE) / 255
        tables = {key: values.reshape(length, -1).astype(float) for key, values in columns.items()}
        for key, values in (tables | {layout.camera: pixels}).items():
            shape = (3, 1, 1) if key == layout.camera else (-1,)
            own = Statistics(shape)
            for statistics in (own, self._statistics.setdefault(key, Statistics(shape))):
                statistics.add(values, length)
            row |= _prefixed(f"stats/{key}", own.summary())
        return row

    def _write_meta(self) -> None:
        layout = self._layout
        # lerobot reads this through pandas, and wants the text as the index.
        parts = [("task_index", "int64", "int64"), ("task", "unicode", "object")]
        columns = [
            {"name": name, "pandas_type": kind, "numpy_type": dtype, "metadata": None} for name, kind, dtype in parts
        ]
        pandas = {"index_columns": ["task"], "column_indexes": [], "columns": columns}
        tasks = pa.table({"task_index": [0], "task": [layout.task]}, metadata={"pandas": json.dumps(pandas)})
        pq.write_table(tasks, self._root / "meta/tasks.parquet")
        stats = {key: statistics.summary() for key, statistics in self._statistics.items()}
        (self._root / "meta/stats.json").write_text(json.dumps(stats, indent=1))
        info = {
            "codebase_version": VERSION,
            "robot_type": layout.robot_type,
            "total_episodes": self.episodes,
            "total_frames": self.frames,
            "total_tasks": 1,
            "chunks_size": FILES_PER_CHUNK,
            "data_files_size_in_mb": DATA_MB,
            "video_files_size_in_mb": VIDEO_MB,
            "fps": layout.fps,
            "splits": {"train": f"0:{self.episodes}"},
            "data_path": DATA_PATH,
            "video_path": VIDEO_PATH if layout.video else None,
            "features": self._features,
        }
        (self._root / INFO).write_text(json.dumps(info, indent=1))


def _camera_feature(frames: Array, layout: Layout) -> dict[str, Any]:
    height, width = frames.shape[1:3]
    feature = {"dtype": "image", "shape": [height, width, 3], "names": ["height", "width", "channels"]}
    if not layout.video:
        return feature
    video = {"height": height, "width": width, "channels": 3, "codec": "av1", "pix_fmt": "yuv420p", "fps": layout.fps}
    info = {f"video.{key}": value for key, value in video.items()} | {"video.is_depth_map": False, "has_audio": False}
    return feature | {"dtype": "video", "info": info}


@contextmanager
def _filming(path: Path, like: Array, fps: int) -> Iterator[Any]:
    """Yield a function that appends frames to a video, with lerobot's own default settings."""
    import av

    height, width = like.shape[1:3]
    if height % 2 or width % 2 or min(height, width) < 64:
        raise ValueError(f"AV1 needs even sides of 64 pixels or more, not {width}×{height}; leave out --video")
    os.environ.setdefault("SVT_LOG", "1")  # Errors only.
    with av.open(str(path), "w") as video:
        stream: Any = video.add_stream("libsvtav1", fps, {"g": "2", "crf": "30", "preset": "12"})
        codec = stream.codec_context
        codec.width, codec.height, codec.pix_fmt = width, height, "yuv420p"

        def film(frames: Array) -> None:
            for frame in frames:
                video.mux(stream.encode(av.VideoFrame.from_ndarray(frame, "rgb24")))

        yield film
        video.mux(stream.encode())


def _column(values: Array) -> pa.Array:
    size, flat = values[0].size, pa.array(values.ravel())
    return flat if size == 1 else pa.FixedSizeListArray.from_arrays(flat, size)


def _prefixed(prefix: str, values: dict[str, Any]) -> dict[str, Any]:
    return {f"{prefix}/{key}": value for key, value in values.items()}


def _made(path: Path) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def _megabytes(path: Path) -> float:
    return path.stat().st_size / 2**20 if path.exists() else 0.0
