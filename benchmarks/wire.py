"""What the wire adds on loopback to a command and its 640×480 frame, beside pickle over REQ/REP and a bare copy.

Each way talks to a process of its own, whose arm takes no time. They take turns in a random order.
"""

import multiprocessing
import pickle
import random
import socket
import time
from collections.abc import Callable
from multiprocessing.connection import Connection

import numpy as np
import zmq

import robotctl
from robotctl import ArmState, Driver, Move, Robot, WallClock
from robotctl_hardware.wire.door import Door
from robotctl_hardware.wire.protocol import Endpoint
from robotctl_hardware.wire.server import Server

FRAME = np.random.default_rng(0).integers(256, size=(480, 640, 3), dtype=np.uint8)
STAY = Move(0.0, 0.0)
RUNS = {"back to back": (0.001, 1000), "after 60 ms of thought": (0.06, 100)}
"""The pause before each action, and how many actions."""


class InstantArm(Driver):
    def read(self) -> ArmState:
        return ArmState(np.array([0, 0, 0.12]), np.array([1.0, 0, 0, 0]), np.zeros(6))

    def servo(self, tip_table: np.ndarray) -> float:
        return 0.0

    def at_rest(self) -> bool:
        return True

    def capture(self) -> tuple[np.ndarray, float]:
        return FRAME, self.clock.now()

    def hold(self) -> None: ...

    def close(self) -> None: ...


def instant_robot() -> Robot:
    return Robot(InstantArm(robotctl.load_rig(), WallClock()))


def act(robot: Robot) -> np.ndarray:
    robot.send(STAY)
    return robot.observe().frame


def serve_wire(pipe: Connection) -> None:
    server = Server(instant_robot(), Door(Endpoint("127.0.0.1", 0), curve=False))
    pipe.send(server.address)
    server.run()


def serve_pickle(pipe: Connection) -> None:
    robot, replier = instant_robot(), zmq.Context().socket(zmq.REP)
    pipe.send(f"tcp://127.0.0.1:{replier.bind_to_random_port('tcp://127.0.0.1')}")
    while True:
        calls = pickle.loads(replier.recv())
        replier.send(pickle.dumps([getattr(robot, name)(*arguments) for name, *arguments in calls]))


def serve_copy(pipe: Connection) -> None:
    listener = socket.create_server(("127.0.0.1", 0))
    pipe.send(listener.getsockname())
    connection = listener.accept()[0]
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    while connection.recv(1):
        connection.sendall(FRAME.data)


def start(serve: Callable[[Connection], None]) -> str:
    ours, theirs = multiprocessing.Pipe()
    multiprocessing.get_context("spawn").Process(target=serve, args=[theirs], daemon=True).start()
    return ours.recv()


def main() -> None:
    local, remote = instant_robot(), robotctl.connect(start(serve_wire))
    requester, bare = zmq.Context().socket(zmq.REQ), socket.create_connection(start(serve_copy))
    requester.connect(start(serve_pickle))

    def pickled(*requests: list[tuple]) -> np.ndarray:
        for calls in requests:
            requester.send(pickle.dumps(calls))
            results = pickle.loads(requester.recv())
        return results[-1].frame

    def copy() -> np.ndarray:
        bare.send(b".")
        bare.recv_into(frame := np.empty_like(FRAME), FRAME.nbytes, socket.MSG_WAITALL)
        return frame

    ways = {
        "in process": lambda: act(local),
        "robotctl": lambda: act(remote),
        "pickle, the same two calls": lambda: pickled([("send", STAY)], [("observe",)]),
        "pickle, both in one request": lambda: pickled([("send", STAY), ("observe",)]),
        "the frame alone, bare TCP": copy,
    }
    assert all((way() == FRAME).all() for way in ways.values())
    shuffler = random.Random(0)
    for title, (pause_s, count) in RUNS.items():
        times_ms = {name: [] for name in ways}
        for _ in range(count):
            for name, way in shuffler.sample(list(ways.items()), len(ways)):
                time.sleep(pause_s)
                began_s = time.perf_counter()
                way()
                times_ms[name].append(1000 * (time.perf_counter() - began_s))
        own_ms = np.median(times_ms.pop("in process"))
        print(f"Added, {title} ({count} actions; the robot's own {own_ms:.2f} ms is taken off)")
        for name, taken_ms in times_ms.items():
            median_ms, p95_ms = np.percentile(taken_ms, [50, 95]) - own_ms * ("TCP" not in name)
            print(f"  {name:30} median {median_ms:.2f} ms, 95% under {p95_ms:.2f} ms")
    remote.close()


if __name__ == "__main__":
    main()
