"""The unattended loop: play, and publish shards until the folder holds enough episodes."""

import itertools
import time
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from robotctl.collect.explorer import Explorer
from robotctl.data.dataset import Dataset, DatasetInfo
from robotctl.data.episode import Episode
from robotctl.data.shard import write_shard
from robotctl.errors import RobotctlError, check_range, check_seed
from robotctl.files import claim
from robotctl.parallel import run_jobs, worker_count
from robotctl.perception.calibrate import calibration_for
from robotctl.perception.calibration import Calibration
from robotctl.perception.scene import Scene
from robotctl.progress import progress
from robotctl.robot.clock import VirtualClock
from robotctl.robot.rig import Rig, RigSource, load_rig
from robotctl.robot.robot import Robot, capabilities_of, connect

MAX_EPISODES = 10_000_000
MAX_ACTIONS = 1000
SIM_EPISODES_PER_SHARD, SIM_ACTIONS_PER_SHARD = 20, 1000
"""A real arm publishes each episode at once, since its time cannot be had again."""


@dataclass(frozen=True)
class _Run:
    rig: Rig
    calibration: Calibration
    folder: Path
    seed: int
    actions: int


def collect_episodes(
    out: Path | str,
    episodes: int,
    robot: RigSource = "sim",
    *,
    actions: int = 40,
    seed: int = 0,
    workers: int | None = None,
    show_progress: bool = False,
) -> DatasetInfo:
    """Collect random pushes until the folder `out` holds `episodes` episodes of `actions` actions.

    In a simulator, episode i depends only on the rig, `seed` and i.
    """
    check_range("episodes", episodes, 1, MAX_EPISODES)
    check_range("actions", actions, 1, MAX_ACTIONS)
    check_seed(seed)
    rig, folder = load_rig(robot), Path(out)
    simulated = capabilities_of(rig).simulated
    if not simulated and workers not in (None, 1):
        raise RobotctlError("One real arm can serve only one worker; leave out --workers.")
    workers = worker_count(workers) if simulated else 1
    run = _Run(rig, calibration_for(rig), folder, seed, actions)
    with claim(folder):
        held = Dataset(folder, allow_empty=True)
        taken = {index for shard in held.shards for index in shard.header.episodes}
        wanted = max(episodes - len(held), 0)
        missing = itertools.islice((index for index in itertools.count() if index not in taken), wanted)
        size = min(SIM_EPISODES_PER_SHARD, SIM_ACTIONS_PER_SHARD // actions, -(-wanted // workers))
        if simulated:
            batches = iter(lambda: list(itertools.islice(missing, size)), [])
            published = run_jobs(partial(_simulate_shard, run), batches, max(min(workers, wanted), 1))
        else:
            published = _drive_arm(run, missing)
        started_s, frames = time.monotonic(), 0
        with progress("Collecting", wanted, show_progress) as advance:
            for new_episodes, new_frames in published:
                frames += new_frames
                advance(new_episodes, f"{frames:,} frames, {frames / (time.monotonic() - started_s):.0f} a second")
    return Dataset(folder).info()


def _simulate_shard(run: _Run, indices: list[int]) -> tuple[int, int]:
    clock = VirtualClock()
    with connect(run.rig, clock=clock, scene="empty") as robot:

        def fresh_episodes() -> Iterator[Episode]:
            for index in indices:
                clock.restart()
                yield _play(run, robot, index)

        return write_shard(run.folder, fresh_episodes())


def _drive_arm(run: _Run, indices: Iterator[int]) -> Iterator[tuple[int, int]]:
    with connect(run.rig) as robot:
        for index in indices:
            yield write_shard(run.folder, iter([_play(run, robot, index)]))
        robot.send(run.calibration.park)
        robot.wait()


def _play(run: _Run, robot: Robot, index: int) -> Episode:
    seed = int(np.random.default_rng([run.seed, index]).integers(2**62))
    if robot.capabilities.simulated:
        robot.new_scene(seed, "play")
    run.calibration.check_view(robot.observe())
    robot.send(run.calibration.park)
    explorer = Explorer(run.rig, run.calibration, np.random.default_rng([seed, 1]))
    observations, commands = [robot.observe()], []
    if not (robot.capabilities.simulated or Scene(run.calibration, observations[0]).bodies):
        raise RobotctlError("The camera sees no objects; put some in the workspace and run the command again.")
    for _ in range(run.actions):
        commands.append(robot.send(explorer.act(observations[-1])).command)
        observations.append(robot.observe())
    return Episode(index, seed, run.rig, run.calibration, observations, commands)
