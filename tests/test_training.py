import signal
import subprocess
import sys
import time

import numpy as np
import pytest
import safetensors.torch
import torch
from numpy.testing import assert_allclose
from worlds import poised

import robotctl
from robotctl.errors import DataError, ModelError
from robotctl.models import examples
from robotctl.models.checkpoint import SHIPPED, read_header, save_model
from robotctl.models.dynamics import Belief
from robotctl.models.probes import Outlines
from robotctl.models.rigid import RigidPredictor
from robotctl.models.runs import RunRecorder, Runs


@pytest.mark.long
def test_collect_train_push_learns(cli, tmp_path):
    """The whole path through the command. The same planner fails with the network that training began with."""
    assert cli("collect", "--episodes=60", "--out=data", "--json").json()["frames"] == 60 * 41
    trained = cli("train", "data", "--out=model.safetensors", "--minutes=0.8", "--json").json()
    assert trained["validation_loss"] < 0.7 * trained["static_loss"]

    save_model(tmp_path / "untrained.safetensors", RigidPredictor(), {})
    options = ["eval", "--suite=point", "--objects=flat-dev", "--seed=0", "--json"]
    assert cli(*options, "--trials=8", "--model=model.safetensors").json()["success_2cm"] >= 0.75
    assert cli(*options, "--trials=4", "--model=untrained.safetensors").json()["success_2cm"] <= 0.25

    u, v = cli("look", "--objects=flat-dev", "--seed=3", "--json").json()["objects_px"][0]
    pushed = cli("push", "--objects=flat-dev", "--seed=3", f"--move={u},{v}:128,110", "--model=model.safetensors")
    assert (pushed.returncode, pushed.stdout.split()[0]) == (0, "Reached")


def test_training_resumes_after_a_kill(dataset, tmp_path, cli):
    out = tmp_path / "model.safetensors"
    arguments = ["train", str(dataset), f"--out={out}", "--workers=1"]
    with subprocess.Popen([sys.executable, "-m", "robotctl", *arguments, "--minutes=5"]) as process:
        while not out.exists() and process.poll() is None:
            time.sleep(0.05)
        process.send_signal(signal.SIGKILL)
    killed = read_header(out).provenance
    resumed = cli(*arguments, f"--minutes={killed['minutes'] + 0.02}", "--json").json()
    assert resumed["resumed"]
    assert resumed["steps"] > killed["steps"]
    assert resumed["validation_loss"] <= killed["validation_loss"]
    assert [path.name for path in tmp_path.iterdir()] == [out.name]


def test_fine_tuning_starts_from_the_given_weights_and_never_overwrites_another_model(dataset, tmp_path):
    out = tmp_path / "tuned.safetensors"
    result = robotctl.train(dataset, out, minutes=0.02, init=SHIPPED, workers=1)
    assert result.validation_loss < 0.7 * result.static_loss
    assert read_header(out).provenance["continues"]["steps"] == read_header().provenance["steps"]
    with pytest.raises(ModelError, match="would be lost"):
        robotctl.train(dataset, out, minutes=0.02, init=SHIPPED)
    (tmp_path / "notes.txt").write_text("keep me")
    with pytest.raises(ModelError, match="Cannot read"):
        robotctl.train(dataset, tmp_path / "notes.txt", minutes=0.02)
    assert (tmp_path / "notes.txt").read_text() == "keep me"


def test_one_episode_is_too_few(tmp_path):
    robotctl.collect_episodes(tmp_path / "data", 1, actions=5)
    with pytest.raises(DataError, match="Collect more"):
        robotctl.train(tmp_path / "data", tmp_path / "model", minutes=0.02)


def test_episodes_too_short_for_a_run_of_pushes_give_no_run_loss(tmp_path):
    robotctl.collect_episodes(tmp_path / "data", 12, actions=4, workers=1)
    result = robotctl.train(tmp_path / "data", tmp_path / "model", minutes=0.02, init=SHIPPED, workers=1)
    assert result.run_loss is None


def test_held_out_episodes_are_not_trained_on(dataset, tmp_path):
    (shard,) = robotctl.Dataset(dataset).shards
    path, count = examples.Extraction(shard, tmp_path, np.inf).run()
    stored = safetensors.torch.load_file(path)
    first, *rest = map(examples.episode_examples, shard.episodes())
    assert count == 6
    for kind in ("pushes", "runs"):
        assert torch.equal(stored[f"validation {kind}"], first[kind])
        assert torch.equal(stored[f"training {kind}"], torch.cat([episode[kind] for episode in rest]))


def test_stored_runs_are_predicted_as_the_planner_would_and_train_through_every_step(sim_rig, calibration, model):
    recorder, expected, truth = RunRecorder(), [], []
    for seed in range(3):
        robot, world, body, scene = poised(sim_rig, calibration, seed)
        (tracked,), (position, rotation), moves = scene.bodies, world.pose(body), [0.02j, 0.004 + 0.015j, 0.02j]
        start = np.append(tracked.centre_plane, 0.01)
        state = model.rollout(model.encode(scene, []), [[(move.real, move.imag, 0) for move in moves]])[0][-1]
        expected.append(state.belief.placed.centres[0, 0].item())
        for move in moves:
            recorder.before(scene, Outlines.of(scene, model.device), [tracked])
            robot.move(move.real, move.imag)
            scene.update(robot.observe())
            recorder.after(scene, move)
        recorder.interrupt()
        truth.append(world.pose(body)[0] + world.pose(body)[1] @ ((start - position) @ rotation) - start)
    runs = Runs.unpack(recorder.rows())
    assert runs.trusted[..., 0].tolist() == [[1, 1, 1, 0]] * 3
    assert_allclose(torch.view_as_real(runs.shifts[:, 2, 0]), np.array(truth)[:, :2], atol=0.003)
    belief, moves = Belief.at_start(runs.outlines), runs.moves.clone().requires_grad_()
    for step in moves.unbind(1):
        belief = model.advance(runs.outlines, belief, step, step != 0)
    assert_allclose(belief.placed.centres[:, 0].detach(), expected, atol=0.002)
    assert torch.autograd.grad(belief.placed.centres.imag.sum(), moves)[0][:, 0].abs().min() > 0


def test_streaming_holds_a_bounded_pool_and_misses_nothing(tmp_path):
    files = [tmp_path / f"{number}.safetensors" for number in range(10)]
    for number, file in enumerate(files):
        safetensors.torch.save_file({"training": torch.arange(7.0)[:, None] + 7 * number}, file)
    pools = list(examples.pools(files, "training", size=80))
    assert max(map(len, pools)) == 21
    assert torch.cat(pools).flatten().tolist() == list(range(70))
