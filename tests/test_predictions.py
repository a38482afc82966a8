import json

import cv2
import numpy as np
import pytest
from squares import write_squares, write_tiny_model
from typer.testing import CliRunner

import robotctl
from robotctl.cli import app
from robotctl.errors import RobotctlError
from robotctl.evaluation.fidelity import Tally, ssim_map


def test_ssim_is_the_papers_formula_under_a_gaussian_window():
    rng = np.random.default_rng(0)
    image = rng.integers(0, 200, (11, 11, 3), np.uint8)
    other = image + rng.integers(0, 56, image.shape, np.uint8)
    weights, channels = np.exp(-np.square(np.mgrid[-5:6, -5:6]).sum(0) / 4.5).ravel(), []
    for x, y in zip(image.reshape(-1, 3).T, other.reshape(-1, 3).T, strict=True):
        mean_x, mean_y = np.average([x, y], 1, weights)
        (variance_x, covariance), (_, variance_y) = np.cov(x, y, ddof=0, aweights=weights)
        light = (2 * mean_x * mean_y + 2.55**2) / (mean_x**2 + mean_y**2 + 2.55**2)
        channels.append(light * (2 * covariance + 7.65**2) / (variance_x + variance_y + 7.65**2))
    assert ssim_map(image, other)[5, 5] == pytest.approx(np.mean(channels))


def test_psnr_is_opencvs_over_the_region_alone():
    truth, predicted = np.random.default_rng(0).integers(0, 256, (2, 8, 8, 3), np.uint8)
    tally, top = Tally(2), np.mgrid[:8, :8][0] < 2
    assert tally.result() is None
    tally.add(1, Tally.compare(truth, predicted, truth), top)
    result = tally.result()
    assert result.psnr_by_step == [None, pytest.approx(cv2.PSNR(truth[:2], predicted[:2]))]
    assert (result.static_psnr, result.static_ssim, result.pixel_share) == pytest.approx((100, 1, 0.25))


def test_the_default_model_beats_the_last_frame_on_objects(dataset, model, tmp_path):
    scores = robotctl.score_predictions(dataset, model, steps=3, picture=tmp_path / "rigid.png")
    assert (scores.episodes, scores.windows, scores.held_out) == (1, 6, True)
    assert scores.objects.psnr > scores.objects.static_psnr + 3
    assert 0 < scores.objects.pixel_share < scores.moving.pixel_share < scores.whole.pixel_share == 1
    assert cv2.imread(str(tmp_path / "rigid.png")).std() > 20


def test_the_command_needs_only_a_checkpoint_and_one_short_episode(tmp_path):
    one, tiny = write_squares(tmp_path / "one $x$", 1, 3, 1), write_tiny_model(tmp_path / "tiny.safetensors")
    novel = write_squares(tmp_path / "novel", 3, 3, 1)
    options = [f"--model={tiny}", f"--novel={novel}", f"--out={tmp_path / 'it.png'}", "--json"]
    result = json.loads(CliRunner().invoke(app, ["predict", str(one), *options], catch_exceptions=False).stdout)
    assert (result["steps"], result["episodes"], result["novel"]["episodes"]) == (1, 1, 3)
    assert min(result["psnr"], result["static_psnr"], result["novel"]["moving"]["psnr"]) > 0
    assert sorted(path.name for path in tmp_path.glob("*.png")) == ["it-novel.png", "it.png"]
    for data, options, message in [
        (write_squares(tmp_path / "short", 2, 2), {}, "has 3 frames"),
        (one, {"steps": 0}, "steps is 0"),
        (one, {"picture": tiny}, r"ends in \.png"),
    ]:
        with pytest.raises(RobotctlError, match=message):
            robotctl.score_predictions(data, tiny, **options)
