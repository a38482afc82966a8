"""The server's socket: who gets in, how much they may send, and replies from any thread."""

import logging
import os
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from typing import Any

import zmq

from robotctl.errors import RobotctlError
from robotctl_hardware.wire.keys import Keys, public_of
from robotctl_hardware.wire.protocol import MAX_FRAME_BYTES, MAX_RATE_HZ, Endpoint

MAX_PEERS = 1024
"""How many connections and clients are remembered."""
SIGNAL_PERIOD_MS = 250
"""A signal that lands just before a wait does not interrupt it, so no wait is longer than this."""
_OPTIONS = {
    zmq.LINGER: 0,
    zmq.ROUTER_MANDATORY: 1,
    zmq.MAXMSGSIZE: MAX_FRAME_BYTES,
    zmq.RCVHWM: 16,
    zmq.SNDHWM: 64,
    # A peer whose cable is pulled says no goodbye, and must not keep the lease.
    zmq.TCP_KEEPALIVE: 1,
    zmq.TCP_KEEPALIVE_IDLE: 2,
    zmq.TCP_KEEPALIVE_INTVL: 1,
    zmq.TCP_KEEPALIVE_CNT: 3,
    zmq.TCP_MAXRT: 5000,
}

log = logging.getLogger(__name__)


class Door:
    """Only `soon` may be called from another thread than the one in `receive`."""

    def __init__(self, endpoint: Endpoint, curve: bool) -> None:
        self.curve = curve or not endpoint.is_loopback
        self._keys = Keys()
        secret = self._keys.secret() if self.curve else None
        if self.curve and (secret is None or not self._keys.clients()):
            raise RobotctlError(
                f"Serving at {endpoint} needs keys. Run `robotctl keys` on the client, and here "
                "`robotctl keys allow KEY NAME` with the key that it prints."
            )
        self._own_key = secret and public_of(secret)
        self._context = zmq.Context()
        # Without this handler CURVE admits anyone who knows the server's public key.
        self._zap = self._context.socket(zmq.REP)
        self._zap.bind("inproc://zeromq.zap.01")
        self._socket = self._context.socket(zmq.ROUTER)
        for option, value in _OPTIONS.items():
            self._socket.set(option, value)
        # A domain also shuts out ZeroMQ's oldest framing, which a web page could imitate with a POST to loopback.
        self._socket.zap_domain, self._socket.ipv6 = b"robotctl", endpoint.is_ipv6
        if secret is not None:
            self._socket.curve_secretkey, self._socket.curve_server = secret, True
        try:
            self._socket.bind(str(endpoint))
        except zmq.ZMQError as error:
            self._context.destroy(linger=0)
            cause = error.strerror.partition(" (")[0]
            raise RobotctlError(
                f"Cannot serve at {endpoint}: {cause}. Give --bind an IP address of this computer and a free port."
            ) from None
        self.endpoint = Endpoint.parse(self._socket.get_string(zmq.LAST_ENDPOINT))
        self._calls: deque[Callable[[], None]] = deque()
        self._bell, self._clapper = os.pipe()
        self._poller = zmq.Poller()
        for source in (self._socket, self._zap, self._bell):
            self._poller.register(source, zmq.POLLIN)
        self._allowance = lru_cache(MAX_PEERS)(lambda peer: _Allowance())

    def receive(self) -> list[bytes] | None:
        """Wait for a message, and return its sender and frames. None if none came. Anything else is done meanwhile."""
        ready = dict(self._poller.poll(SIGNAL_PERIOD_MS))
        if self._bell in ready:
            for _ in os.read(self._bell, 256):
                self._calls.popleft()()
        if self._zap in ready:
            self._authenticate()
        return self._socket.recv_multipart() if self._socket in ready else None

    def soon(self, call: Callable[[], None]) -> None:
        """Have the receiving thread make this call."""
        self._calls.append(call)
        os.write(self._clapper, b".")

    def send(self, peer: bytes, header: bytes, payload: Any = None) -> bool:
        """Never blocks: a peer that does not read loses replies. Return whether it is still connected."""
        try:
            self._socket.send(peer, _MORE)
        except zmq.ZMQError as error:
            return error.errno != zmq.EHOSTUNREACH
        self._socket.send(header, _LAST if payload is None else _MORE)
        if payload is not None:
            self._socket.send(payload, _LAST, copy=False)
        return True

    def is_flooding(self, peer: bytes) -> bool:
        return not self._allowance(peer).spend()

    def close(self) -> None:
        self._context.destroy(linger=0)
        os.close(self._bell)
        os.close(self._clapper)

    def _authenticate(self) -> None:
        """ZeroMQ RFC 27. The list is read each time, so that changing it needs no restart."""
        version, sequence, _, address, _, _, *credentials = self._zap.recv_multipart()
        admitted = not self.curve or credentials == [self._own_key]
        if not admitted:
            try:
                admitted = credentials[0] in self._keys.clients().values()
            except (RobotctlError, OSError) as error:
                log.error("%s", error)
            if not admitted:
                log.warning("Refused %s, whose key is %s.", address.decode(), credentials[0].hex())
        with suppress(zmq.ZMQError):
            self._zap.send_multipart([version, sequence, b"200" if admitted else b"400", b"", b"", b""])


_LAST = int(zmq.NOBLOCK)
_MORE = int(zmq.NOBLOCK | zmq.SNDMORE)


class _Allowance:
    """A token bucket that holds one second's worth."""

    def __init__(self) -> None:
        self._left, self._at_s = float(MAX_RATE_HZ), time.monotonic()

    def spend(self) -> bool:
        now_s = time.monotonic()
        self._left, self._at_s = min(self._left + (now_s - self._at_s) * MAX_RATE_HZ, MAX_RATE_HZ), now_s
        if self._left < 1:
            return False
        self._left -= 1
        return True
