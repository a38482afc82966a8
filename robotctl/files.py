"""Writing files so that a crash leaves the old content or the new, and never a part."""

import os
import secrets
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from robotctl.errors import DataError, RobotctlError

PARTIALS = ".*.partial"


def partial_name(name: str) -> str:
    """What a file is called until it is whole."""
    return f".{name}.{secrets.token_hex(4)}.partial"


def busy(place: object) -> DataError:
    return DataError(f"Another run is writing to {place}; wait for it or choose another --out.")


def publish(path: Path, content: bytes, mode: int = 0o666, confirm: Callable[[], None] = lambda: None) -> None:
    """Write a temporary file, sync it, and rename it to `path` unless `confirm` then raises."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(partial_name(path.name))
    try:
        with open(partial, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        confirm()
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
    _sync(path.parent)


def prepare_output(path: Path, suffix: str) -> None:
    """Fail before the work and not after it. A name of another kind might belong to a file worth keeping."""
    if path.suffix.lower() != suffix or path.is_dir():
        raise RobotctlError(f"Cannot write {path}; give a file name that ends in {suffix}.")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=path.parent).close()
    except OSError as error:
        raise RobotctlError(f"Cannot write {path} ({error.strerror}); choose a folder that you can write to.") from None


@contextmanager
def claim(folder: Path) -> Iterator[None]:
    """Be the only writer of `folder`, and clear what a killed writer left half written."""
    folder.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder / ".lock")
    try:
        lock.acquire(timeout=1)
    except Timeout:
        raise busy(folder) from None
    try:
        for partial in folder.glob(PARTIALS):
            partial.unlink(missing_ok=True)
        yield
    finally:
        lock.release()


@contextmanager
def publish_folder(path: Path) -> Iterator[Path]:
    """Yield a folder to fill, which then becomes `path`. What a killed writer left of it is cleared first."""
    path = path.resolve()
    if path.exists() and (not path.is_dir() or any(path.iterdir())):
        raise DataError(f"{path} is in use and would be overwritten; choose a new or an empty folder for --out.")
    if path.is_mount() or path == Path.cwd():
        raise DataError(f"{path} cannot be replaced; give --out a new folder inside it.")
    work = path.with_name(f".{path.name}.unfinished")
    with claim(work):
        try:
            shutil.rmtree(work / "folder", ignore_errors=True)
            (work / "folder").mkdir()
            yield work / "folder"
            for file in (work / "folder").rglob("*"):
                _sync(file)
            (work / "folder").replace(path)
            _sync(path.parent)
        finally:
            shutil.rmtree(work)


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
