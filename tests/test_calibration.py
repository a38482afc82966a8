import json

import cv2
import numpy as np
import pytest
from numpy.testing import assert_allclose
from worlds import open_world

import robotctl
from robotctl import Calibration, VirtualClock
from robotctl.errors import CalibrationError
from robotctl.perception.camera import Camera

POINTS = np.random.default_rng(0).uniform([-0.16, -0.16, 0], [0.16, 0.16, 0.04], (200, 3))


@pytest.mark.parametrize(
    ("options", "tolerance_px"),
    [
        ({}, 0.6),
        ({"camera": {"width_px": 128, "height_px": 128}}, 0.6),
        ({"arm": "panda", "camera": {"azimuth_deg": 140, "width_px": 640, "height_px": 480}}, 1.0),
        ({"arm": "iiwa", "rough": True, "camera": {"azimuth_deg": -80, "seed": 5}}, 1.5),
    ],
    ids=str,
)
def test_the_learned_camera_matches_the_true_one(sim_rig, options, tolerance_px):
    robot, world = open_world(sim_rig(**options))
    with robot:
        learned = robotctl.calibrate(robot)
    assert np.linalg.norm(learned.camera.project(POINTS) - world.camera.project(POINTS), axis=1).max() < tolerance_px
    assert len(learned.tips_table) < 60


def test_the_camera_model_matches_opencv_and_survives_outliers():
    rotation, translation = np.array([2.2, 0.9, -0.4]), np.array([0.02, -0.01, 0.7])
    lens = np.array([[500, 0, 319.5], [0, 500, 239.5], [0, 0, 1]])
    points = POINTS[:60] * (1, 1, 3)
    pixels = cv2.projectPoints(points, rotation, translation, lens, np.array([-0.2, 0, 0, 0]))[0][:, 0]
    seen = pixels.copy()
    seen[:10] += 40
    camera, kept = Camera.fit(points, seen, 640, 480)
    assert kept.tolist() == [False] * 10 + [True] * 50
    assert_allclose(camera.project(points), pixels, atol=0.01)
    assert_allclose(camera.ray_at(pixels[20], points[20, 2]), points[20, :2], atol=1e-5)


def test_the_learned_mask_covers_the_arm_and_little_more(sim_rig, calibration):
    robot, world = open_world(sim_rig(), kind="empty")
    arm = covered = masked = 0
    for x, y in np.random.default_rng(1).uniform(-0.18, 0.18, (25, 2)):
        robot.travel(x, y)
        seen = robot.observe()
        true = (world.camera.survey(world.bullet)[0] == world.arm)[40:]  # Below the base, which never moves.
        hidden = calibration.hidden(seen.arm.tip_table)[40:] > 0
        arm, covered, masked = arm + true.sum(), covered + (true & hidden).sum(), masked + hidden.sum()
    assert covered / arm > 0.99
    assert masked / arm < 1.8


@pytest.mark.parametrize("camera", [{"azimuth_deg": 3}, {"elevation_deg": 57}, {"width_px": 320}], ids=str)
def test_a_moved_camera_is_noticed(sim_rig, calibration, camera):
    with robotctl.connect(sim_rig(camera=camera)) as robot, pytest.raises(CalibrationError, match="calibrate` again"):
        calibration.check_view(robot.observe())


def test_a_camera_that_misses_the_table_gives_an_error(sim_rig):
    with pytest.raises(CalibrationError, match="workspace"):
        robotctl.calibrate(sim_rig(camera={"vertical_fov_deg": 10, "distance_m": 0.5}))


def test_files_round_trip_and_damage_is_named(calibration, tmp_path):
    path = tmp_path / "rig.calibration.json"
    calibration.save(path)
    text = path.read_text()
    path.write_text("\ufeff" + text.replace("\n", "\r\n"))
    assert Calibration.load(path) == calibration
    changes = {"format_version": 2}, {"background_png": "AAAA"}, {"arm_pngs": []}
    for damaged in (text[:500], "[]", *(json.dumps(json.loads(text) | change) for change in changes)):
        path.write_text(damaged)
        with pytest.raises(CalibrationError, match="Cannot read calibration"):
            Calibration.load(path)


def test_a_real_rig_is_never_calibrated_unasked_and_a_changed_one_is_refused(lab_rig):
    with pytest.raises(CalibrationError, match="no calibration"):
        robotctl.calibration_for(lab_rig)
    with robotctl.connect(lab_rig, clock=VirtualClock()) as robot:
        robotctl.calibrate(robot).save(lab_rig.with_suffix(".calibration.json"))
    assert robotctl.calibration_for(lab_rig).error_px < 1
    lab_rig.write_text('driver = "lab_arm"\n[tool]\nradius_m = 0.01')
    with pytest.raises(CalibrationError, match="has changed"):
        robotctl.calibration_for(lab_rig)
