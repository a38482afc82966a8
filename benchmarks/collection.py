"""Frames a second of `robotctl collect`, start-up, resets and disk included, beside the stock loop and panda-gym.

panda-gym takes part if it is installed: `pip install panda-gym`.
"""

import argparse
import importlib.util
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import gymnasium
import numpy as np
from stock_loop import stock_frames

from robotctl_sim.bullet import quiet


def panda_gym_frames(size_px: int) -> Iterator[None]:
    """Its push task with random actions, drawn in software. It resets, but neither aims nor stores."""
    with quiet():
        env = gymnasium.make(
            "panda_gym:PandaPush-v3",
            render_mode="rgb_array",
            renderer="Tiny",
            render_width=size_px,
            render_height=size_px,
        )
    env.reset(seed=0)
    env.action_space.seed(0)
    while True:
        yield
        *_, terminated, truncated, _ = env.step(env.action_space.sample())
        assert np.shape(env.render()) == (size_px, size_px, 3)
        if terminated or truncated:
            env.reset()


def collect(size_px: int, episodes: int, workers: int) -> int:
    with tempfile.TemporaryDirectory() as scratch:
        rig = Path(scratch) / "rig.toml"
        rig.write_text(f'driver = "sim"\n[sim.camera]\nwidth_px = {size_px}\nheight_px = {size_px}\n')
        options = [f"--robot={rig}", f"--episodes={episodes}", f"--workers={workers}", f"--out={scratch}/data"]
        command = [sys.executable, "-m", "robotctl", "collect", "--json", *options]
        return json.loads(subprocess.check_output(command))["frames"]


def rates(work: Callable[[], int]) -> tuple[float, float]:
    """Frames for each second on the wall, and for each second of CPU."""
    before, frames, after = os.times(), work(), os.times()
    return frames / (after.elapsed - before.elapsed), frames / (sum(after[:4]) - sum(before[:4]))


def peer_rates(loop: Iterator[None], frames: int) -> tuple[float, float]:
    next(loop)
    return rates(lambda: len([next(loop) for _ in range(frames)]))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=128, help="the frames' width and height")
    parser.add_argument("--episodes", type=int, default=160, help="for each worker")
    parser.add_argument("--peer-frames", type=int, default=200)
    parser.add_argument("--workers", type=int, nargs="+", default=[1, 2])
    given = parser.parse_args()
    found = {"stock loop": peer_rates(stock_frames(given.size), given.peer_frames)}
    if importlib.util.find_spec("panda_gym"):
        found["panda-gym"] = peer_rates(panda_gym_frames(given.size), given.peer_frames)
    for workers in given.workers:
        found[f"{workers} worker(s)"] = rates(lambda n=workers: collect(given.size, given.episodes * n, n))
    print(f"{'':12} {'frames/s':>9} {'a CPU second':>13} {'x stock':>8}")
    for name, (on_wall, on_cpu) in found.items():
        print(f"{name:12} {on_wall:9.0f} {on_cpu:13.0f} {on_cpu / found['stock loop'][1]:8.1f}")
