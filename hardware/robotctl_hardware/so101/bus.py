"""Feetech's servo bus: reading and writing the same registers of several servos."""

import termios
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from robotctl.errors import ArmFault, RigError
from robotctl.robot.clock import Clock

BAUD = 1_000_000
HEADER, EVERY_SERVO = b"\xff\xff", 0xFE
READ, SYNC_READ, SYNC_WRITE = 0x02, 0x82, 0x83
REPLY_S = 0.025
"""A USB adapter may sit on a reply for 16 ms."""
PATIENCE_S, LEAST_TRIES = 0.5, 3


class Bus:
    def __init__(self, port: str, clock: Clock) -> None:
        try:
            import serial
        except ImportError:
            raise RigError('pyserial is missing; run `pip install ".[so101]"` in robotctl\'s folder.') from None
        self._port, self._clock, self._is_failing = port, clock, False
        with self._guarded():
            self._serial = serial.Serial(port, BAUD, timeout=REPLY_S, write_timeout=PATIENCE_S, exclusive=True)

    def read(self, servos: Mapping[int, str], address: int, count: int) -> list[tuple[int, bytes]]:
        """The error bits and the bytes of each servo, given its id and name. Lost and damaged packets are retried."""
        began_s = self._clock.now()
        replies = self._ask(_packet(EVERY_SERVO, SYNC_READ, address, count, *servos), list(servos), count)
        tries = 0
        while missing := [servo for servo in servos if servo not in replies]:
            # A bus that has already failed gets one try, so that it does not hold up every later call.
            if tries and (self._is_failing or (tries >= LEAST_TRIES and self._clock.now() - began_s > PATIENCE_S)):
                self._is_failing = True
                if not replies:
                    raise ArmFault(f"No servo answers on {self._port}; check the SO-101's power and its first cable.")
                names = ", ".join(f"{servos[servo]} (id {servo})" for servo in missing)
                raise ArmFault(f"The SO-101 has lost {names}; check the cable that leads there, then reset.")
            # In a sync read each servo waits for the one before it, so only a question to each tells who is missing.
            for servo in missing:
                replies |= self._ask(_packet(servo, READ, address, count), [servo], count)
            tries += 1
        self._is_failing = False
        return [replies[servo] for servo in servos]

    def write(self, servos: Sequence[int], address: int, rows: Sequence[bytes]) -> None:
        """Nothing answers this, so only reading tells whether it arrived."""
        body = b"".join(bytes([servo]) + row for servo, row in zip(servos, rows, strict=True))
        with self._guarded():
            self._serial.write(_packet(EVERY_SERVO, SYNC_WRITE, address, len(rows[0]), *body))

    def close(self) -> None:
        self._serial.close()

    def _ask(self, request: bytes, servos: list[int], count: int) -> dict[int, tuple[int, bytes]]:
        with self._guarded():
            self._serial.reset_input_buffer()
            self._serial.write(request)
            heard = self._serial.read(len(servos) * (count + 6))
            heard += self._serial.read(self._serial.in_waiting)  # Noise may have come first.
        replies = {}
        for servo in servos:
            start = heard.rfind(HEADER + bytes([servo, count + 2]))
            reply = heard[start : start + count + 6]
            if start >= 0 and len(reply) == count + 6 and reply == _packet(servo, *reply[4:-1]):
                replies[servo] = reply[4], reply[5:-1]
        return replies

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        try:
            yield
        except (OSError, termios.error, ValueError) as error:
            raise ArmFault(
                f"Cannot use the SO-101's port {self._port} ({error}). Check so101.port and the USB cable, "
                "that no other program has the port, and that you may use it (on Linux, join the group dialout)."
            ) from None


def _packet(servo: int, *content: int) -> bytes:
    body = bytes([servo, len(content) + 1, *content])
    return HEADER + body + bytes([~sum(body) & 0xFF])
