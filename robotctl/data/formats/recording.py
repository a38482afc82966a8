"""What each reader yields. A reader raises ValueError, with the cause and the remedy, for a file that is wrong."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa

from robotctl.arrays import Array
from robotctl.errors import DataError, explain

FORMATS_EXTRA = ("av", "crc32c", "google", "h5py", "tfrecord")


@dataclass(frozen=True)
class Recording:
    """An episode of another format. Its frames are decoded as they are drawn."""

    format: str
    name: str
    frames: Iterable[Array]
    """RGB, uint8. There are at least T."""
    actions: Array
    """(T - 1, A), or with a last row that led to no frame."""
    states: Array
    """(T, S)."""
    action_names: Sequence[str] = ()
    state_names: Sequence[str] = ()
    camera: str = ""
    fps: float | None = None


@dataclass(frozen=True)
class Choices:
    """What the user said about a source."""

    camera: str | None = None
    actions: Path | None = None

    def pick_camera(self, cameras: Sequence[str]) -> str:
        """The camera asked for, by its name or the last part of it, or else the first."""
        if not cameras:
            raise ValueError("it holds no camera's frames")
        if self.camera is None:
            return cameras[0]
        for camera in cameras:
            if self.camera.strip().lower() in (camera.lower(), camera.lower().rpartition(".")[2]):
                return camera
        raise ValueError(f"it has no camera {self.camera!r}; choose --camera from {', '.join(cameras)}")


@contextmanager
def explained(failure: str) -> Iterator[None]:
    """Turn what a foreign file or a missing extra causes into an error for the user."""
    try:
        yield
    except ModuleNotFoundError as error:
        if str(error.name).partition(".")[0] not in FORMATS_EXTRA:
            raise
        raise DataError(
            f'{failure} without the formats extra; run `pip install ".[formats]"` in the checkout.'
        ) from None
    except KeyError as error:
        raise DataError(f"{failure}: it lacks {error}; check that it is whole.") from None
    except (ValueError, OSError, TypeError, AttributeError, IndexError, RecursionError, pa.ArrowException) as error:
        raise DataError(f"{failure}: {explain(error).rstrip('.')}.") from None
