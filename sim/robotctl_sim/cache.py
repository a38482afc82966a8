"""Folders of derived meshes, built once for each user."""

import hashlib
import tempfile
from collections.abc import Callable
from pathlib import Path

from filelock import FileLock
from platformdirs import user_cache_path

RECIPE = b"1"
"""Change this when the same inputs would give other files."""


def cached_folder(key: bytes, build: Callable[[Path], None]) -> Path:
    """The folder that `build` fills for `key`. It appears whole or not at all."""
    root = user_cache_path("robotctl", ensure_exists=True)
    folder = root / hashlib.sha256(RECIPE + key).hexdigest()[:24]
    if not folder.is_dir():
        with FileLock(folder.with_suffix(".lock")), tempfile.TemporaryDirectory(dir=root) as scratch:
            if not folder.is_dir():
                draft = Path(scratch) / "draft"
                draft.mkdir()
                build(draft)
                draft.rename(folder)
    return folder
