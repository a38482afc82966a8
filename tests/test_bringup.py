"""The guide that makes the bring-up record."""

import json
import sys
import termios
from contextlib import nullcontext

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from person import JOGGING, at_terminal
from scipy.spatial import Delaunay

import robotctl
from robotctl.doctor import guide
from robotctl.doctor.survey import fit_table, inner_rectangle
from robotctl.doctor.terminal import Terminal
from robotctl.errors import ArmFault, CommandError, RigError, RobotctlError
from robotctl.robot.bringup import bringup_path, why_not_brought_up
from robotctl.robot.rig import Mount
from robotctl_sim.emulators.control import emulated

SHORT = 'driver = "xarm"\n[xarm]\naddress = "127.0.0.1"\n[xarm.camera]\nsource = 0\n'
SQUARE = np.array([(1, 1), (1, -1), (-1, -1), (-1, 1), (0, 0)])


@given(st.tuples(*[st.floats(-0.09, 0.09)] * 2), st.floats(-0.3, 0.3), st.integers(0, 1000))
def test_the_fitted_table_holds_the_whole_plane_and_the_workspace_lies_within_the_corners(slope, height_m, seed):
    rng = np.random.default_rng(seed)
    places = (0.4, -0.1) + 0.12 * SQUARE + rng.uniform(-0.03, 0.03, (5, 2))
    places[:4] = rng.permutation(places[:4])
    mount = fit_table(np.c_[places, height_m + places @ slope], 0.002)
    elsewhere = rng.uniform(-0.6, 0.6, 2)
    assert mount.to_table(np.append(elsewhere, height_m + elsewhere @ slope))[2] == pytest.approx(0, abs=3e-5)

    low, high = inner_rectangle(places[:4], 1e-6)
    assert (Delaunay(places[:4]).find_simplex(np.where(SQUARE[:4] > 0, high, low)) >= 0).all()


@pytest.mark.parametrize(
    "corners",
    [0.04 * SQUARE[:4], [(0.2, 0), (0, 0.2), (-0.2, 0), (0, -0.2)], [(0, 0), (0.01, 0), (0.3, 0.3), (0.31, 0.3)]],
)
def test_corners_that_enclose_too_little_are_refused(corners):
    with pytest.raises(RigError, match="must enclose a rectangle"):
        inner_rectangle(np.array(corners))


class Stick(robotctl.Driver):
    """An arm that is nothing but a flange, with a tool of 0.2 m, over a table."""

    LENGTH_M = 0.2
    table = flange_base = fault = None
    follows_mount = True

    @classmethod
    def true_tip(cls):
        return cls.table.to_table(cls.flange_base - (0, 0, cls.LENGTH_M))

    @property
    def mount(self):
        return self.rig.mount if self.follows_mount else self.table

    def read(self):
        tip_table = self.mount.to_table(self.flange_base - (0, 0, self.rig.tool.length_m))
        return robotctl.ArmState(tip_table, np.array([1.0, 0, 0, 0]), np.empty(0))

    def servo(self, tip_table):
        Stick.flange_base = self.mount.to_base(tip_table) + (0, 0, self.rig.tool.length_m)
        return max(-5000 * self.true_tip()[2], 0.0)

    def check(self):
        if self.fault:
            raise ArmFault(self.fault)

    def reset(self):
        Stick.fault = None

    def capture(self):
        return np.zeros((96, 96, 3), np.uint8), self.clock.now()

    def at_rest(self):
        return True

    def hold(self):
        pass

    def close(self):
        pass


def towards(x_m, y_m, z_m=0.0):
    """The keys that bring the stick's tip to a place, and mark it."""
    for axis, keys in enumerate([("down", "up"), ("right", "left"), ("d", "u")]):
        while abs(left_m := (x_m, y_m, z_m)[axis] - Stick.true_tip()[axis]) > 0.00015:
            yield "3" if abs(left_m) > 0.005 else "2" if abs(left_m) > 0.001 else "1"
            yield keys[int(left_m > 0)]
    yield "enter"


def survey(*extra, places=(*(0.1 * SQUARE), (0, 0, 0.05))):
    yield from extra
    for place in places:
        yield from towards(*place)


@pytest.fixture
def guided(tmp_path, monkeypatch):
    """Run the guide on the stick, in virtual time, with scripted answers."""
    path = tmp_path / "arm.toml"
    path.write_text(SHORT)
    table = Mount(origin_base_m=(0.35, 0.05, -0.0045), slope=(-0.02, 0.05))
    for name, value in {"table": table, "flange_base": np.array([0.3, 0, 0.26]), "fault": None}.items():
        monkeypatch.setattr(Stick, name, value)

    def run(keys, **answers):
        answers = {"Length": "200", "Correct": "n", "How_many": "0"} | answers

        class Scripted(Terminal):
            def __init__(self):
                self.single_keys, self.pressed, self.say = nullcontext, list, run.said.append

            def key(self, status):
                return next(keys)

            def ask(self, question):
                given = (text for words, text in answers.items() if words.replace("_", " ") in question)
                return next(given, "y" if "[y/" in question else "")

        monkeypatch.setattr(guide, "Terminal", Scripted)
        monkeypatch.setattr(guide, "load_plugin", lambda group, name: Stick)
        monkeypatch.setattr(guide, "capabilities_of", lambda rig: Stick.capabilities)
        monkeypatch.setattr(guide, "WallClock", robotctl.VirtualClock)
        return robotctl.bring_up(path)

    run.path, run.said = path, []
    return run


def assert_on_true_table(rig, table, tolerance_m=0.0004):
    corners_base = [rig.mount.to_base(np.append(corner, 0)) for corner in SQUARE * rig.workspace.reach[1]]
    assert np.abs([table.to_table(corner)[2] for corner in corners_base]).max() < tolerance_m


def test_the_guide_finds_the_table_and_leaves_a_margin_to_get_behind_objects(guided):
    rig = guided(survey(), How_many="30")
    assert why_not_brought_up(rig) is None
    assert_on_true_table(rig, Stick.table)
    assert np.array(rig.workspace.bounds()) == pytest.approx(np.array([[-0.07] * 2, [0.07] * 2]), abs=0.002)
    assert rig.workspace.reach[1] == pytest.approx([0.1, 0.1], abs=0.002)
    assert rig.tool.travel_height_m == pytest.approx(0.07, abs=0.0015)


def test_touching_the_table_that_the_arm_stands_on_gives_the_tool_s_length(guided):
    rig = guided(survey(), Length="170", Correct="y")
    assert rig.tool.length_m == pytest.approx(Stick.LENGTH_M, abs=0.001)
    assert_on_true_table(rig, Stick.table, 0.001)


def test_a_touch_in_the_air_is_noticed_and_done_again(guided):
    places = [*(0.1 * SQUARE), (0.1, -0.1), (0, 0, 0.05)]
    places[1] = (0.1, -0.1, 0.01)
    assert_on_true_table(guided(survey(places=places), Which_touch="2"), Stick.table)
    assert any("not on one flat table" in text for text in guided.said)


def test_a_fault_while_jogging_marks_nothing_until_it_is_reset(guided):
    def keys():
        Stick.fault, before = "It collided.", Stick.flange_base
        yield from ("up", "enter")
        assert Stick.flange_base is before
        yield from survey("r")

    assert_on_true_table(guided(keys()), Stick.table)
    assert sum("It collided. Press r" in text for text in guided.said) == 2


def test_the_tip_creeps_near_a_table_that_it_has_touched_and_gives_way_on_it(guided):
    heights_m = []

    def keys():
        yield from towards(0.1, 0.1)
        yield "4"
        for _ in range(16):
            heights_m.append(Stick.true_tip()[2])
            yield "d"
        yield "q"

    with pytest.raises(RobotctlError, match="nothing was saved"):
        guided(keys())
    steps_m = -np.diff(heights_m)
    assert steps_m.max() < 0.0051
    assert steps_m[np.array(heights_m[:-1]) < 0.008].max() < 0.0011
    assert min(heights_m) > -0.0011
    assert any("met resistance" in text for text in guided.said)


@pytest.mark.parametrize("refused", ["within_your_reach", "clear_of_it", "Save"])
def test_a_no_saves_nothing(guided, refused):
    before = Stick.flange_base
    with pytest.raises(RobotctlError, match="robotctl doctor"):
        guided(survey(), **{refused: "n"})
    assert not bringup_path(guided.path).exists()
    assert refused == "Save" or Stick.flange_base is before


def test_a_new_address_needs_only_a_person_s_word_and_a_moved_table_a_new_calibration(guided):
    first = guided(survey())
    calibration = guided.path.with_suffix(".calibration.json")
    calibration.write_text("kept")
    guided.path.write_text(SHORT.replace("127.0.0.1", "127.0.0.2"))
    second = guided(iter(()))
    assert (why_not_brought_up(second), second.mount, calibration.exists()) == (None, first.mount, True)

    # The earlier record does not keep the tip from a table that is now lower and wider.
    Stick.table = Mount(origin_base_m=(0.35, 0.05, -0.03))
    assert_on_true_table(guided(survey(places=(*(0.13 * SQUARE), (0, 0, 0.05)))), Stick.table)
    assert not calibration.exists()
    assert calibration.with_suffix(".old.json").read_text() == "kept"


def test_a_driver_that_ignores_the_mount_keeps_its_own_frame(guided, monkeypatch):
    monkeypatch.setattr(Stick, "follows_mount", False)
    rig = guided(survey(places=(*((0.05, 0) + 0.1 * SQUARE), (0, 0, 0.05))))
    assert rig.mount == Mount()
    assert rig.workspace.x_m == pytest.approx((-0.05, 0.15), abs=0.001)


def test_a_robot_that_cannot_lift_is_slid_to_four_corners_at_its_own_height(guided, monkeypatch):
    monkeypatch.setattr(Stick, "capabilities", robotctl.Capabilities(lift=False))
    monkeypatch.setattr(Stick, "follows_mount", False)
    Stick.flange_base, heights_m = Stick.table.to_base((0, 0, 0.004)) + (0, 0, Stick.LENGTH_M), []

    def keys():
        corners = [(0.05, 0) + 0.1 * SQUARE[corner] for corner in (0, 1, 1, 3, 2)]  # The third is done again.
        for key in survey("u", "u", "d", places=[(*corner, 0.004) for corner in corners]):
            yield key
            heights_m.append(Stick.true_tip()[2])

    rig = guided(keys(), How_many="20", Which_touch="3")
    assert (why_not_brought_up(rig), rig.mount) == (None, Mount())
    assert np.array(rig.workspace.bounds()) == pytest.approx(np.array([(-0.03, -0.08), (0.13, 0.08)]), abs=0.001)
    assert np.array(heights_m) == pytest.approx(0.004)
    assert not any("u, d" in text or "tallest" in text for text in guided.said)


def test_bring_up_is_refused_without_a_terminal_and_for_a_simulator(cli, lab_rig):
    for robot, cause in ((lab_rig, "person at a terminal"), ("sim", "needs no bring-up")):
        done = cli("doctor", "--bring-up", "--yes", "--robot", robot)
        assert (done.returncode, cause in done.stderr) == (2, True)


HASTY = "import robotctl.robot.envelope as e, robotctl.cli as c; e.JOG_SPEED_M_S = 0.15; c.main()"
"""The command, with jogs that are quick enough for a test."""


def test_a_person_brings_an_emulated_xarm_up_over_a_low_and_tilted_table(tmp_path):
    like = tmp_path / "like.toml"
    like.write_text(
        'driver = "sim"\n[workspace]\nx_m = [-0.07, 0.07]\ny_m = [-0.07, 0.07]\nrim_reach_m = 0\n'
        "[tool]\nlength_m = 0.15\ntravel_height_m = 0.04\n[sim.camera]\nwidth_px = 96\nheight_px = 96\n"
    )
    with emulated("xarm6", tmp_path / "rig.toml", like=like, bring_up=False, askew=True) as emulator:
        path, truth, home = emulator.rig_path, emulator.true_rig(), emulator.tip_table()
        with robotctl.connect(path) as robot, pytest.raises(CommandError, match="not been brought up"):
            robot.travel(0, 0)
        with at_terminal(sys.executable, "-c", HASTY, "doctor", "--robot", path, "--json") as person:
            person.answer("bring-up now", "y")
            person.answer("within your reach", "YES")
            person.answer("Length", "15 cm")
            assert "without a unit" in person.answer("Length", "150,0")
            for question, text in (("Thickness", ""), ("Correct", ""), ("slope", ""), ("How many", "0")):
                person.answer(question, text)
            person.answer("clear of it", "y")
            person.read(JOGGING)
            assert emulator.tip_table() == pytest.approx(home, abs=2e-4)

            person.press("\x1b[A" * 40)  # A held key's repeats do not pile up.
            assert emulator.tip_table()[0] - home[0] == pytest.approx(0.005, abs=0.001)
            for place in 0.058 * SQUARE[[2, 3, 0, 1, 4]]:
                person.steer(emulator.tip_table, *place)
                person.press("\n")
            person.steer(emulator.tip_table, z_m=0.03)
            person.type("\n")
            person.answer("lower than", "y")
            person.answer("Save", "y")
            person.read("Is the table empty")
            assert termios.tcgetattr(person.keyboard)[3] & termios.ECHO
            person.type("\n")
            result = json.load(person.process.stdout)

        rig = robotctl.load_rig(path)
        assert {check["name"]: check["status"] for check in result["checks"]}["bring-up"] == "ok"
        assert not result["moved"]
        assert_on_true_table(rig, truth.mount, 0.0008)
        assert rig.mount.slope == pytest.approx(truth.mount.slope, abs=0.005)
        assert (rig.tool.length_m, rig.tool.travel_height_m) == pytest.approx((0.15, 0.05), abs=0.002)
        assert rig.workspace.reach[1] == pytest.approx([0.058, 0.058], abs=0.005)
        with robotctl.connect(path) as robot:
            robot.travel(0.01, 0.01)
            robot.observe()
        assert emulator.tip_table()[2] == pytest.approx(rig.tool.push_height_m, abs=0.0008)
