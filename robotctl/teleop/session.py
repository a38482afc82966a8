"""What the controlling tab asks for, turned into one job at a time. Everything here runs on the event loop."""

import asyncio
import math
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait

from robotctl.errors import ArmFault, CommandError
from robotctl.teleop import drawing
from robotctl.teleop.bench import Bench, Job
from robotctl.teleop.board import Listener, describe
from robotctl.teleop.chores import Collection, NewScene
from robotctl.teleop.editing import editor_for
from robotctl.teleop.jogging import Hop, Jogging, Recording
from robotctl.teleop.messages import Collect, Go, Hand, Jog, Order, Recall, Sketch
from robotctl.teleop.pushing import Push
from robotctl.teleop.sketching import Sketchpad

STOP_AGAIN_S = 0.02


class Session:
    def __init__(self, bench: Bench) -> None:
        self._bench, self._board, self._robot = bench, bench.board, bench.robot
        self._scene_seed = bench.seed
        # Each has a thread of its own, so that a stop waits for nothing.
        self._arm, self._brake, self._hand = (
            ThreadPoolExecutor(1, f"robotctl-{name}") for name in ("arm", "brake", "hand")
        )
        self._pad, self._editor = Sketchpad(bench), editor_for(bench.robot)
        self.job: Job | None = None
        self._running: Future[None] | None = None
        self._recording: Recording | None = None
        self._jog_is_held = self._jog_is_barred = False
        width_px, height_px = bench.size_px
        setup = {
            "robot": bench.robot.rig.source,
            "width": width_px,
            "height": height_px,
            "outline": drawing.outline(bench.calibration),
            "simulated": bench.robot.capabilities.simulated,
            "lifts": bench.calibration.lifts,
            "editable": self._editor is not None,
        }
        self._board.post_now("setup", setup)
        self._show_status()

    @property
    def depends_on_a_person(self) -> bool:
        return self.job is not None and self.job.needs_a_person

    def obey(self, message: Order | Sketch | Go | Jog | Hand | Collect | Recall, sender: Listener) -> None:
        match message:
            case Sketch():
                self._make_way_for_a_goal()
                self._pad.set(message, sender)
            case Recall():
                self._make_way_for_a_goal()
                self._pad.recall(message.name)
            case Go():
                self._go(message.sketch, math.inf if message.type == "go" else 1)
            case Jog():
                self._jog(message)
            case Hand():
                self._reach_in(message)
            case Collect():
                self._start(Collection(self._bench, message.episodes))
                self._pad.set(Sketch())
            case Order():
                self._order(message.type)
        self._show_status()

    def stop(self) -> None:
        job, running = self.job, self._running
        self._jog_is_barred = self._jog_is_held
        if job is not None:
            job.cancel()

        def brake() -> None:
            self._robot.stop()
            # A job may have begun, or been about to send a command, as the first stop came.
            while running is not None and wait([running], STOP_AGAIN_S).not_done:
                self._robot.stop()

        self._work(self._brake, brake)

    def abandon(self) -> None:
        """The controlling tab has gone, or has lost control. Only a collection run goes on."""
        if self.depends_on_a_person:
            self.stop()
        self._jog_is_held = self._jog_is_barred = False
        self._end_recording()
        self._let_go()
        self._show_status()

    async def close(self) -> None:
        if self.job is not None:
            self.stop()
        self._end_recording()
        self.job = None
        for thread in (self._brake, self._arm, self._hand):
            await asyncio.to_thread(thread.shutdown)
        await self._pad.close()

    def _order(self, order: str) -> None:
        bench, job = self._bench, self.job
        match order:
            case "pause" if isinstance(job, Push):
                job.allow(0)
            case "lift" | "lower" | "park":
                self._start(Hop(bench, self._recording, order))
            case "end_jog":
                self._jog_is_held = self._jog_is_barred = False
                if isinstance(job, Jogging):
                    job.wish(None)
            case "record" if self._recording is None:
                self._check_idle()
                self._recording = Recording(bench)
                self._board.post_now("recorded", 0)
            case "end_recording":
                self._end_recording()
            case "new_scene":
                self._start(NewScene(bench, self._scene_seed + 1))
                self._scene_seed += 1
                self._pad.set(Sketch())
            case "release":
                self._let_go()
            case "save_goal":
                self._pad.save(self._push_options())
            case "capture":
                self._pad.capture(self._push_options())
            case "reset":
                self._check_idle()
                self._work(self._arm, self._robot.reset)

    def _go(self, shown: Sketch, allowance: float) -> None:
        if shown != self._pad.sketch:
            raise CommandError("The goal has changed meanwhile; check it, and press Go again.")
        if isinstance(self.job, Push):
            self.job.allow(allowance)
        else:
            self._start(Push(self._bench, self._bench.goal(shown), allowance))

    def _jog(self, jog: Jog) -> None:
        self._jog_is_held = True
        # A key that is still down after a stop must not start the arm again.
        if self._jog_is_barred or (isinstance(self.job, Jogging) and self.job.wish(jog)):
            return
        if isinstance(self.job, Jogging):
            self._finish(self.job)
        if not self._jog_is_barred:
            self._jog_is_barred, job = True, Jogging(self._bench, self._recording)
            job.wish(jog)
            self._start(job)
            self._jog_is_barred = False

    def _start(self, job: Job) -> None:
        self._check_idle()
        if not isinstance(job, Jogging | Hop):
            self._end_recording()
        self._pad.yield_to_a_job(keep_video=isinstance(job, Push))
        self._board.post_now("progress", None)

        def run() -> None:
            try:
                if not job.cancelled:
                    job.run()
            except Exception as error:
                job.cancel()
                if not isinstance(error, ArmFault):  # That one has a banner.
                    self._board.tell(describe(error), bad=True)
            finally:
                self._board.later(self._finish, job)

        self.job, self._running = job, self._arm.submit(run)

    def _finish(self, job: Job) -> None:
        if job is not self.job:
            return
        self.job = self._running = None
        self._jog_is_barred |= self._jog_is_held and job.cancelled
        if isinstance(job, Push) and job.result is not None:
            # What is left of the goal starts where the points are now, so that Go carries on.
            ends = [end for _, end in job.goal.moves]
            moves = tuple(zip(drawing.listed(job.result.steps[-1].points_px), ends, strict=True))
            goes_on = job.result.ending in ("stopped", "out of actions", "gave up")
            self._pad.set(Sketch(moves=moves, keep=tuple(job.goal.keep)) if goes_on else Sketch())
        else:
            self._pad.refresh()
        self._show_status()

    def _reach_in(self, hand: Hand) -> None:
        if (editor := self._editor) is None or isinstance(self.job, Collection):
            raise CommandError(
                "Objects can be dragged only in a simulator that this console runs, between collections."
            )
        if isinstance(self.job, Push):
            self.job.hold(True)
        self._work(self._hand, lambda: (editor.grab if hand.type == "grab" else editor.drag)(hand.pixel))

    def _let_go(self) -> None:
        def look_again() -> None:
            if isinstance(self.job, Push):
                self.job.hold(False)
            elif self.job is None:
                self._pad.refresh()

        if self._editor is not None:
            self._work(self._hand, self._editor.release).add_done_callback(lambda _: self._board.later(look_again))

    def _end_recording(self) -> None:
        if self._recording is not None:
            if isinstance(self.job, Jogging):
                self.job.cancel()
            self._work(self._arm, self._recording.cut)
            self._recording = None

    def _check_idle(self) -> None:
        if self.job is not None:
            raise CommandError(f"The arm is {self.job.activity}; wait, or press Stop.")

    def _make_way_for_a_goal(self) -> None:
        if isinstance(self.job, Push | Collection):
            self._check_idle()
        self._board.post_now("progress", None)

    def _push_options(self) -> list[str]:
        scene = ["--seed", str(self._scene_seed)] if self._robot.capabilities.simulated else []
        return ["--robot", self._robot.rig.source, *scene, *self._bench.push_options]

    def _show_status(self) -> None:
        status = {
            "activity": self.job.activity if self.job else "idle",
            "paused": isinstance(self.job, Push) and self.job.allowance < math.inf,
            "recording": self._recording is not None,
        }
        self._board.post_now("status", status)

    def _work(self, thread: ThreadPoolExecutor, work: Callable[[], object]) -> Future[object]:
        return thread.submit(self._board.telling_errors()(work))
