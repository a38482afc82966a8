"""The goal that is being drawn: its preview, and saving and recalling it."""

import asyncio
import shlex
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from robotctl.control.goal_image import goal_from_image, read_image
from robotctl.control.goals import Goal
from robotctl.errors import GoalError
from robotctl.teleop.bench import Bench
from robotctl.teleop.board import Listener
from robotctl.teleop.messages import Sketch
from robotctl.teleop.preview import preview


class Sketchpad:
    """Call it on the event loop. It works on a thread of its own, and never moves the arm."""

    def __init__(self, bench: Bench) -> None:
        self._bench, self._board = bench, bench.board
        self._thread = ThreadPoolExecutor(1, "robotctl-preview")
        self._version = self._turn = 0
        """Counts of previews, and of goals and jobs. Work that began at an earlier count is dropped."""
        self.set(Sketch())

    def set(self, sketch: Sketch, author: Listener | None = None) -> None:
        self.sketch, self._turn = sketch, self._turn + 1
        self._board.post_now("sketch", sketch.model_dump(exclude={"type"}), but=author)
        self.refresh()

    def yield_to_a_job(self, keep_video: bool) -> None:
        self._turn += 1
        self._forget_preview(keep_video)

    def refresh(self) -> None:
        """Preview the goal on the table as it is now. Work on an earlier one is dropped."""
        self._forget_preview()
        version, sketch = self._version, self.sketch

        def show(topic: str, value: object) -> None:
            if version == self._version:
                self._board.post_now(topic, value)

        def work() -> None:
            posts = preview(self._bench, sketch)
            while version == self._version and (post := next(posts, None)):
                self._board.later(show, *post)

        if sketch.moves or sketch.keep:
            self._work(work)

    def save(self, options: list[str]) -> None:
        """`options` name the robot and its scene to `robotctl push`."""
        goal = self._bench.goal(self.sketch)

        def work() -> None:
            path = self._bench.library.keep_goal(goal)
            self._announce("Saved the goal. To replay it:", [*options, "--goal", str(path)])

        self._work(work)

    def capture(self, options: list[str]) -> None:
        def work() -> None:
            scene = self._bench.scene()
            if scene.arm_is_in_the_way:
                button = "Lift away" if self._bench.calibration.lifts else "Back off"
                raise GoalError(f"The arm hides part of the workspace; press {button}, and capture the view again.")
            path = self._bench.library.keep_view(scene.observations[-1].frame)
            self._announce("Saved the view. Use it from the library, or with:", [*options, "--goal-image", str(path)])

        self._work(work)

    def recall(self, name: str) -> None:
        """Draw a saved goal, or the arrows that would make the table look like a saved view."""
        bench, turn = self._bench, self._turn

        def draw(sketch: Sketch) -> None:
            if turn == self._turn:
                self.set(sketch)

        def work() -> None:
            path = bench.library.find("goals", name)
            is_view = path.suffix.lower() == ".png"
            goal = goal_from_image(bench.scene(), read_image(path)) if is_view else Goal.load(path)
            goal = goal.for_image(*bench.size_px)
            self._board.later(draw, Sketch(moves=tuple(goal.moves), keep=tuple(goal.keep)))

        self._work(work)

    async def close(self) -> None:
        self._version, self._turn = self._version + 1, self._turn + 1
        await asyncio.to_thread(self._thread.shutdown)

    def _forget_preview(self, keep_video: bool = False) -> None:
        self._version += 1
        for topic in ("plan", "refusal") if keep_video else ("plan", "refusal", "video"):
            self._board.post_now(topic, None)

    def _announce(self, text: str, options: list[str]) -> None:
        self._board.tell(text, command=shlex.join(["robotctl", "push", *options]))
        self._board.shelved()

    def _work(self, work: Callable[[], None]) -> None:
        self._thread.submit(self._board.telling_errors()(work))
