"""The client's sockets: a request and its reply, with heartbeats from the thread that waits for it."""

import itertools
import math
import secrets
import time
from contextlib import suppress
from typing import Any

import zmq
from pydantic import ConfigDict

from robotctl.errors import CommandError, LinkError, RobotctlError, explain
from robotctl.robot.messages import Outcome
from robotctl.robot.rig import Settings
from robotctl_hardware.wire.keys import Keys, public_of
from robotctl_hardware.wire.protocol import ERRORS, LIFETIME_S, MAX_FRAME_BYTES, VERSION, Endpoint, Throttled, encode

BEAT_S = 0.025
TIMEOUT_S = 2.0
"""How long a server may say nothing at all. A request that it is working on may take any time."""
FRESH_S = 0.05
"""How old the server's time may be when it dates a heartbeat. The rest of the lifetime is for the way there."""
RECKONING_S = 0.5
"""For how long the server's time may be reckoned on, to date an order. It is less than a server takes to restart."""
_NOBLOCK, _MORE = int(zmq.NOBLOCK), int(zmq.NOBLOCK | zmq.SNDMORE)


class Reply(Settings):
    """The keys that every reply has. The others are in `model_extra`."""

    model_config = ConfigDict(extra="allow")

    v: int
    id: int
    server: str
    time_s: float
    clock_s: float
    real_time: bool
    lease: str
    outcome: Outcome
    fault: str | None
    resting: bool = False
    pending: bool = False
    error: dict[str, str] | None = None

    def __getitem__(self, key: str) -> Any:
        return (self.model_extra or {})[key]


class Link:
    """Each call has a socket to itself while it lasts, so that no thread waits for another."""

    def __init__(self, address: str) -> None:
        self.endpoint = Endpoint.parse(address)
        self.ids = itertools.count(1)
        self.may_move = False
        """A stop clears this, so that the arm halts even if the stop is lost."""
        self.is_down = self._closed = False
        self._name = secrets.token_hex(8)
        self._idle: list[zmq.Socket[bytes]] = []
        self._for_stops: list[zmq.Socket[bytes]] = []
        self.latest: Reply
        self.heard_s = self.clock_offset_s = -math.inf
        """When `latest` came, and a lower bound of the robot's clock less this computer's."""
        self._find_server()
        try:
            self.hello = self.call("hello")[0]
        except BaseException:
            self.close()
            raise

    def prepare_stop(self) -> None:
        """Shake hands now, so that a stop need not."""
        self._for_stops.append(self._open(self._server_key))

    def refresh(self, older_than_s: float = FRESH_S) -> None:
        if time.monotonic() - self.heard_s > older_than_s:
            self.call("status")

    def call(self, op: str, payload: bytes | None = None, beats: bool = False, **keys: Any) -> tuple[Reply, Any]:
        """Return the reply and its second frame, or raise its error. With `beats`, the wait keeps the arm moving."""
        if self._closed:
            raise CommandError("This robot is closed; connect again.")
        pool = self._for_stops if op == "stop" else self._idle
        try:
            socket = pool.pop()
        except IndexError:
            socket = self._open(self._server_key)
        try:
            reply, frame = self._exchange(socket, {"op": op, **keys}, payload, beats)
        except BaseException:
            socket.close()  # And with it whatever is still queued.
            raise
        pool.append(socket)
        if self._closed:
            self.close()
        if reply.error is not None:
            raise ERRORS.get(reply.error.get("kind", ""), RobotctlError)(reply.error.get("message"))
        return reply, frame

    @property
    def expires_s(self) -> float:
        """For an order. It is reckoned slow, so that it is never more than a lifetime ahead on the server's clock."""
        time_s = self.latest.time_s  # Read first, and set last: another thread's reply can only make this earlier.
        return time_s + 0.99 * min(time.monotonic() - self.heard_s, RECKONING_S) + LIFETIME_S

    @property
    def heartbeat_s(self) -> float | None:
        """Dated from a time that the server gave, so the clocks need not agree and a one-way link counts as lost.

        An arm that has been stopped may come to rest, but one that has missed its stop may not go on.
        """
        latest = self.latest
        return latest.time_s + LIFETIME_S if self.may_move or latest.outcome is not Outcome.MOVING else None

    def close(self) -> None:
        self._closed = True
        for pool in (self._idle, self._for_stops):
            with suppress(IndexError):
                while True:
                    pool.pop().close()

    def _exchange(
        self, socket: zmq.Socket[bytes], request: dict[str, Any], payload: bytes | None, beats: bool
    ) -> tuple[Reply, Any]:
        request_id = asked_at_id = request.setdefault("id", next(self.ids))
        self._send(socket, request, payload)
        # Silence is counted in beats and not in seconds, so that a pause of this process is not held against the link.
        silent_beats, server = 0, None
        while silent_beats * BEAT_S < TIMEOUT_S:
            try:
                reply, frame = self._receive(socket, request_id)
            except zmq.Again:
                silent_beats += 1
                beat = {"op": "status", "id": next(self.ids), "awaiting": request_id}
                if beats:
                    beat["expires_s"] = self.heartbeat_s
                self._send(socket, request if request["op"] == "stop" else beat)
                continue
            if reply.id < request_id:
                continue
            if reply.server != (server := server or reply.server):
                raise LinkError(f"The server at {self.endpoint} was restarted; try again.")
            is_throttled = reply.error is not None and ERRORS.get(reply.error.get("kind", "")) is Throttled
            if reply.id == request_id and not is_throttled:
                return reply, frame
            if reply.id > asked_at_id and not (reply.pending or is_throttled):
                # The request or its reply was lost. It keeps its id and its expiry, so it cannot run twice.
                self._send(socket, request, payload)
                asked_at_id = next(self.ids)
            if reply.pending:
                silent_beats = 0
        self.is_down = True
        raise LinkError(
            f"The server at {self.endpoint} does not answer; check it and the network. The arm stops by itself."
        )

    def _send(self, socket: zmq.Socket[bytes], request: dict[str, Any], payload: bytes | None = None) -> None:
        with suppress(zmq.Again):
            socket.send(encode({"v": VERSION, "client": self._name, **request}), _MORE if payload else _NOBLOCK)
            if payload:
                socket.send(payload, _NOBLOCK)

    def _receive(self, socket: zmq.Socket[bytes], oldest_id: int) -> tuple[Reply, Any]:
        frames = [socket.recv(copy=False)]
        while frames[-1].more:
            frames.append(socket.recv(copy=False))
        try:
            reply = Reply.model_validate_json(frames[0].bytes)
            if reply.v != VERSION:
                raise ValueError(f"it speaks version {reply.v}, and this client {VERSION}")
        except ValueError as error:
            raise RobotctlError(f"Cannot read the server at {self.endpoint} ({explain(error)}); upgrade it.") from None
        if reply.id >= oldest_id:
            self.heard_s, self.is_down, self.latest = time.monotonic(), False, reply
            offset_s = reply.clock_s - self.heard_s
            if not self.clock_offset_s - TIMEOUT_S < offset_s < self.clock_offset_s:
                self.clock_offset_s = offset_s
        return reply, frames[1].buffer if len(frames) > 1 else None

    def _open(self, server_key: bytes | None) -> zmq.Socket[bytes]:
        socket: zmq.Socket[bytes] = zmq.Context.instance().socket(zmq.DEALER)
        socket.linger, socket.maxmsgsize, socket.rcvtimeo = 0, MAX_FRAME_BYTES, round(BEAT_S * 1000)
        socket.ipv6 = self.endpoint.is_ipv6
        if server_key is not None and self._secret is not None:
            socket.curve_secretkey, socket.curve_publickey = self._secret, public_of(self._secret)
            socket.curve_serverkey = server_key
        try:
            socket.connect(str(self.endpoint))
        except zmq.ZMQError:
            socket.close()
            raise RobotctlError(f"Cannot use the address {self.endpoint}; write it as tcp://HOST:PORT.") from None
        return socket

    def _find_server(self) -> None:
        """A server with no key on file may be this computer's own: in the clear on loopback, or with the same key."""
        keys, self._secret, trusted, key_trouble = Keys(), None, None, None
        try:
            self._secret, trusted = keys.secret(), keys.servers().get(str(self.endpoint))
        except (RobotctlError, OSError) as error:
            key_trouble = error  # It must not keep a stop from a server that needs no keys.
        candidates: list[bytes | None] = [None] if self.endpoint.is_loopback and trusted is None else []
        candidates += [trusted or public_of(self._secret)] if self._secret else []
        sockets, poller = {self._open(key): key for key in candidates}, zmq.Poller()
        try:
            for _ in range(10 if sockets else 0):
                for socket in sockets:
                    poller.register(socket, zmq.POLLIN)
                    self._send(socket, {"op": "status", "id": next(self.ids)})
                for socket, _ in poller.poll(round(TIMEOUT_S * 100)):
                    self._server_key = sockets.pop(socket)
                    self._idle.append(socket)
                    return
        finally:
            for socket in sockets:
                socket.close()
        if key_trouble is not None:
            raise key_trouble
        remedy = "check that `robotctl serve` runs there"
        if trusted and self._secret:
            remedy += ", that it allows this computer's key, and that its own key is the one in `robotctl keys`"
        elif not self.endpoint.is_loopback:
            remedy += f", and run `robotctl keys trust {self.endpoint} KEY` with the key that it printed"
        raise LinkError(f"No answer from {self.endpoint}; {remedy}.")
