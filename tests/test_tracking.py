import dataclasses

import cv2
import numpy as np
import pytest
from scipy.ndimage import distance_transform_edt
from worlds import open_world, pixel_on, place, true_pixel

import robotctl
from robotctl import Outcome, Scene
from robotctl.arrays import rotate
from robotctl.collect.explorer import Explorer
from robotctl.perception.colour import flatten_shading
from robotctl.perception.segmentation import find_objects
from robotctl.perception.template import FOOT, HEAD, LID
from robotctl.perception.topview import top_view
from robotctl_sim.benchmark import SimBenchmark


def follow(scene, world, body):
    """Mark an object, and return the mark and a function that gives its error in pixels."""
    pixel, point_body = pixel_on(world, body)
    point_plane = scene.top.from_pixels(pixel)
    mark = scene.mark(scene.body_at(point_plane), point_plane)
    return mark, lambda: np.linalg.norm(scene.top.to_pixels(mark.point_plane) - true_pixel(world, body, point_body))


@pytest.mark.parametrize(("rough", "median_px", "worst_px"), [(False, 1.4, 3), (True, 1.5, 6)])
def test_points_stay_on_objects_through_random_play(sim_rig, rough, median_px, worst_px):
    rig = sim_rig(objects="flat-dev", rough=rough)
    calibration, (robot, world) = robotctl.calibrate(rig), open_world(rig)
    errors_px, landings = [], []
    for seed in range(8):
        robot.new_scene(seed)
        scene, explorer = Scene(calibration, robot.observe()), Explorer(rig, calibration, np.random.default_rng(seed))
        seen = [body for body in world.objects if scene.body_at(scene.top.from_pixels(pixel_on(world, body)[0]))]
        assert len(seen) == 3
        followed = [(follow(scene, world, body)[1], body, world.pose(body)[0]) for body in seen]
        for _ in range(25):
            robot.send(explorer.act(scene.observations[-1]))
            scene.update(robot.observe())
            landings.append(scene.observations[-1].outcome)
        errors_px += [error() for error, body, start in followed if np.linalg.norm(world.pose(body)[0] - start) > 0.03]
    assert len(errors_px) >= 10
    assert np.median(errors_px) < median_px
    assert np.percentile(errors_px, 85) < worst_px
    assert landings.count(Outcome.LANDING_BLOCKED) <= 1


@pytest.fixture
def single(sim_rig, calibration):
    robot, world = open_world(sim_rig(objects="flat-dev", object_count=1), seed=3)
    (body,) = world.objects
    place(world, body, -0.05, 0)
    scene = Scene(calibration, robot.observe())
    return robot, world, body, scene, *follow(scene, world, body)


def test_a_full_turn_is_measured(single):
    robot, world, body, scene, mark, error_px = single
    turned_deg = 0
    for step in range(1, 19):
        place(world, body, -0.05, 0, np.radians(20))
        scene.update(robot.observe())
        turned_deg += np.degrees(mark.body.motion[2])
        assert turned_deg == pytest.approx(20 * step, abs=6)
        assert error_px() < 2
    assert turned_deg == pytest.approx(360, abs=1)  # Back at the first keyframe, the drift is gone.


@pytest.mark.parametrize("seed", [6, 31, 42, 48, 65])
def test_a_tall_irregular_object_is_followed_through_a_turn(sim_rig, calibration, seed):
    """An upright prism is 13° to 45° off on these."""
    benchmark = SimBenchmark(sim_rig(objects="blobs-dev"))
    benchmark.start("pose", seed)
    robot, world, body = benchmark.robot, benchmark.driver.world, benchmark.task.bodies[0]
    for number, other in enumerate(world.objects):
        place(world, other, *((0, 0) if other == body else (0.8, 0.3 * number)))

    def look():
        return dataclasses.replace(first, frame=world.studio.shoot(0))

    first = robot.observe()
    scene = Scene(calibration, look())
    (mark, error_px), turned_rad = follow(scene, world, body), 0
    for _ in range(6):
        place(world, body, 0, 0, np.radians(14))
        scene.update(look())
        turned_rad += mark.body.motion[2]
    assert np.degrees(turned_rad) == pytest.approx(84, abs=7)
    assert error_px() < 10  # Within 2 cm.
    benchmark.close()


def test_an_object_behind_the_arm_is_remembered(single):
    robot, _, _, scene, mark, error_px = single
    robot.travel(0.16, 0)
    scene.update(robot.observe())
    assert mark.body.hidden_share > 0.7
    assert not scene.landing_map().allows(mark.body.centre_plane[None])[0]
    robot.send(scene.calibration.park)
    scene.update(robot.observe())
    assert scene.bodies == [mark.body]
    assert error_px() < 1


def test_an_object_that_is_knocked_aside_is_found_again(single):
    robot, world, body, scene, mark, error_px = single
    place(world, body, 0.07, 0.08, 1.0)
    scene.update(robot.observe())
    assert not mark.body.lost
    assert error_px() < 3


def test_an_object_that_is_taken_away_is_lost_until_it_returns(single):
    robot, world, body, scene, mark, error_px = single
    place(world, body, 0.8, 0.8)
    scene.update(robot.observe())
    assert mark.body.lost
    place(world, body, 0.05, -0.06, 2.0)
    scene.update(robot.observe())
    assert (scene.bodies, mark.body.lost) == ([mark.body], False)
    assert error_px() < 3


@pytest.mark.parametrize(("second_colour", "count"), [((30, 30, 200), 2), ((170, 26, 26), 1)])
def test_touching_shapes_are_split_by_colour_and_not_by_shading(second_colour, count):
    image = np.zeros((100, 100, 3), np.uint8)
    cv2.circle(image, (35, 50), 16, (200, 30, 30), -1)
    cv2.circle(image, (60, 50), 16, second_colour, -1)
    mask = image.any(-1).astype(np.uint8) * 255
    parts = find_objects(mask, flatten_shading(image))
    assert len(parts) == count
    assert np.array_equal(np.sum(parts, axis=0), mask)


def test_a_wide_contact_is_split_and_a_pattern_is_not():
    image = np.zeros((100, 160, 3), np.uint8)
    image[30:70, 10:40], image[42:58, 40:70] = (200, 30, 30), (30, 160, 40)
    image[30:70, 90:120], image[30:70, 120:150] = (200, 30, 30), (30, 160, 40)
    parts = find_objects(image.any(-1).astype(np.uint8) * 255, flatten_shading(image))
    assert sorted(map(cv2.countNonZero, parts)) == pytest.approx([480, 1200, 2400], rel=0.05)


def test_on_a_grained_table_an_object_of_its_hue_is_seen_and_a_shadow_is_not(sim_rig):
    rig = sim_rig(rough=True)
    calibration, (robot, _) = robotctl.calibrate(rig), open_world(rig, kind="empty")
    seen = robot.observe()
    frame = seen.frame.copy()
    frame[120:150, 80:110] = 0.8 * frame[120:150, 80:110].mean((0, 1))
    frame[120:150, 150:180] = 0.65 * frame[120:150, 150:180]
    scene = Scene(calibration, dataclasses.replace(seen, frame=frame))
    (body,) = scene.bodies
    assert scene.top.to_pixels(body.centre_plane) == pytest.approx((94.5, 134.5), abs=2)


@pytest.mark.parametrize("seed", range(6))
def test_scribbles_over_the_frame_never_break_the_tracker(single, seed):
    """As when a hand reaches in: shapes of any size, anywhere, coming and going."""
    _, _, _, scene, mark, _ = single
    rng, clean = np.random.default_rng(seed), scene.observations[-1]
    for _ in range(6):
        frame = clean.frame.copy()
        for _ in range(rng.integers(8)):
            start, end = rng.integers(-20, 276, (2, 2)).tolist()
            cv2.line(frame, start, end, rng.integers(256, size=3).tolist(), int(rng.choice([1, 3, 10, 50])))
        scene.update(dataclasses.replace(clean, frame=frame))
        assert np.isfinite(mark.point_plane).all()
        assert mark.body in scene.bodies
        assert len(scene.bodies) <= 32


def test_a_slide_leaves_no_doubt_and_a_tumble_does(single):
    robot, world, body, scene, mark, _ = single
    place(world, body, -0.045, 0.005, 0.2)
    scene.update(robot.observe())
    assert mark.doubt_m == 0
    on_its_side = world.bullet.getQuaternionFromEuler([np.pi / 2, 0, 0])
    world.bullet.resetBasePositionAndOrientation(body, [-0.045, 0.005, 0.03], on_its_side)
    scene.update(dataclasses.replace(scene.observations[-1], frame=world.studio.shoot(0)))
    assert mark.doubt_m > 0.01 or mark.body.lost


@pytest.mark.parametrize("shape", [(), (70_000,), (2, 40_000), (9000, 5, 3)])
def test_the_top_view_can_be_sampled_at_any_number_of_points(calibration, shape):
    top, points = top_view(calibration), np.random.default_rng(0).uniform(-0.2, 0.2, (*shape, 2))
    assert np.abs(top.sample(top.cells_plane.astype(np.float32), points) - points).max() < 1e-4


@pytest.mark.parametrize(("notched", "doubted"), [(False, True), (True, False)])
def test_a_symmetric_object_that_is_found_again_is_in_doubt(sim_rig, calibration, notched, doubted):
    empty, top = open_world(sim_rig(), kind="empty")[0].observe(), top_view(calibration)
    corners = np.array([(-3, -2), (3, -2), *([(3, 0), (0, 0), (0, 2)] if notched else [(3, 2)]), (-3, 2)]) / 100

    def shown(centre, turn_rad):
        frame = empty.frame.copy()
        for z_m in np.linspace(0, 0.02, 12):
            outline = calibration.camera.project(np.insert(centre + rotate(corners, turn_rad), 2, z_m, axis=1))
            cv2.fillPoly(frame, [(16 * outline).astype(np.int32)], (30, 60, 200), shift=4)
        return dataclasses.replace(empty, frame=frame)

    scene = Scene(calibration, shown((0, -0.07), 0))
    mark = scene.mark(scene.bodies[0], top.from_pixels(calibration.camera.project(np.array([-0.02, -0.08, 0.02]))))
    scene.update(shown((0.03, 0.08), 0.5))
    assert not mark.body.lost
    assert (mark.doubt_m > 0.01) == doubted


def test_signed_distances_agree_with_exact_ones(calibration):
    top, rng = top_view(calibration), np.random.default_rng(0)
    for _ in range(8):
        mask = np.zeros(top.shape, np.uint8)
        for u, v, radius in rng.integers((0, 0, 3), (*top.shape, 40), (2, 3)).tolist():
            cv2.circle(mask, (u, v), radius, 255, -1)
        exact = np.where(mask, 0.5 - distance_transform_edt(mask), distance_transform_edt(mask == 0) - 0.5)
        np.testing.assert_allclose(top.signed_distance(mask), np.minimum(exact * top.cell_m, 0.5), 0.025, 1e-4)


def test_a_template_is_placed_where_its_solid_would_appear(sim_rig, calibration):
    robot, _ = open_world(sim_rig(objects="flat-dev"))
    scene, rng = Scene(calibration, robot.observe()), np.random.default_rng(0)
    top, template = scene.top, scene.bodies[0].template
    for pose in rng.uniform((-0.05, -0.05, -3, 0.005), (0.05, 0.05, 3, 0.05), (10, 4)):
        start, moved = template.factors(np.array([(0, 0, 0, pose[3]), pose])) @ template.basis
        for part, z_m in ((FOOT, 0), (HEAD, pose[3]), (LID, pose[3])):
            expected = top.appear(template.carry(top.locate(start[part], z_m), pose), z_m)
            np.testing.assert_allclose(moved[part], expected, atol=1e-6)
