"""A PyBullet connection that keeps its chatter to itself."""

import ctypes
import functools
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pybullet_data

_LIBC = ctypes.CDLL(None)
_STREAMS = threading.RLock()


@contextmanager
def quiet() -> Iterator[None]:
    """Discard what C code prints. PyBullet prints while it starts and while it loads files."""
    with _STREAMS:
        sys.stdout.flush()
        _LIBC.fflush(None)
        saved = [os.dup(1), os.dup(2)]
        with Path(os.devnull).open("wb") as sink:
            os.dup2(sink.fileno(), 1)
            os.dup2(sink.fileno(), 2)
        try:
            yield
        finally:
            _LIBC.fflush(None)
            for stream, copy in enumerate(saved, start=1):
                os.dup2(copy, stream)
                os.close(copy)


with quiet():
    import pybullet

DATA = Path(pybullet_data.getDataPath())


class Bullet:
    """The `pybullet` module, bound to a headless world of its own."""

    def __init__(self) -> None:
        with quiet():
            self._id = pybullet.connect(pybullet.DIRECT)
        self.placings = 0
        """How often a body has been moved by hand."""

    def __getattr__(self, name: str) -> Any:
        value = getattr(pybullet, name)
        if callable(value) and not isinstance(value, type):
            value = functools.partial(value, physicsClientId=self._id)
        setattr(self, name, value)
        return value

    def resetBasePositionAndOrientation(self, body: int, position: Any, quaternion: Any) -> None:
        self.placings += 1
        pybullet.resetBasePositionAndOrientation(body, position, quaternion, self._id)

    def load(self, urdf: Path, **arguments: Any) -> int:
        with quiet():
            return self.loadURDF(str(urdf), **arguments)

    def load_solid(self, urdf: Path, **arguments: Any) -> int:
        """Load a body whose faces make full contact at once.

        By default contact points are gathered one a step and dropped after a millimetre of
        sliding, so pushed objects rock. Maximal coordinates are faster but do not converge.
        """
        return self.load(urdf, flags=pybullet.URDF_INITIALIZE_SAT_FEATURES, **arguments)

    def close(self) -> None:
        with quiet():
            self.disconnect()
