"""How long `data info` takes on a dataset, and the frames a second of CPU time at which shuffled windows are read."""

import argparse
import itertools
import resource
import subprocess
import sys
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch
from torch.utils.data import DataLoader, Dataset, RandomSampler

BATCH = 16


def shuffled(windows: Dataset[Any]) -> DataLoader[Any]:
    return DataLoader(windows, BATCH, sampler=RandomSampler(windows, True, 10**9, torch.Generator().manual_seed(0)))


def frames_per_s(batches: Iterable[Any], frames: int, seconds: float) -> float:
    """Of one process's CPU time, batching included, after a few batches to warm up."""
    torch.set_num_threads(1)
    batches = iter(batches)
    list(itertools.islice(batches, 8))
    started_s, count = time.process_time(), 0
    while (spent_s := time.process_time() - started_s) < seconds:
        next(batches)
        count += 1
    return count * BATCH * frames / spent_s


def race(folder: Path | str, frames: int, seconds: float) -> None:
    from robotctl import Windows  # lerobot's environment uses the rest of this file.

    # The stream's windows do not overlap here, so that each frame counted has been decoded.
    streamed = DataLoader(Windows(folder, frames, stride=frames).stream(), BATCH)
    for name, batches in {"indexed": shuffled(Windows(folder, frames)), "streamed": streamed}.items():
        rate = frames_per_s(batches, frames, seconds)
        peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        print(f"robotctl, {name}: {rate:,.0f} frames/s, peak memory {peak_mb:.0f} MB", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    parser.add_argument("--frames", type=int, default=12, help="in a window")
    parser.add_argument("--seconds", type=float, default=5, help="for each way of reading")
    given = parser.parse_args()
    started_s = time.perf_counter()
    subprocess.run([sys.executable, "-m", "robotctl", "data", "info", given.folder], check=True)
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    print(f"data info  {time.perf_counter() - started_s:.2f} s, {used.ru_utime + used.ru_stime:.2f} s of CPU")
    race(given.folder, given.frames, given.seconds)
