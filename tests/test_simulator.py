import gc
import itertools
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.transform import Rotation
from worlds import open_world, place

import robotctl
from robotctl import Outcome
from robotctl.errors import RigError
from robotctl_sim.cast import Cast
from robotctl_sim.objects.sets import object_set
from robotctl_sim.raster import rasterise
from robotctl_sim.wavefront import read_visual

FINE = {"substeps": 16, "solver_iterations": 150, "skip_free_flight": False}


@pytest.mark.parametrize("arm", ["xarm6", "panda", "iiwa"])
def test_motors_take_the_arm_to_every_corner_within_its_joint_limits(sim_rig, arm):
    robot, world = open_world(sim_rig(arm=arm, physics={"skip_free_flight": False}), kind="empty")
    limits = np.array([world.bullet.getJointInfo(world.arm, joint)[8:10] for joint in world.joints])
    with robot:
        for x, y in itertools.product((-0.2, 0.013, 0.2), repeat=2):
            robot.travel(x, y)
            state = robot.observe().arm
            assert_allclose(state.tip_table, [x, y, robot.rig.push_height(np.array([x, y]))], atol=3e-4)
            assert ((limits[:, 0] < state.joints_rad) & (state.joints_rad < limits[:, 1])).all()


def test_a_workspace_out_of_reach_is_refused(tmp_path):
    (tmp_path / "rig.toml").write_text('driver = "sim"\n[workspace]\nx_m = [-0.4, 0.4]')
    with pytest.raises(RigError, match="cannot reach"):
        robotctl.connect(tmp_path / "rig.toml")


@pytest.mark.parametrize("objects", ["flat-dev", "blobs-dev"])
def test_fast_physics_agrees_with_a_fine_time_step_on_single_pushes(sim_rig, objects):
    (fast, fast_world), (fine, fine_world) = (
        open_world(sim_rig(objects=objects, object_count=1, physics=physics)) for physics in ({}, FINE)
    )
    gaps_m, gaps_deg, shifts_m = [], [], []
    for seed in range(20):
        ends, lying = [], None
        for robot, world in ((fine, fine_world), (fast, fast_world)):
            robot.new_scene(seed)
            (body,) = world.objects
            lying = lying or world.bullet.getBasePositionAndOrientation(body)
            world.bullet.resetBasePositionAndOrientation(body, [0, 0, lying[0][2]], lying[1])
            world.settle(0.5)
            robot.travel(-0.09, 0.005)
            # Creep up to the object, so that one whole action pushes it.
            while robot.wait() and not world.bullet.getClosestPoints(world.arm, body, 0.003):
                robot.move(0.002, 0)
            robot.move(0.025, 0)
            robot.observe()
            ends.append(world.pose(body))
        shifts_m.append(np.linalg.norm(ends[0][0][:2]))
        gaps_m.append(np.linalg.norm(ends[0][0] - ends[1][0]))
        gaps_deg.append(np.degrees(Rotation.from_matrix(ends[0][1] @ ends[1][1].T).magnitude()))
    assert np.median(shifts_m) > 0.012
    assert (np.percentile(gaps_m, [50, 90]) < [0.001, 0.003]).all()
    assert (np.percentile(gaps_deg, [50, 90]) < [1.5, 6]).all()


@pytest.mark.parametrize("options", [{}, {"rough": True}, {"objects": "household", "arm": "panda"}], ids=str)
def test_a_seed_gives_the_same_run_whatever_ran_before(sim_rig, options):
    def run(robot, seed):
        robot.new_scene(seed)
        robot.travel(-0.15, 0)
        for _ in range(10):
            robot.wait()
            robot.move(0.025, 0.003)
        seen = robot.observe()
        return seen.frame, seen.arm.joints_rad

    with robotctl.connect(sim_rig(**options)) as fresh, robotctl.connect(sim_rig(**options), seed=9) as used:
        other = run(used, 4)
        ours, theirs = run(fresh, 7), run(used, 7)
    assert_array_equal(ours[0], theirs[0])
    assert_array_equal(ours[1], theirs[1])
    assert (other[0] != ours[0]).any()


@pytest.mark.parametrize("mass_kg", [0.004, 0.1])
def test_landing_on_an_object_backs_off_and_a_light_push_is_not_felt(sim_rig, mass_kg):
    robot, world = open_world(sim_rig(objects="flat-dev", object_count=1), seed=1)
    (body,) = world.objects
    place(world, body, 0, 0)
    world.bullet.changeDynamics(body, -1, mass=mass_kg)
    robot.travel(0, 0)
    seen = robot.observe()
    assert (seen.outcome, seen.contact) == (Outcome.LANDING_BLOCKED, True)
    assert seen.arm.tip_table[2] > 0.1
    robot.travel(-0.07, 0)
    for _ in range(4):
        robot.wait()
        robot.move(0.025, 0)
    assert not robot.observe().contact
    assert world.pose(body)[0][0] > 0.02


def test_the_tool_can_get_behind_an_object_that_was_pushed_against_the_rim(sim_rig):
    robot, world = open_world(sim_rig(objects="flat-dev", object_count=1))
    for seed in range(6):
        robot.new_scene(seed)
        (body,) = world.objects
        place(world, body, 0.07, 0)
        robot.travel(0, 0)
        for _ in range(5):
            robot.wait()
            robot.move(0.025, 0)
        robot.observe()
        robot.travel(0.2, world.pose(body)[0][1])
        assert robot.wait() is Outcome.DONE
        assert world.pose(body)[0][0] < 0.18


def test_the_true_camera_agrees_with_what_is_drawn(sim_rig):
    robot, world = open_world(sim_rig(), kind="empty")
    empty, rng, errors_px = robot.observe().frame, np.random.default_rng(0), []
    ball = world.bullet.createVisualShape(world.bullet.GEOM_SPHERE, radius=0.012, rgbaColor=[0, 0, 1, 1])
    body = world.bullet.createMultiBody(0, baseVisualShapeIndex=ball)
    for centre in rng.uniform([-0.1, -0.1, 0.02], [0.1, 0.1, 0.04], (10, 3)):
        world.bullet.resetBasePositionAndOrientation(body, centre, [0, 0, 0, 1])
        drawn_px = np.argwhere((robot.observe().frame != empty).any(-1)).mean(0)[::-1]
        errors_px.append(drawn_px - world.camera.project(centre))
        assert_allclose(world.camera.ray_at(drawn_px, centre[2]), centre[:2], atol=0.001)
    assert np.abs(np.mean(errors_px, axis=0)).max() < 0.1


def test_the_rough_arm_has_backlash_that_its_encoders_do_not_see(sim_rig):
    robot, world = open_world(sim_rig(rough=True), kind="empty")
    true_x = []
    for side in (-1, 1):
        robot.travel(0.02 * side, 0)
        robot.wait()
        robot.move(-0.02 * side, 0)
        assert robot.observe().arm.tip_table[0] == pytest.approx(0, abs=1e-4)
        true_x.append(world.rod_pose()[0][0])
    assert true_x[1] - true_x[0] == pytest.approx(0.002, abs=1e-4)


def test_training_never_sees_test_objects(tmp_path):
    def names(name, training):
        draw, rng = object_set(name, training, tmp_path), np.random.default_rng(0)
        return {draw(rng, tmp_path / "object").name.split()[-1] for _ in range(150)}

    assert max(names("blobs", True)) < "800" <= min(names("blobs-dev", False))
    assert max(names("blobs-dev", False)) < "900" <= min(names("blobs", False))
    assert names("flat", False) - names("flat", True) == {"ellipse", "trapezoid", "cross", "U"}
    with pytest.raises(RigError, match="kept for testing"):
        names("household", True)


def test_pybullet_prints_nothing(tmp_path):
    script = "import robotctl as r; r.connect(r.load_rig().with_options(objects='household', arm='iiwa')).observe()"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, check=True)
    assert (done.stdout, done.stderr) == (b"", b"")


@pytest.mark.parametrize("arm", ["xarm6", "iiwa", "so101"])
def test_frames_are_those_that_pybullet_draws(tmp_path, arm):
    camera = "{width_px = 160, height_px = 120, azimuth_deg = 35}"
    (tmp_path / "rig.toml").write_text(f'driver = "sim"\n[sim]\narm = "{arm}"\ncamera = {camera}\n')
    robot, world = open_world(robotctl.load_rig(tmp_path / "rig.toml"))
    for seed in range(4):
        robot.new_scene(seed)
        robot.travel(0.02 * seed, -0.03)
        frame, (theirs, their_depth, _) = robot.observe().frame, world.camera.render(world.bullet)
        drawn, depth = their_depth < 0.9999, np.ones_like(their_depth)
        assert Cast(world.bullet).draw(world.camera, None, depth)
        assert drawn.mean() > 0.05
        # The SO-101 has faces of two colours in one plane, between which rounding decides.
        assert (np.abs(frame.astype(int) - theirs).max(-1)[drawn] > 1).mean() < (0.01 if arm == "so101" else 0.001)
        assert (np.abs(depth - their_depth)[drawn | (depth < 1)] > 1e-4).mean() < 0.002


def test_smooth_objects_are_drawn_too(sim_rig):
    robot, world = open_world(sim_rig(objects="household"))
    theirs, _, bodies = world.camera.render(world.bullet, with_bodies=True)
    assert set(world.objects) <= set(bodies.ravel())
    assert_array_equal(robot.observe().frame[bodies >= 0], theirs[bodies >= 0])


def test_scan_lines_find_what_testing_every_pixel_finds():
    rng = np.random.default_rng(0)
    corners = rng.uniform((-10, -10, 0.1), (50, 40, 0.9), (40, 3, 3)).astype(np.float32)
    corners[:5, 1, 1] = corners[:5, 0, 1]  # Level edges.
    pixels = np.array([(u, v, 1) for v in range(30) for u in range(40)])
    frames = np.dstack([corners[..., :2], np.ones((40, 3))])
    weights = pixels @ np.linalg.inv(frames)
    covers = (weights >= 0).all(-1) & (np.linalg.det(frames) < 0)[:, None]
    depths = np.where(covers, (weights @ corners[..., 2:])[..., 0], np.inf)
    covered, triangles, found = rasterise(np.ascontiguousarray(corners.T), 40, 30)
    assert_array_equal(covered, np.flatnonzero(covers.any(0)))
    assert_array_equal(triangles, depths.argmin(0)[covered])
    assert_allclose(found, depths.min(0)[covered], atol=1e-5)


@pytest.mark.parametrize("objects", ["flat-dev", "blobs-dev"])
def test_sleeping_objects_pass_a_push_on_as_waking_ones_do(sim_rig, objects):
    worlds = [open_world(sim_rig(objects=objects, physics={"skip_free_flight": skip})) for skip in (True, False)]
    gaps_m, passed_on_m = [], []
    for seed in range(6):
        for robot, world in worlds:
            robot.new_scene(seed)
            for body, xy in zip(world.objects, [(-0.07, 0), (0.04, 0), (0, 0.12)], strict=True):
                place(world, body, *xy)
            robot.travel(-0.15, 0)
            for _ in range(6):
                robot.wait()
                robot.move(0.025, 0)
            robot.observe()
        fast, full = (np.array([world.pose(body)[0] for body in world.objects]) for _, world in worlds)
        gaps_m.append(np.linalg.norm(fast - full, axis=1).max())
        passed_on_m.append(fast[1, 0] - 0.04)
    assert np.median(passed_on_m) > 0.01
    assert np.median(gaps_m) < 0.003


def test_a_sleeping_object_that_is_put_in_the_air_falls(sim_rig):
    robot, world = open_world(sim_rig(objects="flat-dev", object_count=1))
    (body,) = world.objects
    place(world, body, 0.08, 0)
    robot.travel(-0.1, 0)
    robot.observe()
    (x, y, z), quaternion = world.bullet.getBasePositionAndOrientation(body)
    world.bullet.resetBasePositionAndOrientation(body, [x, y, z + 0.02], quaternion)
    robot.move(0, 0.02)
    robot.observe()
    assert world.pose(body)[0][2] == pytest.approx(z, abs=5e-4)


def test_scenes_leave_no_arrays_behind(sim_rig):
    def held_bytes(scenes):
        for _ in range(scenes):
            robot.new_scene(0)
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    with robotctl.connect(sim_rig()) as robot:
        tracemalloc.start()
        try:
            before, after = held_bytes(3), held_bytes(20)
        finally:
            tracemalloc.stop()
    assert after - before < 20 * 2000


def test_every_blob_that_can_be_drawn_is_a_finite_mesh_of_triangles(tmp_path):
    rng = np.random.default_rng(0)
    draws = [object_set(name, training, tmp_path) for name, training in [("blobs", 1), ("blobs-dev", 0), ("blobs", 0)]]
    urdfs = {draw(rng, tmp_path).urdf for draw in draws[:1] * 9 + draws[1:] for _ in range(1000)}
    assert len(urdfs) == 999
    for urdf in urdfs:
        text, mesh = urdf.with_suffix(".obj").read_text(), read_visual(urdf.with_suffix(".obj"))
        assert np.isfinite(mesh.vertices).all()
        assert len(mesh.faces) == text.count("\nf ")
        assert 0 <= mesh.faces.min() <= mesh.faces.max() < len(mesh.vertices)
