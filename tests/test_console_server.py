"""The console's guard, its link and its files, without a browser."""

import asyncio
import json
import random
import shutil
import signal
import socket
import ssl
import subprocess
import sys
import threading
import urllib.request
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlsplit

import aiohttp
import numpy as np
import pytest
from aiohttp import web
from consoles import BLOB, DISC, FREE, PATIENCE_S, SEED, brisk_rig, running, until

import robotctl
from robotctl.control.mpc import Mpc
from robotctl.errors import DataError, RobotctlError
from robotctl.teleop import chores, guard, tabs
from robotctl.teleop.guard import MAX_MESSAGE_BYTES, Address, serve_guarded
from robotctl.teleop.library import Library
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
def linked(console):
    pages = []

    async def run():
        async with aiohttp.ClientSession() as session, session.ws_connect(console.url + "link") as socket:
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


def fetch(address, requests, context=True):
    """The status of each request, given as a function of the URL and its headers, to a guarded page."""

    async def hello(request):
        return web.Response(text="hello")

    async def run():
        app = web.Application()
        app.router.add_route("*", "/", hello)
        async with serve_guarded(app, address) as url, aiohttp.ClientSession() as session:
            return [await session.get(path(url), headers=headers, ssl=context) for path, headers in requests]

    return asyncio.run(run())


def test_the_guard_needs_the_token_the_host_and_the_origin():
    tunnel = {"Host": "localhost:9000", "Origin": "http://localhost:9000"}
    rebound = {"Host": "evil.test:9000", "Origin": "http://evil.test:9000"}
    allowed = [(str, {}), (lambda url: url[:-1], {}), (str, tunnel), (str, {"Host": "[::1]:80"})]
    refused = [(lambda url, end=end: url.rsplit("/", 2)[0] + end, {}) for end in ("/", "/link", "/é/", "//")]
    refused += [(lambda url: url[:-2] + "/", {}), (str, rebound), (str, {"Host": "127.0.0.1.evil.test"})]
    refused += [(str, {"Origin": origin}) for origin in ("null", "http://evil.test", "http://127.0.0.1:1", "")]
    responses = fetch(None, allowed + refused)
    assert [response.status for response in responses] == [200] * len(allowed) + [403] * len(refused)
    assert "frame-ancestors 'none'" in responses[0].headers["Content-Security-Policy"]
    assert responses[0].url.host == "127.0.0.1"
    assert responses[0].url.path != fetch(None, allowed[:1])[0].url.path


def test_other_addresses_need_tls(tmp_path):
    for host, cause in (("192.0.2.1", "needs TLS"), ("robot.test", "needs TLS"), ("0.0.0.0", "one name")):
        with pytest.raises(RobotctlError, match=cause):
            Address(host)
    certificate, key = tmp_path / "certificate.pem", tmp_path / "key.pem"
    with pytest.raises(RobotctlError, match="Cannot use the certificate"):
        Address(certificate=certificate).tls()
    subject = ["-subj", "/CN=robot", "-addext", "subjectAltName=IP:127.0.0.1"]
    command = [shutil.which("openssl"), "req", "-x509", "-newkey", "ed25519", "-nodes", *subject]
    subprocess.run([*command, "-keyout", key, "-out", certificate], check=True, capture_output=True)
    trusting = ssl.create_default_context(cafile=certificate)
    (response,) = fetch(Address(certificate=certificate, key=key), [(str, {})], trusting)
    assert (response.status, response.url.scheme) == (200, "https")


def test_the_browser_gets_the_token_through_a_private_file(tmp_path, monkeypatch):
    opened = []
    monkeypatch.setenv("DISPLAY", ":0")
    monkeypatch.setattr(guard.webbrowser, "open", opened.append)
    with guard.shown_in_browser("http://127.0.0.1:1/secret/", tmp_path):
        path = Path(urlsplit(opened[0]).path)
        assert "secret" not in opened[0]
        assert "url=http://127.0.0.1:1/secret/" in path.read_text()
        assert path.stat().st_mode & 0o077 == 0
    assert not path.exists()


def test_bad_messages_are_refused_and_move_nothing(console):
    rng, tip = random.Random(0), console.tip
    junk = [None, "x", [], {}, [1], [1, 2, 3], ["1", "2"], [1e999, 0], [True, None], -1, 1e30, [[0] * 2] * 99]
    fields = [("jog", "pixel"), ("jog", "direction"), ("collect", "episodes"), ("grab", "pixel"), ("park", "speed")]
    texts = ["", "{", "[" * 5000, '"go"', '{"type": "fly"}', '{"type": "jog", "pixel": [NaN, 0]}']
    texts += [json.dumps({"type": kind, key: rng.choice(junk[1:])}) for kind, key in rng.choices(fields, k=40)]
    with linked(console) as page:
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
    with linked(console) as page:
        page.answers = False
        until(lambda: page.frames)
        console.assert_stays_still()
        assert page.frames <= tabs.FRAMES_IN_FLIGHT
        for _ in range(20):
            page.send("end_jog")
        until(lambda: page.socket.closed)


def test_a_watcher_cannot_drive(console):
    with linked(console), linked(console) as watcher:
        assert watcher.topics["control"] == "taken"
        for kind, fields in (("jog", {"direction": (0, 1)}), ("park", {}), ("reset", {}), ("sketch", {})):
            watcher.send(kind, **fields)
            watcher.told("only watches")
    assert console.robot.stops == 0


def test_a_silent_link_stops_a_push(tmp_path, calibration, model):
    rig = brisk_rig(travel_speed_m_s=0.005)
    with running(tmp_path, calibration, model, rig, link_timeout_s=2) as console, linked(console) as page:
        page.set_off()
        until(lambda: console.is_moving)
        page.answers = False
        until(lambda: not console.is_moving)
        assert console.robot.wait(0) is robotctl.Outcome.STOPPED


def test_an_order_that_a_stalled_link_held_up_is_dropped(tmp_path, calibration, model):
    with running(tmp_path, calibration, model, link_timeout_s=0.5) as console, linked(console) as page:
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
    with linked(console) as page:
        page.send("sketch", **SKETCH)
        assert planning.acquire(timeout=PATIENCE_S)
        page.send("go", sketch=SKETCH)
        assert planning.acquire(timeout=PATIENCE_S)
        page.send("stop")
        until(lambda: console.robot.stops)
        released.set()
        until(lambda: (page.topics.get("progress") or {}).get("ending") == "stopped")
    np.testing.assert_allclose(console.tip, tip, atol=1e-4)


def test_a_jog_expires_and_a_held_key_does_not_outlast_stop(tmp_path, calibration, model):
    with running(tmp_path, calibration, model, brisk_rig(push_speed_m_s=0.01)) as console, linked(console) as page:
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
    with linked(console) as page:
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
    with linked(console) as page:
        page.send("lower")
        page.told("object under the tool")
    assert console.tip[2] > 0.1


def test_collection_runs_add_episodes(console, monkeypatch):
    collect_on = chores.collect_on
    monkeypatch.setattr(chores, "collect_on", lambda *given, **named: collect_on(*given, **named, actions=1))
    with linked(console) as page:
        for _ in range(2):
            page.send("collect", episodes=1)
            page.told("Collected 1 of 1")
            page.becomes("idle")
    assert robotctl.Dataset(console.folder / "play-sim").info().frames == 4


def test_the_hand_keeps_objects_apart_and_on_the_table():
    rng = np.random.default_rng(0)
    with robotctl.connect(seed=SEED) as robot:
        editor, world = SimEditor(robot.driver), robot.driver.world
        assert not editor.grab(FREE)
        assert editor.grab(DISC)
        start = {body: world.pose(body)[0] for body in world.objects}
        for pixel in [*rng.uniform(-200, 500, (30, 2)), FREE, BLOB]:
            editor.drag(tuple(pixel))
            assert max(robot.rig.workspace.overhang(world.pose(body)[0][:2]) for body in world.objects) < 0
        editor.release()
        shifts = sorted(np.linalg.norm(world.pose(body)[0] - start[body]) for body in world.objects)
        assert shifts[-2] < 1e-3
        assert shifts[-1] > 0.05


def test_the_library_lists_damage_and_reads_nothing_else(tmp_path, dataset):
    library = Library(tmp_path / "out", "sim")
    (tmp_path / "secret.json").write_text("{}")
    goal = robotctl.Goal([(DISC, FREE)])
    assert [library.keep_goal(goal).name for _ in range(2)] == ["goal-1.json", "goal-2.json"]
    shutil.copytree(dataset, library.folder / "mine")
    (library.folder / "pushes").mkdir()
    (library.folder / "pushes/push-1.zip").write_bytes(b"PK")
    contents = library.contents()
    assert "damaged" in contents["pushes"][0]["error"]
    assert contents["datasets"][0]["episodes"] == 6
    assert len(library.replay_episode("mine", 5)["frames"]) == 21
    with pytest.raises(DataError, match="no such episode"):
        library.replay_episode("mine", 6)
    for name in ("../../secret.json", str(tmp_path / "secret.json"), ".lock"):
        with pytest.raises(DataError, match="There is no"):
            library.find("goals", name)


def test_the_command_serves_until_it_is_ended(tmp_path, cli):
    (tmp_path / "rig.toml").write_text('driver = "sim"\n')
    command = [Path(sys.executable).with_name("robotctl"), "teleop", "--robot", "rig.toml", "--json"]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            url = json.loads(process.stdout.readline())["url"]
            direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            assert b"page/main.js" in direct.open(url).read()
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
