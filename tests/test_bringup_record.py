"""What the bring-up record supplies, and when it counts."""

import json

import pytest

import robotctl
from robotctl.robot.bringup import Bringup, bringup_path, why_not_brought_up

SHORT = 'driver = "xarm"\n[xarm]\naddress = "127.0.0.1"\n[xarm.camera]\nsource = 0\n'
FOUND = """
[tool]
length_m = 0.15
radius_m = 0.005
travel_height_m = 0.09
[mount]
origin_base_m = [0.4, 0.01, -0.02]
slope = [0.01, 0.0]
[workspace]
x_m = [-0.12, 0.12]
y_m = [-0.1, 0.1]
rim_reach_m = 0.02
"""


@pytest.fixture
def recorded(tmp_path):
    path = tmp_path / "arm.toml"
    path.write_text(SHORT + FOUND)
    Bringup.of(robotctl.load_rig(path)).save(path)
    path.write_text(SHORT)
    return path


def test_the_record_supplies_what_a_short_rig_file_leaves_out(recorded):
    rig = robotctl.load_rig(recorded)
    assert (rig.tool.length_m, rig.tool.radius_m, rig.tool.travel_height_m) == (0.15, 0.005, 0.09)
    assert (rig.mount.origin_base_m, rig.workspace.y_m) == ((0.4, 0.01, -0.02), (-0.1, 0.1))
    assert why_not_brought_up(rig) is None


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (SHORT.replace("source = 0", "source = 2"), None),
        (SHORT + "[limits]\npush_speed_m_s = 0.1", None),
        (SHORT + "[tool]\ntravel_height_m = 0.1\npush_height_m = 0.006", None),
        (SHORT + "[workspace]\nx_m = [-0.1, 0.12]", None),
        (SHORT + FOUND, None),
        (SHORT.replace("127.0.0.1", "127.0.0.2"), "xarm.address has changed"),
        ('driver = "lab_arm"', "the driver xarm"),
        (SHORT + "[tool]\nlength_m = 0.16", "tool.length_m"),
        (SHORT + "[tool]\nradius_m = 0.01", "tool.radius_m"),
        (SHORT + "[tool]\ntravel_height_m = 0.08", "travel_height_m"),
        (SHORT + "[mount]\norigin_base_m = [0.4, 0.01, -0.03]", "mount.origin_base_m"),
        (SHORT + "[mount]\nslope = [0.0, 0.0]", "mount.slope"),
        (SHORT + "[workspace]\ny_m = [-0.1, 0.101]", "workspace reaches beyond"),
        (SHORT + "[workspace]\nrim_reach_m = 0.03", "workspace reaches beyond"),
        (SHORT + "[workspace]\nrim_slope_deg = 20", "rim_slope_deg"),
    ],
)
def test_a_record_counts_until_the_rig_file_makes_it_untrue(recorded, text, cause):
    recorded.write_text(text)
    refusal = why_not_brought_up(robotctl.load_rig(recorded))
    assert refusal is None if cause is None else cause in refusal and "robotctl doctor" in refusal


@pytest.mark.parametrize(
    "damage",
    [
        lambda record: "",
        lambda record: "[" * 50_000,
        lambda record: json.dumps(record) + " " * 70_000,
        lambda record: json.dumps(record | {"format_version": 2}),
        lambda record: json.dumps(record | {"physical_stop": False}),
        lambda record: json.dumps(record | {"physical_stop": "no"}),
        lambda record: json.dumps(record | {"mount": {}}),
        lambda record: json.dumps(record).replace("-0.02", "NaN"),
    ],
)
def test_a_damaged_record_does_not_count_and_leaves_the_rig_readable(recorded, damage):
    path = bringup_path(recorded)
    path.write_text(damage(json.loads(path.read_text())))
    assert "robotctl doctor" in why_not_brought_up(robotctl.load_rig(recorded))
