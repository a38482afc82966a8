"""One run of 1,000,000 frames at 128x128 on the clean rig: time, memory and disk, then `data info` and `data check`.

Run it again to resume. Each sitting adds to OUT/log.jsonl, and the figures cover them all. Linux only.
"""

import argparse
import json
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import numpy as np

ACTIONS = 40
SAMPLE_PERIOD_S = 5.0
COMMAND = [sys.executable, "-P", "-m", "robotctl"]


def small_rig(folder: Path) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    (path := folder / "rig.toml").write_text('driver = "sim"\n[sim.camera]\nwidth_px = 128\nheight_px = 128\n')
    return path


def family(pid: int) -> list[int]:
    """A process and all that descend from it."""
    children = []
    for listing in Path(f"/proc/{pid}/task").glob("*/children"):
        with suppress(OSError):
            children += map(int, listing.read_text().split())
    return [pid, *(member for child in children for member in family(child))]


def usage(pid: int) -> tuple[float, dict[int, int]]:
    """The CPU time of a family so far, and the resident megabytes of each member that has a simulator."""
    ticks, resident_mb = 0, {}
    for member in family(pid):
        with suppress(OSError):
            fields = Path(f"/proc/{member}/stat").read_text().rpartition(")")[2].split()
            ticks += sum(map(int, fields[11:15]))
            if "pybullet" in Path(f"/proc/{member}/maps").read_text():
                resident_mb[member] = int(fields[21]) * os.sysconf("SC_PAGE_SIZE") // 10**6
    return ticks / os.sysconf("SC_CLK_TCK"), resident_mb


def collect(folder: Path, episodes: int, workers: int, log: Path) -> None:
    options = [f"--robot={small_rig(folder)}", f"--episodes={episodes}", f"--workers={workers}", f"--out={folder}/data"]
    started_s = time.monotonic()
    with subprocess.Popen([*COMMAND, "collect", *options]) as run, log.open("a", buffering=1) as lines:

        def note(cpu_s: float, resident_mb: dict[int, int]) -> None:
            parent_mb = resident_mb.pop(run.pid, 0) if len(resident_mb) > 1 or workers > 1 else 0
            sample = {"sitting": run.pid, "wall_s": time.monotonic() - started_s, "cpu_s": cpu_s}
            print(json.dumps(sample | {"parent_mb": parent_mb, "workers_mb": resident_mb}), file=lines)

        signal.signal(signal.SIGTERM, lambda *_: run.terminate())
        while run.returncode is None:
            try:
                run.wait(SAMPLE_PERIOD_S)
            except subprocess.TimeoutExpired:
                note(*usage(run.pid))
        note(os.times().children_user + os.times().children_system, {})
    if run.returncode:
        sys.exit(run.returncode)


def timed(*arguments: str) -> tuple[dict, str]:
    before = os.times()
    result = json.loads(subprocess.check_output([*COMMAND, *arguments, "--json"]))
    spent = np.subtract(os.times(), before)
    return result, f"{spent[4]:.1f} s, {spent[2] + spent[3]:.1f} s of CPU"


def summarise(folder: Path, log: Path) -> None:
    samples = [json.loads(line) for line in log.read_text().splitlines()]
    ends = {sample["sitting"]: sample for sample in samples}.values()
    wall_s, cpu_s = (sum(end[key] for end in ends) for key in ("wall_s", "cpu_s"))
    info, info_took = timed("data", "info", f"{folder}/data")
    frames = info["frames"]
    print(f"{frames:,} frames, {info['episodes']:,} episodes, {info['shards']:,} shards, {info['bytes'] / 1e9:.2f} GB")
    print(f"wall time    {wall_s / 60:.1f} minutes in {len(ends)} sitting(s), {frames / wall_s:.0f} frames/s")
    print(f"CPU time     {cpu_s / 60:.1f} minutes, {frames / cpu_s:.0f} frames/s a core")
    largest_mb = [max(sample["workers_mb"].values()) for sample in samples if sample["workers_mb"]]
    peaks_mb = [int(part.max()) for part in np.array_split(largest_mb, 10) if len(part)]
    print(f"a worker     at most {max(peaks_mb, default=0)} MB; by tenths of the run {peaks_mb}")
    print(f"their parent at most {max(sample['parent_mb'] for sample in samples)} MB")
    print(f"data info    {info_took}", flush=True)
    checked, check_took = timed("data", "check", f"{folder}/data")
    print(f"data check   {checked['frames']:,} frames are whole, {check_took}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("runs/million"))
    parser.add_argument("--frames", type=int, default=1_000_000)
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--report", action="store_true", help="only report on, and check, what is there")
    given = parser.parse_args()
    if not given.report:
        collect(given.out, -(-given.frames // (ACTIONS + 1)), given.workers, given.out / "log.jsonl")
    summarise(given.out, given.out / "log.jsonl")
