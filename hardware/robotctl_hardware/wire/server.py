"""Serves one robot: the lease, expiry and order of commands, and a stop that waits for nothing.

One thread reads requests, and answers at once those that take no time. The others go to lanes of threads. The
watchdog is in neither: the robot's own loop sends no setpoint after the time that the last heartbeat allowed.
"""

import logging
import secrets
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache, partial
from queue import SimpleQueue
from typing import Any

from robotctl.errors import BusyError, RigError, RobotctlError
from robotctl.robot.clock import Clock
from robotctl.robot.rig import RigSource, load_rig
from robotctl.robot.robot import Robot, connect
from robotctl_hardware.wire import protocol
from robotctl_hardware.wire.door import MAX_PEERS, Door
from robotctl_hardware.wire.protocol import LIFETIME_S, MAX_RATE_HZ, Endpoint, Order, Request, describe_error
from robotctl_hardware.wire.service import Answer, Service

LANES = {"orders": 1, "waits": 2, "viewers": 4, "files": 1}
"""How many threads each has. Orders have one, so that they keep their order."""
MAX_WAITING = 32
"""Requests in one lane."""
_LANE_OF = {"wait": "waits", "observe": "waits", "watch": "viewers"}
_MOTIONS = ("move", "travel", "jog")
_HEARTBEATS = (*_MOTIONS, "status", "wait", "observe")

log = logging.getLogger(__name__)


@dataclass
class _Client:
    newest_id: int = 0
    """Of its orders and stops."""
    answered: tuple[int, dict[str, Any]] = (0, {})
    """Its latest order's id and answer, for when that is asked again."""


@dataclass(frozen=True)
class _Job:
    peer: bytes
    request: Request
    payload: list[bytes]
    stops: int


class Server:
    """Takes over an open robot, and closes it when `run` ends."""

    def __init__(self, robot: Robot, door: Door) -> None:
        self._service, self._door = Service(robot), door
        self.address, self.curve, self.unready = str(door.endpoint), door.curve, robot.unready
        self._name = secrets.token_hex(8)
        self._holder: str | None = None
        self._holder_peer = b""
        self._client = lru_cache(MAX_PEERS)(lambda name: _Client())
        self._pending: dict[tuple[str, int], str] = {}
        self._lanes: dict[str, SimpleQueue[_Job | None]] = {lane: SimpleQueue() for lane in LANES}
        self._running = True
        self._closing = threading.Lock()

    def run(self) -> None:
        for lane, count in LANES.items():
            for _ in range(count):
                threading.Thread(target=self._work, args=[self._lanes[lane]], name=lane, daemon=True).start()
        try:
            while self._running:
                if (message := self._door.receive()) is not None:
                    self._take(message[0], message[1:])
        finally:
            self._service.robot.stop()
            with self._closing:
                self._running = False
                self._door.close()
            for lane, count in LANES.items():
                for _ in range(count):
                    self._lanes[lane].put(None)
            self._service.robot.close()

    def shut_down(self) -> None:
        """From any thread."""
        self._soon(partial(setattr, self, "_running", False))

    def _soon(self, call: partial[None]) -> None:
        with self._closing:
            if self._running:
                self._door.soon(call)

    def _take(self, peer: bytes, frames: list[bytes]) -> None:
        try:
            request = protocol.parse(frames)
        except protocol.Malformed as error:
            self._reply(peer, "", protocol.id_of(frames[0]), describe_error(error))
            return
        try:
            answer = self._admit(peer, request, frames[1:])
        except RobotctlError as error:
            answer = describe_error(error)
        if answer is not None:
            self._reply(peer, request.client, request.id, answer)

    def _admit(self, peer: bytes, request: Request, payload: list[bytes]) -> dict[str, Any] | None:
        """Answer a request, or return None if a lane will."""
        if isinstance(request, protocol.Stop):
            return self._stop(request)
        if self._door.is_flooding(peer):
            raise protocol.Throttled(f"More than {MAX_RATE_HZ:,} requests a second; slow down.")
        if request.client == self._holder:
            self._holder_peer = peer
        if (request.client, request.id) in self._pending:
            return None
        if isinstance(request, protocol.Status):
            if self._holder in (None, request.client):
                self._heartbeat(request)
            return {"pending": (request.client, request.awaiting) in self._pending}
        if request.op == "hello":
            return self._service.hello()
        if request.op == "release":
            client = self._client(request.client)
            client.newest_id = max(client.newest_id, request.id)
            if request.client == self._holder:
                self._release()
            return {}
        lane = "orders" if isinstance(request, Order) else _LANE_OF.get(request.op, "files")
        if list(self._pending.values()).count(lane) >= MAX_WAITING:
            raise protocol.Throttled(f"More than {MAX_WAITING} requests are waiting; slow down.")
        if isinstance(request, Order) and (answer := self._admit_order(peer, request)) is not None:
            return answer
        if request.op in ("wait", "observe", "put_calibration"):
            self._check_free(request.client)
        if request.op in _HEARTBEATS:
            self._heartbeat(request)
        self._pending[request.client, request.id] = lane
        self._lanes[lane].put(_Job(peer, request, payload, self._service.robot.stops))
        return None

    def _admit_order(self, peer: bytes, order: Order) -> dict[str, Any] | None:
        client = self._client(order.client)
        if order.id == client.answered[0]:
            return client.answered[1]
        if order.id <= client.newest_id:
            raise protocol.Superseded("A later command or a stop came first; this one was not run.")
        client.newest_id = order.id
        _check_fresh(order)
        if order.op != "reset":
            self._check_free(order.client)
        elif self._holder not in (None, order.client):
            if self._service.robot.fault is None:
                return {}  # There is nothing to clear, and another's work to leave alone.
            self._release()
        if order.op in _MOTIONS and self._holder is None:
            self._holder, self._holder_peer = order.client, peer
            log.info("Client %s has taken control.", order.client)
        return None

    def _stop(self, request: protocol.Stop) -> dict[str, Any]:
        client = self._client(request.client)
        client.newest_id = max(client.newest_id, request.id)
        # The controlling client's next command would undo an onlooker's stop.
        latches = request.latch or self._holder not in (None, request.client)
        cause = "The arm was stopped from another client; when all is clear, run `robotctl reset`."
        self._service.robot.supervisor.stop(cause if latches else None)
        if latches:
            log.warning("Client %s has stopped the arm.", request.client)
        return {}

    def _heartbeat(self, request: Request) -> None:
        robot = self._service.robot
        if request.expires_s is not None and robot.clock.runs_alone:
            now_s = robot.clock.now()
            if _left_s(request.expires_s) <= LIFETIME_S:
                robot.supervisor.allow_until(now_s + _left_s(request.expires_s))

    def _check_free(self, client: str) -> None:
        """The lease lasts as long as its holder's connection, however long the holder thinks."""
        if self._holder in (None, client):
            return
        if self._reply(self._holder_peer, self._holder or "", 0, {}):
            raise BusyError(
                "Another client controls this robot; close that one, or take the robot from it "
                "with `robotctl stop` and `robotctl reset`."
            )
        self._release()

    def _release(self) -> None:
        log.info("Client %s has lost or given up control.", self._holder)
        self._holder = None
        self._service.robot.stop()

    def _work(self, lane: SimpleQueue[_Job | None]) -> None:
        while (job := lane.get()) is not None:
            try:
                if isinstance(job.request, Order):
                    _check_fresh(job.request)  # It may have waited behind another.
                answer = self._service.run(job.request, job.payload, job.stops)
            except RobotctlError as error:
                answer = describe_error(error), None
            except Exception as error:
                log.exception("%s failed.", job.request.op)
                answer = describe_error(RobotctlError(f"The server failed ({error}); see its log.")), None
            self._soon(partial(self._finish, job, answer))

    def _finish(self, job: _Job, answer: Answer) -> None:
        request = job.request
        self._reply(job.peer, request.client, request.id, *answer)
        del self._pending[request.client, request.id]
        if isinstance(request, Order):
            self._client(request.client).answered = request.id, answer[0]

    def _reply(self, peer: bytes, client: str, request_id: int, answer: dict[str, Any], payload: Any = None) -> bool:
        robot = self._service.robot
        header = {
            "v": protocol.VERSION,
            "id": request_id,
            "server": self._name,
            "time_s": time.monotonic(),
            "clock_s": robot.clock.now(),
            "real_time": robot.clock.runs_alone,
            "lease": "free" if self._holder is None else "yours" if self._holder == client else "taken",
            "outcome": robot.supervisor.outcome,
            "fault": robot.fault,
            "resting": robot.resting,
        }
        return self._door.send(peer, protocol.encode(header | answer), payload)


def _left_s(expires_s: float) -> float:
    return expires_s - time.monotonic()


def _check_fresh(order: Order) -> None:
    left_s = _left_s(order.expires_s)
    if not 0 < left_s <= LIFETIME_S:
        how = f"came {-left_s * 1000:,.0f} ms late" if left_s <= 0 else f"expires more than {LIFETIME_S} s from now"
        raise protocol.Expired(f"A command {how}, and was not run; check the link and the load on both computers.")


def open_server(
    robot: RigSource, bind: str = "tcp://127.0.0.1:0", *, curve: bool = False, clock: Clock | None = None
) -> Server:
    """Bind first, so that a second server on the port never touches the arm."""
    if "://" in str(robot if isinstance(robot, str) else getattr(robot, "address", "")):
        raise RigError("That robot is served already; give `serve` a rig file or 'sim', and the address to --bind.")
    rig, door = load_rig(robot), Door(Endpoint.parse(bind), curve)
    try:
        return Server(connect(rig, clock=clock), door)
    except BaseException:
        door.close()
        raise


@contextmanager
def serving(robot: RigSource | Server = "sim") -> Iterator[str]:
    """Serve in a thread, on a free loopback port unless given a server, and yield the address."""
    server = robot if isinstance(robot, Server) else open_server(robot)
    thread = threading.Thread(target=server.run, name="robotctl-server", daemon=True)
    thread.start()
    try:
        yield server.address
    finally:
        server.shut_down()
        thread.join()
