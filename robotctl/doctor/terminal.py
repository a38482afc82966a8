"""Talking with the person beside the arm. Nothing typed ahead of a question counts as its answer."""

import os
import re
import select
import sys
import termios
import tty
from collections.abc import Iterator
from contextlib import contextmanager

from robotctl.doctor.findings import wrap
from robotctl.errors import RobotctlError

KEY = re.compile(r"\x1b[\[O][0-9;]*[A-Za-z~]|.", re.DOTALL)
NAMES = {"\n": "enter", "\r": "enter", " ": "space", "\x1b[5~": "u", "\x1b[6~": "d", "\x04": "q"} | {
    start + letter: name
    for start in ("\x1b[", "\x1bO")
    for letter, name in zip("ABCD", ("up", "down", "right", "left"), strict=True)
}


class Terminal:
    """Reads standard input and writes to standard error, which leaves standard output for results."""

    def __init__(self) -> None:
        if not self.is_present():
            raise RobotctlError("Bring-up needs a person at a terminal beside the arm; run `robotctl doctor` in one.")
        self._input = sys.stdin.fileno()

    @staticmethod
    def is_present() -> bool:
        return os.isatty(0) and os.isatty(2)

    def say(self, text: str) -> None:
        print(*map(wrap, text.split("\n")), sep="\n", file=sys.stderr)

    def ask(self, question: str) -> str:
        """A line, trimmed and in lower case."""
        self._prompt(f"{question} ")
        return self._read().strip().lower()

    def confirm(self, question: str) -> bool:
        """Only a yes is a yes."""
        return self.ask(f"{question} [y/N]") in ("y", "yes")

    def number(self, question: str, default: float, low: float, high: float) -> float:
        while answer := self.ask(f"{question} [{default:g}]"):
            if re.fullmatch(r"[0-9]+([.,][0-9]*)?", answer) and low <= float(answer.replace(",", ".")) <= high:
                return float(answer.replace(",", "."))
            self.say(f"Give a number from {low:g} to {high:g}, without a unit.")
        return default

    @contextmanager
    def single_keys(self) -> Iterator[None]:
        """Keys arrive as they are pressed. Ctrl-C still interrupts."""
        before = termios.tcgetattr(self._input)
        try:
            tty.setcbreak(self._input)
            yield
        finally:
            termios.tcsetattr(self._input, termios.TCSAFLUSH, before)
            self.say("")

    def key(self, status: str) -> str:
        """Rewrite the last line, and wait for a key."""
        self._prompt(f"\r\x1b[K{status}")
        return _names(self._read())[0]

    def pressed(self) -> list[str]:
        """The keys that are waiting, if any."""
        return _names(self._read()) if select.select([self._input], [], [], 0)[0] else []

    def _prompt(self, text: str) -> None:
        # A held key would otherwise pile up steps, which the arm would go on taking after it was let go.
        termios.tcflush(self._input, termios.TCIFLUSH)
        print(text, end="", file=sys.stderr, flush=True)

    def _read(self) -> str:
        if not (typed := os.read(self._input, 4096)):
            raise RobotctlError("The terminal's input has ended, and nothing was saved; run `robotctl doctor` again.")
        return typed.decode(errors="replace")


def _names(typed: str) -> list[str]:
    return [NAMES.get(key, key.lower()) for key in KEY.findall(typed)]
