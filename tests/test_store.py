import errno
import os
import pickle
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from robotctl import Dataset, Move
from robotctl.data import store as stores
from robotctl.data.shard import write_shard
from robotctl.data.store import Store, local_folder
from robotctl.errors import DataError

NAME = "my set #2, 50% größer"


@pytest.fixture(params=["folder", "s3"])
def store(request, tmp_path):
    return Store.at(request.getfixturevalue("s3") + "/" + NAME if request.param == "s3" else tmp_path / NAME)


def test_a_store_lists_what_it_published(store):
    assert store.list() == {}
    store.publish("b.gz", b"old")
    store.publish("b.gz", b"newer")
    store.publish("a", b"1")
    assert list(store.list().items()) == [("a", 1), ("b.gz", 5)]
    assert pickle.loads(pickle.dumps(store)).open("b.gz").read() == b"newer"
    store.delete("a")
    assert (store.list("?"), store.name) == ({}, NAME)


def test_episodes_come_back_as_they_were_written(store, dataset):
    episodes = list(Dataset(dataset))[:3]
    assert write_shard(str(store), episodes[:2]) == (2, 42)
    assert write_shard(store, episodes[2:]) == (1, 21)
    assert write_shard(store, []) == (0, 0)
    copy = Dataset(str(store))
    assert (copy.info().shards, copy.info().bytes) == (2, sum(store.list().values()))
    for ours, theirs in zip(episodes, copy, strict=True):
        assert (ours.index, ours.seed, ours.commands) == (theirs.index, theirs.seed, theirs.commands)
        assert_array_equal([each.frame for each in ours.observations], [each.frame for each in theirs.observations])


def test_a_claim_refuses_a_second_run_and_clears_leftovers(store, monkeypatch):
    monkeypatch.setattr(stores, "LEASE_S", 8.0)
    store.publish(".episodes-00000000.parquet.1234abcd.partial", b"half")
    with store.claim():
        assert not store.list("*.partial")
        with pytest.raises(DataError, match="Another run"), store.claim():
            pass
    with store.claim():
        pass
    assert not store.list(".lease*")


def test_a_killed_runs_lease_lapses(s3, monkeypatch):
    monkeypatch.setattr(stores, "LEASE_S", 1.0)
    store = Store.at(s3)
    store.publish(".lease-killed", b"")
    with store.claim():
        assert ".lease-killed" not in store.list()


@pytest.mark.parametrize("moment", ["before it writes", "before it looks for its marker", "just after that"])
def test_a_run_that_was_cut_off_publishes_nothing_once_another_has_taken_over(store, monkeypatch, moment):
    check_claim = Store.check_claim

    def take_over():
        with store.claim() as second:
            second.publish("episodes-second", b"")

    def interrupted(self):
        if self.marker and moment == "before it looks for its marker":
            monkeypatch.setattr(Store, "check_claim", check_claim)
            take_over()
        check_claim(self)
        if self.marker and moment == "just after that":
            monkeypatch.setattr(Store, "check_claim", check_claim)
            take_over()

    with store.claim() as first:
        first.publish("episodes-early", b"")
        for lock in store.list(".l*"):  # As if it had lapsed.
            store.delete(lock)
        if moment == "before it writes":
            take_over()
        monkeypatch.setattr(Store, "check_claim", interrupted)
        with pytest.raises(DataError, match="no longer holds"):
            first.publish("episodes-late", b"")
    assert list(store.list("episodes-*")) == ["episodes-early", "episodes-second"]


def test_a_full_disk_is_named_and_leaves_nothing(tmp_path, dataset, monkeypatch):
    def full_disk(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(DataError, match=r"is full.*make room"):
        write_shard(tmp_path, [next(iter(Dataset(dataset)))])
    assert not list(tmp_path.iterdir())


def test_addresses_are_never_taken_for_folders():
    assert Store.at(Path("s3://robots/a")) == Store.at(" S3://robots/a/")
    assert str(Store.at(Path("s3://robots/a"))) == "s3://robots/a"
    for address in (
        "gs://robots/a",
        "s3://",
        "s3://key:hunter2@robots/a",
        "s3://robots?hunter2",
        "https://key:hunter2@127.0.0.1/a",
    ):
        with pytest.raises(DataError, match="s3://") as refusal:
            Store.at(address)
        assert "hunter2" not in str(refusal.value)
    with pytest.raises(DataError, match="local folder"):
        local_folder(Path("s3://robots/pictures"))
    with pytest.raises(DataError, match="empty"):  # As a shell gives an unset variable.
        Store.at("")


def test_a_wrong_key_is_explained(s3, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    with pytest.raises(DataError, match="AWS_SECRET_ACCESS_KEY"):
        Dataset(s3)


def test_a_clip_is_its_episode_as_arrays(dataset):
    held = Dataset(dataset)
    for episode, clip in zip(held, held.clips(), strict=True):
        tips = np.array([each.arm.tip_table for each in episode.observations])
        actions = [
            (command.dx_m, command.dy_m, 0) if isinstance(command, Move) else (command.x_m - x, command.y_m - y, 1)
            for command, (x, y, _) in zip(episode.commands, tips, strict=False)
        ]
        assert (clip.index, clip.actions.dtype, clip.states.dtype) == (episode.index, np.float32, np.float32)
        assert_array_equal(clip.frames, [each.frame for each in episode.observations])
        assert_allclose(clip.actions, actions, atol=1e-7)
        assert_allclose(clip.states, tips, atol=1e-7)
    shard = held.shards[-1]
    for start, stop in ((3, 9), (20, 21)):
        part = shard.clip(len(shard.lengths) - 1, start, stop)
        assert_array_equal(part.frames, clip.frames[start:stop])
        assert_array_equal(part.actions, clip.actions[start : stop - 1])
        assert_array_equal(part.states, clip.states[start:stop])
