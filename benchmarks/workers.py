"""Steady-state frames a second at 128x128: one local worker, two, and a Ray cluster of two one-core nodes.

Each run lasts a few shards a worker, and is timed from their first shards to their last.
CPU time is that of every process, Ray's own included. Linux only.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from million import small_rig, usage
from nodes import ADDRESS, ISOLATED, two_nodes

import robotctl
from robotctl.collect.collector import SIM_EPISODES_PER_SHARD
from robotctl.collect.ledger import Ledger


def rates(rig: Path, shards: int, workers: int, ray: str | None = None) -> tuple[float, float]:
    """Frames for each second of wall time, and of CPU time. `shards` of each worker are timed."""
    marks = []

    def mark(ledger: Ledger) -> None:
        marks.append((ledger.done.frames, time.monotonic(), usage(os.getpid())[0]))

    with tempfile.TemporaryDirectory() as folder:
        episodes = SIM_EPISODES_PER_SHARD * (shards + 1) * workers
        robotctl.collect_episodes(folder, episodes, rig, workers=None if ray else workers, ray=ray, on_shard=mark)
    # Workers end shards out of step. Averaging over a round of them leaves no work half counted.
    frames, wall_s, cpu_s = np.mean(marks[-workers:], axis=0) - np.mean(marks[:workers], axis=0)
    return frames / wall_s, frames / cpu_s


def show(name: str, own: tuple[float, float], other: tuple[float, float]) -> None:
    wall, cpu = np.divide(own, other)
    print(f"{name:24}{own[0]:6.0f} frames/s ({wall:.2f}x), {own[1]:.0f} a second of CPU ({cpu:.2f}x)", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shards", type=int, default=3, help="timed for each worker")
    parser.add_argument("--isolated", action="store_true", help=argparse.SUPPRESS)
    given = parser.parse_args()
    if not given.isolated:
        sys.exit(subprocess.call([*ISOLATED, sys.executable, *sys.argv, "--isolated"]))
    with tempfile.TemporaryDirectory() as scratch:
        rig = small_rig(Path(scratch))
        one = rates(rig, given.shards, 1)
        show("one worker", one, one)
        show("two, against one", two := rates(rig, given.shards, 2), one)
        with two_nodes():
            show("Ray, against two", rates(rig, given.shards, 2, ADDRESS), two)
