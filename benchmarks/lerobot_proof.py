"""Load exports with the real lerobot, import what it writes, and race its loader on the same episodes.

lerobot needs an environment of its own: `python3.12 -m venv ENV && ENV/bin/pip install "lerobot[dataset]==0.7.1"`,
with FFmpeg's libraries installed, or it falls back on a slower decoder. Nothing goes to or comes from the hub.
"""

import argparse
import itertools
import os
import subprocess
import tempfile
from pathlib import Path

import numpy as np
from loader import race

import robotctl
from robotctl.data.shard import write_shard

WINDOW, THEIR_FRAMES = 12, 24


def prepare(folder: str, episodes: int, scratch: Path) -> dict[str, np.ndarray]:
    """Export the first episodes both ways, and note what they hold."""
    for shard in robotctl.Dataset(folder).shards:
        positions = range(min(len(shard.lengths), episodes))
        episodes -= write_shard(scratch / "ours", shard.episodes(positions))[0]
        if not episodes:
            break
    ours = robotctl.Dataset(scratch / "ours")
    write_shard(scratch / "small", itertools.islice(ours, 2))
    for kind in ("image", "video"):
        done = robotctl.export_lerobot(ours.folder, scratch / kind, video=kind == "video")
        robotctl.export_lerobot(scratch / "small", scratch / f"small-{kind}", video=kind == "video")
        print(
            f"{kind}: {done.episodes} episodes, {done.frames:,} frames, {done.bytes / done.frames:,.0f} bytes a frame"
        )
    parts, start = [], 0
    for number, clip in enumerate(ours.clips()):
        steps = np.array([0, 1 + number % len(clip.actions), len(clip.actions)])
        actions = np.vstack([clip.actions, np.zeros((1, 3), np.float32)])
        parts.append((actions, clip.states, np.full(len(actions), number), start + steps, clip.frames[steps]))
        start += len(actions)
    names = ("actions", "states", "episodes", "picks", "frames")
    truth = dict(zip(names, map(np.concatenate, zip(*parts, strict=True)), strict=True))
    return truth | {"first": next(ours.clips()).frames[:THEIR_FRAMES]}


def import_theirs(scratch: Path, kind: str, truth: dict[str, np.ndarray]) -> None:
    robotctl.import_episodes(scratch / f"their-{kind}", scratch / f"back-{kind}")
    clips = list(robotctl.Dataset(scratch / f"back-{kind}").clips())
    frames = np.concatenate([clip.frames for clip in clips]).astype(int)
    np.testing.assert_array_equal([c.actions for c in clips], truth["actions"][:THEIR_FRAMES].reshape(3, 8, 3)[:, :-1])
    np.testing.assert_array_equal([c.states for c in clips], truth["states"][:THEIR_FRAMES].reshape(3, 8, 3))
    errors = np.array([np.abs(frame - truth["first"]).mean((1, 2, 3)) for frame in frames])
    np.testing.assert_array_less(errors.diagonal(), errors.min(1) + 0.05)  # No other frame fits better.
    print(
        f"{kind}: robotctl imports what lerobot wrote, off by at most {errors.diagonal().max():.2f} of 255 on average"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", help="a collected dataset whose episodes have 24 frames or more")
    parser.add_argument("--python", required=True, help="the interpreter of lerobot's environment")
    parser.add_argument("--episodes", type=int, default=200)
    parser.add_argument("--seconds", type=float, default=4, help="for each loader")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        truth = prepare(given.folder, given.episodes, scratch)
        np.savez(scratch / "truth.npz", **truth)
        offline = {"HF_HUB_OFFLINE": "1", "HF_DATASETS_OFFLINE": "1", "HF_HOME": f"{scratch}/cache", "SVT_LOG": "1"}
        peer = [given.python, Path(__file__).with_name("lerobot_peer.py"), scratch, str(given.seconds)]
        subprocess.run(peer, env=os.environ | offline | {"TQDM_DISABLE": "1"}, check=True)
        race(scratch / "ours", WINDOW, given.seconds)
        for kind in ("image", "video"):
            import_theirs(scratch, kind, truth)
