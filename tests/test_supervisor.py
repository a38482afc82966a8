"""Faults, rests, jogs, stalls and stops, on a local robot."""

import math
import threading

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from point_arm import PointArm, until

import robotctl
from robotctl import ArmFault, CameraError, Dataset, Outcome, Robot, VirtualClock, WallClock
from robotctl.collect.collector import collect_on
from robotctl.errors import CalibrationError, CommandError
from robotctl.robot.bringup import bringup_path

RIG = robotctl.load_rig()


@pytest.fixture
def arm():
    return PointArm(VirtualClock(), rig=RIG)


def steps_m(path):
    return np.linalg.norm(np.diff(path, axis=0), axis=1)


def test_an_arm_fault_latches_until_a_reset_that_finds_it_gone(arm):
    robot = Robot(arm)
    robot.travel(0.1, 0.1)
    robot.wait(0.1)
    arm.trouble, count = ArmFault("Collision."), len(arm.path)
    for call in (robot.wait, robot.reset):
        with pytest.raises(ArmFault, match="Collision"):
            call()
    arm.trouble = None
    for call in (robot.observe, lambda: robot.move(0.01, 0), lambda: robot.jog(0, 0, 0.01)):
        with pytest.raises(ArmFault, match="Collision"):
            call()
    assert (robot.fault, robot.watch().outcome) == ("Collision.", Outcome.STOPPED)
    robot.reset()
    assert (robot.fault, robot.wait(), len(arm.path)) == (None, Outcome.STOPPED, count)
    robot.move(0.01, 0)
    assert robot.wait() is Outcome.DONE


def test_a_fault_of_a_still_arm_is_noticed_unasked():
    with Robot(arm := PointArm(WallClock())) as robot:
        arm.trouble = ArmFault("Servo 3 is lost.")
        until(lambda: robot.fault == "Servo 3 is lost.")


def test_a_dead_camera_stops_the_arm_and_does_not_latch(arm):
    robot = Robot(arm)
    robot.travel(0.1, 0.1)
    arm.trouble = CameraError("Frozen.")
    for call in (robot.wait, robot.observe, lambda: robot.move(0.01, 0)):
        with pytest.raises(CameraError):
            call()
    arm.trouble = None
    assert (robot.fault, robot.observe().outcome, len(arm.path)) == (None, Outcome.STOPPED, 1)


def test_frames_that_predate_the_end_of_a_motion_are_rejected(arm):
    queued = [(arm.frame * 0, 0.0)] * 4
    arm.capture = lambda: queued.pop() if queued else (arm.frame, arm.clock.now())
    robot = Robot(arm)
    robot.move(0.02, 0)
    seen = robot.observe()
    assert seen.frame.any()
    assert seen.frame_time_s >= arm.times_s[-1]
    arm.capture = lambda: (arm.frame, 0.0)
    with pytest.raises(CameraError, match="before the arm came to rest"):
        robot.observe()


def test_an_arm_that_never_rests_gives_no_settled_observation(arm):
    arm.at_rest = lambda: False
    with pytest.raises(ArmFault, match="still moves"):
        Robot(arm).observe()


def test_a_stalled_loop_never_catches_up_in_a_burst(arm):
    follow = arm.servo
    arm.servo = lambda tip: (follow(tip), arm.clock.sleep(0.5 * (len(arm.path) == 20)))[0]
    robot = Robot(arm)
    robot.travel(0.15, 0, lower=False)
    robot.wait()
    assert np.diff(arm.times_s[1:]).max() >= 0.5
    assert np.diff(arm.times_s[1:]).min() >= arm.tick_s - 1e-8
    assert steps_m(arm.path).max() <= 0.4 * arm.tick_s


def test_a_driver_that_was_held_up_past_the_deadline_can_tell_and_the_command_is_not_done(arm):
    follow, robot = arm.servo, Robot(arm)
    arm.servo = lambda tip: (arm.clock.sleep(1), 0.0 if arm.is_overtaken() else follow(tip))[1]
    robot.supervisor.allow_until(0.2)
    robot.move(1e-5, 0)
    with pytest.raises(robotctl.LinkError):
        robot.wait()
    assert (robot.wait(), len(arm.path)) == (Outcome.STOPPED, 1)


def test_a_distant_first_target_is_approached_in_small_steps_and_slowly_at_first():
    robot = Robot(arm := PointArm(VirtualClock(), (0.5, -0.4, 0.3)))
    speeds_m_s = []
    for x_m in (-0.2, 0.2, -0.2, None, 0.2):
        if x_m is None:
            robot.reset()
            continue
        first = len(arm.path) - 1
        robot.travel(x_m, 0, lower=False)
        robot.wait()
        speeds_m_s.append(steps_m(arm.path[first:]).max() / arm.tick_s)
    assert_allclose(speeds_m_s, [0.16, 0.28, 0.4, 0.16], rtol=0.02)


def test_hot_motors_rest_before_a_command(arm):
    robot, arm.hot = Robot(arm), True
    with pytest.raises(CommandError, match="hot"):
        robot.jog(0.01, 0, 0)
    robot.move(0.02, 0)
    assert (robot.wait(60), robot.resting, len(arm.path)) == (Outcome.MOVING, True, 1)
    arm.hot = False
    assert (robot.wait(), robot.resting) == (Outcome.DONE, False)
    assert_allclose(arm.path[-1], [0.02, 0, 0.12])
    arm.hot = True
    robot.move(0.02, 0)
    with pytest.raises(ArmFault, match="not cooled"):
        robot.wait()


@given(
    st.sampled_from([(0, 0, 0.005), (0.19, 0.19, 0.04), (0, 0.2, 0.12)]), st.lists(st.tuples(*[st.floats(-1, 1)] * 3))
)
def test_jogs_are_short_and_slow_and_stay_in_the_envelope(start, jogs):
    robot = Robot(arm := PointArm(VirtualClock(), start, RIG))
    for jog in jogs[:4]:
        before = arm.path[-1]
        robot.jog(*jog)
        robot.wait()
        assert math.dist(before, arm.path[-1]) <= 0.01 + 1e-9
    path = np.array(arm.path)
    assert (steps_m(path) <= 0.02 * arm.tick_s + 1e-9).all()
    assert (np.abs(path[:, :2]) <= 0.2 + 1e-9).all()
    assert (RIG.push_height(path[:, :2]) - 1e-9 <= path[:, 2]).all()
    assert (path[:, 2] <= 0.12 + 1e-9).all()


def test_before_bring_up_a_jog_may_go_below_the_table_frame_and_gives_way_on_contact():
    arm = PointArm(VirtualClock(), (0.5, 0, 0.002))
    follow = arm.servo
    arm.servo = lambda tip: follow(tip) + 3000 * max(-0.004 - tip[2], 0)
    robot = Robot(arm, unready="Not yet.")
    robot.jog(0, 0, -0.01)
    assert robot.wait() is Outcome.BLOCKED
    assert -0.006 < np.min(arm.path, axis=0)[2] < -0.0055


def test_a_real_arm_without_its_record_takes_only_jogs(lab_rig):
    bringup_path(lab_rig).unlink()
    with robotctl.connect(lab_rig, clock=VirtualClock()) as robot:
        start = robot.observe().arm.tip_table
        for call in (lambda: robot.move(0.01, 0), lambda: robot.travel(0, 0), lambda: robotctl.calibrate(robot)):
            with pytest.raises(CommandError, match="robotctl doctor"):
                call()
        robot.jog(0.005, 0, 0)
        assert_allclose(robot.observe().arm.tip_table, start + (0.005, 0, 0), atol=2e-4)


def test_stop_waits_for_neither_the_camera_nor_the_driver():
    arm, entered, release = PointArm(WallClock()), threading.Event(), threading.Event()
    follow = arm.servo
    arm.servo = lambda tip: (entered.set(), release.wait(), follow(tip))[2]
    arm.camera_works.clear()
    with Robot(arm) as robot:
        viewer = threading.Thread(target=robot.watch)
        viewer.start()
        robot.travel(0.1, 0.1)
        entered.wait()
        robot.stop()
        release.set()
        assert (robot.wait(), len(arm.path), arm.holds) == (Outcome.STOPPED, 2, 1)
        arm.camera_works.set()
        viewer.join()


def test_watching_a_simulator_changes_nothing(sim_rig):
    def run(watched):
        with robotctl.connect(sim_rig(rough=True), seed=1) as robot:
            robot.observe()
            robot.travel(0, 0)
            for _ in range(watched):
                assert robot.watch().outcome is Outcome.MOVING
            return robot.observe()

    alone, watched = run(0), run(3)
    assert_array_equal(alone.frame, watched.frame)
    assert alone.frame_time_s == watched.frame_time_s


def test_a_camera_password_stays_out_of_what_is_stored_and_served():
    rig = RIG.with_options(camera={"source": "rtsp://admin:se/cr@t@cam.lab:554/live?pwd=secret"})
    assert rig.model_dump(mode="json")["options"] == {"camera": {"source": "rtsp://cam.lab:554/live"}}


@pytest.mark.parametrize("knocked", [False, True])
def test_a_run_goes_on_after_a_lost_camera_only_if_the_calibration_holds(calibration, tmp_path, knocked):
    with robotctl.connect() as robot:
        shoot, count = robot.driver.capture, iter(range(1000))

        def capture():
            if (shot := next(count)) in (3, 4):
                raise CameraError("Frozen.")
            frame, time_s = shoot()
            return np.roll(frame, 9 * (knocked and shot > 4), axis=1), time_s

        robot.driver.capture = capture
        shards = collect_on(robot, tmp_path, 1, calibration=calibration, actions=3)
        if knocked:
            with pytest.raises(CalibrationError, match="has moved"):
                next(shards)
        else:
            assert list(shards) == [(1, 4)]


def test_a_stop_ends_a_collection_and_keeps_whole_episodes(calibration, tmp_path):
    with robotctl.connect() as robot:
        shoot, count = robot.driver.capture, iter(range(1000))
        robot.driver.capture = lambda: (next(count) == 7 and robot.stop(), shoot())[1]
        assert list(collect_on(robot, tmp_path, 5, calibration=calibration, actions=3)) == [(1, 4)]
        assert (next(count), len(Dataset(tmp_path))) == (8, 1)
