import itertools
import json
import os
import subprocess
import sys
from pathlib import Path

import nodes
import numpy as np
import pytest
import safetensors.torch
import torch
from squares import write_squares, write_tiny_model

import robotctl
from robotctl.errors import DataError, ModelError, RobotctlError
from robotctl.models.checkpoint import SHIPPED, read_header
from robotctl.models.video.course import VideoCourse
from robotctl.models.video.frames import Frames, Shrinking, batches, windows


@pytest.fixture(scope="module")
def squares(tmp_path_factory):
    return write_squares(tmp_path_factory.mktemp("squares"))


def ticking(tick_s, dies_after=None):
    """A clock that moves on each time it is read, which is about once a step."""
    ticks = itertools.count()

    def clock():
        if (tick := next(ticks)) == dies_after:
            raise KeyboardInterrupt
        return tick * tick_s

    return clock


def test_a_video_model_learns_imported_actions_through_an_interruption(squares, tmp_path, tmp_path_factory):
    torch.manual_seed(0)
    out, options = write_tiny_model(tmp_path / "model.safetensors"), {"minutes": 1, "workers": 1}
    untrained = robotctl.score_predictions(squares, out).moving
    with pytest.raises(KeyboardInterrupt):
        robotctl.train(squares, out, clock=ticking(0.6, dies_after=30), **options)
    with pytest.raises(DataError, match="Too few"):  # The wrong data does not cost the interrupted run.
        robotctl.train(write_squares(tmp_path_factory.mktemp("short"), frames=2), out, **options)
    result = robotctl.train(squares, out, clock=ticking(0.6), **options)
    assert (result.resumed, result.improved, result.unit, result.episodes) == (True, True, "MSE", 20)
    assert 80 < result.steps < 100
    assert result.validation_loss < 0.3 * result.static_loss
    scores = robotctl.score_predictions(squares, out)
    assert (scores.episodes, scores.steps, scores.objects) == (2, 4, None)
    assert scores.whole.psnr == pytest.approx(-10 * np.log10(result.validation_loss), abs=0.2)
    assert scores.whole.static_psnr == pytest.approx(-10 * np.log10(result.static_loss), abs=0.01)
    assert scores.moving.psnr > max(scores.moving.static_psnr, untrained.psnr) + 3
    assert [path.name for path in tmp_path.iterdir()] == [out.name]


def test_a_model_that_nothing_beats_is_kept_and_the_result_says_so(squares, tmp_path, monkeypatch):
    before = (out := write_tiny_model(tmp_path / "model.safetensors")).read_bytes()
    monkeypatch.setattr(VideoCourse, "forward", lambda *given, loss=VideoCourse.forward: -loss(*given))
    assert not robotctl.train(squares, out, minutes=0.01, workers=1, clock=ticking(0.1)).improved
    assert out.read_bytes() == before


def test_a_new_model_takes_its_sizes_from_the_episodes(squares, tmp_path):
    out = tmp_path / "model.safetensors"
    robotctl.train(squares, out, minutes=0.01, arch=" DNA", workers=1, clock=ticking(0.1))
    model = robotctl.load_model(out)
    assert (model.arch, model.config.action_size, model.config.state_size) == ("dna", 2, 0)
    assert read_header(out).provenance["rigs"] == []
    with pytest.raises(ModelError, match="imported episodes"):
        robotctl.Foresight(robotctl.load_rig(), model, np.random.default_rng(0))


def test_models_and_episodes_that_do_not_match_are_refused(squares, dataset, tmp_path):
    tiny, new = write_tiny_model(tmp_path / "tiny.safetensors"), tmp_path / "new.safetensors"
    short = write_squares(tmp_path / "short", frames=2)
    for data, out, options, message in [
        (squares, new, {}, "no rig and no calibration"),
        (squares, new, {"size": "small"}, "Only video models"),
        (squares, new, {"arch": "cdna", "size": "huge"}, "small, published"),
        (squares, tiny, {"arch": "stp"}, "is a small cdna model"),
        (squares, tiny, {"size": "published"}, "is a small cdna model"),
        (dataset, new, {"arch": "sna", "init": SHIPPED}, "is a rigid model"),
        (dataset, tiny, {}, "actions of 2 values"),
        ([dataset, squares], new, {"arch": "sna"}, "actions of 3 values"),
        (short, tiny, {}, "Too few episodes have 3 frames"),
        (squares, short, {}, "is a folder"),
        ([], new, {}, "at least one dataset"),
    ]:
        with pytest.raises(RobotctlError, match=message):
            robotctl.train(data, out, minutes=0.01, workers=1, **options)
    with pytest.raises(DataError, match="no rig and no calibration"):
        robotctl.score_predictions(squares)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["short", tiny.name]


def test_an_epoch_holds_each_window_of_the_training_episodes_once(squares, tmp_path):
    dataset = robotctl.Dataset(squares)
    config = robotctl.load_model(write_tiny_model(tmp_path / "tiny.safetensors")).config
    files = [Shrinking(shard, tmp_path, np.inf, config.side_px).run()[0] for shard in dataset.shards]
    expected = [
        (clip.frames[start : start + 4].tobytes(), clip.actions[start : start + 3].tobytes())
        for clip in dataset.clips()
        for start in range(3)
        if clip.index % 10
    ]
    stream = batches(files, 6, 4, np.random.default_rng(0), torch.device("cpu"))
    frames = Frames.unpack(torch.cat(list(itertools.islice(stream, 9))), config)
    images = (255 * frames.images).round().byte().permute(0, 1, 3, 4, 2)
    drawn = [
        (one.numpy().tobytes(), acts[:3].numpy().tobytes()) for one, acts in zip(images, frames.actions, strict=True)
    ]
    assert drawn != expected
    assert sorted(drawn) == sorted(expected)
    assert len(windows(safetensors.torch.load_file(files[0])["validation frames"], 4)) == 3


def test_two_ranks_under_torchrun_see_different_batches_and_keep_one_model(squares, dataset, tmp_path):
    if subprocess.run([*nodes.ISOLATED, "true"], capture_output=True).returncode:
        pytest.skip("torchrun listens on every interface, and this machine gives no network namespace to hold it")
    write_tiny_model(tmp_path / "video.safetensors")
    command = [*nodes.ISOLATED, sys.executable, Path(__file__).with_name("on_ranks.py"), squares, dataset]
    environment = os.environ | {"PYTHONPATH": str(Path(nodes.__file__).parent)}
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    results = list(map(json.loads, done.stdout.splitlines()))
    assert [(result["ranks"], result["unit"]) for result in results] == [(2, "MSE"), (2, "mm")]
    assert results[0]["episodes"] == 20
    for name, result in zip(("video", "rigid"), results, strict=True):
        first, second = (json.loads((tmp_path / f"{name}-{rank}.json").read_text()) for rank in (0, 1))
        assert len(first["losses"]) == len(second["losses"]) == result["steps"] > 2
        assert first["losses"] != second["losses"]
        assert first["weights"] == second["weights"]
        assert read_header(tmp_path / f"{name}.safetensors").provenance["ranks"] == 2
    assert not list(tmp_path.glob("*.training"))
