import os
import shutil
import signal
import subprocess
import sys
import time

import numpy as np
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import robotctl
from robotctl import Dataset, Move, Outcome
from robotctl.errors import DataError, RobotctlError
from robotctl.files import claim, prepare_output, publish
from robotctl.robot.bringup import Bringup


def rows(folder):
    """Read with nothing of ours."""
    return pq.read_table(sorted(folder.glob("*.parquet"))).sort_by("episode").to_pylist()


def test_episodes_replay_exactly_from_their_seed_and_commands(dataset):
    episode = list(Dataset(dataset))[4]
    assert (episode.index, len(episode.commands), len(episode.observations)) == (4, 20, 21)
    with robotctl.connect(episode.rig, seed=episode.seed, scene="play") as robot:
        robot.observe()
        for command, stored in zip([episode.calibration.park, *episode.commands], episode.observations, strict=True):
            robot.send(command)
            seen = robot.observe()
            assert_array_equal(seen.frame, stored.frame)
            assert_allclose(seen.arm.joints_rad, stored.arm.joints_rad, atol=1e-9)
            assert seen.frame_time_s == stored.frame_time_s


def test_pushes_are_aimed_and_are_stored_as_sent(dataset):
    stirred = []
    for episode in Dataset(dataset):
        for before, command, after in zip(
            episode.observations, episode.commands, episode.observations[1:], strict=False
        ):
            if isinstance(command, Move) and after.outcome is Outcome.DONE:
                assert_allclose(
                    (after.arm.tip_table - before.arm.tip_table)[:2], [command.dx_m, command.dy_m], atol=3e-4
                )
            arm = episode.calibration.hidden(before.arm.tip_table) | episode.calibration.hidden(after.arm.tip_table)
            stirred.append(((before.frame != after.frame).any(-1) & (arm == 0)).sum() > 60)
    assert np.mean(stirred) > 0.5


def test_workers_and_resuming_do_not_change_the_episodes(dataset, tmp_path):
    assert robotctl.collect_episodes(tmp_path, 3, actions=20, workers=2).episodes == 3
    first = {path: path.read_bytes() for path in tmp_path.glob("*.parquet")}
    info = robotctl.collect_episodes(tmp_path, 6, actions=20, workers=2)
    assert (info.episodes, info.frames) == (6, 126)
    assert rows(tmp_path) == rows(dataset)
    assert all(path.read_bytes() == content for path, content in first.items())
    assert robotctl.collect_episodes(tmp_path, 2) == info


def test_a_killed_run_resumes_with_no_gap_and_no_duplicate(tmp_path, cli):
    arguments = ["collect", "--episodes=100", "--actions=2", "--workers=2", f"--out={tmp_path}/data"]
    with subprocess.Popen([sys.executable, "-m", "robotctl", *arguments], stderr=subprocess.DEVNULL) as process:
        while not list(tmp_path.glob("data/*.parquet")) and process.poll() is None:
            time.sleep(0.02)
        process.send_signal(signal.SIGKILL)
    assert 0 < len(Dataset(tmp_path / "data")) < 100
    assert cli(*arguments, "--json").json()["episodes"] == 100
    assert [row["episode"] for row in rows(tmp_path / "data")] == sorted(list(range(100)) * 3)


def test_a_second_writer_is_refused(tmp_path):
    with claim(tmp_path), pytest.raises(DataError, match="Another run"):
        robotctl.collect_episodes(tmp_path, 1)


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path, monkeypatch):
    def full_disk(descriptor):
        raise OSError("No space left on device")

    publish(tmp_path / "file", b"old")
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match="No space"):
        publish(tmp_path / "file", b"new")
    assert [(path.name, path.read_bytes()) for path in tmp_path.iterdir()] == [("file", b"old")]


def test_an_output_that_cannot_be_written_is_named_as_it_was_given(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(RobotctlError, match=r"Cannot write .*/file/view\.png"):
        prepare_output(tmp_path / "file/view.png", ".png")


@pytest.mark.parametrize("damage", [lambda b: b[:-100], lambda b: b"", lambda b: b[:5000] + b"junk" + b[5004:]])
def test_a_damaged_shard_is_named(dataset, tmp_path, damage):
    shard = next(shutil.copytree(dataset, tmp_path / "copy").glob("*.parquet"))
    shard.write_bytes(damage(shard.read_bytes()))
    with pytest.raises(DataError, match=shard.name):
        list(Dataset(shard.parent))


def test_a_real_arm_publishes_each_episode_and_needs_objects(lab_rig, calibration, tmp_path):
    calibration.save(lab_rig.with_suffix(".calibration.json"))
    with pytest.raises(RobotctlError, match="sees no objects"):
        robotctl.collect_episodes(tmp_path / "data", 2, lab_rig, actions=2)
    lab_rig.write_text('driver = "lab_arm"\n[lab_arm]\nscene = "play"')
    Bringup.of(robotctl.load_rig(lab_rig)).save(lab_rig)
    info = robotctl.collect_episodes(tmp_path / "data", 2, lab_rig, actions=2)
    assert (info.episodes, info.shards, info.drivers) == (2, 2, ["lab_arm"])
