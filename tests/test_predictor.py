import numpy as np
import pytest
import safetensors.torch
import torch
from numpy.testing import assert_allclose
from worlds import pixel_on, poised, true_pixel

import robotctl
from robotctl import Scene
from robotctl.errors import ModelError
from robotctl.models.checkpoint import SHIPPED, read_header, save_model


def test_predicted_pixels_and_frames_beat_nothing_moves(sim_rig, calibration, model):
    pixel_errors, frame_errors = [], []
    for seed in range(10):
        robot, world, body, scene = poised(sim_rig, calibration, seed)
        (pixel, point_body), before = pixel_on(world, body), scene.observations[-1]
        prediction = robotctl.predict(model, scene, [[[0, 0.02, 0]] * 2], frames=True)
        for _ in range(2):
            robot.move(0, 0.02)
            after = robot.observe()
        moved_px = true_pixel(world, body, point_body) - pixel
        flow_px = prediction.flow_px[0, -1, int(pixel[1]), int(pixel[0])]
        pixel_errors.append([np.linalg.norm(moved_px - flow_px), np.linalg.norm(moved_px)])
        clear = (calibration.hidden(before.arm.tip_table) | calibration.hidden(after.arm.tip_table)) == 0
        guesses = prediction.frames[0, -1], before.frame
        frame_errors.append([np.abs(guess.astype(int) - after.frame)[clear].mean() for guess in guesses])
        assert not prediction.flow_px[0, :, :30].any()
    ours, static = np.mean(pixel_errors, axis=0)
    assert ours < 0.3 * static
    ours, static = np.mean(frame_errors, axis=0)
    assert ours < 0.6 * static


def test_motion_and_doubt_grow_with_the_action_and_a_lifted_tool_moves_nothing(sim_rig, calibration, model):
    scene = poised(sim_rig, calibration, 1)[3]
    mark = scene.mark(scene.bodies[0], scene.bodies[0].centre_plane)
    actions = [[[0, 0.016 * scale, 0]] for scale in (0, 0.5, 1, 1.5)] + [[[0, 0.024, 1]], [[0, -0.024, 0]]]
    with torch.no_grad():
        points = model.rollout(model.encode(scene, [mark]), np.array(actions))[1]
    shifts_m = np.linalg.norm(points.mean_plane[:, 0, 0].numpy() - mark.point_plane, axis=1)
    assert (np.diff(shifts_m[:4]) > 0.002).all()
    assert (np.diff(points.sigma_m[:4, 0, 0]) > 0).all()
    assert_allclose(shifts_m[[0, 4]], 0, atol=1e-6)
    assert shifts_m[5] < 0.001


def test_batches_are_independent_and_gradients_match_finite_differences(sim_rig, calibration, model):
    scene = poised(sim_rig, calibration, 1)[3]
    state = model.encode(scene, [scene.mark(scene.bodies[0], scene.bodies[0].centre_plane)])

    def final_y(actions):
        return model.rollout(state, actions)[1].mean_plane[:, -1, 0, 1]

    actions = torch.tensor([[[0.002, 0.015, 0], [-0.003, 0.015, 0]]], requires_grad=True)
    (gradient,) = torch.autograd.grad(final_y(actions).sum(), actions)
    nudges = 1e-4 * torch.eye(6).reshape(6, 2, 3)
    with torch.no_grad():
        slopes = (final_y(actions + nudges) - final_y(actions - nudges)) / 2e-4
        assert_allclose(final_y(actions + nudges)[4], final_y(actions + nudges[4])[0], atol=1e-6)
    assert gradient.abs().max() > 0.3
    assert_allclose(gradient.flatten(), slopes, atol=0.06)


def test_an_empty_table_stays_as_it_is(calibration, model):
    with robotctl.connect(scene="empty") as robot:
        scene = Scene(calibration, robot.observe())
    prediction = robotctl.predict(model, scene, [[[0.1, 0, 1], [0.02, 0, 0]]], frames=True)
    assert not prediction.flow_px.any()
    assert prediction.frames.shape == (1, 2, 256, 256, 3)
    with pytest.raises(ModelError, match="finite actions"):
        robotctl.predict(model, scene, [[[np.nan, 0, 0]]])


def test_the_shipped_weights_are_small_and_say_where_they_came_from():
    provenance = read_header().provenance
    assert SHIPPED.stat().st_size < 10e6
    assert provenance["validation_loss"] < 0.6 * provenance["static_loss"]
    assert provenance["datasets"] == ["sim", "panda", "iiwa-rough"]


def test_bad_checkpoints_are_refused(tmp_path):
    path, broken = tmp_path / "model.safetensors", robotctl.load_model(device="cpu")
    writers = {
        "no model file": lambda: None,
        "Cannot read": lambda: path.write_bytes(SHIPPED.read_bytes()[:-10]),
        "format_version is None": lambda: safetensors.torch.save_file({"x": torch.zeros(1)}, path),
        "format_version is 2": lambda: safetensors.torch.save_file({}, path, {"robotctl": '{"format_version": 2}'}),
        "not finite": lambda: (broken.head.bias.data.fill_(np.nan), save_model(path, broken, {})),
    }
    for cause, write in writers.items():
        write()
        with pytest.raises(ModelError, match=cause):
            robotctl.load_model(path)
