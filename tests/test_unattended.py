"""Runs that nobody watches: no resets, several arms, limits of time and space, and kills."""

import re
from contextlib import ExitStack

import numpy as np
import pytest
from endurance import endure
from kills import torture
from million import small_rig
from runs import indices
from worlds import open_world, place

import robotctl
from robotctl import ArmFault, Dataset, RobotctlError
from robotctl.collect import arms, ledger
from robotctl.collect.collector import collect_on
from robotctl.collect.ledger import open_ledger
from robotctl.collect.play import Player, simulate_shard
from robotctl.data.store import Store
from robotctl.errors import DataError
from robotctl_hardware.wire.server import open_server, serving


@pytest.fixture(scope="module")
def rig(tmp_path_factory):
    small = robotctl.load_rig(small_rig(tmp_path_factory.mktemp("rig")))
    robotctl.save_calibration(small, robotctl.calibrate(small))
    return small


@pytest.fixture(scope="module")
def player(rig):
    return Player(rig, robotctl.calibration_for(rig), seed=0, actions=30, resets=False)


def overhangs_m(world):
    return [world.rig.workspace.overhang(world.pose(body)[0][:2]) for body in world.objects]


def test_objects_are_swept_out_of_corners_and_contacts_are_counted_from_the_frames(player):
    robot, world = open_world(player.rig.with_options(objects="flat-dev"), 1)
    for body, corner in zip(world.objects, [(1, 1), (1, -1), (-1, 1)], strict=True):
        place(world, body, *0.125 * np.array(corner))
    world.settle(1)
    shoot, truth = robot.driver.capture, []

    def capture():
        truth.append((overhangs_m(world), [world.pose(body)[0] for body in world.objects]))
        return shoot()

    robot.driver.capture = capture
    counted = sum(player.play(robot, index, 0)[1] for index in range(3))
    overhangs, positions = map(np.array, zip(*truth, strict=True))
    assert overhangs[0].min() > -0.05
    assert overhangs.min(0).max() < -0.07
    moved = (np.linalg.norm(np.diff(positions, axis=0), axis=-1).max(1) > 0.001).sum()
    assert moved > 45
    assert abs(counted - moved) < 0.15 * moved


def test_nothing_is_pushed_out_of_reach_on_a_table_with_no_rim(rig):
    flat = rig.workspace.model_copy(update={"rim_reach_m": 0.0, "rim_slope_deg": 0.0})
    rig = rig.model_copy(update={"workspace": flat}).with_options(objects="flat-dev")
    (robot, world), player = open_world(rig, 2), Player(rig, robotctl.calibrate(rig), 0, 100, resets=False)
    for index in range(3):
        player.play(robot, index, 0)
        assert max(overhangs_m(world)) < -0.02


def test_a_served_table_is_never_reset_and_outlives_its_camera(rig, tmp_path, monkeypatch):
    monkeypatch.setattr("endurance.OUTAGE_S", 0.3)
    figures = endure(rig, 80, 1, 0, tmp_path)
    assert (figures["actions"], figures["latched fault"], figures["outages"] > 0) == (80, None, True)
    assert figures["share that moved an object"] > 0.5


def test_without_resets_each_episode_begins_where_the_last_ended(rig, tmp_path):
    robotctl.collect_episodes(tmp_path, 2, rig, actions=1, resets=False)
    first, second = (episode.observations[0].frame.astype(int) for episode in Dataset(tmp_path))
    assert (abs(first - second).max(-1) > 10).mean() < 0.005  # A landing moves nothing.


def test_a_table_on_which_nothing_moves_ends_the_run(player, tmp_path, monkeypatch):
    monkeypatch.setattr(arms, "MAX_IDLE_ACTIONS", 15)
    robot, _ = open_world(player.rig, 1)
    shoot = robot.driver.capture
    robot.travel(*player.calibration.park_table, lower=False)
    still = robot.observe().frame
    robot.driver.capture = lambda: (still, shoot()[1])
    with pytest.raises(RobotctlError, match="18 actions in a row moved nothing"):
        list(collect_on(robot, tmp_path, 9, calibration=player.calibration, actions=10, resets=False))
    assert indices(tmp_path) == [0, 1]


def test_arms_share_a_dataset_and_one_that_faults_leaves_no_gap(rig, tmp_path):
    other = rig.model_copy(update={"path": None}).with_options(camera=rig.options["camera"] | {"azimuth_deg": 30})
    servers = [open_server(one) for one in (rig, other)]
    with ExitStack() as stack:
        addresses = [stack.enter_context(serving(server)) for server in servers]
        faulty = stack.enter_context(robotctl.connect(addresses[1], scene=None))

        def latch(_):
            if len({shard.calibration() for shard in Dataset(tmp_path).shards}) == 2:
                faulty.stop(latch=True)

        with pytest.raises(ArmFault, match=f"^{re.escape(addresses[1])}: "):
            robotctl.collect_episodes(tmp_path, 16, addresses, actions=1, resets=False, on_shard=latch)
        with pytest.raises(RobotctlError, match="given twice"):
            robotctl.collect_episodes(tmp_path, 20, addresses[:1] * 2)
    assert indices(tmp_path) == list(range(16))
    for episode in Dataset(tmp_path):
        x_m, y_m, _ = episode.calibration.camera.eye_table
        turned_deg = episode.rig.options["camera"].get("azimuth_deg", 0)
        assert np.degrees(np.arctan2(y_m, x_m)) == pytest.approx(turned_deg, abs=3)


def test_simulated_rigs_take_turns(rig, tmp_path):
    robotctl.collect_episodes(tmp_path, 5, [rig, rig.with_options(object_count=1)], actions=1, workers=1)
    counts = {episode.index: episode.rig.options.get("object_count") for episode in Dataset(tmp_path)}
    assert counts == {0: None, 1: 1, 2: None, 3: 1, 4: None}


def test_a_run_ends_when_its_hours_are_up_and_says_how_it_goes(rig, tmp_path, monkeypatch):
    notes = []
    monkeypatch.setattr(ledger.Ledger, "spent_s", property(lambda self: 1000.0 * self.done.episodes))
    options = {"actions": 4, "resets": False, "on_shard": lambda books: notes.append(books.describe())}
    assert robotctl.collect_episodes(tmp_path, robot=rig, hours=1, **options).episodes == 4
    assert re.fullmatch(rf"0.01 frames/s, \d+% contact, {Dataset(tmp_path).info().bytes / 1e3:.1f} kB", notes[-1])
    assert robotctl.collect_episodes(tmp_path, 5, rig, hours=1, **options).episodes == 5


@pytest.mark.parametrize(
    ("free_mb", "episodes", "published"),
    [([10], 1, 0), ([500], 1_000_000, 0), ([60, 60], 1000, 1), ([900, 900, 900, 10], 5, 3)],
    ids=["full", "can never fit", "the first shard shows that it will not", "filled by another"],
)
def test_a_run_that_does_not_fit_ends_early(rig, tmp_path, monkeypatch, free_mb, episodes, published):
    monkeypatch.setattr(Store, "free_bytes", lambda _, left=iter(free_mb): next(left) * 10**6)  # noqa: B008
    with pytest.raises(DataError, match=f"has {free_mb[-1]}.0 MB free"):
        robotctl.collect_episodes(tmp_path, episodes, rig, actions=1, resets=False)
    assert indices(tmp_path) == list(range(published))


def test_a_worker_that_outlives_its_run_publishes_nothing(player, tmp_path):
    with open_ledger(Store(tmp_path), 1) as books:
        pass
    (tmp_path / books.store.marker).touch()  # As SIGKILL leaves it.
    with open_ledger(Store(tmp_path), 1), pytest.raises(DataError, match="no longer holds"):
        simulate_shard([player], books.store, [0])
    assert indices(tmp_path) == []


def test_kills_at_random_moments_lose_nothing(tmp_path):
    events = list(torture(tmp_path, kills=3, episodes=30, seed=0))
    assert (len(events) - events.count("finished"), events[-1]) == (3, "finished")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "Say when to stop"),
        ({"hours": float("nan")}, "hours is nan"),
        ({"hours": 1, "robot": []}, "number of robots"),
        ({"hours": 1, "resets": False, "workers": 2}, "only one worker"),
        ({"hours": 1, "resets": False, "ray": "auto"}, "only one worker"),
    ],
)
def test_bad_options_are_refused(tmp_path, options, message):
    with pytest.raises(RobotctlError, match=message):
        robotctl.collect_episodes(tmp_path / "data", **options)
    assert not (tmp_path / "data").exists()
