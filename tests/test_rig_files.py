from pathlib import Path

import pytest

import robotctl
from robotctl.errors import RigError
from robotctl_sim.settings import SimSettings

EXAMPLES = Path(__file__).parents[1] / "launch" / "rigs"
SIMULATED = [path for path in sorted(EXAMPLES.glob("*.toml")) if 'driver = "sim"' in path.read_text()]
CLEAN = 'driver = "sim"\n[limits]\nstep_m = 0.02\n[sim]\narm = "panda"\n'


def read(tmp_path, content):
    path = tmp_path / "rig.toml"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    rig = robotctl.load_rig(path)
    return rig, rig.driver_options(SimSettings)


@pytest.mark.parametrize(
    "text",
    [CLEAN, "\ufeff" + CLEAN, CLEAN.replace("\n", "\r\n"), CLEAN.upper(), CLEAN.replace('"panda"', '" Panda "')],
    ids=["clean", "bom", "crlf", "capitals", "spaces"],
)
def test_files_as_people_save_them(tmp_path, text):
    rig, sim = read(tmp_path, text)
    assert (rig.driver, rig.limits.step_m, rig.limits.force_n, sim.arm) == ("sim", 0.02, 30, "panda")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "driver is missing"),
        ('driver = "ur5"', "choose from lab_arm, .*sim"),
        (CLEAN.replace("step_m", "stepm"), "limits.stepm: unknown key"),
        (CLEAN + "[camera]\nwidth_px = 96", r"camera: unknown key.*\[sim.camera\]"),
        ('address = "tcp://127.0.0.1:1"\n' + CLEAN, "address: unknown key"),
        (CLEAN.replace("0.02", "20"), "limits.step_m.*0.025"),
        (CLEAN.replace("0.02", "nan"), "limits.step_m"),
        (CLEAN.replace("0.02", "true"), "limits.step_m"),
        (CLEAN.replace("0.02", "0,02"), "line 3"),
        (CLEAN.replace("0.02", "0.02\nSTEP_M = 0.01"), "letter case"),
        (CLEAN.replace("panda", "ur5"), "sim.arm.*xarm6"),
        (CLEAN + "[workspace]\nx_m = [0.2, -0.2]", "low, high"),
        (CLEAN + "[tool]\ntravel_height_m = 0.03", "travel_height_m must be at least"),
        ("format_version = 2\n" + CLEAN, "reads version 1"),
        ("limits = 3\ndriver = 'sim'", "limits"),
        ("a = " + "[" * 5000, "Fix rig"),
        (CLEAN.encode("utf-16"), "UTF-8"),
        (CLEAN + "#" * 70_000, "larger than"),
    ],
    ids=lambda value: repr(value)[-25:],
)
def test_bad_files_name_the_cause(tmp_path, text, cause):
    with pytest.raises(RigError, match=cause):
        read(tmp_path, text)


def test_the_spelled_out_example_is_the_built_in_rig():
    example, built_in = robotctl.load_rig(EXAMPLES / "sim.toml"), robotctl.load_rig()
    assert example.model_dump(exclude={"options"}) == built_in.model_dump(exclude={"options"})
    assert example.driver_options(SimSettings) == built_in.driver_options(SimSettings)


@pytest.mark.parametrize("path", SIMULATED, ids=lambda path: path.name)
def test_examples_connect(path):
    with robotctl.connect(path) as robot:
        assert robot.observe().frame.shape == (256, 256, 3)


def test_a_folder_does_not_shadow_the_object_set_of_the_same_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "flat").mkdir()
    rig = robotctl.load_rig(EXAMPLES / "sim.toml")
    assert rig.with_objects("flat").options["objects"] == "flat"
    assert rig.with_objects("./flat").options["objects"] == str(tmp_path / "flat")
