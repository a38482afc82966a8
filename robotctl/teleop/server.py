"""The console's web server, on a thread of its own."""

import asyncio
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from aiohttp import web

from robotctl.errors import RobotctlError, check_range, check_seed
from robotctl.files import prepare_output
from robotctl.models.checkpoint import load_model
from robotctl.models.predictor import Predictor
from robotctl.perception.calibrate import calibration_for
from robotctl.perception.calibration import Calibration
from robotctl.robot.robot import Robot
from robotctl.teleop.bench import Bench
from robotctl.teleop.board import Board, describe
from robotctl.teleop.guard import Address, serve_guarded
from robotctl.teleop.library import Library
from robotctl.teleop.preview import warm_up
from robotctl.teleop.session import Session
from robotctl.teleop.stream import Stream
from robotctl.teleop.tabs import Tabs

PAGE = Path(__file__).with_name("page")
FAULT_PERIOD_S = 0.2


@contextmanager
def open_console(
    robot: Robot,
    out: Path | str = "runs/console",
    *,
    address: Address | None = None,
    calibration: Calibration | None = None,
    model: Predictor | None = None,
    seed: int = 0,
    link_timeout_s: float = 1.0,
    push_options: Sequence[str] = (),
) -> Iterator[str]:
    """Serve the console for an open robot, and yield its URL. Leaving stops whatever the console set moving.

    Goals, pushes and episodes are kept in the folder `out`.
    A push or a jog stops once its tab has been silent for `link_timeout_s`.
    The `robotctl push` command that the page shows for a saved goal also gets `push_options`.
    """
    check_seed(seed)
    check_range("link_timeout_s", link_timeout_s, 0.2, 60)
    if not robot.clock.runs_alone:
        raise RobotctlError(
            "The console needs a simulator that runs in real time; connect with clock=WallClock(), "
            "or give `robotctl serve` --real-time."
        )
    if (folder := Path(out).expanduser()).exists() and not folder.is_dir():
        raise RobotctlError(f"{folder} is a file; give a folder for the console's goals, pushes and episodes.")
    prepare_output(folder / "goals" / "goal-1.json", ".json")
    calibration = calibration or calibration_for(robot.rig)
    calibration.check_rig(robot.rig)
    library = Library(folder, robot.rig.driver)
    bench = partial(Bench, robot, calibration, model or load_model(), seed, library, tuple(push_options))
    url: Future[str] = Future()
    leave: Future[None] = Future()

    async def serve() -> None:
        try:
            await _serve(bench(Board()), address, link_timeout_s, url.set_result, leave)
        except BaseException as error:
            if url.done():
                raise
            url.set_exception(error)

    thread = threading.Thread(target=lambda: asyncio.run(serve()), name="robotctl-console")
    thread.start()
    try:
        yield url.result()
    finally:
        leave.set_result(None)
        thread.join()


async def _serve(
    bench: Bench,
    address: Address | None,
    link_timeout_s: float,
    announce: Callable[[str], None],
    leave: Future[None],
) -> None:
    warm_up(bench)
    session = Session(bench)
    stream = Stream(bench.robot, bench.calibration, bench.board, lambda: session.job is not None)
    tabs = Tabs(session, bench.board, stream, link_timeout_s)
    app = web.Application()
    app.add_routes([web.get("/link", tabs.serve), *_routes(bench.library)])
    tasks = [asyncio.create_task(work) for work in (stream.run(), _watch_arm(bench, tabs))]
    try:
        async with serve_guarded(app, address) as url:
            announce(url)
            await asyncio.wrap_future(leave)
            tabs.close()
            if session.job is not None:
                session.stop()
    finally:
        for task in tasks:
            task.cancel()
        await session.close()


def _routes(library: Library) -> list[web.AbstractRouteDef]:
    async def index(request: web.Request) -> web.StreamResponse:
        return web.FileResponse(PAGE / "index.html")

    def reading(read: Callable[..., Any]) -> Callable[[web.Request], Any]:
        async def handle(request: web.Request) -> web.StreamResponse:
            try:
                found = await asyncio.to_thread(read, **request.match_info)
            except (RobotctlError, OSError) as error:
                raise web.HTTPNotFound(text=describe(error)) from None
            return web.FileResponse(found) if isinstance(found, Path) else web.json_response(found)

        return handle

    def episode(name: str, position: str) -> dict[str, Any]:
        return library.replay_episode(name, int(position))

    return [
        web.get("/", index),
        web.static("/page", PAGE),
        web.get("/library", reading(library.contents)),
        web.get("/library/goals/{name:[^/]+}", reading(partial(library.find, "goals"))),
        web.get("/library/pushes/{name:[^/]+}", reading(library.replay_push)),
        web.get("/library/datasets/{name:[^/]+}/{position:[0-9]{1,9}}", reading(episode)),
    ]


async def _watch_arm(bench: Bench, tabs: Tabs) -> None:
    def ask(robot: Robot) -> dict[str, Any]:
        return {"fault": robot.fault, "resting": robot.resting, "unready": robot.unready}

    while True:
        if tabs.open:
            with bench.board.telling_errors():
                bench.board.post_now("arm", await asyncio.to_thread(ask, bench.robot))
        await asyncio.sleep(FAULT_PERIOD_S)
