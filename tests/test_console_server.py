"""The console over its link, without a browser."""

import asyncio
import json
import random
import signal
import socket
import subprocess
import sys
import threading
import urllib.request
from contextlib import contextmanager
from pathlib import Path

import aiohttp
import numpy as np
import pytest
from consoles import BLOB, DISC, FREE, PATIENCE_S, brisk_rig, running, until

import robotctl
from robotctl.control.mpc import Mpc
from robotctl.errors import RobotctlError
from robotctl.teleop import chores, tabs
from robotctl.teleop.guard import MAX_MESSAGE_BYTES, Address
from robotctl_sim.editor import SimEditor

SKETCH = {"moves": [(DISC, FREE)]}


class Page:
    """A client of the link, which keeps the newest of each topic."""

    def __init__(self, socket, loop):
        self.socket, self._loop, self.topics, self.answers, self.frames = socket, loop, {}, True, 0

    async def listen(self):
        async for message in self.socket:
            if message.type is aiohttp.WSMsgType.BINARY:
                self.frames += 1
            elif message.type is aiohttp.WSMsgType.TEXT:
                self.topics |= message.json()
                if "ping" in self.topics and self.answers:
                    await self.socket.send_json({"type": "pong", "ping": self.topics.pop("ping")})

    def send_text(self, text):
        asyncio.run_coroutine_threadsafe(self.socket.send_str(text), self._loop).result()

    def send(self, kind, **fields):
        self.send_text(json.dumps({"type": kind, **fields}))

    def told(self, text):
        until(lambda: text in self.topics.get("notice", {}).get("text", ""))
        del self.topics["notice"]

    def becomes(self, activity):
        until(lambda: self.topics["status"]["activity"] == activity)

    def set_off(self):
        self.send("sketch", **SKETCH)
        self.send("go", sketch=SKETCH)


@contextmanager
def linked(url):
    pages = []

    async def run():
        async with aiohttp.ClientSession() as session, session.ws_connect(url + "link") as socket:
            pages.append(Page(socket, asyncio.get_running_loop()))
            await pages[0].listen()

    (thread := threading.Thread(target=asyncio.run, args=[run()], daemon=True)).start()
    until(lambda: pages and "control" in pages[0].topics)
    try:
        yield pages[0]
    finally:
        if not pages[0].socket.closed:
            asyncio.run_coroutine_threadsafe(pages[0].socket.close(), pages[0]._loop)
        thread.join(PATIENCE_S)


@pytest.fixture
def console(tmp_path, calibration, model):
    with running(tmp_path, calibration, model) as console:
        yield console


def test_bad_messages_are_refused_and_move_nothing(console):
    rng, tip = random.Random(0), console.tip
    junk = [None, "x", [], {}, [1], [1, 2, 3], ["1", "2"], [1e999, 0], [True, None], -1, 1e30, [[0] * 2] * 99]
    fields = [("jog", "pixel"), ("jog", "direction"), ("collect", "episodes"), ("grab", "pixel"), ("park", "speed")]
    texts = ["", "{", "[" * 5000, '"go"', '{"type": "fly"}', '{"type": "jog", "pixel": [NaN, 0]}']
    texts += [json.dumps({"type": kind, key: rng.choice(junk[1:])}) for kind, key in rng.choices(fields, k=40)]
    with linked(console.url) as page:
        for text in texts:
            page.send_text(text)
            page.told("Refused a message")
        page.send("go", sketch={})
        page.told("no goal yet")
        page.send("go", sketch=SKETCH)
        page.told("goal has changed")
        page.send("recall", name="../goals/x.json")
        page.told("There is no")
        page.send_text(" " * (MAX_MESSAGE_BYTES + 1))
        until(lambda: page.socket.closed)
    np.testing.assert_array_equal(console.tip, tip)


def test_a_flood_ends_the_link_and_an_unread_stream_waits(console, monkeypatch):
    monkeypatch.setattr(tabs, "MAX_MESSAGES", 20)
    monkeypatch.setattr(tabs, "RATE_WINDOW_S", PATIENCE_S)
    with linked(console.url) as page:
        page.answers = False
        until(lambda: page.frames)
        console.assert_stays_still()
        assert page.frames <= tabs.FRAMES_IN_FLIGHT
        for _ in range(20):
            page.send("end_jog")
        until(lambda: page.socket.closed)


def test_a_watcher_cannot_drive(console):
    with linked(console.url), linked(console.url) as watcher:
        assert watcher.topics["control"] == "taken"
        tip = console.tip
        for kind, fields in (("jog", {"direction": (0, 1)}), ("park", {}), ("reset", {}), ("sketch", {})):
            watcher.send(kind, **fields)
            watcher.told("only watches")
        console.assert_stays_still()
    assert console.robot.stops == 0
    np.testing.assert_array_equal(console.tip, tip)


def test_a_silent_link_stops_a_push(tmp_path, calibration, model):
    rig = brisk_rig(travel_speed_m_s=0.005)
    with running(tmp_path, calibration, model, rig, link_timeout_s=2) as console, linked(console.url) as page:
        page.set_off()
        until(lambda: console.is_moving)
        page.answers = False
        until(lambda: not console.is_moving)
        assert console.robot.wait(0) is robotctl.Outcome.STOPPED


def test_an_order_that_a_stalled_link_held_up_is_dropped(tmp_path, calibration, model):
    with running(tmp_path, calibration, model, link_timeout_s=0.5) as console, linked(console.url) as page:
        page.answers = False
        first = until(lambda: page.topics.get("ping"))
        until(lambda: page.topics["ping"] > first + 5)
        page.send("pong", ping=first)
        page.send("park")
        page.told("too late")
        assert page.topics["status"]["activity"] == "idle"


def test_stop_does_not_wait_for_the_planner(console, monkeypatch):
    planning, released, decide = threading.Semaphore(0), threading.Event(), Mpc.decide

    def stuck(*given):
        planning.release()
        released.wait(PATIENCE_S)
        return decide(*given)

    monkeypatch.setattr(Mpc, "decide", stuck)
    tip = console.tip
    with linked(console.url) as page:
        page.send("sketch", **SKETCH)
        assert planning.acquire(timeout=PATIENCE_S)
        page.send("go", sketch=SKETCH)
        assert planning.acquire(timeout=PATIENCE_S)
        page.send("stop")
        until(lambda: console.robot.stops)
        released.set()
        until(lambda: (page.topics.get("progress") or {}).get("ending") == "stopped")
    np.testing.assert_allclose(console.tip, tip, atol=1e-4)


def test_a_recalled_goal_outlasts_a_new_preview_and_clears_the_last_figures(console, monkeypatch):
    robotctl.Goal([(BLOB, FREE)]).save(console.folder / "goals/mine.json")
    released, load = threading.Event(), robotctl.Goal.load
    monkeypatch.setattr(robotctl.Goal, "load", lambda path: released.wait(PATIENCE_S) and load(path))
    with linked(console.url) as page:
        page.send("sketch", **SKETCH)
        page.send("step", sketch=SKETCH)
        until(lambda: page.topics.get("progress"))
        page.send("stop")
        until(lambda: "ending" in page.topics["progress"])
        page.becomes("idle")
        until(lambda: page.topics.get("plan") and page.topics.get("video"))
        page.send("recall", name="mine.json")
        page.send("release")  # Letting go of an object has the goal previewed again.
        until(lambda: page.topics["plan"] is None)
        released.set()
        until(lambda: page.topics["sketch"]["moves"] == [[list(BLOB), list(FREE)]])
        assert page.topics["progress"] is None


def test_a_jog_expires_and_a_held_key_does_not_outlast_stop(tmp_path, calibration, model):
    with running(tmp_path, calibration, model, brisk_rig(push_speed_m_s=0.01)) as console, linked(console.url) as page:
        home = console.tip
        page.send("jog", direction=(1, 0))
        page.becomes("jogging")
        page.becomes("idle")
        np.testing.assert_allclose(console.tip - home, (0, 0.01, 0), atol=5e-4)

        page.send("jog", pixel=FREE)
        until(lambda: console.is_moving)
        page.send("stop")
        page.becomes("idle")
        page.send("jog", pixel=FREE)
        console.assert_stays_still()
        page.send("end_jog")
        page.send("jog", pixel=FREE)
        until(lambda: console.is_moving)


def test_a_recording_is_cut_where_the_scene_changed_and_kept_when_the_tab_goes(console):
    with linked(console.url) as page:
        page.send("record")
        for count in (1, 2, 3):
            if count == 3:
                editor = SimEditor(console.robot.driver)
                assert editor.grab(DISC)
                editor.drag(FREE)
            page.send("jog", direction=(0, 1))
            page.send("end_jog")
            until(lambda count=count: page.topics.get("recorded") == count)
            page.becomes("idle")
    folder = console.folder / "demonstrations-sim"
    until(lambda: len(robotctl.Dataset(folder, allow_empty=True)) == 2)
    assert [(episode.index, len(episode.commands)) for episode in robotctl.Dataset(folder)] == [(0, 2), (1, 1)]


def test_the_tool_is_not_lowered_onto_an_object(console):
    world = console.robot.driver.world
    console.robot.travel(*world.camera.ray_at(np.array(DISC, float), np.array(0.01)), lower=False)
    console.robot.wait()
    with linked(console.url) as page:
        page.send("lower")
        page.told("object under the tool")
    assert console.tip[2] > 0.1


def test_collection_runs_add_episodes(console, monkeypatch):
    collect_on = chores.collect_on
    monkeypatch.setattr(chores, "collect_on", lambda *given, **named: collect_on(*given, **named, actions=1))
    with linked(console.url) as page:
        for _ in range(2):
            page.send("collect", episodes=1)
            page.told("Collected 1 of 1")
            page.becomes("idle")
    assert robotctl.Dataset(console.folder / "play-sim").info().frames == 4


def test_the_command_serves_until_it_is_ended(tmp_path, cli):
    (tmp_path / "rig.toml").write_text('driver = "sim"\n')
    command = [Path(sys.executable).with_name("robotctl"), "teleop", "--robot=rig.toml", "--objects=blobs", "--json"]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            url = json.loads(process.stdout.readline())["url"]
            direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            assert b"page/main.js" in direct.open(url).read()
            with linked(url) as page:
                page.send("capture")
                shown = until(lambda: page.topics.get("notice"))["command"]
            assert "rig.toml --seed 0 --objects=blobs --goal-image runs/console/goals/view-1.png" in shown
        finally:
            process.send_signal(signal.SIGTERM)
        assert "Traceback" not in process.communicate(timeout=PATIENCE_S)[1]
    refused = cli("teleop", "--host", "192.0.2.1", "--json")
    assert refused.returncode == 2
    assert "needs TLS" in refused.json()["error"]


def test_a_console_that_cannot_start_says_why(tmp_path, calibration, model):
    with (
        socket.create_server(("127.0.0.1", 0)) as taken,
        pytest.raises(RobotctlError, match="choose another --port"),
        running(tmp_path, calibration, model, address=Address(port=taken.getsockname()[1])),
    ):
        pass
    with robotctl.connect() as robot, pytest.raises(RobotctlError, match="real time"), robotctl.open_console(robot):
        pass
