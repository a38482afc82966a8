"""A video, or a folder of images, with a CSV file of actions."""

import itertools
import re
from collections.abc import Iterator
from decimal import Decimal
from pathlib import Path

import numpy as np

from robotctl.data.formats.media import IMAGE_SUFFIXES, decode_image, decode_video, measure_video
from robotctl.data.formats.recording import Choices, Recording
from robotctl.data.formats.steps import Steps, read_steps


def read_plain(path: Path, choices: Choices) -> Iterator[Recording]:
    if choices.camera is not None:
        raise ValueError("it has only one camera; leave out --camera")
    table = choices.actions or find_table(path)
    if table is None:
        raise ValueError(f"there is no {path.stem}.csv beside it; give the CSV file of its actions with --actions")
    episodes = read_steps(table)
    if path.is_dir():
        named = [path / name for episode in episodes for name in episode.files]
        images = named or _images(path)
        kind, count, fps, frames = "images", len(images), None, map(decode_image, images)
    else:
        kind, (count, fps) = "video", measure_video(path)
        frames = (frame for _, frame in decode_video(path))  # type: ignore[assignment]
    for number, steps in enumerate(_match(episodes, count, table)):
        name = path.resolve().name + (f"#{number}" if len(episodes) > 1 else "")
        own = itertools.islice(frames, len(steps.states))
        yield Recording(kind, name, own, steps.actions, steps.states, steps.action_names, steps.state_names, fps=fps)
        for _ in own if number + 1 < len(episodes) else ():
            pass  # The next episode's frames come after those that were not drawn.


def find_table(path: Path) -> Path | None:
    """The CSV file of the same name beside a recording, or else the only one in a folder of images."""
    path = path.resolve() if path.is_dir() else path
    stem = path.name if path.is_dir() else path.stem
    tables = [each for each in _files(path.parent, (".csv",)) if each.stem.lower() == stem.lower()]
    tables = tables or (_files(path, (".csv",)) if path.is_dir() else [])
    if len(tables) > 1:
        raise ValueError(f"both {tables[0].name} and {tables[1].name} could hold its actions; choose with --actions")
    return next(iter(tables), None)


def in_order(paths: list[Path], number: str = r"\d+") -> list[Path]:
    """Sorted as a person would: 9 before 10."""

    def key(path: Path) -> list[Decimal | str]:
        parts = re.split(f"({number})", str(path).lower())
        return [Decimal(part) if place % 2 else part for place, part in enumerate(parts)]

    return sorted(sorted(paths), key=key)


def _images(folder: Path) -> list[Path]:
    images = in_order(_files(folder, IMAGE_SUFFIXES))
    if images != in_order(images, r"\d+(?:\.\d+)?"):
        raise ValueError("its images' names sort in two ways; list them in a column `file` of the CSV file")
    return images


def _files(folder: Path, suffixes: tuple[str, ...]) -> list[Path]:
    return sorted(path for path in folder.iterdir() if path.suffix.lower() in suffixes and path.name[0] != ".")


def _match(episodes: list[Steps], frames: int, table: Path) -> list[Steps]:
    """Give each frame a state. Only a single episode without states may lack a row for its last frame."""
    rows, first = sum(len(steps.states) for steps in episodes), episodes[0]
    if rows == frames:
        return episodes
    may_lack_one = len(episodes) == 1 and not first.state_names and len(first.actions) == rows
    if may_lack_one and rows == frames - 1:
        return [Steps(first.actions, np.empty((frames, 0)), first.action_names, [], [])]
    raise ValueError(
        f"it has {frames:,} frames, but {table.name} has {rows:,} rows; give a row for each frame"
        + (", or for each but the last" if may_lack_one else "")
    )
