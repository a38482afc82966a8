"""Small recordings to import, written with the formats' own libraries."""

import io

import av
import numpy as np
from PIL import Image

from robotctl import Dataset
from robotctl.data.importing import import_episodes


def pictures(count, width=64, height=64):
    """Reddish, and each with a bar of its own length, so that a swap of channels or of frames shows."""
    frames = np.full((count, height, width, 3), (200, 110, 30), np.uint8)
    for step, frame in enumerate(frames):
        frame[:16, : 4 * (step + 1)] = 250
    return frames


def numbers(rows, columns, seed=0):
    return np.random.default_rng(seed).normal(size=(rows, columns)).astype(np.float32)


def encoded(frame, kind="JPEG"):
    Image.fromarray(frame).save(content := io.BytesIO(), kind, quality=98, subsampling=0)
    return content.getvalue()


def mp4(frames, fps=10):
    with av.open(content := io.BytesIO(), "w", "mp4") as video:
        stream = video.add_stream("libx264", fps, {"crf": "5", "threads": "1"})
        stream.codec_context.height, stream.codec_context.width = frames.shape[1:3]
        for frame in [*(av.VideoFrame.from_ndarray(frame, "rgb24") for frame in frames), None]:
            video.mux(stream.encode(frame))
    return content.getvalue()


def assert_looks_like(frames, wanted):
    errors = np.abs(frames[:, None].astype(int) - wanted).mean((2, 3, 4))
    assert errors.argmin(1).tolist() == list(range(len(wanted)))
    assert errors.diagonal().max() < 5


def clips(source, out, **options):
    import_episodes(source, out, **options)
    return list(Dataset(out).clips())


def image_folder(folder, frames, table):
    folder.mkdir(parents=True)
    for step, frame in enumerate(frames):
        (folder / f"Frame_{step}.PNG").write_bytes(encoded(frame, "PNG"))
    (folder / "steps.CSV").write_text(table)
    return folder


def counting(rows, header="dx,dy"):
    return header + "\n" + "".join(f"{row}.5,-{row}\n" for row in range(rows))
