"""Where a dataset lives: a folder, or a prefix in an S3 bucket. Both are reached through pyarrow's filesystems."""

import errno
import fnmatch
import functools
import os
import random
import re
import secrets
import shutil
import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from urllib.parse import quote

import pyarrow as pa
from pyarrow import fs

from robotctl import files
from robotctl.errors import DataError

LEASE_S = 20.0
"""S3 has no locks. A writer renews a lease several times in this period, and a killed writer's lease lapses."""
_S3_SETTINGS = "AWS_ENDPOINT_URL, AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"


@dataclass(frozen=True)
class Store:
    """A flat folder of files that appear whole or not at all. It may be sent to other processes and machines."""

    location: Path | str
    """A folder's path, or an `s3://` URI."""
    marker: str | None = None
    """The file that stands for a claim, in the store that `claim` gives."""

    @staticmethod
    def at(location: Location) -> Store:
        if isinstance(location, Store):
            return location
        if not str(location).strip():
            raise DataError("A folder's name is empty; give one, or . for the current folder.")
        # `Path` turns a URI's two slashes into one.
        if not (uri := re.fullmatch(r"\s*([A-Za-z]\w+):/+(.*?)\s*", str(location))):
            return Store(Path(location).expanduser())
        if uri[1].lower() != "s3" or not uri[2]:
            raise DataError(f"Cannot keep a dataset at this {uri[1]}:// address; give a folder or s3://BUCKET/PREFIX.")
        if "@" in uri[2] or "?" in uri[2]:
            raise DataError(f"Keep keys and options out of an s3:// address; set {_S3_SETTINGS}.")
        return S3Store(f"s3://{uri[2].rstrip('/')}")

    def __str__(self) -> str:
        return str(self.location)

    @property
    def name(self) -> str:
        return Path(self.absolute().location).name

    def absolute(self) -> Store:
        """The same place, whatever the working directory."""
        return replace(self, location=Path(self.location).resolve())

    def path(self, name: str) -> Path | str:
        """A file's full name."""
        return Path(self.location, name)

    def list(self, pattern: str = "*") -> dict[str, int]:
        """The size of each file whose name matches, in order of name. A folder that is not there has none."""
        # pyarrow would leave out a link whose target is gone, and with it a shard that is lost.
        try:
            paths = sorted(path for path in Path(self.location).iterdir() if fnmatch.fnmatchcase(path.name, pattern))
        except FileNotFoundError:
            return {}
        except NotADirectoryError:
            raise DataError(f"{self} is not a folder; give the folder that holds the shards.") from None
        return {path.name: _size(path) for path in paths}

    def open(self, name: str) -> pa.NativeFile:
        filesystem, root = self._root()
        return filesystem.open_input_file(f"{root}/{name}")

    def publish(self, name: str, content: bytes) -> None:
        try:
            files.publish(Path(self.location, name), content, confirm=self.check_claim)
        except OSError as error:
            self.check_claim()
            if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                raise
            raise DataError(
                f"The disk of {self} is full. What was published is whole; make room and run the command again."
            ) from None

    def delete(self, name: str) -> None:
        filesystem, root = self._root()
        with suppress(FileNotFoundError):
            filesystem.delete_file(f"{root}/{name}")

    def free_bytes(self) -> int | None:
        """None where there is no known limit."""
        folder = Path(self.location).resolve()
        return shutil.disk_usage(next(path for path in (folder, *folder.parents) if path.exists())).free

    @contextmanager
    def claim(self) -> Iterator[Store]:
        """Be the only run that writes here. Yield the store to write through, which publishes nothing afterwards.

        An earlier run may still be at work: the workers of one that was killed, or one that was cut off from S3 until
        its lease lapsed. A writer looks for its marker between writing a file and naming it, and a new run deletes the
        markers before the unnamed files. So whatever an earlier run publishes is there before this one looks.
        """
        with self._lock():
            self.publish(marker := f".run-{secrets.token_hex(8)}", b"")
            try:
                for pattern in (".run-*", files.PARTIALS):
                    for name in self.list(pattern).keys() - {marker}:
                        self.delete(name)
                yield replace(self.absolute(), marker=marker)
            finally:
                with suppress(OSError):
                    self.delete(marker)

    def check_claim(self) -> None:
        """Raise if this store came from a claim that no longer holds."""
        try:
            if self.marker is not None:
                self.open(self.marker).close()
        except FileNotFoundError:
            raise DataError(
                f"This run no longer holds {self}: another took over, or the dataset was moved. Run the command again. "
                "On a cluster, give an --out that every node shares, or an s3:// address."
            ) from None

    def _lock(self) -> AbstractContextManager[None]:
        return files.claim(Path(self.location))

    def _root(self) -> tuple[fs.FileSystem, str]:
        return fs.LocalFileSystem(), str(Path(self.location).absolute())


class S3Store(Store):
    """The server and the keys come from the usual AWS variables and files."""

    def absolute(self) -> Store:
        return self

    def path(self, name: str) -> str:
        return f"{self}/{name}"

    def list(self, pattern: str = "*") -> dict[str, int]:
        return dict(sorted((found.base_name, found.size or 0) for found in self._find(pattern)))

    def publish(self, name: str, content: bytes) -> None:
        # pyarrow completes an upload even when an exception cuts it short, so it goes to another name first.
        partial = files.partial_name(name)
        self._put(partial, content)
        filesystem, root = self._root()
        with self._explained():
            self.check_claim()
            try:
                filesystem.move(f"{root}/{partial}", f"{root}/{name}")
            except OSError:
                self.check_claim()
                raise

    def free_bytes(self) -> None:
        return None

    @contextmanager
    def _lock(self) -> Iterator[None]:
        lease, ended = self._take_lease(), threading.Event()

        def renew() -> None:
            while not ended.wait(LEASE_S / 8):
                with suppress(DataError):  # If the server stays away, the next shard says so.
                    self._put(lease, b"")

        renewer = threading.Thread(target=renew, daemon=True)
        renewer.start()
        try:
            yield
        finally:
            ended.set()
            renewer.join()
            with suppress(OSError):
                self.delete(lease)

    def _take_lease(self) -> str:
        """Write a lease and then list them, so that of two runs at least one sees the other and steps back."""
        first_seen_ns: dict[str, int] = {}
        while True:
            lease = f".lease-{secrets.token_hex(8)}"
            self._put(lease, b"")
            renewed_ns = {found.base_name: found.mtime_ns for found in self._find(".lease-*")}
            lapsed_ns = renewed_ns.pop(lease) - LEASE_S * 1e9  # All on the server's clock.
            if all(time_ns < lapsed_ns for time_ns in renewed_ns.values()):
                for other in renewed_ns:
                    self.delete(other)
                return lease
            self.delete(lease)
            if any(first_seen_ns.setdefault(other, time_ns) != time_ns for other, time_ns in renewed_ns.items()):
                raise files.busy(self)
            time.sleep(LEASE_S / 20 * random.SystemRandom().uniform(0.5, 1.5))

    def _find(self, pattern: str) -> Iterator[fs.FileInfo]:
        filesystem, root = self._root()
        with self._explained():
            found = filesystem.get_file_info(fs.FileSelector(root, allow_not_found=True))
        return (file for file in found if fnmatch.fnmatchcase(file.base_name, pattern))

    def _put(self, name: str, content: bytes) -> None:
        filesystem, root = self._root()
        with self._explained(), filesystem.open_output_stream(f"{root}/{name}", compression=None) as stream:
            stream.write(content)

    def _root(self) -> tuple[fs.FileSystem, str]:
        with self._explained():
            return _connect(str(self), os.getpid())

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (OSError, pa.ArrowException) as error:
            raise DataError(
                f"Cannot use {self} ({error}). Check that the bucket exists and has room, and check {_S3_SETTINGS}."
            ) from None


Location = Store | Path | str


def local_folder(location: Path | str) -> Path:
    """For results other than datasets."""
    if isinstance(store := Store.at(location), S3Store):
        raise DataError("Only a dataset can be written to S3; give a local folder for --out, and upload it afterwards.")
    return Path(store.location)


def _size(path: Path) -> int:
    try:
        return path.stat().st_size
    except FileNotFoundError:
        return 0


@functools.lru_cache(maxsize=16)
def _connect(uri: str, process: int) -> tuple[fs.FileSystem, str]:
    """A forked process must not share its parent's connections."""
    filesystem, root = fs.FileSystem.from_uri(quote(uri, safe=":/"))
    return filesystem, root.rstrip("/")
