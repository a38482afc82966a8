import inspect
import os
import re
import subprocess
import sys
import sysconfig
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import robotctl
from robotctl.control import animation

ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize("command", [[], ["train"], ["push"], ["data", "info"]], ids=str)
def test_help_imports_nothing_heavy(command):
    arguments = [sys.executable, "-X", "importtime", "-m", "robotctl", *command, "--help"]
    done = subprocess.run(arguments, capture_output=True, text=True, check=True)
    assert "Usage:" in done.stdout
    assert not re.search(r"[a-z,]\.\.\.$", done.stdout, re.MULTILINE)  # No summary is cut short.
    assert not {"torch", "pybullet", "cv2"} & set(re.findall(r"\| +(\w+)", done.stderr))


def test_notebooks_can_show_every_public_signature():
    public = [getattr(robotctl, name) for name in robotctl.__all__]
    members = [member for thing in filter(inspect.isclass, public) for member in vars(thing).values()]
    for function in filter(inspect.isfunction, public + members):
        assert str(inspect.signature(function)).startswith("(")


def test_the_version(cli):
    assert cli("--version").stdout == f"robotctl {version('robotctl')}\n"


def test_the_demo_runs_from_a_built_wheel(tmp_path):
    pip = [sys.executable, "-m", "pip", "--quiet"]
    subprocess.run([*pip, "wheel", "--no-deps", "--wheel-dir", tmp_path, ROOT], check=True)
    subprocess.run([*pip, "install", "--no-deps", "--target", tmp_path / "site", *tmp_path.glob("*.whl")], check=True)
    # With -S the checkout's editable install is out of sight, and only the dependencies are borrowed.
    environment = os.environ | {"PYTHONPATH": f"{tmp_path}/site{os.pathsep}{sysconfig.get_path('purelib')}"}
    command = [sys.executable, "-S", "-m", "robotctl", "demo", "--json"]
    output = subprocess.check_output(command, cwd=tmp_path, env=environment, text=True)
    assert float(re.fullmatch(r'\{.*"error_mm": ([\d.]+),.*\}\n', output)[1]) < 20

    with Image.open(tmp_path / "robotctl-demo" / "demo.gif") as gif:
        assert gif.n_frames > 5
        gif.seek(2)
        view = np.asarray(gif.convert("RGB"), int)[:512]
    for colour in (animation.GOAL, animation.TRACKED, animation.PREDICTED):
        assert (np.abs(view - colour).max(-1) < 20).sum() > 20


def test_a_calibration_is_saved_beside_its_rig_file_and_used(cli, tmp_path):
    (tmp_path / "my rig.toml").write_text('driver = "sim"')
    assert cli("calibrate", "--robot", "my rig.toml", "--json").json()["error_px"] < 1
    assert Image.open(tmp_path / "my rig.calibration.png").size == (768, 768)
    assert len(cli("look", "--robot", "my rig.toml", "--json").json()["objects_px"]) == 3
    (tmp_path / "my rig.toml").write_text('driver = "sim"\n[sim.camera]\nazimuth_deg = 10')
    assert "camera or the table has moved" in cli("look", "--robot", "my rig.toml").stderr


def test_data_info(cli, dataset):
    info = cli("data", "info", dataset, "--json").json()
    assert (info["episodes"], info["frames"], info["image_sizes_px"]) == (6, 126, [[256, 256]])


def test_a_push_that_falls_short_exits_with_1(cli, tmp_path):
    u, v = cli("look", "--json").json()["objects_px"][0]
    done = cli("push", "--move", f"({u}, {v}) : (170, 90)", "--max-actions=2", "--animation=push.gif", "--json")
    assert (done.returncode, done.json()["reached"]) == (1, False)
    assert (tmp_path / "push.gif").exists()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("push --moov 1,2", "No such option"),
        ("push --move 1,2", "write it as U,V:U,V"),
        ("push --move 300,2:4,5", "outside the image"),
        ("push --move 1,2:3,4 --model file", "Cannot read model"),
        ("push --move 1,2:3,4 --animation file/push.gif", "file"),
        ("push --move 1,2:3,4 --robot lab.toml", "no calibration"),
        ("push --move 1,2:3,4 --device gpu", "choose from auto, cpu, cuda"),
        ("look --out lab.toml", "ends in .png"),
        ("look --objects cubes", "one of flat"),
        ("look --seed -1", "seed is -1"),
        ("calibrate --robot tcp://127.0.0.1:port", "tcp://HOST:PORT"),
        ("collect --episodes 0 --out data", "episodes is 0"),
        ("collect --episodes 1 --out file", "Check the path"),
        ("collect --episodes 2 --out data --objects household", "kept for testing"),
        ("collect --episodes 1 --out data --robot lab.toml --workers 2", "only one worker"),
        ("data info nowhere", "no episodes"),
        ("train nowhere --out model --minutes nan", "minutes is nan"),
        ("eval --suite stack", "choose from point, pose"),
        ("eval --suite pose --compare dqn", "use the suite point or pair"),
        ("eval --robot lab.toml", "no calibration"),
    ],
)
def test_bad_input_names_its_cause(cli, tmp_path, lab_rig, arguments, cause):
    (tmp_path / "file").write_text("not a model")
    done = cli(*arguments.split(), "--json")
    assert done.returncode == 2
    assert cause in done.stderr
    assert cause in done.json()["error"]


@pytest.mark.parametrize(("name", "output"), [("push.py", "push.gif"), ("predict.py", "predicted.png")])
def test_examples_run(tmp_path, name, output):
    subprocess.run([sys.executable, ROOT / "examples" / name], cwd=tmp_path, check=True)
    assert Image.open(tmp_path / output).width >= 512
