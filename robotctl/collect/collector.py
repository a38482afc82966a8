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
from robotctl.errors import CameraError, LinkError, RobotctlError, check_range, check_seed
from robotctl.files import claim
from robotctl.parallel import run_jobs, worker_count
from robotctl.perception.calibrate import MAX_SETBACKS, calibration_for, resume
from robotctl.perception.calibration import Calibration
from robotctl.perception.scene import Scene
from robotctl.progress import progress
from robotctl.robot.clock import VirtualClock
from robotctl.robot.messages import Command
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
    _check(episodes, actions, seed)
    rig, folder = load_rig(robot), Path(out)
    has_copies = rig.address is None and capabilities_of(rig).simulated
    if not has_copies and workers not in (None, 1):
        raise RobotctlError("One real or served arm can serve only one worker; leave out --workers.")
    workers = worker_count(workers) if has_copies else 1
    run = _Run(rig, calibration_for(rig), folder, seed, actions)
    with claim(folder):
        wanted, missing = _missing(folder, episodes)
        size = min(SIM_EPISODES_PER_SHARD, SIM_ACTIONS_PER_SHARD // actions, -(-wanted // workers))
        if has_copies:
            batches = iter(lambda: list(itertools.islice(missing, size)), [])
            published = run_jobs(partial(_simulate_shard, run), batches, max(min(workers, wanted), 1))
        else:
            published = _connect_and_drive(run, missing)
        started_s, frames = time.monotonic(), 0
        with progress("Collecting", wanted, show_progress) as advance:
            for new_episodes, new_frames in published:
                frames += new_frames
                advance(new_episodes, f"{frames:,} frames, {frames / (time.monotonic() - started_s):.0f} a second")
    return Dataset(folder).info()


def collect_on(
    robot: Robot, out: Path | str, episodes: int, *, calibration: Calibration, actions: int = 40, seed: int = 0
) -> Iterator[tuple[int, int]]:
    """Collect with a robot that is open. Yields the episodes and frames of each shard, and ends on `robot.stop()`."""
    _check(episodes, actions, seed)
    run, stops = _Run(robot.rig, calibration, Path(out), seed, actions), robot.stops
    with claim(run.folder):
        yield from _drive_arm(run, robot, _missing(run.folder, episodes)[1], stops)


def _check(episodes: int, actions: int, seed: int) -> None:
    check_range("episodes", episodes, 1, MAX_EPISODES)
    check_range("actions", actions, 1, MAX_ACTIONS)
    check_seed(seed)


def _missing(folder: Path, episodes: int) -> tuple[int, Iterator[int]]:
    """How many episodes a folder lacks, and their indices."""
    held = Dataset(folder, allow_empty=True)
    taken = {index for shard in held.shards for index in shard.header.episodes}
    wanted = max(episodes - len(held), 0)
    return wanted, itertools.islice((index for index in itertools.count() if index not in taken), wanted)


def _simulate_shard(run: _Run, indices: list[int]) -> tuple[int, int]:
    clock = VirtualClock()
    with connect(run.rig, clock=clock, scene="empty") as robot:

        def fresh_episodes() -> Iterator[Episode]:
            for index in indices:
                clock.restart()
                yield _play(run, robot, index, robot.stops)

        return write_shard(run.folder, fresh_episodes())


def _connect_and_drive(run: _Run, indices: Iterator[int]) -> Iterator[tuple[int, int]]:
    with connect(run.rig, scene=None) as robot:
        yield from _drive_arm(run, robot, indices, robot.stops)


def _drive_arm(run: _Run, robot: Robot, indices: Iterator[int], stops: int) -> Iterator[tuple[int, int]]:
    """An episode that a stop, a lost camera or a lost link cuts short is dropped."""
    for index in indices:
        for setbacks in itertools.count(1):
            if robot.stops != stops:
                return
            try:
                episode = _play(run, robot, index, stops)
                break
            except (CameraError, LinkError) as loss:
                if setbacks > MAX_SETBACKS:
                    raise
                resume(robot, run.calibration, loss, stops)
        if robot.stops == stops:
            yield write_shard(run.folder, iter([episode]))
    if robot.stops == stops:
        robot.send(run.calibration.park, stops)
        robot.wait()


def _play(run: _Run, robot: Robot, index: int, stops: int) -> Episode:
    seed = int(np.random.default_rng([run.seed, index]).integers(2**62))
    if robot.capabilities.simulated:
        robot.new_scene(seed, "play")
    run.calibration.check_view(robot.observe())
    robot.send(run.calibration.park, stops)
    explorer = Explorer(run.rig, run.calibration, np.random.default_rng([seed, 1]))
    observations = [robot.observe()]
    commands: list[Command] = []
    if not (robot.stops != stops or robot.capabilities.simulated or Scene(run.calibration, observations[0]).bodies):
        raise RobotctlError("The camera sees no objects; put some in the workspace and run the command again.")
    while len(commands) < run.actions and robot.stops == stops:
        commands.append(robot.send(explorer.act(observations[-1]), stops).command)
        observations.append(robot.observe())
    return Episode(index, seed, run.rig, run.calibration, observations, commands)
