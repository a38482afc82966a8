"""Finding and reading LeRobot's calibration of an SO-101."""

import json
from pathlib import Path

import pytest

from robotctl.errors import RigError
from robotctl_hardware.so101.lerobot import find_calibration, load_joints

FILE = {
    "shoulder_pan": {"id": 1, "drive_mode": 0, "homing_offset": -1470, "range_min": 758, "range_max": 3292},
    "shoulder_lift": {"id": 2, "drive_mode": 0, "homing_offset": 157, "range_min": 812, "range_max": 3200},
    "elbow_flex": {"id": 3, "drive_mode": 0, "homing_offset": 2047, "range_min": 880, "range_max": 3090},
    "wrist_flex": {"id": 4, "drive_mode": 0, "homing_offset": -2047, "range_min": 860, "range_max": 3200},
    "wrist_roll": {"id": 5, "drive_mode": 0, "homing_offset": 0, "range_min": 0, "range_max": 4095},
    "gripper": {"id": 6, "drive_mode": 0, "homing_offset": 1407, "range_min": 2031, "range_max": 3476},
}


def changed(joint, **values):
    return json.dumps(FILE | {joint: FILE[joint] | values})


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_calibration_file_as_editors_save_it(tmp_path, encoding):
    text = json.dumps(dict(reversed(FILE.items())), indent=4).replace("\n", "\r\n").replace("gripper", "Gripper")
    text = text.replace("758", "758.0")
    (tmp_path / "arm.json").write_bytes(text.encode(encoding))
    assert load_joints(tmp_path / "arm.json").model_dump() == FILE


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (changed("elbow_flex", range_min=3, range_max=4094), "elbow_flex has a range of 360°, so its encoder wrapped"),
        (changed("wrist_flex", range_min=2040, range_max=2050), "wrist_flex has a range of 1°, so it was not moved"),
        (changed("gripper", range_min=3476, range_max=2031), "gripper: range_min must be below"),
        (changed("gripper", homing_offset=2048), "gripper.homing_offset"),
        (changed("gripper", drive_mode=1), "gripper.drive_mode"),
        (changed("gripper", id=1), "same id"),
        (json.dumps(FILE).replace("gripper", "wrist_roll"), "a key twice"),
        ('{"homing_offset": [1, 2, 3, 4, 5, 6]}', "shoulder_pan: Field required"),
        pytest.param("[" * 5000, "Expecting value", id="nested"),
        (" " * 20_000, "larger than"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_calibration_file_is_refused_with_its_cause(tmp_path, text, cause):
    (tmp_path / "arm.json").write_text(text)
    with pytest.raises(RigError, match=cause):
        load_joints(tmp_path / "arm.json")


def test_the_calibration_file_is_found_where_lerobot_keeps_it(tmp_path, monkeypatch):
    def add(folder, name):
        (folder / "so_follower").mkdir(parents=True, exist_ok=True)
        (folder / "so_follower" / name).touch()
        return folder / "so_follower" / name

    for variable in ("XDG_CACHE_HOME", "HF_HOME", "HF_LEROBOT_HOME", "HF_LEROBOT_CALIBRATION"):
        monkeypatch.delenv(variable, raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))
    with pytest.raises(RigError, match="the id that you gave"):
        find_calibration(None, None)
    left = add(tmp_path / ".cache/huggingface/lerobot/calibration/robots", "left.json")
    assert find_calibration(None, None) == left
    right = add(left.parents[1], "right.json")
    assert find_calibration("right", None) == right
    with pytest.raises(RigError, match="one of left, right"):
        find_calibration(None, None)
    monkeypatch.setenv("HF_LEROBOT_CALIBRATION", str(tmp_path / "own"))
    assert add(tmp_path / "own/robots", "right.json") == find_calibration("right", None)
    assert find_calibration("arm.json", Path("/rigs/rig.toml")) == Path("/rigs/arm.json")
