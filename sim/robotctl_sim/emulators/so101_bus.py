"""A chain of servos behind a pseudo-terminal, which stands in for the USB adapter."""

import os
import random
import select
import threading
import tty
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, suppress
from pathlib import Path

from robotctl_sim.emulators.so101_servo import ID, STATUS, Servo

PING, READ, WRITE, SYNC_READ, SYNC_WRITE = 1, 2, 3, 0x82, 0x83
BROADCAST = 0xFE
GAP_S = 0.02
"""A packet that pauses for this long is dropped."""


class ServoBus:
    """`link` leads to the terminal, as a name in /dev/serial/by-id does. Each packet is handled inside `turn()`."""

    def __init__(self, servos: list[Servo], link: Path, turn: Callable[[], AbstractContextManager[object]]) -> None:
        self._servos, self._link, self._turn = servos, link, turn
        self._random, self._heard = random.Random(0), bytearray()
        self._thread: threading.Thread | None = None
        self.mend()

    def mend(self) -> None:
        """End every fault of the bus, and plug it in."""
        self.to_lose, self.delay_s, self.noise = 0.0, 0.0, 0.0
        self.deaf: list[Servo] = []
        if self._thread is None:
            (self._master, self._slave), self._bell = os.openpty(), os.pipe()
            tty.setraw(self._slave)
            os.set_blocking(self._master, False)
            self._link.unlink(missing_ok=True)
            self._link.symlink_to(os.ttyname(self._slave))
            self._thread = threading.Thread(target=self._serve, name="servo-bus", daemon=True)
            self._thread.start()

    def unplug(self) -> None:
        if self._thread is not None:
            os.write(self._bell[1], b"!")
            self._thread.join()
            self._thread = None
            self._link.unlink(missing_ok=True)
            for descriptor in (self._master, self._slave, *self._bell):
                os.close(descriptor)

    def hear(self, data: bytes) -> bytes:
        """Take bytes from the wire, and return the servos' replies."""
        self._heard += data
        replies = b""
        for packet in _take_packets(self._heard):
            if self.to_lose > 0:
                self.to_lose -= 1
            elif self._random.random() >= self.noise:
                with self._turn():
                    replies += b"".join(map(self._garble, self._obey(packet[0], packet[2], packet[3:])))
        return replies

    def _serve(self) -> None:
        while True:
            ready = select.select([self._master, self._bell[0]], [], [], GAP_S if self._heard else None)[0]
            if not ready:
                self._heard.clear()
            elif select.select([self._bell[0]], [], [], self.delay_s)[0]:
                return
            else:
                with suppress(BlockingIOError):  # Nobody is reading.
                    os.write(self._master, self.hear(os.read(self._master, 4096)))

    def _garble(self, reply: bytearray) -> bytearray:
        if self._random.random() < self.noise:
            reply[self._random.randrange(len(reply))] ^= 1 << self._random.randrange(8)
        return reply

    def _obey(self, number: int, instruction: int, given: bytes) -> Iterator[bytearray]:
        servos = {servo.memory[ID]: servo for servo in self._servos if servo not in self.deaf}
        if instruction == SYNC_READ and len(given) > 2:
            for asked in given[2:]:
                if asked not in servos:  # The rest wait for its turn to pass.
                    return
                yield _reply(servos[asked], servos[asked].read(*given[:2]))
        elif instruction == SYNC_WRITE and len(given) > 2:
            for at in range(2, len(given) - given[1], given[1] + 1):
                if given[at] in servos:
                    servos[given[at]].write(given[0], given[at + 1 : at + 1 + given[1]])
        elif instruction == WRITE and given and number == BROADCAST:
            for servo in servos.values():
                servo.write(given[0], given[1:])
        elif number in servos:
            if instruction == WRITE and given:
                servos[number].write(given[0], given[1:])
            if instruction in (PING, WRITE):
                yield _reply(servos[number], b"")
            elif instruction == READ and len(given) == 2:
                yield _reply(servos[number], servos[number].read(*given))


def _take_packets(heard: bytearray) -> Iterator[bytes]:
    """Remove the whole packets, and give each from its id to its last parameter."""
    while len(heard) >= 4:
        size = heard[3] + 4
        if heard[:2] == b"\xff\xff" and heard[2] != 0xFF and size >= 6:
            if len(heard) < size:
                return
            if sum(heard[2:size]) % 256 == 255:
                yield bytes(heard[2 : size - 1])
                del heard[:size]
                continue
        del heard[0]


def _reply(servo: Servo, data: bytes) -> bytearray:
    reply = bytearray([255, 255, servo.memory[ID], len(data[:253]) + 2, servo.memory[STATUS], *data[:253]])
    reply.append(255 - sum(reply[2:]) % 256)
    return reply
