"""The unattended run: play, and publish shards until the dataset holds enough episodes or the time is up."""

from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path

from robotctl.collect.arms import Arm, drive_arms
from robotctl.collect.ledger import MAX_EPISODES, Ledger, Tally, open_ledger
from robotctl.collect.play import Player, simulate_shard
from robotctl.data.dataset import Dataset, DatasetInfo
from robotctl.data.store import Location, Store
from robotctl.errors import RobotctlError, check_range, check_seed
from robotctl.parallel import Crew, open_crew
from robotctl.perception.calibrate import calibration_for
from robotctl.perception.calibration import Calibration
from robotctl.progress import progress
from robotctl.robot.rig import Rig, RigSource, load_rig
from robotctl.robot.robot import Robot, capabilities_of

MAX_ACTIONS, MAX_ROBOTS = 1000, 64
MIN_HOURS, MAX_HOURS = 0.0001, 10_000
SIM_EPISODES_PER_SHARD, SIM_ACTIONS_PER_SHARD = 20, 1000
SHARDS_PER_WORKER = 100
"""PyBullet leaks a little with each scene, so a worker is replaced after this many."""


def collect_episodes(
    out: Location,
    episodes: int | None = None,
    robot: RigSource | Sequence[RigSource] = "sim",
    *,
    hours: float | None = None,
    actions: int = 40,
    resets: bool = True,
    seed: int = 0,
    workers: int | None = None,
    ray: str | None = None,
    show_progress: bool = False,
    on_shard: Callable[[Ledger], None] | None = None,
) -> DatasetInfo:
    """Collect random pushes until the dataset `out` holds `episodes` episodes, or for `hours`, whichever ends first.

    Several robots share the episodes. In a simulator with `resets`, episode i depends only on the rigs, `seed` and i,
    whether local workers play it or the cluster at `ray`. `on_shard` is called after each shard is published.
    """
    check_limits(episodes, hours, actions, seed)
    store = Store.at(out)
    rigs = [load_rig(one) for one in ([robot] if isinstance(robot, Rig | Path | str) else robot)]
    has_copies = check_rigs(rigs, resets)
    if not has_copies and (workers not in (None, 1) or ray is not None):
        raise RobotctlError(
            "A real or served arm, or a simulator without resets, can serve only one worker; "
            "leave out --workers and --ray, and give --robot once for each arm."
        )
    players = [
        Player(rig, calibration_for(rig), seed, actions, resets and capabilities_of(rig).simulated) for rig in rigs
    ]
    with open_crew(workers, ray) as crew, open_ledger(store, episodes, hours) as ledger:
        ledger.expect(actions + 1, min(player.calibration.camera.height_px for player in players))
        if ledger.wanted:
            shards = _simulate(players, ledger, crew) if has_copies else drive_arms(players, ledger)
            with closing(shards), progress("Collecting", 1, show_progress) as advance:
                shown = 0.0
                for shard in shards:
                    ledger.record(shard)
                    before, shown = shown, ledger.share_done
                    advance(shown - before, ledger.describe())
                    if on_shard is not None:
                        on_shard(ledger)
    return Dataset(store).info()


def collect_on(
    robot: Robot,
    out: Location,
    episodes: int,
    *,
    calibration: Calibration,
    actions: int = 40,
    resets: bool = True,
    seed: int = 0,
) -> Iterator[tuple[int, int]]:
    """Collect with a robot that is open. Yields the episodes and frames of each shard, and ends on `robot.stop()`."""
    check_limits(episodes, None, actions, seed)
    player, stops = Player(robot.rig, calibration, seed, actions, resets and robot.capabilities.simulated), robot.stops
    with open_ledger(Store.at(out), episodes) as ledger:
        ledger.expect(actions + 1, calibration.camera.height_px)
        arm = Arm(robot, player, ledger.store, stops)
        while (indices := ledger.take(1)) and (shard := arm.collect(*indices)):
            ledger.record(shard)
            yield shard.episodes, shard.frames
        arm.park()


def check_limits(episodes: int | None, hours: float | None, actions: int, seed: int) -> None:
    if episodes is None and hours is None:
        raise RobotctlError("Say when to stop: give --episodes, --hours, or both.")
    if episodes is not None:
        check_range("episodes", episodes, 1, MAX_EPISODES)
    if hours is not None:
        check_range("hours", hours, MIN_HOURS, MAX_HOURS)
    check_range("actions", actions, 1, MAX_ACTIONS)
    check_seed(seed)


def check_rigs(rigs: Sequence[Rig], resets: bool) -> bool:
    """Return whether workers can each make their own copy of every rig."""
    check_range("The number of robots", len(rigs), 1, MAX_ROBOTS)
    unique = [rig.source for rig in rigs if not is_local_simulator(rig)]
    for source in unique:
        if unique.count(source) > 1:
            raise RobotctlError(f"The robot {source} is given twice; give each arm once.")
    return resets and not unique


def is_local_simulator(rig: Rig) -> bool:
    return rig.address is None and capabilities_of(rig).simulated


def _simulate(players: Sequence[Player], ledger: Ledger, crew: Crew) -> Generator[Tally]:
    rigs = len(players)
    size = min(SIM_EPISODES_PER_SHARD, SIM_ACTIONS_PER_SHARD // players[0].actions, -(-ledger.wanted // crew.size))

    def batches() -> Iterator[list[int]]:
        while indices := ledger.take(size * rigs):
            yield from filter(None, ([index for index in indices if index % rigs == rig] for rig in range(rigs)))

    work = partial(simulate_shard, players, ledger.store)
    yield from crew.run(work, batches(), -(-ledger.wanted // size), SHARDS_PER_WORKER)
