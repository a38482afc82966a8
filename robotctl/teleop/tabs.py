"""The open pages. One has control, and all may watch and stop."""

import asyncio
import time
from contextlib import suppress
from typing import Any

from aiohttp import WSMessage, WSMsgType, web
from pydantic import ValidationError

from robotctl.errors import CommandError, explain
from robotctl.teleop.board import Board, describe
from robotctl.teleop.guard import MAX_MESSAGE_BYTES
from robotctl.teleop.messages import MESSAGE, MOVING, Pong, Signal, Sketch
from robotctl.teleop.session import Session
from robotctl.teleop.stream import Stream

MAX_TABS = 16
MAX_MESSAGES, RATE_WINDOW_S = 2000, 5.0
FRAMES_IN_FLIGHT = 2
"""A slow link gets fewer frames, and never a backlog of old ones."""
PING_PERIOD_S = 0.1
IDLE_PATIENCE = 30
"""A tab on which no motion depends may be silent for this many times as long."""


class Tab:
    """Holds only the newest of each thing to send, so that a slow page costs the others nothing."""

    def __init__(self, socket: web.WebSocketResponse, stream: Stream) -> None:
        self.socket, self._stream = socket, stream
        self.pinged = self.answered = 0
        self._unshown = 0
        self._outbox: dict[str, Any] = {}
        self._filled = asyncio.Event()

    @property
    def lag(self) -> int:
        """How many pings have gone out since the last one that came back."""
        return self.pinged - self.answered

    def post(self, topic: str, value: Any) -> None:
        self._outbox[topic] = value
        self._filled.set()

    def deliver(self, frame: bytes) -> None:
        self.post("frame", frame)
        self._unshown += 1
        self.want_frame()

    def want_frame(self, shown: bool = False) -> None:
        self._unshown = max(self._unshown - shown, 0)
        if self._unshown < FRAMES_IN_FLIGHT:
            self._stream.ask(self.deliver)

    async def send(self) -> None:
        with suppress(ConnectionError):
            while await self._filled.wait():
                self._filled.clear()
                topics, self._outbox = self._outbox, {}
                frame = topics.pop("frame", None)
                if topics:
                    await self.socket.send_json(topics)
                if frame is not None:
                    await self.socket.send_bytes(frame)


class Tabs:
    def __init__(self, session: Session, board: Board, stream: Stream, link_timeout_s: float) -> None:
        self._session, self._board, self._stream = session, board, stream
        self._patience = round(link_timeout_s / PING_PERIOD_S)
        self.open: set[Tab] = set()
        self._driver: Tab | None = None
        self._closing = asyncio.Event()

    async def serve(self, request: web.Request) -> web.WebSocketResponse:
        if len(self.open) >= MAX_TABS:
            raise web.HTTPServiceUnavailable(text=f"{MAX_TABS} tabs are open already; close one.")
        socket = web.WebSocketResponse(max_msg_size=MAX_MESSAGE_BYTES, compress=False, timeout=1)
        await socket.prepare(request)
        tab = Tab(socket, self._stream)
        self.open.add(tab)
        self._board.listeners.add(tab.post)
        for topic in self._board.topics.keys() - {"notice"}:
            tab.post(topic, self._board.topics[topic])
        self._give_control(self._driver or (None if "watch" in request.query else tab))
        self._stream.hurry()
        tab.want_frame()
        endings = (tab.send(), self._listen(tab), self._ping(tab), self._closing.wait())
        tasks = [asyncio.create_task(ending) for ending in endings]
        try:
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        finally:
            self.open.remove(tab)
            self._board.listeners.remove(tab.post)
            self._stream.waiting.discard(tab.deliver)
            if tab is self._driver:
                self._give_control(None)
            for task in tasks:
                task.cancel()
        for task in done:
            task.result()
        return socket

    def close(self) -> None:
        """Send every tab away, which stops a push or a jog."""
        self._closing.set()

    async def _listen(self, tab: Tab) -> None:
        count, window_s = 0, time.monotonic()
        async for message in tab.socket:
            if time.monotonic() > window_s + RATE_WINDOW_S:
                count, window_s = 0, time.monotonic()
            if (count := count + 1) > MAX_MESSAGES:
                return
            try:
                self._heed(tab, message)
            except Exception as error:
                tab.post("notice", self._board.notice(describe(error), bad=True))
                tab.post("sketch", self._board.topics["sketch"])  # The page may have drawn what was refused.

    async def _ping(self, tab: Tab) -> None:
        """Pings are answered by the page's script, so a frozen page is lost too. Counting them forgives our stalls."""
        while True:
            if tab.lag > self._patience and tab is self._driver and self._session.depends_on_a_person:
                self._board.tell("The link to the controlling tab was lost, so the arm was stopped.", bad=True)
                return
            if tab.lag > IDLE_PATIENCE * self._patience:
                return
            tab.pinged += 1
            tab.post("ping", tab.pinged)
            await asyncio.sleep(PING_PERIOD_S)

    def _heed(self, tab: Tab, received: WSMessage) -> None:
        if received.type is not WSMsgType.TEXT:
            raise CommandError("Refused a message; send JSON text.")
        try:
            message = MESSAGE.validate_json(received.data)
        except ValidationError as error:
            raise CommandError(f"Refused a message ({explain(error)[:300]}); reload the page.") from None
        if isinstance(message, Pong):
            tab.answered = message.ping
        elif not isinstance(message, Signal):
            if tab is not self._driver:
                raise CommandError("This tab only watches; press Take control first.")
            if tab.lag > self._patience and message.type in MOVING:
                raise CommandError("That came too late over a stalled link, and was dropped; try again.")
            if not isinstance(message, Sketch):  # Drawing a still scene over and over would only delay the preview.
                self._stream.hurry()
            self._session.obey(message, tab.post)
        elif message.type == "stop":
            self._session.stop()
        elif message.type == "shown":
            tab.want_frame(shown=True)
        elif tab is not self._driver:
            if self._driver is not None:
                self._driver.post("notice", self._board.notice("Another tab took control. This one now watches."))
            self._give_control(tab)

    def _give_control(self, tab: Tab | None) -> None:
        if self._driver not in (None, tab):
            self._session.abandon()
        self._driver = tab
        for each in self.open:
            each.post("control", "yours" if each is tab else "free" if tab is None else "taken")
