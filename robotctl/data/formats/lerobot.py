"""Reading LeRobotDataset v3."""

import itertools
import json
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from robotctl.arrays import Array
from robotctl.data.formats.media import decode_image, decode_video
from robotctl.data.formats.recording import Choices, Recording

INFO, VERSION = "meta/info.json", "v3.0"
ACTION, STATE = "action", "observation.state"
MAX_INFO_BYTES = 2**22


def read_lerobot(root: Path, choices: Choices) -> Iterator[Recording]:
    info = _read_info(root)
    features, fps = info["features"], float(info["fps"])
    camera = choices.pick_camera([key for key, feature in features.items() if _is_colour_camera(feature)])
    is_video = features[camera]["dtype"] == "video"
    vectors = [key for key in (ACTION, STATE) if key in features]
    columns = ["episode_index", "frame_index", "timestamp", *vectors, *([] if is_video else [camera])]
    for path, group in itertools.groupby(
        _episodes(root, info), lambda row: _path(root, info["data_path"], row, "data")
    ):
        table = pq.ParquetFile(path).read(columns)
        for episode in group:
            index = episode["episode_index"]
            rows = table.filter(pc.equal(table["episode_index"], index)).sort_by("frame_index")
            if len(rows) != episode["length"]:
                raise ValueError(f"episode {index} has {len(rows)} rows in {path.name}, not {episode['length']}")
            if is_video:
                video = _path(root, info["video_path"], episode, f"videos/{camera}", video_key=camera)
                # Timestamps are float32, and so may be a little off.
                times_s = episode[f"videos/{camera}/from_timestamp"] + rows["timestamp"].to_numpy().astype(float)
                frames = _video_frames(video, times_s, 0.25 / fps)
            else:
                frames = (decode_image(image["bytes"].as_py()) for image in rows[camera])
            actions, states = _vectors(rows, ACTION), _vectors(rows, STATE)
            names = _names(features[ACTION]), _names(features.get(STATE, {}))
            yield Recording("lerobot", f"episode {index}", frames, actions, states, *names, camera, fps)


def _read_info(root: Path) -> dict[str, Any]:
    if (root / INFO).stat().st_size > MAX_INFO_BYTES:
        raise ValueError(f"its {INFO} is larger than {MAX_INFO_BYTES:,} bytes")
    info = dict(json.loads((root / INFO).read_text(encoding="utf-8-sig")))
    if not str(version := info.get("codebase_version")).startswith("v3."):
        raise ValueError(f"it is LeRobot {version}, and only {VERSION} is read; convert it with lerobot's script")
    if info.get("storage_format") == "lance":
        raise ValueError("it is stored as Lance; convert it to LeRobot's Parquet layout")
    if ACTION not in info["features"] or not float(info["fps"]) > 0:
        raise ValueError(f"its {INFO} needs a positive fps and a feature named {ACTION}")
    return info


def _episodes(root: Path, info: dict[str, Any]) -> list[dict[str, Any]]:
    episodes = []
    for path in sorted(root.glob("meta/episodes/*/*.parquet")):
        with pq.ParquetFile(path) as file:
            episodes += file.read([key for key in file.schema_arrow.names if not key.startswith("stats/")]).to_pylist()
    if len(episodes) != info.get("total_episodes", len(episodes)):
        raise ValueError(f"meta/episodes lists {len(episodes)} of its {info['total_episodes']} episodes; get the rest")
    return sorted(episodes, key=lambda episode: episode["episode_index"])


def _path(root: Path, template: str, episode: dict[str, Any], prefix: str, **fields: str) -> Path:
    numbers = {key: episode[f"{prefix}/{key}"] for key in ("chunk_index", "file_index")}
    path = PurePosixPath(template.format(**numbers, **fields))
    if path.is_absolute() or ".." in path.parts:
        raise ValueError(f"its {INFO} names {path}, which is outside the dataset")
    return root / path


def _video_frames(path: Path, times_s: Array, tolerance_s: float) -> Iterator[Array]:
    decoded = decode_video(path, times_s[0] - tolerance_s)
    for wanted_s in times_s:
        time_s, frame = next((each for each in decoded if each[0] >= wanted_s - tolerance_s), (np.inf, None))
        if frame is None or time_s > wanted_s + tolerance_s:
            raise ValueError(f"{path} has no frame at {wanted_s:.3f} s")
        yield frame


def _is_colour_camera(feature: dict[str, Any]) -> bool:
    is_depth = any(key.endswith("is_depth_map") and value for key, value in (feature.get("info") or {}).items())
    return feature["dtype"] in ("video", "image") and not is_depth


def _vectors(rows: pa.Table, key: str) -> Array:
    values = rows[key].to_pylist() if key in rows.column_names else []
    return np.array(values, float).reshape(len(rows), -1)


def _names(feature: dict[str, Any]) -> list[str]:
    """They may be a list, a table of lists, or null."""
    names = feature.get("names") or []
    return [str(name) for name in (itertools.chain(*names.values()) if isinstance(names, dict) else names)]
