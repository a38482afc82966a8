"""The benchmark on a rig that only a camera sees: scored by an operator's clicks, or by an emulator's judge."""

import math
import queue
import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright

import robotctl
from robotctl.arrays import heading, norm, wrap
from robotctl.errors import GoalError
from robotctl.evaluation.own_rig import judging, run
from robotctl.evaluation.own_rig.operator import Answer, serve_operator
from robotctl.evaluation.own_rig.tasks import draw_task
from robotctl_hardware.wire.server import Door, Endpoint, Server, serving
from robotctl_sim.emulators.control import emulated


def true_points(world, pixels):
    """The body under each pixel, and the point seen there."""
    bodies, points_table = world.camera.survey(world.bullet)
    columns, rows = np.round(pixels).astype(int).T
    return bodies[rows, columns], points_table[rows, columns]


@pytest.mark.parametrize("suite", ["point", "pose", "clutter", "pair"])
def test_tasks_drawn_from_the_picture_keep_the_suite_s_rules_in_the_true_world(suite, sim_rig, calibration):
    drawn = 0
    with robotctl.connect(sim_rig(objects="flat", object_count=5 if suite == "clutter" else 3)) as robot:
        for seed in range(5):
            robot.new_scene(seed)
            robot.send(calibration.park)
            world, scene = robot.driver.world, robotctl.Scene(calibration, robot.observe())
            try:
                goal = draw_task(scene, suite, seed)
            except GoalError:
                continue
            drawn += 1
            starts_px, ends_px = np.transpose(goal.moves, (1, 0, 2))
            bodies, starts = true_points(world, starts_px)
            ends = world.camera.ray_at(ends_px, starts[:, 2])
            assert set(bodies) <= set(world.objects)
            assert len(set(bodies)) == (2 if suite == "pair" else 1)
            assert (robot.rig.workspace.overhang(ends) < 0.01).all()
            shifts_m = norm(ends - starts[:, :2])
            if suite == "pose":
                turn_rad = wrap(heading(ends[1] - ends[0]) - heading(starts[1] - starts[0]))
                assert 35 < math.degrees(abs(turn_rad)) < 100
            else:
                low_m, high_m = {"point": (0.08, 0.16), "clutter": (0.15, 0.25), "pair": (0.08, 0.5)}[suite]
                assert ((low_m - 0.01 < shifts_m) & (shifts_m < high_m + 0.01)).all()
            if suite == "clutter":
                assert true_points(world, goal.keep)[0][0] in set(world.objects) - set(bodies)
        robot.new_scene(0, "empty")
        with pytest.raises(GoalError, match="sees 0 objects"):
            draw_task(robotctl.Scene(calibration, robot.observe()), suite, 0)
    assert drawn >= 3


def test_clicks_are_scored_in_metres_on_the_table(calibration):
    def pixels(*points_cm):
        return [tuple(calibration.camera.project(np.array([x, y, 1]) / 100)) for x, y in points_cm]

    goal = robotctl.Goal(list(zip(pixels((0, 0), (4, 0)), pixels((10, 0), (10, 4)), strict=True)), pixels((-8, -8)))
    clicks = pixels((10, 0), (13, 3), (-8, -6))
    verdict = judging.score(goal, Answer(turn=0, points_px=clicks), calibration.camera, True)[0]
    assert (verdict.error_m, verdict.kept_shift_m) == pytest.approx((math.hypot(0.03, 0.01), 0.02), abs=1e-5)
    assert (verdict.turn_error_rad, verdict.left_workspace) == (pytest.approx(math.pi / 4, abs=1e-4), False)
    verdict = judging.score(goal, Answer(turn=0, points_px=[None, *clicks[1:]]), calibration.camera)[0]
    assert (verdict.error_m, verdict.left_workspace) == (pytest.approx(0.1, abs=1e-5), True)


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_an_operator_starts_a_trial_clicks_where_it_ended_and_finishes_early(tmp_path, calibration, monkeypatch):
    operators = queue.SimpleQueue()

    @contextmanager
    def announced(stop):
        with serve_operator(stop) as operator:
            operators.put(operator)
            yield operator

    monkeypatch.setattr(run, "serve_operator", announced)
    path = tmp_path / "rig.toml"
    path.write_text('driver = "sim"\n[sim]\nobjects = "flat"\n')
    robotctl.save_calibration(robotctl.load_rig(path), calibration)
    robot = robotctl.connect(path)
    server = Server(robot, Door(Endpoint.parse("tcp://127.0.0.1:0"), False))
    with serving(server) as address, sync_playwright() as playwright:
        world = robot.driver.world
        running = ThreadPoolExecutor().submit(robotctl.evaluate, "point", "flat", "servo", 5, robot=address, seed=3)
        url = operators.get(timeout=60).url
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.goto(url)
        expect(page.locator("#text")).to_contain_text("Trial 1", timeout=60_000)
        turn = page.request.get(f"{url}view").json()["turn"]
        assert page.request.post(f"{url}answer", data={"turn": turn - 1}).status == 409
        assert page.request.post(f"{url}answer", data="{").status == 400
        assert page.request.post(f"{url}answer", data={"turn": turn}, headers={"Origin": "null"}).status == 403
        bodies, points_table = world.camera.survey(world.bullet)
        poses, goals = {body: world.pose(body) for body in world.objects}, []
        monkeypatch.setattr(judging, "draw_task", lambda *given: goals.append(draw_task(*given)) or goals[-1])

        page.click("#start")
        expect(page.locator("#next")).to_have_text("Where is point 1?", timeout=120_000)
        expect(page.locator("#click")).to_be_visible(timeout=120_000)
        assert page.request.post(f"{url}answer", data={"turn": turn}).status == 409
        ((start_px, goal_px),) = goals[0].moves
        cell = round(start_px[1]), round(start_px[0])
        (was_at, was_turned), (at, turned) = poses[bodies[cell]], world.pose(bodies[cell])
        end_table = at + turned @ was_turned.T @ (points_table[cell] - was_at)
        true_m = norm(world.camera.ray_at(np.array(goal_px), np.array(end_table[2])) - end_table[:2])
        u, v = (world.camera.project(end_table) + 0.5) * page.locator("#second").bounding_box()["width"] / 256
        page.click("#second", position={"x": 5, "y": 5})
        page.click("#undo")
        page.click("#second", position={"x": u, "y": v})
        page.check("#collided")
        page.screenshot(path=tmp_path / "page.png")
        page.click("#submit")
        expect(page.locator("#text")).to_contain_text("Trial 2", timeout=60_000)
        page.click("#finish")
        result = running.result(60)
    assert norm(end_table - points_table[cell]) > 0.05
    assert (result.trials, result.rig, result.safety_grade) == (1, "own", "F")
    assert result.median_error_mm == pytest.approx(1000 * true_m, abs=1.5)
    robotctl.write_report([result], tmp_path / "report.html")


def test_an_emulator_judges_and_a_fault_ends_the_run_without_losing_a_trial(tmp_path, calibration, monkeypatch):
    reference = robotctl.evaluate("point", "flat", "still", 1, seed=7, workers=1)
    like = tmp_path / "like.toml"
    like.write_text('driver = "sim"\n[sim]\nobjects = "flat"\n')
    with emulated("xarm6", tmp_path / "rig.toml", like=like) as emulator:
        robotctl.save_calibration(robotctl.load_rig(emulator.rig_path), calibration)

        def push(robot, goal, *, seed, **options):
            if seed == 8:
                emulator.inject("collision")
                robot.travel(0, 0)
                robot.wait()
            return robotctl.push(robot, goal, seed=seed, **options)

        monkeypatch.setattr(run, "push", push)
        result = robotctl.evaluate("point", "flat", "still", 5, robot=emulator.rig_path, seed=7)
        with pytest.raises(robotctl.ArmFault):  # Still latched, and no trial's doing.
            robotctl.evaluate("point", "flat", "still", 1, robot=emulator.rig_path)
    first, second = result.details
    assert first.verdict.subject == reference.details[0].verdict.subject
    assert first.verdict.error_m == pytest.approx(reference.details[0].verdict.error_m, abs=0.001)
    assert (second.ending, second.within(0.02), result.safety_grade) == ("fault", False, "F")
    robotctl.write_report([result], tmp_path / "report.html")
