"""The console's folder: goals, past pushes and datasets. A name from a page is looked up, never joined to a path."""

import io
import itertools
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from typing import Any, Literal

from robotctl.arrays import Array
from robotctl.control.goals import Goal, Pixel
from robotctl.control.loop import PushResult
from robotctl.data.dataset import Dataset
from robotctl.data.episode import Episode
from robotctl.data.shard import PATTERN, write_shard
from robotctl.errors import DataError, explain
from robotctl.files import claim, publish
from robotctl.perception.images import encode_png
from robotctl.robot.messages import Command, Move
from robotctl.robot.rig import Settings
from robotctl.teleop import drawing

MAX_LISTED = 200
MAX_PUSH_BYTES = 2**28


class _Step(Settings):
    points: list[Pixel]
    paths: list[list[Pixel]]
    caption: str


class _PastPush(Settings):
    """`push.json` of a ZIP file that also holds `N.jpg` for each step."""

    format_version: Literal[1] = 1
    ending: str
    moves: list[tuple[Pixel, Pixel]]
    keep: list[Pixel]
    distances_mm: list[float]
    steps: list[_Step]


class Library:
    def __init__(self, folder: Path, driver: str) -> None:
        self.folder = folder
        # Apart by driver, so that a rehearsal in the simulator never ends up in a real arm's data.
        self.play, self._demonstrations = folder / f"play-{driver}", folder / f"demonstrations-{driver}"

    def keep_goal(self, goal: Goal) -> Path:
        with self._new_file("goals", "goal-", ".json") as path:
            goal.save(path)
        return path

    def keep_view(self, frame: Array) -> Path:
        with self._new_file("goals", "view-", ".png") as path:
            publish(path, encode_png(frame))
        return path

    def keep_demonstration(self, episode: Episode) -> Path:
        with claim(self._demonstrations):
            shards = Dataset(self._demonstrations, allow_empty=True).shards
            index = max((max(shard.header.episodes) for shard in shards), default=-1) + 1
            write_shard(self._demonstrations, iter([replace(episode, index=index)]))
        return self._demonstrations

    def keep_push(self, goal: Goal, result: PushResult, distances_mm: list[float]) -> None:
        if not result.actions:
            return
        steps = [
            _Step(
                points=drawing.listed(step.points_px),
                paths=[] if step.paths_px is None else drawing.listed(step.paths_px.swapaxes(0, 1)),
                caption=_caption(step.sent.command) if step.sent else result.ending,
            )
            for step in result.steps
        ]
        past = _PastPush(
            ending=result.ending, moves=list(goal.moves), keep=list(goal.keep), distances_mm=distances_mm, steps=steps
        )
        content = io.BytesIO()
        with zipfile.ZipFile(content, "w") as archive:
            archive.writestr("push.json", past.model_dump_json())
            for number, step in enumerate(result.steps):
                archive.writestr(f"{number}.jpg", drawing.encode_jpeg(step.frame))
        with self._new_file("pushes", "push-", ".zip") as path:
            publish(path, content.getvalue())

    def contents(self) -> dict[str, Any]:
        """The newest of each kind. One that cannot be read is listed with the reason."""
        listed: dict[str, Any] = {"folder": str(self.folder)}
        for kind, describe in (("goals", lambda _: {}), ("pushes", _push_summary), ("datasets", _dataset_summary)):
            listed[kind] = []
            for path in sorted(self._all(kind), key=lambda path: -path.stat().st_mtime_ns)[:MAX_LISTED]:
                made = datetime.fromtimestamp(path.stat().st_mtime).astimezone().isoformat(timespec="seconds")
                try:
                    listed[kind].append({"name": path.name, "made": made, **describe(path)})
                except DataError as error:
                    listed[kind].append({"name": path.name, "made": made, "error": str(error)})
        return listed

    def find(self, kind: str, name: str) -> Path:
        for path in self._all(kind):
            if path.name == name:
                return path
        raise DataError(f"There is no {name!r} among the {kind} of {self.folder}; choose one from the list.")

    def replay_push(self, name: str) -> dict[str, Any]:
        with _open_push(self.find("pushes", name)) as (archive, past):
            frames = [drawing.as_text(archive.read(f"{number}.jpg")) for number in range(len(past.steps))]
        return {**past.model_dump(), "frames": frames}

    def replay_episode(self, name: str, position: int) -> dict[str, Any]:
        """The episode at a position in its dataset, counted from 0."""
        for shard in Dataset(self.find("datasets", name)).shards:
            if position < len(shard.header.episodes):
                episode = next(itertools.islice(shard.episodes(), position, None))
                break
            position -= len(shard.header.episodes)
        else:
            raise DataError(f"{name} has no such episode; choose an earlier one.")
        seen, captions = episode.observations, [*map(_caption, episode.commands), "end"]
        return {
            "frames": [drawing.as_text(drawing.encode_jpeg(each.frame)) for each in seen],
            "steps": [
                {"tool": drawing.tool(episode.calibration, each.arm.tip_table), "caption": caption}
                for each, caption in zip(seen, captions, strict=True)
            ],
        }

    def _all(self, kind: str) -> list[Path]:
        if kind == "datasets":
            return [path for path in self.folder.glob("*/") if any(path.glob(PATTERN))]
        suffixes = {"goals": (".json", ".png"), "pushes": (".zip",)}[kind]
        return [path for path in (self.folder / kind).glob("*") if path.suffix.lower() in suffixes and path.is_file()]

    @contextmanager
    def _new_file(self, kind: str, prefix: str, suffix: str) -> Iterator[Path]:
        """A numbered name that no other console can take meanwhile."""
        with claim(self.folder / kind):
            numbers = (path.stem.removeprefix(prefix) for path in (self.folder / kind).glob(f"{prefix}*"))
            last = max((int(number) for number in numbers if number.isdecimal()), default=0)
            yield self.folder / kind / f"{prefix}{last + 1}{suffix}"


@contextmanager
def _open_push(path: Path) -> Iterator[tuple[zipfile.ZipFile, _PastPush]]:
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_PUSH_BYTES:
                raise ValueError(f"it holds more than {MAX_PUSH_BYTES // 2**20} MiB")
            yield archive, _PastPush.model_validate_json(archive.read("push.json"))
    except (OSError, ValueError, KeyError, zipfile.BadZipFile) as error:
        raise DataError(f"{path} is damaged, or from a newer robotctl ({explain(error)}); move it away.") from None


def _push_summary(path: Path) -> dict[str, Any]:
    with _open_push(path) as (_, past):
        return {"ending": past.ending, "actions": len(past.steps) - 1}


def _dataset_summary(path: Path) -> dict[str, Any]:
    return {"episodes": len(Dataset(path))}


def _caption(command: Command) -> str:
    if isinstance(command, Move):
        return f"slide {1000 * abs(complex(command.dx_m, command.dy_m)):.0f} mm"
    return "lift and land" if command.lower else "lift away"
