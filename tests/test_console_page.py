"""The console as a person uses it, in headless Chromium. The simulator says what really happened."""

import http.server
import math
import shutil
import threading
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from consoles import BARE, BLOB, BOX, DISC, FREE, OUTSIDE, PATIENCE_S, SEED, brisk_rig, running, until
from playwright.sync_api import expect, sync_playwright

import robotctl
from robotctl.errors import ArmFault, CameraError
from robotctl.robot.messages import Move
from robotctl_hardware.wire.door import Door
from robotctl_hardware.wire.protocol import Endpoint
from robotctl_hardware.wire.server import Server, serving

ARRIVED_PX = 7
"""About 1.5 cm."""
SLOW = {"travel_speed_m_s": 0.01}
"""The first action takes half a minute, so whatever ends it has cut it short."""


@pytest.fixture(scope="module")
def browser():
    path = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    assert path, "The console's tests need Chromium or Chrome on PATH; on Debian, `apt install chromium`."
    expect.set_options(timeout=1000 * PATIENCE_S)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def start(stack, tmp_path, calibration, model):
    return lambda rig=None, calibration=calibration: stack.enter_context(running(tmp_path, calibration, model, rig))


@pytest.fixture
def visit(browser, stack):
    problems = []

    def open_tab(console, width=1100, height=700, **options):
        context = browser.new_context(viewport={"width": width, "height": height}, **options)
        stack.callback(context.close)
        page = context.new_page()
        page.set_default_timeout(1000 * PATIENCE_S)
        page.on("pageerror", problems.append)
        page.on("console", lambda message: "Content Security" in message.text and problems.append(message.text))
        page.goto(console.url)
        expect(page.locator("#rate")).to_contain_text("Live,")
        return page

    yield open_tab
    assert not problems


def on_screen(page, pixel, size=(256, 256)):
    box = page.locator("#picture").bounding_box()
    return ((np.add(pixel, 0.5) / size) * (box["width"], box["height"]) + (box["x"], box["y"])).tolist()


def drag(page, start, end):
    expect(page.locator("#stage")).not_to_have_attribute("data-mode", "none")
    page.mouse.move(*on_screen(page, start))
    page.mouse.down()
    page.mouse.move(*on_screen(page, end), steps=2)
    page.mouse.up()


def set_off(page, console):
    drag(page, DISC, FREE)
    page.click("#go")
    until(lambda: console.is_moving)


def shows(page, selector, text):
    expect(page.locator(selector)).to_contain_text(text)
    expect(page.locator(selector)).to_be_visible()


def marks(page):
    return page.locator("#marks .row span")


def test_a_drawn_goal_is_previewed_reached_and_replayed(start, visit):
    page = visit(console := start())
    where, tip = console.follow(DISC), console.tip
    drag(page, DISC, FREE)
    expect(page.locator("#video")).to_be_visible()
    for name in ("path", "ring", "rival", "reach"):
        assert page.locator(f"#overlay .{name}").count()
    np.testing.assert_array_equal(console.tip, tip)

    page.click("#go")
    expect(page.locator("#overlay .tracked")).to_have_count(1)
    shows(page, "#ending", "Reached")
    assert math.dist(where(), FREE) < ARRIVED_PX
    assert float(page.inner_text("#distance")) < 10
    assert int(page.inner_text("#replan")) > 0
    actions = int(page.inner_text("#actions"))
    assert page.get_attribute("#plot .line", "d").count("L") == actions

    page.click("[data-panel=library]")
    page.click("#pushes button")
    shows(page, "#badge", "Replay, not live")
    page.fill("#scrub", str(actions))
    shows(page, "#badge", f"Frame {actions + 1} of {actions + 1}: reached")
    page.click("#again")
    expect(marks(page)).to_have_text(["111,133 → 150,160"])


def test_stop_and_a_closed_tab_cut_a_push_short(start, visit):
    page = visit(console := start(brisk_rig(**SLOW)))
    set_off(page, console)
    for stop in (partial(page.click, "#stop"), *(partial(page.keyboard.press, key) for key in ("Space", "Escape"))):
        stop()
        shows(page, "#ending", "Stopped")
        assert console.robot.wait(0) is robotctl.Outcome.STOPPED
        expect(page.locator("#go")).to_be_enabled()
        page.press("#go", "Space")  # Even with the focus on it, Space is not Go.
        console.assert_stays_still()
        page.click("#go")
        until(lambda: console.is_moving)
        expect(page.locator("#ending")).to_be_empty()
    page.close()
    until(lambda: not console.is_moving)
    assert console.robot.wait(0) is robotctl.Outcome.STOPPED
    console.assert_stays_still()


def test_steps_and_recovery_from_a_dragged_object(start, visit):
    page = visit(console := start())
    where = console.follow(DISC)
    drag(page, DISC, FREE)
    for count in "12":
        page.click("#step")
        expect(page.locator("#actions")).to_have_text(count)
        shows(page, "#activity", "Paused")
    console.assert_stays_still()
    drag(page, where(), (100, 175))
    until(lambda: math.dist(where(), (100, 175)) < 2)
    page.click("#go")
    expect(page.locator("#ending")).not_to_be_empty()
    assert math.dist(where(), FREE) < ARRIVED_PX


def test_a_refusal_is_shown_where_it_was_drawn(start, visit):
    page = visit(console := start())
    for drags, place, reason in (
        ([(BARE, FREE)], BARE, "This point is bare table"),
        ([(BOX, BARE), (DISC, OUTSIDE)], OUTSIDE, "out of the arm's reach"),
        ([((97, 133), BARE), ((125, 133), FREE)], FREE, "stretch"),
    ):
        for points in drags:
            drag(page, *points)
        shows(page, "#refusal", reason)
        (x, y), note = on_screen(page, place), page.locator("#refusal").bounding_box()
        assert note["x"] < x < note["x"] + note["width"]
        assert min(abs(note["y"] - y), abs(note["y"] + note["height"] - y)) < 30
        expect(page.locator("#go")).to_be_disabled()
        page.click("#clear")
        expect(page.locator("#refusal")).to_be_hidden()
    assert console.robot.wait(0) is robotctl.Outcome.DONE


def test_editing_by_mouse_and_by_keyboard(start, visit):
    page = visit(console := start())
    for pixel in (DISC, BARE):
        page.mouse.click(*on_screen(page, pixel))
    drag(page, BARE, FREE)
    page.keyboard.press("2")
    page.mouse.click(*on_screen(page, BLOB))
    expect(marks(page)).to_have_text(["111,133 → 150,160", "keep 170,98"])
    page.click("#save_goal")
    shows(page, "#notice", f"robotctl push --robot sim --seed {SEED} --goal {console.folder}/goals/goal-1.json")
    saved = robotctl.Goal.load(console.folder / "goals/goal-1.json")
    np.testing.assert_allclose([*saved.moves[0], *saved.keep], [DISC, FREE, BLOB], atol=0.5)

    page.mouse.click(*on_screen(page, DISC))
    page.keyboard.press("Delete")
    expect(marks(page)).to_have_text(["keep 170,98"])
    for _ in range(3):
        page.keyboard.press("Control+z")
    expect(marks(page)).to_have_text(["111,133 → 70,185"])
    page.click("#clear")
    for key in ["1", "ArrowLeft", *["Shift+ArrowLeft"] * 10, "Enter", *["Shift+ArrowDown"] * 20, "Enter"]:
        page.keyboard.press(key)
    expect(marks(page)).to_have_text(["118,128 → 118,148"])
    expect(page.locator("#go")).to_be_enabled()


def test_pixels_are_right_at_any_size_ratio_and_zoom(start, visit):
    """Tap the purple box where a screenshot shows it, and the goal starts where the camera shows it."""

    def purple_middle(image):
        red, green, blue = np.moveaxis(image.astype(int), -1, 0)
        return np.argwhere((red - green > 50) & (blue - green > 70)).mean(0)[::-1]

    rig = brisk_rig().with_options(camera={"width_px": 320, "height_px": 200})
    console = start(rig, robotctl.calibration_for(rig))
    truth = purple_middle(console.robot.watch().frame)
    for width, height, ratio, pinch in ((1300, 640, 1, 1), (601, 917, 2.5, 1), (900, 700, 1.25, 1.5)):
        page = visit(console, width, height, device_scale_factor=ratio, has_touch=True)
        page.screenshot(path=console.folder / "shot.png")
        x, y = (purple_middle(robotctl.read_image(console.folder / "shot.png")) + 0.5) / ratio
        page.context.new_cdp_session(page).send("Emulation.setPageScaleFactor", {"pageScaleFactor": pinch})
        page.touchscreen.tap(x, y)
        page.touchscreen.tap(x, y + 60)
        expect(marks(page)).to_have_count(1)
        np.testing.assert_allclose(np.array(marks(page).inner_text().split()[0].split(","), int), truth, atol=1)
        drawn = page.evaluate("document.querySelector('#overlay .start').getBoundingClientRect().toJSON()")
        assert math.dist((drawn["x"] + drawn["width"] / 2, drawn["y"] + drawn["height"] / 2), (x, y)) < 1
        page.keyboard.press("Control+z")
        expect(marks(page)).to_have_count(0)
        page.close()


def test_jogs_are_recorded_as_an_episode(start, visit):
    page = visit(console := start())
    page.keyboard.press("3")
    page.click("#record")
    shows(page, "#badge", "0 actions")
    home = console.tip
    page.keyboard.press("ArrowDown")
    shows(page, "#badge", "1 action")
    np.testing.assert_allclose(console.tip - home, (0.01, 0, 0), atol=5e-4)  # The camera faces the arm.

    shows(page, "#activity", "Ready")
    project = console.robot.driver.world.camera.project
    page.mouse.move(*on_screen(page, project(console.tip * (1, 1, 0))))
    page.mouse.down()
    page.mouse.move(*on_screen(page, project(np.array([-0.13, 0.0, 0]))), steps=2)
    until(lambda: math.dist(console.tip[:2], (-0.13, 0)) < 0.006)
    page.mouse.up()
    page.click("#hop")
    shows(page, "#height", "Lowered")
    page.click("#record")
    shows(page, "#notice", "Saved a demonstration")

    (episode,) = robotctl.Dataset(console.folder / "demonstrations-sim")
    tips = [seen.arm.tip_table for seen in episode.observations]
    assert [type(command) for command in episode.commands[-2:]] == [Move, robotctl.Travel]
    for move, step in zip(episode.commands[:-1], np.diff(tips, axis=0), strict=False):
        np.testing.assert_allclose(step[:2], (move.dx_m, move.dy_m), atol=5e-4)
    page.click("[data-panel=library]")
    page.click("#datasets button")
    shows(page, "#badge", f" of {len(tips)}: ")


def test_a_goal_image_becomes_arrows(start, visit):
    page = visit(console := start())
    where = console.follow(BOX)
    page.click("#capture")
    shows(page, "#notice", "--goal-image")
    page.keyboard.press("4")
    drag(page, BOX, (80, 170))
    until(lambda: math.dist(where(), (80, 170)) < 2)
    page.click("[data-panel=library]")
    page.click("#goals button")
    expect(page.locator("#overlay [data-move]")).to_have_count(2)
    start_px, end_px = np.array([pixel.split(",") for pixel in marks(page).first.text_content().split(" → ")], int)
    assert math.dist(start_px, (80, 170)) < 25
    assert math.dist(end_px, BOX) < 25


def test_a_robot_that_cannot_lift_backs_off(start, visit):
    pytest.importorskip("pusht_robot")
    rig = robotctl.load_rig(Path(__file__).parents[1] / "examples/pusht/rig.toml")
    calibration = robotctl.calibration_for(rig)
    console = start(rig, calibration)
    while not (scene := robotctl.Scene(calibration, console.robot.observe())).arm_is_in_the_way:
        console.robot.move(*(scene.bodies[0].centre_plane - scene.tip_table[:2]))
    page = visit(console)
    page.keyboard.press("3")
    expect(page.locator("#record")).to_be_visible()
    expect(page.locator("#hop")).to_be_hidden()
    page.evaluate("import('./page/link.js').then(({ send }) => send('lift'))")
    shows(page, "#notice", "cannot lift")
    page.click("#capture")
    shows(page, "#notice", "press Back off")
    page.get_by_role("button", name="Back off").click()
    until(lambda: not robotctl.Scene(calibration, console.robot.watch()).arm_is_in_the_way)
    page.click("#capture")
    shows(page, "#notice", "Saved the view")


def test_a_second_tab_watches_stops_and_must_ask_for_control(start, visit):
    first = visit(console := start(brisk_rig(**SLOW)))
    second = visit(console, width=360)
    shows(second, "#hint", "This tab watches")
    for button in ("#take_control", "#stop"):
        expect(second.locator(button)).to_be_in_viewport(ratio=1)
    set_off(first, console)
    expect(marks(second)).to_have_text(["111,133 → 150,160"])
    second.keyboard.press("Space")
    shows(first, "#ending", "Stopped")
    expect(second.locator("#go")).to_be_disabled()

    first.click("#go")
    until(lambda: console.is_moving)
    second.click("#take_control")
    shows(first, "#notice", "Another tab took control")
    shows(second, "#ending", "Stopped")
    second.close()
    expect(first.locator("#control")).to_have_text("Watching")


def test_a_collection_run_outlives_its_tab(start, visit):
    page = visit(console := start())
    page.click("[data-panel=collect]")
    page.click("#collect")
    shows(page, "#badge", "goes on when the tab is closed")
    page.close()
    page = visit(console)
    shows(page, "#activity", "Collecting")
    until(lambda: console.is_moving)
    assert console.robot.stops == 0
    page.click("#stop")
    shows(page, "#notice", "of 10 episodes")
    console.assert_stays_still()


def test_faults_and_stale_pictures_are_shown_as_text(start, visit, monkeypatch):
    markup = "<img src=x onerror=alert(1)>"
    page = visit(console := start(brisk_rig(**SLOW)))

    def fail(error):
        raise error

    set_off(page, console)
    with monkeypatch.context() as patch:
        patch.setattr(console.robot.driver, "check", partial(fail, ArmFault(f"Joint 2 hit {markup}")))
        shows(page, "#fault", f"Joint 2 hit {markup}")
    expect(page.locator("#go")).to_be_disabled()
    page.click("#reset")
    expect(page.locator("#fault")).to_be_hidden()
    console.assert_stays_still()

    with monkeypatch.context() as patch:
        patch.setattr(console.robot.driver, "capture", partial(fail, CameraError(f"Frozen {markup}")))
        shows(page, "#stale", f"Frozen {markup}")
        shows(page, "#stale", "Stale picture")
        expect(page.locator("#park")).to_be_disabled()
    expect(page.locator("#stale")).to_be_hidden()

    (console.folder / "goals" / f"{markup} #?%.json").write_text("{")
    page.click("[data-panel=library]")
    shows(page, "#goals", markup)
    with page.expect_download() as download:
        page.click("#goals a")
    assert download.value.path().read_text() == "{"
    page.click("#goals button")
    shows(page, "#notice", "Cannot read goal")
    assert page.locator("img").count() == 1


def test_another_origin_cannot_drive_even_with_the_token(start, visit, stack, tmp_path):
    page = visit(console := start())
    (tmp_path / "index.html").write_text("<!doctype html>")
    handler = partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    foreign = stack.enter_context(http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler))
    threading.Thread(target=foreign.serve_forever, args=[0.05]).start()
    stack.callback(foreign.shutdown)
    opens = """(url) => new Promise((answer) =>
        Object.assign(new WebSocket(url), { onopen: () => answer(true), onerror: () => answer(false) }))"""
    link = console.url.replace("http", "ws", 1) + "link"
    assert page.evaluate(opens, link)
    page.goto(f"http://127.0.0.1:{foreign.server_port}/")
    assert not page.evaluate(opens, link)


def test_it_works_the_same_through_a_server(stack, start, visit):
    served = robotctl.connect(brisk_rig(), clock=robotctl.WallClock())
    server = Server(served, Door(Endpoint.parse("tcp://127.0.0.1:0"), curve=False))
    page = visit(console := start(stack.enter_context(serving(server))))
    where = replace(console, robot=served).follow(DISC)
    expect(page.locator("[data-mode=hand]")).to_be_hidden()
    drag(page, DISC, FREE)
    page.click("#go")
    until(lambda: served.wait(0) is robotctl.Outcome.MOVING)
    page.keyboard.press("Space")
    shows(page, "#ending", "Stopped")
    page.click("#go")
    shows(page, "#ending", "Reached")
    assert math.dist(where(), FREE) < ARRIVED_PX
