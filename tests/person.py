"""A person at a terminal, who runs a command through a pty."""

import os
import pty
import re
import select
import subprocess
from contextlib import contextmanager

import numpy as np

JOGGING = r"step [\d.]+ mm > $"
ARROWS = {(0, 1): "\x1b[A", (0, -1): "\x1b[B", (1, 1): "\x1b[D", (1, -1): "\x1b[C"}
STEPS_M = {"4": 0.01, "3": 0.005, "2": 0.001, "1": 0.0002}


class Person:
    def __init__(self, process, keyboard):
        self.process, self.keyboard = process, keyboard
        self.screen, self._seen, self._step = "", 0, None

    def read(self, pattern):
        """Wait until the pattern has been printed, and return all that is new."""
        while not re.search(pattern, self.screen[self._seen :]):
            assert select.select([self.keyboard], [], [], 120)[0], self.screen[-1500:]
            try:
                self.screen += os.read(self.keyboard, 65536).decode(errors="replace")
            except OSError:
                raise AssertionError(f"It ended without {pattern!r}:\n{self.screen[-1500:]}") from None
        new, self._seen = self.screen[self._seen :], len(self.screen)
        return new

    def type(self, text):
        os.write(self.keyboard, text.encode())

    def answer(self, question, text):
        new = self.read(question + r".*\] $")
        self.type(text + "\n")
        return new

    def press(self, key):
        """Press a key while jogging, and wait for the arm."""
        self.type(key)
        return self.read(JOGGING)

    def step(self, key, at_most_m):
        size = next((size for size, step_m in STEPS_M.items() if step_m <= at_most_m), "1")
        if size != self._step:
            self._step = size
            self.press(size)
        return self.press(key)

    def steer(self, true_tip, x_m=None, y_m=None, z_m=0.0):
        """Jog by eye: over the table to within 5 mm, and then to a height to within 0.3 mm."""
        for axis, goal_m in enumerate((x_m, y_m)):
            while goal_m is not None and abs(left_m := goal_m - true_tip()[axis]) > 0.005:
                self.step(ARROWS[axis, np.sign(left_m)], 0.01)
        for _ in range(200):
            if abs(left_m := z_m - true_tip()[2]) < 0.0003:
                return
            self.step("u" if left_m > 0 else "d", abs(left_m))
        raise AssertionError(f"The tip stays {left_m} m off:\n{self.screen[-1500:]}")


@contextmanager
def at_terminal(*command, **options):
    """Standard input and error are the terminal, and standard output is a pipe."""
    keyboard, terminal = pty.openpty()
    streams = {"stdin": terminal, "stderr": terminal, "stdout": subprocess.PIPE}
    with subprocess.Popen(list(map(str, command)), text=True, **streams, **options) as process:
        os.close(terminal)
        try:
            yield Person(process, keyboard)
        finally:
            process.kill()
            os.close(keyboard)
