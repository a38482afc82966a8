"""Tests on a real Ray cluster. test_cluster.py runs them in namespaces of their own, in this order."""

import functools
import json
import shutil
import subprocess
import sys
from contextlib import nullcontext

import pytest
import s3
from consoles import until
from million import small_rig
from nodes import ADDRESS, kill, raise_loopback, two_nodes
from runs import stored

import robotctl
from robotctl.collect.play import simulate_shard
from robotctl.data.store import Store
from robotctl.errors import DataError
from robotctl.parallel import open_crew


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    """A bucket on a real S3 server, or a folder where there is none."""
    raise_loopback()
    with s3.serve() if shutil.which("weed") else nullcontext(tmp_path_factory.mktemp("shared")) as place:
        yield f"{place}/play"


@pytest.fixture(scope="module")
def nodes(out):
    with two_nodes() as started:
        yield started


def test_a_run_outlives_a_node_and_gives_the_episodes_of_a_local_run(nodes, out, tmp_path):
    rig = small_rig(tmp_path)
    robotctl.save_calibration(robotctl.load_rig(rig), robotctl.calibrate(rig))
    options = [f"--robot={rig}", "--episodes=120", "--actions=1", f"--out={out}", f"--ray={ADDRESS}", "--json"]
    with subprocess.Popen([sys.executable, "-m", "robotctl", "collect", *options], stdout=subprocess.PIPE) as run:
        until(lambda: Store.at(out).list("episodes-*") or run.poll() is not None)
        assert len(robotctl.Dataset(out)) < 120
        kill(nodes[1])
        assert json.loads(run.stdout.read())["episodes"] == 120
    robotctl.collect_episodes(tmp_path / "local", 120, rig, actions=1, workers=1)
    assert stored(out) == stored(tmp_path / "local")


def test_trials_end_as_they_do_locally_and_a_nodes_error_arrives_as_it_was_raised(nodes, tmp_path):
    with open_crew(None, ADDRESS) as cluster:
        there, here = (robotctl.evaluate("point", "flat-dev", "to-goal", 1, seed=1, ray=ray) for ray in (ADDRESS, None))
        assert there.details[0].verdict == here.details[0].verdict
        unshared = Store(tmp_path, ".run-elsewhere")
        with pytest.raises(DataError, match=r"^This run no longer holds .* every node shares"):
            list(cluster.run(functools.partial(simulate_shard, [], unshared), [[0]], 1, 1))
