from contextlib import closing
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from worlds import pixel_on, place

import robotctl
from robotctl import Goal, Move, Mpc, MpcConfig, Outcome, Scene, Travel
from robotctl.arrays import as_xy, norm
from robotctl.control.candidates import LANDS, PUSHES, Candidates
from robotctl.control.choice import load_for
from robotctl.control.goals import Objective
from robotctl.control.policy import PolicyController
from robotctl.errors import DataError, GoalError, ModelError, RobotctlError
from robotctl.evaluation.trials import run_trial
from robotctl.learning import cloning, demonstrations, imitation, practice
from robotctl.learning.imitation import distill
from robotctl.learning.labels import Labels
from robotctl.models.checkpoint import SHIPPED, read_header
from robotctl.models.policy import DEPTHS_M, FEATURES, PolicyNetwork
from robotctl.teleop.jogging import Recording
from robotctl.teleop.library import Library
from robotctl_sim.benchmark import SimBenchmark


def untrained(seed):
    torch.manual_seed(seed)
    return PolicyNetwork()


def carried(world, body, shift):
    """The move of a body's middle by a shift in the table frame."""
    pixel, point_body = pixel_on(world, body)
    position, rotation = world.pose(body)
    return tuple(pixel), tuple(world.camera.project(position + rotation @ point_body + (*shift, 0)))


@pytest.fixture
def tiny_rounds(monkeypatch):
    monkeypatch.setattr(imitation, "FILE_LABELS", 4)
    monkeypatch.setattr(cloning, "MIN_STEPS", 5)


def test_the_frozen_network_agrees_with_torch():
    network, features = untrained(0), torch.randn(PUSHES, FEATURES)
    assert_allclose(network.frozen()(features.numpy()), network(features).detach(), atol=1e-5)


def test_candidates_land_all_around_and_meet_the_outline(table, calibration):
    robot, world, first, _ = table
    scene = Scene(calibration, robot.observe())
    body = scene.body_at(scene.top.from_pixels(pixel_on(world, first)[0]))
    candidates = Candidates(scene, body, np.random.default_rng(0))
    starts, contacts = as_xy(candidates.starts[LANDS]), as_xy(candidates.contacts[LANDS])
    assert scene.landing_map().allows(starts).mean() > 0.9
    assert np.histogram(np.angle(candidates.aheads[LANDS]), 8, (-np.pi, np.pi))[0].all()
    gaps_m = norm(contacts[:, None] - scene.top.cells_plane[body.mask > 0]).min(1) - robot.rig.tool.radius_m
    assert np.percentile(abs(gaps_m), 90) < 0.003


@pytest.mark.parametrize("shift", [(0.07, 0), (-0.07, 0.02)])
def test_the_best_label_moves_the_object_at_its_goal(table, calibration, model, monkeypatch, shift):
    robot, world, first, _ = table
    scene, made = Scene(calibration, robot.observe()), []
    monkeypatch.setattr(practice, "Candidates", lambda *given: made.append(Candidates(*given)) or made[0])
    labeller = practice.Labeller(robot.rig, model, None, np.random.default_rng(0), wanted=1)
    labeller.decide(scene, Objective(scene, Goal([carried(world, first, shift)])))
    ((_, regrets),) = labeller.pairs
    assert np.isinf(regrets[~LANDS]).all()  # The tool is in the air.
    goal = world.pose(first)[0][:2] + shift
    start, *moves = made[0].plans(robot.rig.limits.step_m).reshape(-1, 5, 2)[regrets.argmin(), :4]
    for command in (Travel(*start), *(Move(*move) for move in moves)):
        robot.send(command)
        assert robot.wait() is Outcome.DONE
    assert norm(world.pose(first)[0][:2] - goal) < 0.035


def test_fitting_picks_one_of_two_good_pushes_and_not_their_mean():
    rng = np.random.default_rng(0)
    features = np.zeros((80, PUSHES, FEATURES), np.float32)
    features[..., 0] = places = rng.uniform(-2, 2, (80, PUSHES))
    regrets = 10 * (abs(places[..., None]) - 1) ** 2 + 3 * abs(np.arange(len(DEPTHS_M)) - 3)
    network = untrained(0)
    cloning.fit(network, Labels.of(zip(features[:60], regrets[:60], strict=True)), rng)
    for state, held_out in zip(features[60:], places[60:], strict=True):
        push, depth = np.unravel_index(network.frozen()(state).argmax(), regrets.shape[1:])
        assert abs(abs(held_out[push]) - 1) < 0.2
        assert depth == 3


@pytest.mark.parametrize(("suite", "seed"), [("point", 0), ("pose", 0), ("pair", 0)])
def test_the_shipped_policy_satisfies_the_judge(sim_rig, calibration, suite, seed):
    with closing(SimBenchmark(sim_rig(objects="flat-dev"))) as benchmark:
        trial, _ = run_trial(benchmark, calibration, suite, seed, "policy", None)
    assert trial.within(0.01)
    assert not trial.minor_violation


@pytest.mark.parametrize("seed", range(4))
def test_any_weights_keep_to_the_envelope_and_land_clear(table, calibration, seed):
    robot, world, first, second = table
    place(world, first, 0.11, -0.11)
    place(world, second, 0.11, -0.01)
    goal = Goal([carried(world, first, (-0.1, 0.1))])
    result = robotctl.push(robot, goal, controller="policy", model=untrained(seed), max_actions=14, seed=seed)
    assert result.actions > 8
    assert not any(step.sent.clamped or step.outcome is Outcome.LANDING_BLOCKED for step in result.steps[:-1])


@pytest.mark.parametrize("keep", [False, True])
def test_a_policy_bent_on_ramming_an_object_moves_it_unless_it_is_kept(table, calibration, monkeypatch, keep):
    robot, world, first, second = table
    place(world, second, 0.02, 0)
    monkeypatch.setattr(
        Candidates, "features", lambda self, *_: np.outer(self.aheads.imag + 1.1 - 0.1 * LANDS, DEPTHS_M)
    )
    network = SimpleNamespace(frozen=lambda: lambda scores: scores)
    goal = Goal([carried(world, first, (-0.1, 0.15))], [tuple(pixel_on(world, second)[0])] * keep)
    before = [world.pose(body)[0] for body in (first, second)]
    robotctl.push(
        robot, goal, controller=PolicyController(robot.rig, network, np.random.default_rng(0)), max_actions=12
    )
    shifts_m = [norm(world.pose(body)[0] - was) for body, was in zip((first, second), before, strict=True)]
    assert shifts_m[0] > 0.01
    assert shifts_m[1] < 0.002 if keep else shifts_m[1] > 0.02


def test_the_guess_leads_a_planner_that_hardly_searches(table, calibration, model):
    robot, world, first, _ = table
    rng, goal = np.random.default_rng(0), Goal([carried(world, first, (-0.08, 0))])
    guess = PolicyController(robot.rig, load_for("policy"), rng).guess
    scene = Scene(calibration, robot.observe())
    objective = Objective(scene, goal)
    config = MpcConfig(horizon=4, proposals=8, samples=2, elites=1, iterations=1)

    def left_m(guess):
        decisions = [Mpc(robot.rig, model, rng, config, guess).decide(scene, objective) for _ in range(8)]
        return np.mean([norm(decision.paths_plane[:, 0] - objective.goals_plane).min() for decision in decisions])

    assert left_m(guess) < 0.7 * left_m(None)


def test_an_interrupted_run_resumes_to_the_same_weights(tmp_path, tiny_rounds, monkeypatch):
    whole = distill(tmp_path / "whole.safetensors", labels=14, workers=1, device="cpu")
    assert (list(whole.rounds), whole.resumed) == ([4, 8, 14], False)
    out, run, begun = tmp_path / "cut.safetensors", practice.Practice.run, []

    def interrupted(job):
        begun.append((job.out.stem, job.learner and job.learner.stem))
        if len(begun) == 4:
            raise KeyboardInterrupt
        return run(job)

    monkeypatch.setattr(practice.Practice, "run", interrupted)
    with pytest.raises(KeyboardInterrupt):
        distill(out, labels=14, workers=1, device="cpu")
    assert distill(out, labels=14, workers=1, device="cpu").resumed
    assert begun == [
        ("labels-0-4", None),
        ("labels-4-8", "policy-4"),
        ("labels-8-12", "policy-8"),
        *[("labels-12-14", "policy-8")] * 2,
    ]
    for ours, theirs in zip(*(load_for("policy", p).parameters() for p in (out, whole.rounds[14])), strict=True):
        assert torch.equal(ours, theirs)
    with pytest.raises(DataError, match="differs in its method and seed"):
        distill(out, labels=14, method="cloning", seed=1)
    (out.with_suffix(".safetensors.distilling") / "labels-0-4.safetensors").write_bytes(b"torn")
    with pytest.raises(DataError, match=r"labels-0-4.* damaged"):
        distill(out, labels=15, workers=1)


def test_the_planner_drives_all_of_cloning_and_only_among_training_objects(tmp_path, tiny_rounds, monkeypatch):
    planners, scenes = Mock(wraps=Mpc), []
    new_scene = robotctl.Robot.new_scene
    monkeypatch.setattr(practice, "Mpc", planners)
    monkeypatch.setattr(robotctl.Robot, "new_scene", lambda *given: scenes.append(given[2]) or new_scene(*given))
    distill(tmp_path / "policy.safetensors", method=" Cloning", labels=8, workers=1)
    assert planners.call_count == 2
    assert set(scenes) == {"empty", "play"}
    assert read_header(tmp_path / "policy.safetensors").provenance["labels"] == 8


def test_a_stop_ends_practice(tmp_path, monkeypatch):
    send, sent = robotctl.Robot.send, []

    def stop_at_the_third(robot, *given):
        sent.append(send(robot, *given))
        if len(sent) == 3:
            robot.stop()
        return sent[-1]

    monkeypatch.setattr(robotctl.Robot, "send", stop_at_the_third)
    with pytest.raises(RobotctlError, match="was stopped"):
        distill(tmp_path / "policy.safetensors", workers=1)
    assert len(sent) == 3


def test_an_empty_table_ends_practice(tmp_path, monkeypatch):
    new_scene = robotctl.Robot.new_scene
    monkeypatch.setattr(robotctl.Robot, "new_scene", lambda robot, seed, kind: new_scene(robot, seed, "empty"))
    monkeypatch.setattr(practice, "MAX_BARREN_TASKS", 2)
    with pytest.raises(GoalError, match="sees 0 objects"):
        distill(tmp_path / "policy.safetensors", workers=1)


def record(robot, calibration, folder, commands):
    """As the console does."""
    bench = SimpleNamespace(robot=robot, calibration=calibration, seed=0, library=Library(folder, "sim"), board=Mock())
    recording, seen = Recording(bench), robot.observe()
    for command in commands:
        sent = robot.send(command)
        recording.add(seen, sent.command, seen := robot.observe())
    recording.cut()
    return folder / "demonstrations-sim"


def test_a_demonstration_teaches_its_strokes_towards_where_the_object_was_left(
    table, calibration, tmp_path, monkeypatch
):
    robot, world, first, _ = table
    # The person lands aside, jogs around to the object's -x side, and pushes it along +x.
    jogs = [Travel(-0.05, -0.04), *[Move(0, -0.01)] * 6, *[Move(0.01, 0)] * 9]
    start = world.pose(first)[0][:2]
    (episode,) = robotctl.Dataset(record(robot, calibration, tmp_path, jogs))
    shift, shown = world.pose(first)[0][:2] - start, []
    monkeypatch.setattr(Candidates, "features", lambda self, leg, _: shown.append((self, leg)))
    labels = list(demonstrations.demonstration_labels(episode, np.random.default_rng(0)))
    best = [regrets.min(1).argmin() for _, regrets in labels]
    assert LANDS[best].tolist() == [True] * 2 + [False] * (len(labels) - 2)
    assert len(labels) >= 14
    for (candidates, _), push in zip(shown, best, strict=True):
        assert abs(np.angle(candidates.aheads[push])) < 0.35
        assert abs(candidates.contacts[push].imag + 0.1) < 0.01  # Landings are about this far apart.
    assert shift[0] > 0.03
    assert_allclose(shown[1][1].group.goal_centre_plane() - shown[1][1].group.body.centre_plane, shift, atol=0.005)
    assert DEPTHS_M[labels[0][1].min(0).argmin()] > DEPTHS_M[labels[-1][1].min(0).argmin()]


def test_the_command_clones_demonstrations(table, calibration, tmp_path, cli):
    folder = record(table[0], calibration, tmp_path, [Travel(-0.05, -0.1), *[Move(0.02, 0)] * 4])
    result = cli("distill", "--demonstrations", folder, "--json").json()
    assert (result["method"], result["labels"]) == ("cloning", 0)
    assert result["demonstration_labels"] >= 6
    assert load_for("policy", tmp_path / result["model"]).arch == "policy"


def test_dagger_can_start_from_demonstrations(table, calibration, tmp_path, tiny_rounds):
    robot, out = table[0], tmp_path / "policy.safetensors"
    idle = record(robot, calibration, tmp_path / "idle", [Travel(-0.05, -0.1, lower=False), Move(0.02, 0)])
    with pytest.raises(DataError, match="No object is pushed"):
        distill(out, demonstrations=idle)
    folder = record(robot, calibration, tmp_path, [Travel(-0.05, -0.1), *[Move(0.02, 0)] * 4])
    with pytest.raises(RobotctlError, match="leave out --robot"):
        distill(out, demonstrations=folder, labels=4)
    assert list(distill(out, demonstrations=folder, method="dagger", labels=4, workers=1).rounds) == [0, 4]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"labels": 0}, "labels is 0"),
        ({"labels": 10**9}, "labels is"),
        ({"method": "ppo"}, "choose from dagger"),
        ({"seed": -1}, "seed is"),
        ({"workers": 0}, "workers is"),
        ({"model": SHIPPED.with_name("policy.safetensors")}, "predicts nothing"),
        ({"demonstrations": "nowhere"}, "no episodes"),
    ],
)
def test_bad_options_are_refused_before_anything_is_written(tmp_path, options, message):
    with pytest.raises(RobotctlError, match=message):
        distill(tmp_path / "policy.safetensors", **options)
    assert not list(tmp_path.iterdir())


def test_another_model_is_not_overwritten(tmp_path):
    (out := tmp_path / "model.safetensors").write_bytes(SHIPPED.read_bytes())
    with pytest.raises(ModelError, match="would be lost"):
        distill(out)
    assert out.read_bytes() == SHIPPED.read_bytes()
