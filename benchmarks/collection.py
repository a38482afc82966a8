"""Frames a second of `robotctl collect`, start-up, resets and disk included, beside the stock loop."""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from stock_loop import stock_frames_per_s


def frames_per_s(size_px: int, episodes: int, workers: int) -> float:
    with tempfile.TemporaryDirectory() as scratch:
        rig = Path(scratch) / "rig.toml"
        rig.write_text(f'driver = "sim"\n[sim.camera]\nwidth_px = {size_px}\nheight_px = {size_px}\n')
        options = [f"--robot={rig}", f"--episodes={episodes}", f"--workers={workers}", f"--out={scratch}/data"]
        started_s = time.perf_counter()
        output = subprocess.check_output([sys.executable, "-m", "robotctl", "collect", "--json", *options])
        return json.loads(output)["frames"] / (time.perf_counter() - started_s)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=128, help="the frames' width and height")
    parser.add_argument("--episodes", type=int, default=120, help="for each worker")
    given = parser.parse_args()
    stock = stock_frames_per_s(size_px=given.size)
    print(f"stock loop   {stock:.0f} frames/s")
    for workers in (1, 2):
        rate = frames_per_s(given.size, given.episodes * workers, workers)
        print(f"{workers} worker(s)  {rate:.0f} frames/s, {rate / workers / stock:.1f}x the stock loop per core")
