"""Finding what there is to import in a file or a folder, and which reader takes it."""

import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path

from robotctl.data.formats.lerobot import INFO, read_lerobot
from robotctl.data.formats.media import IMAGE_SUFFIXES, VIDEO_SUFFIXES
from robotctl.data.formats.plain import in_order, read_plain
from robotctl.data.formats.recording import Choices, Recording
from robotctl.data.formats.robonet import read_robonet
from robotctl.data.formats.tfrecords import read_tfrecords
from robotctl.errors import DataError

READERS: dict[str, Callable[[Path, Choices], Iterator[Recording]]] = {
    "tfrecord": read_tfrecords,
    "robonet": read_robonet,
    "lerobot": read_lerobot,
    "video": read_plain,
    "images": read_plain,
}
_SPLIT = re.compile("(?<![a-z])(train|val|validation|test|testseen|testnovel)(?![a-z])")
_WANTED = "TFRecords, RoboNet HDF5 files, a LeRobot v3 folder, or a video or a folder of images with a CSV of actions"


def find_sources(source: Path, kind: str | None) -> list[tuple[str, Path]]:
    """Each file or folder that a reader takes, with the reader's name. `kind` leaves the other kinds out."""
    if not source.exists():
        raise DataError(f"There is no {source}; give {_WANTED}.")
    if not source.is_dir():
        found = [(name, source)] if (name := kind or _kind_of(source)) else []
    else:
        found = [(name, path) for name, path in _walk(source) if kind in (None, name)]
    if not found:
        raise DataError(f"Found nothing to import in {source}; give {_WANTED}.")
    if len(kinds := sorted({name for name, _ in found})) > 1:
        raise DataError(f"{source} holds {' and '.join(kinds)} files; choose with --format.")
    splits = {match[0] for _, path in found if (match := _SPLIT.search(str(path.relative_to(source)).lower()))}
    if len(splits) > 1:
        raise DataError(
            f"{source} holds the splits {', '.join(sorted(splits))}, which one dataset would mix; "
            "name the files or the folder of one split."
        )
    return [(kinds[0], path) for path in in_order([path for _, path in found])]


def _walk(source: Path) -> Iterator[tuple[str, Path]]:
    def fail(error: OSError) -> None:
        raise error

    for top, folders, names in os.walk(source, onerror=fail, followlinks=True):
        folder = Path(top)
        folders[:] = [name for name in folders if name[0] != "." and not _loops(folder / name)]
        if (folder / INFO).exists():
            folders.clear()
            yield "lerobot", folder
            continue
        paths = [folder / name for name in names if name[0] != "."]
        yield from ((kind, path) for path in paths if (kind := _kind_of(path)))
        if sum(path.suffix.lower() in IMAGE_SUFFIXES for path in paths) > 1:
            yield "images", folder


def _loops(folder: Path) -> bool:
    return folder.is_symlink() and any(parent.resolve().is_relative_to(folder.resolve()) for parent in folder.parents)


def _kind_of(path: Path) -> str | None:
    if re.search(r"\.tfrecords?(-\d+-of-\d+)?$", path.name.lower()):
        return "tfrecord"
    if path.suffix.lower() in (".hdf5", ".h5"):
        return "robonet"
    return "video" if path.suffix.lower() in VIDEO_SUFFIXES else None
