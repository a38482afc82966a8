"""The server's promises, tried with a bare ZeroMQ socket and with our client, on an ideal arm in real time."""

import itertools
import json
import math
import os
import pickle
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import numpy as np
import pytest
import zmq
from numpy.testing import assert_allclose, assert_array_equal
from point_arm import until
from relay import DOWN, UP, Relay
from served_arm import served

import robotctl
from robotctl import ArmFault, CameraError, Dataset, LinkError, Outcome, RobotctlError, WallClock
from robotctl.errors import BusyError, CalibrationError, RigError
from robotctl_hardware.wire import door, link
from robotctl_hardware.wire.protocol import MAX_FRAME_BYTES
from robotctl_hardware.wire.server import serving


@pytest.fixture(autouse=True)
def keys(tmp_path, monkeypatch):
    monkeypatch.setenv("ROBOTCTL_KEYS", str(tmp_path / "keys"))


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(link, "TIMEOUT_S", 0.5)


@pytest.fixture
def arm():
    with served() as opened:
        yield opened


@pytest.fixture
def robot(arm):
    with robotctl.connect(arm.address) as opened:
        yield opened


class Bare:
    """A client written from docs/protocol.md."""

    def __init__(self, address, name="bare"):
        self.socket, self.name, self.ids = zmq.Context.instance().socket(zmq.DEALER), name, itertools.count(1)
        self.socket.linger, self.socket.rcvtimeo = 0, 30_000
        self.socket.connect(address)

    def exchange(self, *frames):
        self.socket.send_multipart(frames)
        header, *self.payload = self.socket.recv_multipart()
        return json.loads(header)

    def header(self, op, **keys):
        return {"v": 1, "id": next(self.ids), "client": self.name, "op": op, **keys}

    def ask(self, op, **keys):
        return self.exchange(json.dumps(self.header(op, **keys)).encode())

    def order(self, op, **keys):
        self.expires_s = self.ask("status")["time_s"] + 0.2
        return self.ask(op, expires_s=self.expires_s, **keys)

    def finish(self):
        while self.ask("status", expires_s=self.ask("status")["time_s"] + 0.2)["outcome"] == "moving":
            time.sleep(0.01)


@pytest.fixture
def bare(arm):
    client = Bare(arm.address)
    with client.socket:
        yield client


def kind(reply):
    return reply.get("error", {}).get("kind")


def test_a_repeated_command_moves_the_arm_once(arm, bare):
    first = bare.order("move", id=1000, dx_m=0.005, dy_m=0.0)
    bare.finish()
    assert bare.order("move", id=1000, dx_m=0.005, dy_m=0.0)["sent"] == first["sent"] == {"dx_m": 0.005, "dy_m": 0}
    assert kind(bare.order("move", id=999, dx_m=0.005, dy_m=0.0)) == "superseded"
    bare.finish()
    assert_allclose(arm.path[-1], [0.005, 0, 0.12])


def test_late_commands_and_those_that_a_stop_overtook_never_run(arm, bare):
    now_s = bare.ask("status")["time_s"]
    for expires_s in (now_s, now_s + 3600):
        assert kind(bare.ask("move", dx_m=0.01, dy_m=0.0, expires_s=expires_s)) == "expired"
    bare.ask("stop", id=1001)
    assert kind(bare.order("move", id=1000, dx_m=0.01, dy_m=0.0)) == "superseded"
    assert (bare.ask("status")["outcome"], len(arm.path)) == ("done", 1)


def test_a_command_queued_for_an_absent_server_does_not_run_when_it_comes():
    with served() as old:
        client = Bare(old.address)
        expires_s = client.ask("status")["time_s"] + 0.2
    with client.socket:
        time.sleep(0.25)
        client.socket.send_json(client.header("move", dx_m=0.01, dy_m=0.0, expires_s=expires_s))
        with served(old.address) as new:
            assert (kind(client.socket.recv_json()), len(new.path)) == ("expired", 1)


def test_the_envelope_holds_against_a_client_that_has_none(arm, bare):
    reply = bare.order("move", dx_m=900.0, dy_m=0.0)
    assert (reply["sent"], reply["clamped"]) == ({"dx_m": pytest.approx(0.025), "dy_m": 0}, True)
    assert bare.order("travel", x_m=5.0, y_m=-5.0, lower=True)["sent"] == {"x_m": 0.2, "y_m": -0.2, "lower": True}


def test_only_the_holders_dated_heartbeats_keep_the_arm_moving(arm, bare):
    other = Bare(arm.address, "other")
    bare.order("travel", x_m=0.2, y_m=0.2, lower=False)
    with other.socket:
        while (reply := bare.ask("status"))["outcome"] == "moving":
            bare.ask("watch", expires_s=reply["time_s"] + 0.2)
            bare.ask("status", expires_s=reply["time_s"] + 3600)
            other.ask("status", expires_s=reply["time_s"] + 0.2)
            time.sleep(0.01)
    assert reply["outcome"] == "stopped"
    assert sum(time_s > bare.expires_s for time_s in arm.times_s) <= 1  # One may have been on its way.


def test_a_hung_control_loop_is_lost_though_its_process_lives_and_watches(arm, robot):
    robot.travel(0.2, 0.2)
    until(lambda: robot.watch().outcome is Outcome.STOPPED)
    with pytest.raises(LinkError, match="fell silent"):
        robot.move(0.01, 0)
    assert robot.fault is None
    robot.move(0.005, 0)
    assert robot.wait() is Outcome.DONE


def test_thinking_is_no_fault_and_keeps_the_lease_while_others_watch_and_stop(arm, robot):
    robot.move(0.002, 0)
    robot.observe()
    time.sleep(0.3)
    with robotctl.connect(arm.address) as viewer:
        for call in (lambda: viewer.move(0.01, 0), viewer.observe):
            with pytest.raises(BusyError, match="Another client"):
                call()
        assert_array_equal(viewer.watch().frame, arm.frame)
        robot.travel(0.2, 0.2)
        viewer.reset()
        assert robot.wait(0.03) is Outcome.MOVING
        viewer.stop()
        for call in (robot.wait, lambda: robot.move(0.01, 0)):
            with pytest.raises(ArmFault, match="another client"):
                call()
        viewer.reset()
        viewer.move(0.002, 0)
        assert viewer.wait() is Outcome.DONE
    robot.move(0.002, 0)


def test_the_lease_of_a_client_that_has_vanished_is_free(arm, robot, bare):
    bare.order("travel", x_m=0.2, y_m=0.2, lower=False)
    bare.socket.close()

    def has_moved():
        try:
            return robot.move(0.002, 0)
        except BusyError:
            return False

    until(has_moved)
    assert robot.wait() is Outcome.DONE


def test_stop_passes_a_waiting_thread_and_a_hung_camera(arm, robot):
    arm.camera_works.clear()
    outcomes = []
    robot.travel(0.2, 0.2)
    threads = [threading.Thread(target=call) for call in (robot.watch, lambda: outcomes.append(robot.wait()))]
    for thread in threads:
        thread.start()
    until(lambda: len(arm.path) > 5)
    robot.stop()
    threads[1].join()
    assert (outcomes, robot.fault, threads[0].is_alive()) == ([Outcome.STOPPED], None, True)
    arm.camera_works.set()
    threads[0].join()


@pytest.mark.parametrize("trouble", [ArmFault("Blocked."), CameraError("Frozen.")])
def test_errors_keep_their_kind_and_only_a_fault_latches(arm, robot, trouble):
    robot.travel(0.2, 0.2)
    arm.trouble = trouble
    with pytest.raises(type(trouble), match=str(trouble)):
        robot.observe()
    arm.trouble = None
    assert robot.fault == ("Blocked." if isinstance(trouble, ArmFault) else None)
    robot.reset()
    assert robot.observe().outcome is Outcome.STOPPED


def test_server_death_gives_a_timeout_and_the_next_call_works(impatient):
    with ExitStack() as stack:
        with served() as old:
            robot = stack.enter_context(robotctl.connect(old.address))
            robot.travel(0.2, 0.2)
        assert (old.closed, old.holds > 0) == (True, True)
        with pytest.raises(LinkError, match="does not answer"):
            robot.observe()
        with served(old.address) as new:
            robot.move(0.002, 0)
            assert_allclose(robot.observe().arm.tip_table, [0.002, 0, 0.12])
            robot.close()
    assert len(new.path) > 1


@pytest.mark.parametrize(("direction", "only"), [(UP, b'"move"'), (DOWN, b'"sent"'), (DOWN, b'"image"')])
def test_a_lost_message_is_asked_again_and_moves_the_arm_once(arm, direction, only):
    with Relay(arm.address) as relay, robotctl.connect(relay.address) as robot:
        relay.only, relay.to_lose[direction] = only, 1
        robot.move(0.005, 0)
        assert_allclose(robot.observe().arm.tip_table, [0.005, 0, 0.12])
        assert relay.to_lose[direction] == 0


def test_the_arm_stops_even_if_every_stop_is_lost(arm, impatient):
    with Relay(arm.address) as relay, robotctl.connect(relay.address) as robot:
        relay.only, relay.to_lose[UP] = b'"stop"', math.inf
        robot.travel(0.2, 0.2)
        with ThreadPoolExecutor() as pool:
            stopping = pool.submit(robot.stop)
            with pytest.raises(LinkError, match="fell silent"):
                robot.wait()
        assert isinstance(stopping.exception(), LinkError)


def test_a_flood_is_throttled_but_can_still_stop(bare, monkeypatch):
    monkeypatch.setattr(door, "MAX_RATE_HZ", 2)
    assert "throttled" in [kind(bare.ask("status")) for _ in range(20)]
    assert kind(bare.ask("stop")) is None


def test_an_oversized_frame_is_not_read(arm, bare):
    monitor = bare.socket.get_monitor_socket(zmq.EVENT_DISCONNECTED)
    with monitor:
        bare.socket.send_multipart([json.dumps(bare.header("put_calibration")).encode(), bytes(MAX_FRAME_BYTES + 1)])
        assert monitor.poll(30_000)
        bare.socket.disable_monitor()
    assert kind(bare.ask("hello")) is None


class Unpickled:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


def malformed(rng, header, trap):
    """A command that would move the arm, spoiled in one way."""
    text, key = json.dumps(header).encode(), rng.choice(list(header))
    wrong = [None, [], {}, [header[key]], {"a": 1}, "", "x" * 100, "\0", math.nan, math.inf, -math.inf]
    wrong += {"v": [0, 2, True, "1", 1.5], "id": [0, -1, 2**70, 1.5, True, "7"], "client": [7, "é"]}.get(key, [])
    wrong += [0, 1, "true"] if key == "lower" else [True, "0.01"] * key.endswith(("_m", "_s"))
    at = rng.randrange(len(text))
    return rng.choice(
        [
            *[[json.dumps(header | {key: rng.choice(wrong)}).encode()]] * 6,
            [json.dumps({k: v for k, v in header.items() if k != key}).encode()],
            [json.dumps(header | {rng.choice(["speed", "__class__", key.upper()]): 1}).encode()],
            [json.dumps(rng.choice([*wrong, [header], list(header), text.decode()])).encode()],
            [text[:at]],
            [text[:at] + rng.choice([b"\xff", b"\0", b'"']) + text[at:]],
            [text + rng.choice([text, b" " * 4096, b"]"])],
            [text.replace(b'"id": ', b'"id": ' + b"9" * rng.randrange(20, 3000))],
            [text.decode().encode("utf-16")],
            [rng.choice([b"[", b'{"a":']) * rng.randrange(1, 3000)],
            [rng.randbytes(at)],
            [b"", text],
            [text, *[b"x"] * rng.randrange(1, 5)],
            [trap],
        ]
    )


def test_ten_thousand_malformed_messages_get_an_error_and_move_nothing(arm, bare, tmp_path):
    rng, trap, now_s = random.Random(0), pickle.dumps(Unpickled(tmp_path / "unpickled")), 0.0
    commands = [
        ("move", {"dx_m": 0.01, "dy_m": 0.0}),
        ("travel", {"x_m": 0.1, "y_m": 0.0, "lower": True}),
        ("jog", {"dx_m": 0.0, "dy_m": 0.0, "dz_m": -0.01}),
    ]
    for _ in range(10_000):
        op, keys = rng.choice(commands)
        frames = malformed(rng, bare.header(op, expires_s=now_s + 0.2, **keys), trap)
        reply = bare.exchange(*frames)
        assert kind(reply) == "malformed", frames
        now_s = reply["time_s"]
    assert kind(bare.exchange(json.dumps(bare.header("put_calibration")).encode(), trap)) == "calibration"
    assert (len(arm.path), arm.holds, (tmp_path / "unpickled").exists()) == (1, 0, False)
    for op, keys in commands:
        assert bare.order(op, **keys)["sent"] == pytest.approx(keys)


def test_another_version_is_named(bare):
    assert "speaks version 1, not 2" in bare.ask("hello", v=2)["error"]["message"]


def test_viewers_get_a_stream_of_new_frames(arm, bare):
    first = bare.ask("watch")
    assert bare.payload == [arm.frame.tobytes()]
    second = bare.ask("watch", after_s=first["frame_time_s"], jpeg=True)
    assert second["frame_time_s"] > first["frame_time_s"]
    assert bare.payload[0].startswith(b"\xff\xd8")


@pytest.mark.parametrize("address", ["tcp://", "tcp://127.0.0.1:x", "tcp://127.0.0.1:99999", "udp://127.0.0.1:1"])
def test_a_bad_address_is_refused(address):
    with pytest.raises(RigError, match="tcp://HOST:PORT"):
        robotctl.load_rig(address)


def test_a_real_arms_calibration_and_gate_live_with_its_server(lab_rig, calibration):
    lab_rig.with_suffix(".bringup.json").unlink()
    with serving(lab_rig) as address:
        rig = robotctl.load_rig(address)
        with pytest.raises(CalibrationError, match=f"calibrate --robot {address}"):
            robotctl.calibration_for(rig)
        robotctl.save_calibration(rig, calibration)
        assert robotctl.calibration_for(address) == robotctl.calibration_for(lab_rig) == calibration
        with pytest.raises(RobotctlError, match="not been brought up"):
            robotctl.calibrate(address)


def test_a_served_simulator_collects_the_same_episodes_under_a_viewers_eyes(dataset, calibration, tmp_path):
    done, seen_s = threading.Event(), set()

    def view():
        while not done.wait(0.01):
            seen_s.add(viewer.watch().frame_time_s)

    with serving("sim") as address, robotctl.connect(address, scene=None) as viewer:
        robotctl.save_calibration(viewer.rig, calibration)
        (thread := threading.Thread(target=view)).start()
        robotctl.collect_episodes(tmp_path / "data", 1, address, actions=20)
        done.set()
        thread.join()
        with robotctl.connect(address, clock=WallClock()) as live:
            assert live.clock.runs_alone
    there, here = (next(iter(Dataset(folder))) for folder in (tmp_path / "data", dataset))
    assert (there.commands, len(seen_s) > 1) == (here.commands, True)
    assert_array_equal(*(np.stack([seen.frame for seen in episode.observations]) for episode in (there, here)))
