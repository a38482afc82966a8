"""The three tasks in examples/, against their published rules and answers."""

import itertools

import deeptraffic
import gymnasium
import numpy as np
import pytest
import room
import smartcab
from gymnasium.utils.env_checker import check_env
from PIL import Image
from smartcab import FORWARD, IDLE, LEFT, RIGHT

import robotctl
from robotctl.evaluation.grades import Violation, safety_letter

POLICIES = {
    -2: "→→→o ↑#→o →→→↑",
    -0.1: "→→→o ↑#↑o ↑→↑←",
    -0.04: "→→→o ↑#↑o ↑←←←",
    -0.01: "→→→o ↑#←o ↑←←↓",
    0.01: "**←o *#←o ***↓",
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", ["Room-v0", "Smartcab-v0", "DeepTraffic-v0"])
def test_gymnasium_accepts_them(name):
    check_env(gymnasium.make(name).unwrapped)


def test_value_iteration_gives_the_utilities_of_the_room():
    utilities = robotctl.value_iteration(room.Room(), 1).max(1)
    expected = [0.8116, 0.8678, 0.9178, 0, 0.7616, 0, 0.6603, 0, 0.7053, 0.6553, 0.6114, 0.3879]
    np.testing.assert_allclose(utilities, expected, atol=5e-5)


@pytest.mark.parametrize("reward", POLICIES)
def test_value_iteration_gives_the_five_policies(reward):
    q = robotctl.value_iteration(room.Room(reward), 1 if reward < 0 else 0.999)
    assert room.policy(q) == POLICIES[reward].split()


def test_a_room_that_pays_for_ever_has_no_utilities():
    with pytest.raises(robotctl.RobotctlError, match="lower --discount"):
        robotctl.value_iteration(room.Room(0.01), 1)


def test_q_learning_finds_the_policy_of_the_room():
    assert room.policy(robotctl.qlearn("Room-v0", trials=10_000).learner.q) == POLICIES[-0.04].split()


def test_the_rules_of_the_road():
    counts = np.zeros((2, 4, 5), int)
    for green, action, *traffic in itertools.product(range(2), *[range(4)] * 4):
        counts[green, action, smartcab.judge(action, green, *traffic)] += 1
    # Of the 64 kinds of traffic, 28 have a car crossing, 16 one from the left, and 9 others an oncoming right turn.
    assert counts[0].tolist() == [[64, 0, 0, 0, 0], [0, 0, 36, 0, 28], [0, 0, 27, 0, 37], [48, 0, 0, 16, 0]]
    assert counts[1].tolist() == [[0, 64, 0, 0, 0], [64, 0, 0, 0, 0], [32, 0, 0, 32, 0], [64, 0, 0, 0, 0]]
    assert smartcab.judge(RIGHT, False, IDLE, FORWARD, IDLE) is Violation.MINOR_ACCIDENT
    letters = [safety_letter(worst, minor, 10) for worst, minor in ((0, 0), (1, 4), (1, 5), (2, 0), (3, 9), (4, 0))]
    assert letters == ["A+", "A", "B", "C", "D", "F"]


def test_waypoints_lead_to_the_goal():
    east = (0, 0, 0)
    goals = [(2, 1), (7, 0), (7, 1), (7, 5), (0, 2), (4, 0), (0, 3)]
    assert [smartcab.waypoint(east, goal) for goal in goals] == [FORWARD, RIGHT, LEFT, RIGHT, LEFT, RIGHT, RIGHT]
    for car in np.ndindex(*smartcab.SIZE, 4):
        for _ in range(sum(map(abs, smartcab.offset(car, (5, 2)))) + 2):
            car = car if car[:2] == (5, 2) else smartcab.moved(car, smartcab.waypoint(car, (5, 2)))
        assert car[:2] == (5, 2)


def test_smartcab_goes_from_f_and_f_to_the_top_grades():
    random = smartcab.drive_at_random()
    assert (random.safety_grade, random.reliability_grade) == ("F", "F")
    learned = robotctl.qlearn("Smartcab-v0", trials=1500, tests=100).test
    assert learned.safety_grade == "A+"
    assert learned.reliability_grade in ("A", "A+")


def test_doing_nothing_in_traffic_scores_as_in_the_game():
    assert deeptraffic.score(lambda seen: np.zeros(len(seen))) == pytest.approx(51.57, abs=0.5)


def test_dqn_passes_the_course(tmp_path):
    learner = robotctl.qlearn("DeepTraffic-v0", trials=384, tests=0, device="cpu").learner

    def drive(seen):
        return learner.values(seen).argmax(1)

    assert deeptraffic.score(drive, runs=50) > 65
    deeptraffic.animate(drive, tmp_path / "run.gif")
    assert Image.open(tmp_path / "run.gif").n_frames > 100
