"""Frames as a shard holds them: valid PNGs that leave compression to the shard.

Each row is stored as its difference from the row above, in a deflate block of its own that is not compressed. zstd
then sees a whole episode, and finds the table that its frames share. That is several times smaller and faster than
deflating each frame, and a run of frames can be read as one array.
"""

import functools
import itertools
import struct
import zlib

import numpy as np
import pyarrow as pa

from robotctl.arrays import Array
from robotctl.perception.images import decode_png

_SIGNATURE, _ZLIB_START, _FILTER_UP = b"\x89PNG\r\n\x1a\n", b"\x78\x01", 2
_ROW_START = 6
"""Bytes before a row's pixels: the block's kind and length, and the filter."""
_TAIL = 20
"""Bytes after the last row: two checksums, and the closing chunk."""
_GROUP = 16
"""How many frames are decoded together."""


def encode_frame(frame: Array) -> bytes:
    """Encode an RGB uint8 frame."""
    height, width, _ = frame.shape
    _, starts, _ = _layout(width, height)
    pixels, rows = frame.reshape(height, 3 * width), np.empty((height, _ROW_START + 3 * width), np.uint8)
    rows[:, :_ROW_START], rows[0, _ROW_START:] = starts, pixels[0]
    np.subtract(pixels[1:], pixels[:-1], out=rows[1:, _ROW_START:], casting="no")
    adler = struct.pack(">I", zlib.adler32(rows[:, _ROW_START - 1 :].tobytes()))
    return _opening(width, height) + _chunk(b"IDAT", _ZLIB_START + rows.tobytes() + adler) + _chunk(b"IEND", b"")


def decode_frames(pngs: pa.ChunkedArray, width: int, height: int) -> Array:
    """Decode a column of PNGs of any kind, as (T, height, width, 3)."""
    frames = np.empty((len(pngs), height, width, 3), np.uint8)
    if (differences := _differences(pngs, width, height)) is None:
        for step, png in enumerate(pngs):
            if (frame := decode_png(png.as_py())).shape != frames.shape[1:]:
                raise ValueError(f"a frame is not {width}×{height} RGB")
            frames[step] = frame
        return frames
    for first in range(0, len(frames), _GROUP):
        group = slice(first, first + _GROUP)
        frames.reshape(differences.shape)[group] = _add_up(differences[group])
    return frames


def _add_up(differences: Array) -> Array:
    """The running sum down each frame. NumPy adds fastest with the same row of all frames side by side in memory."""
    count, height, length = differences.shape
    # Arrow's allocator keeps its pages between calls, where the system's would fault them in again.
    rows = np.frombuffer(pa.allocate_buffer(differences.size), np.uint8).reshape(height, count, length)
    rows[:] = differences.swapaxes(0, 1)
    for above, row in itertools.pairwise(rows.reshape(height, -1)):
        np.add(above, row, row)
    return rows.swapaxes(0, 1)


def _differences(pngs: pa.ChunkedArray, width: int, height: int) -> Array | None:
    """A view (T, height, 3 width) of PNGs that `encode_frame` wrote. Their page's checksum has vouched for them."""
    if pngs.num_chunks != 1 or pngs.type != pa.binary():
        return None
    head, starts, size = _layout(width, height)
    _, offsets, content = (column := pngs.chunk(0)).buffers()
    bounds = np.frombuffer(offsets, np.int32)[column.offset :][: len(column) + 1]
    if (np.diff(bounds) != size).any():
        return None
    files = np.frombuffer(content, np.uint8)[bounds[0] : bounds[-1]].reshape(-1, size)
    rows = files[:, len(head) : -_TAIL].reshape(len(files), height, _ROW_START + 3 * width)
    if files[:, : len(head)].tobytes() != head * len(files) or (rows[..., :_ROW_START] != starts).any():
        return None
    return rows[..., _ROW_START:]


@functools.cache
def _layout(width: int, height: int) -> tuple[bytes, Array, int]:
    """What comes before the rows, what comes before each row's pixels, and the file's size."""
    length = 1 + 3 * width
    starts = np.tile(np.frombuffer(struct.pack("<BHHB", 0, length, length ^ 0xFFFF, _FILTER_UP), np.uint8), (height, 1))
    starts[-1, 0] = 1  # The last block.
    body = height * (_ROW_START + 3 * width)
    head = _opening(width, height) + struct.pack(">I", len(_ZLIB_START) + body + 4) + b"IDAT" + _ZLIB_START
    return head, starts, len(head) + body + _TAIL


def _opening(width: int, height: int) -> bytes:
    return _SIGNATURE + _chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0))


def _chunk(kind: bytes, content: bytes) -> bytes:
    return struct.pack(">I", len(content)) + kind + content + struct.pack(">I", zlib.crc32(content, zlib.crc32(kind)))
