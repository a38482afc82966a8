"""Kill `robotctl collect` at random moments, and run the same command again until it ends.

After each kill, all that was published must open, unchanged. In the end it must equal an undisturbed run. Linux only.
"""

import argparse
import os
import shutil
import signal
import subprocess
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from million import COMMAND, small_rig, usage

import robotctl


def kill_a_worker(run: subprocess.Popen) -> None:
    simulators = list(usage(run.pid)[1])
    os.kill(simulators[-1] if simulators else run.pid, signal.SIGKILL)


KILLS: dict[str, Callable[[subprocess.Popen], None]] = {
    "SIGKILL to the command": lambda run: run.kill(),
    "SIGKILL to all": lambda run: os.killpg(run.pid, signal.SIGKILL),
    "SIGKILL to a worker": kill_a_worker,
    "Ctrl-C": lambda run: os.killpg(run.pid, signal.SIGINT),
    "SIGTERM": lambda run: run.terminate(),
}


def rows(folder: Path) -> pa.Table:
    """Read with nothing of ours."""
    return pq.read_table(sorted(folder.glob("*.parquet")), page_checksum_verification=True).sort_by("episode")


def start(rig: Path, folder: Path, episodes: int, workers: int) -> subprocess.Popen:
    options = [f"--robot={rig}", f"--episodes={episodes}", "--actions=1", f"--workers={workers}", f"--out={folder}"]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    # A shell's background jobs ignore Ctrl-C.
    heed = lambda: signal.signal(signal.SIGINT, signal.default_int_handler)  # noqa: E731
    return subprocess.Popen([*COMMAND, "collect", *options], start_new_session=True, preexec_fn=heed, **quiet)


def torture(scratch: Path, kills: int, episodes: int, seed: int) -> Iterator[str]:
    """Yields each kill's kind and moment, and "finished" for each dataset that came out right."""
    rig, folder, rng = small_rig(scratch), scratch / "data", np.random.default_rng(seed)
    robotctl.save_calibration(robotctl.load_rig(rig), robotctl.calibrate(rig))
    started_s = time.monotonic()
    if start(rig, scratch / "undisturbed", episodes, 1).wait():
        raise RuntimeError("The undisturbed run failed.")
    whole_s, right = time.monotonic() - started_s, rows(scratch / "undisturbed")
    published: dict[Path, bytes] = {}
    while kills or folder.exists():
        markers = set(folder.glob(".run-*"))
        with start(rig, folder, episodes, int(rng.integers(1, 3)) if kills else 1) as run:
            with suppress(subprocess.TimeoutExpired):
                run.wait(rng.uniform(0.15, 0.9) * whole_s if kills else None)
            if was_killed := run.poll() is None:
                moment = "while collecting" if set(folder.glob(".run-*")) - markers else "while starting or ending"
                with suppress(ProcessLookupError):
                    KILLS[kind := list(KILLS)[(kills := kills - 1) % len(KILLS)]](run)
        if run.returncode and not was_killed:
            raise RuntimeError(f"A run failed by itself, with status {run.returncode}.")
        if any(path.read_bytes() != content for path, content in published.items()):
            raise RuntimeError("A published shard has changed.")
        published = {path: path.read_bytes() for path in folder.glob("*.parquet")}
        indices = [episode.index for episode in robotctl.Dataset(folder, allow_empty=True)]
        if len(set(indices)) < len(indices):
            raise RuntimeError("An episode is there twice.")
        if was_killed:
            yield f"{kind}, {moment}"
        if not run.returncode:
            if rows(folder) != right:
                raise RuntimeError("The episodes differ from those of an undisturbed run.")
            shutil.rmtree(folder)
            published = {}
            yield "finished"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=100)
    parser.add_argument("--episodes", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()
    events: Counter[str] = Counter()
    with tempfile.TemporaryDirectory() as scratch:
        for event in torture(Path(scratch), given.kills, given.episodes, given.seed):
            events[event] += 1
            print(event, flush=True)
    print(f"\n{events.pop('finished')} datasets came out whole, after {events.total()} kills:")
    for event, count in sorted(events.items()):
        print(f"{count:4} {event}")
