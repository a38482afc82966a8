"""The page on which an operator starts each trial, and clicks where its points ended."""

import asyncio
import queue
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AsyncExitStack, contextmanager
from importlib.resources import files
from typing import Any, Literal

import numpy as np
from aiohttp import web
from pydantic import StrictBool, StrictInt

from robotctl.arrays import Array
from robotctl.control.goals import Goal, Pixel
from robotctl.errors import RobotctlError, explain
from robotctl.perception.images import encode_png
from robotctl.robot.rig import Settings
from robotctl.teleop.guard import serve_guarded

FILES = {
    "": ("page.html", "text/html"),
    "page.js": ("page.js", "text/javascript"),
    "page.css": ("page.css", "text/css"),
}
POLL_S = 20.0

Stage = Literal["arrange", "moving", "click", "over"]


class Answer(Settings):
    turn: StrictInt
    """Of the view that this answers, so that a second click or a second tab never starts the arm."""
    finish: StrictBool = False
    points_px: Sequence[Pixel | None] = ()
    """Where each point ended, or None for one that is nowhere in the picture."""
    collided: StrictBool = False
    left_workspace: StrictBool = False


def marked_px(goal: Goal) -> list[Pixel]:
    """The points to move and then those to keep, as the page numbers them."""
    return [*(start for start, _ in goal.moves), *goal.keep]


class Operator:
    """Its methods are for the thread that runs the trials, and block until the person has answered."""

    url: str

    def __init__(self, stop: Callable[[], None], loop: asyncio.AbstractEventLoop) -> None:
        self._stop, self._loop = stop, loop
        self._view: dict[str, Any] = {"turn": 0, "stage": "moving", "text": "Starting.", "pictures": 0}
        self._frames: Sequence[Array] = ()
        self._answered = -1
        self._answers: queue.SimpleQueue[Answer] = queue.SimpleQueue()
        self._changed = asyncio.Event()

    def may_start(self, text: str, frame: Array) -> bool:
        """Whether to go on, and move the arm."""
        self.show("arrange", text, [frame])
        return not self._answers.get().finish

    def ask_ends(self, before: Array, points_px: Sequence[Pixel], after: Array) -> Answer:
        """The goals and the tracker's points are not shown, so that they cannot draw the eye."""
        self.show("click", "Click each marked point of the first picture in the second.", [before, after], points_px)
        return self._answers.get()

    def show_task(self, text: str, frame: Array, goal: Goal) -> None:
        self.show("moving", text, [frame], marked_px(goal), [end for _, end in goal.moves])

    def show(
        self,
        stage: Stage,
        text: str,
        frames: Sequence[Array] = (),
        points_px: Sequence[Pixel] = (),
        goals_px: Sequence[Pixel] = (),
    ) -> None:
        async def change() -> None:
            self._view = {"turn": self._view["turn"] + 1, "stage": stage, "text": text, "pictures": len(frames)}
            self._view |= {"points_px": list(points_px), "goals_px": list(goals_px)}
            self._frames = frames
            self._changed.set()
            self._changed = asyncio.Event()

        asyncio.run_coroutine_threadsafe(change(), self._loop).result()

    def application(self) -> web.Application:
        app = web.Application()
        app.add_routes(web.get(f"/{path}", self._file) for path in FILES)
        app.add_routes([web.get("/view", self._get_view), web.get(r"/picture/{index:\d}", self._get_picture)])
        app.add_routes([web.post("/answer", self._post_answer), web.post("/stop", self._post_stop)])
        return app

    async def _file(self, request: web.Request) -> web.Response:
        name, kind = FILES[request.path.rpartition("/")[2]]
        return web.Response(body=files(__package__).joinpath(name).read_bytes(), content_type=kind, charset="utf-8")

    async def _get_view(self, request: web.Request) -> web.Response:
        """Answers at once, unless the page already has this view."""
        if request.query.get("after") == str(self._view["turn"]):
            try:
                await asyncio.wait_for(self._changed.wait(), POLL_S)
            except TimeoutError:
                return web.Response(status=204)
        return web.json_response(self._view)

    async def _get_picture(self, request: web.Request) -> web.Response:
        if (index := int(request.match_info["index"])) >= len(self._frames):
            raise web.HTTPNotFound
        return web.Response(body=encode_png(self._frames[index]), content_type="image/png")

    async def _post_answer(self, request: web.Request) -> web.Response:
        try:
            answer = Answer.model_validate_json(await request.read())
        except ValueError as error:
            raise web.HTTPBadRequest(text=f"Cannot read that answer: {explain(error)}.") from None
        stage = self._view["stage"]
        if answer.turn != self._view["turn"] or answer.turn == self._answered or stage not in ("arrange", "click"):
            raise web.HTTPConflict(text="That has been answered already.")
        if stage == "click":
            size_px = np.array(self._frames[1].shape[1::-1])
            clicks = np.reshape([pixel for pixel in answer.points_px if pixel], (-1, 2))
            if len(answer.points_px) != len(self._view["points_px"]) or ((clicks < -0.5) | (clicks > size_px)).any():
                raise web.HTTPBadRequest(text="Click once for each point, inside the second picture.")
        self._answered = answer.turn
        self._answers.put(answer)
        return web.Response(status=204)

    async def _post_stop(self, request: web.Request) -> web.Response:
        try:
            await asyncio.to_thread(self._stop)
        except RobotctlError as error:
            raise web.HTTPBadGateway(text=f"{error} Use the physical stop.") from None
        return web.Response(status=204)


@contextmanager
def serve_operator(stop: Callable[[], None]) -> Iterator[Operator]:
    """Serve the page on loopback, from a thread of its own, so that its Stop works while a push runs."""
    loop, serving = asyncio.new_event_loop(), AsyncExitStack()
    thread = threading.Thread(target=loop.run_forever, name="robotctl-operator", daemon=True)
    thread.start()
    operator = Operator(stop, loop)
    try:
        starting = serving.enter_async_context(serve_guarded(operator.application()))
        operator.url = asyncio.run_coroutine_threadsafe(starting, loop).result()
        yield operator
    finally:
        operator.show("over", "The run has ended. Its result is in the terminal.")
        asyncio.run_coroutine_threadsafe(serving.aclose(), loop).result()
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()
