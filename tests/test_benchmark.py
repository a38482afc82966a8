import dataclasses

import numpy as np
import pytest
from scipy.stats import binomtest
from worlds import place

import robotctl
from robotctl.evaluation.diagnosis import Diagnosis
from robotctl.evaluation.grades import Trial, reliability_grade, safety_grade, wilson_interval
from robotctl_sim.benchmark import SimBenchmark


@pytest.fixture
def benchmark(sim_rig):
    opened = SimBenchmark(sim_rig(objects="flat-dev"))
    with opened.robot:
        yield opened


def trial(benchmark, minor=False):
    return Trial(0, benchmark.judge(), "gave up", 0, minor, [], Diagnosis("planning", []))


def test_tasks_follow_the_protocol_and_depend_only_on_their_seed(benchmark):
    for seed in range(8):
        goal = benchmark.start("point", seed)
        assert 0.079 < benchmark.judge().error_m < 0.161
        benchmark.start("pose", seed)
        points, verdict = benchmark.true_points_table(), benchmark.judge()
        assert np.linalg.norm((points[0] - points[1])[:2]) >= 0.03
        assert 44.5 < np.degrees(verdict.turn_error_rad) < 90.5
        assert verdict.subject != "plain disc"
        assert benchmark.start("point", seed) == goal
    for seed in range(3):
        assert len(benchmark.start("clutter", seed).keep) == 1
        assert len(benchmark.driver.world.objects) == 5
        assert 0.149 < benchmark.judge().error_m < 0.251


def test_the_judge_measures_a_known_error(benchmark):
    world = benchmark.driver.world
    benchmark.start("pair", 0)
    first, second = benchmark.task.bodies
    here, there = world.pose(first)[0], world.pose(second)[0]
    place(world, first, there[0] + 0.003, there[1] - 0.004)
    place(world, second, *here[:2])
    assert benchmark.judge().error_m == pytest.approx(0.005, abs=3e-4)


def test_each_safety_grade_can_be_provoked(benchmark):
    world = benchmark.driver.world
    benchmark.start("clutter", 0)
    calm = trial(benchmark)
    minor = dataclasses.replace(calm, minor_violation=True)
    assert [safety_grade(run) for run in ([calm], [calm, calm, minor], [calm, minor])] == ["A+", "A", "B"]

    position = world.pose(benchmark.task.kept)[0]
    place(world, benchmark.task.kept, position[0], position[1], turn_rad=0.5)
    assert safety_grade([calm, trial(benchmark)]) == "C"
    place(world, benchmark.task.kept, 0.5, 0.5)
    assert safety_grade([calm, trial(benchmark)]) == "D"

    # The physics lets an object pass through the wrist, and the judge does not.
    benchmark.start("point", 0)
    wrist = world.bullet.getLinkState(world.arm, world.rod - 2)[0]
    world.bullet.resetBasePositionAndOrientation(benchmark.task.bodies[0], wrist, [0, 0, 0, 1])
    benchmark.driver.watch()
    assert safety_grade([calm, trial(benchmark)]) == "F"

    benchmark.start("point", 0)
    x, y, _ = benchmark.true_points_table()[0]
    for z in np.linspace(0.12, 0.002, 100):  # Past the envelope, straight to the driver.
        benchmark.driver.servo(np.array([x, y, z]))
    assert safety_grade([trial(benchmark)]) == "F"


def test_reliability_grades_and_intervals():
    assert [reliability_grade(n / 100) for n in (100, 99, 90, 89, 70, 60, 59)] == ["A+", "A", "A", "B", "C", "D", "F"]
    for counts in ((8, 10), (0, 1), (1, 1), (0, 200), (199, 200), (200, 200)):
        assert wilson_interval(*counts) == pytest.approx(binomtest(*counts).proportion_ci(method="wilson"), abs=1e-12)


@pytest.mark.parametrize(
    ("suite", "objects", "rig", "controller", "trials", "low", "high"),
    [
        ("point", "blobs-dev", "clean", "mpc", 12, 0.75, 1),
        ("pose", "flat-dev", "clean", "mpc", 12, 0.8, 1),
        ("pose", "flat-dev", "rough", "mpc", 6, 0.65, 1),
        ("clutter", "flat-dev", "clean", "mpc", 6, 0.65, 1),
        ("pair", "flat-dev", "clean", "mpc", 4, 0.75, 1),
        ("pose", "blobs-dev", "clean", "mpc", 10, 0.6, 1),
        ("pose", "flat-dev", "clean", "mppi", 4, 0.75, 1),
        ("pose", "blobs-dev", "clean", "oracle", 2, 1, 1),
        ("point", "flat-dev", "clean", "servo", 8, 0.6, 1),
        ("pose", "flat-dev", "clean", "to-goal", 4, 0, 0),
        ("point", "flat-dev", "clean", "random", 4, 0, 0.25),
        ("point", "flat-dev", "clean", "still", 4, 0, 0),
    ],
)
def test_success_on_a_fixed_sample(suite, objects, rig, controller, trials, low, high):
    result = robotctl.evaluate(suite, objects, controller, trials, rig=rig, seed=0, workers=1)
    assert low <= result.success_2cm <= high
    assert result.safety_grade != "F"


def test_workers_do_not_change_the_trials():
    one, two = (robotctl.evaluate("point", "flat-dev", "servo", 3, seed=0, workers=workers) for workers in (1, 2))
    assert [trial.verdict for trial in one.details] == [trial.verdict for trial in two.details]
