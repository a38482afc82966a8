import functools
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import xarm.wrapper  # noqa: F401  Its first import makes a log folder, over which two workers would collide.
from hypothesis import settings
from worlds import open_world, place

import robotctl
from robotctl.robot.bringup import Bringup

pytest_plugins = ["s3"]
settings.register_profile("quick", max_examples=100, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")

# This folder holds a package's metadata, so that the entry point of `lab_arm` is found as a lab's own would be.
PLUGIN = Path(__file__).parent / "plugin"
sys.path.append(str(PLUGIN))


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: item.get_closest_marker("long") is None)


@pytest.fixture(scope="session")
def sim_rig():
    def make(**options):
        return robotctl.load_rig().with_options(**options)

    return make


@pytest.fixture(scope="session")
def calibration():
    return robotctl.calibration_for("sim")


@pytest.fixture(scope="session")
def model():
    return robotctl.load_model(device="cpu")


@pytest.fixture(scope="session")
def dataset(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dataset")
    robotctl.collect_episodes(folder, 6, actions=20, workers=1)
    return folder


@pytest.fixture
def table(sim_rig):
    """Two objects, well apart."""
    robot, world = open_world(sim_rig(objects="flat-dev", object_count=2), seed=3)
    first, second = world.objects
    place(world, first, 0.02, -0.1)
    place(world, second, 0.02, 0.09)
    with robot:
        yield robot, world, first, second


@pytest.fixture
def lab_rig(tmp_path):
    path = tmp_path / "lab.toml"
    path.write_text('driver = "lab_arm"\n')
    Bringup.of(robotctl.load_rig(path)).save(path)
    return path


@pytest.fixture
def cli(tmp_path):
    """Run the installed command in a scratch folder."""

    def run(*arguments):
        command = [Path(sys.executable).with_name("robotctl"), *map(str, arguments)]
        environment = os.environ | {"PYTHONPATH": str(PLUGIN)}
        done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=600)
        sys.stderr.write(done.stderr)  # For pytest to show if the test fails.
        assert "Traceback" not in done.stderr
        done.json = functools.partial(json.loads, done.stdout)
        return done

    return run
