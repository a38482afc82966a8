"""A TCP relay between a ZeroMQ client and its server that can cut, silence, delay and lose what passes."""

import socket
import socketserver
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from queue import SimpleQueue
from typing import BinaryIO

UP, DOWN = "requests", "replies"
GREETING_BYTES = 64
MORE, LONG, COMMAND = 1, 2, 4


class Relay(socketserver.ThreadingTCPServer):
    """It knows ZMTP 3 framing, without CURVE, so that it loses whole messages."""

    daemon_threads = True

    def __init__(self, address: str) -> None:
        super().__init__(("127.0.0.1", 0), self._serve)
        self.address = f"tcp://127.0.0.1:{self.server_address[1]}"
        self._port = int(address.rpartition(":")[2])
        self._sockets: list[socket.socket] = []
        self.heal()
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def heal(self) -> None:
        self.is_cut, self.delay_s = False, 0.0
        self.to_lose = {UP: 0.0, DOWN: 0.0}
        """How many messages vanish next, in each direction."""
        self.only = b""
        """Lose only messages that hold this."""

    def cut(self) -> None:
        self.is_cut = True
        while self._sockets:
            _hang_up(self._sockets.pop())

    def server_close(self) -> None:
        self.shutdown()
        self.cut()
        super().server_close()

    def _serve(self, client: socket.socket, *_: object) -> None:
        if self.is_cut:
            return
        with suppress(OSError), socket.create_connection(("127.0.0.1", self._port)) as server:
            self._sockets += [client, server]
            back = threading.Thread(target=self._carry, args=[server, client, DOWN], daemon=True)
            back.start()
            self._carry(client, server, UP)
            back.join()

    def _carry(self, source: socket.socket, sink: socket.socket, direction: str) -> None:
        under_way: SimpleQueue[tuple[float, bytes] | None] = SimpleQueue()
        delivery = threading.Thread(target=_deliver, args=[under_way, sink], daemon=True)
        delivery.start()
        with suppress(OSError), source.makefile("rb") as stream:
            for is_message, data in _pieces(stream):
                if is_message and self.to_lose[direction] > 0 and self.only in data:
                    self.to_lose[direction] -= 1
                else:
                    under_way.put((time.monotonic() + self.delay_s, data))
        under_way.put(None)
        delivery.join()


def _pieces(stream: BinaryIO) -> Iterator[tuple[bool, bytes]]:
    left = GREETING_BYTES
    while left and (data := stream.read1(left)):
        left -= len(data)
        yield False, data
    data = b""
    while flags := stream.read(1):
        size = stream.read(8 if flags[0] & LONG else 1)
        data += flags + size + stream.read(int.from_bytes(size))
        if not flags[0] & MORE:
            yield not flags[0] & COMMAND, data
            data = b""


def _deliver(under_way: SimpleQueue, sink: socket.socket) -> None:
    with suppress(OSError):
        sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while (item := under_way.get()) is not None:
            time.sleep(max(item[0] - time.monotonic(), 0))
            sink.sendall(item[1])
    _hang_up(sink)


def _hang_up(connection: socket.socket) -> None:
    with suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)
