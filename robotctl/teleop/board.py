"""What the pages show: the newest value of each topic. Any thread may post."""

import asyncio
import itertools
import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from robotctl.errors import RobotctlError

Listener = Callable[[str, Any], None]


class Board:
    def __init__(self) -> None:
        self.topics: dict[str, Any] = {}
        self.listeners: set[Listener] = set()
        """Called on the event loop."""
        self.later = asyncio.get_running_loop().call_soon_threadsafe
        self._serials = itertools.count()

    def post(self, topic: str, value: Any) -> None:
        self.later(self.post_now, topic, value)

    def post_now(self, topic: str, value: Any, but: Listener | None = None) -> None:
        """On the event loop only."""
        if self.topics.get(topic) != value:
            self.topics[topic] = value
            for listener in self.listeners - {but}:
                listener(topic, value)

    def tell(self, text: str, *, bad: bool = False, command: str = "") -> None:
        """Show a notice, with a command to copy if there is one."""
        self.post("notice", self.notice(text, bad=bad, command=command))

    def notice(self, text: str, *, bad: bool = False, command: str = "") -> dict[str, Any]:
        return {"serial": next(self._serials), "text": text, "bad": bad, "command": command}

    def shelved(self) -> None:
        """Say that the library has changed."""
        self.post("library", next(self._serials))

    @contextmanager
    def telling_errors(self) -> Iterator[None]:
        """Whatever fails is shown, and the console lives on."""
        try:
            yield
        except Exception as error:
            self.tell(describe(error), bad=True)


def describe(error: Exception) -> str:
    if isinstance(error, RobotctlError):
        return str(error)
    if isinstance(error, OSError):
        return f"{error}. Check the path, its permissions and the free space."
    logging.getLogger(__name__).error("The console met a fault of its own.", exc_info=error)
    return f"The console failed ({error!r}); its terminal has the details."
