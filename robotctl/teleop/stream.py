"""The live picture. The camera is read only while a page waits for a frame."""

import asyncio
import json
import struct
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from robotctl.perception.calibration import Calibration
from robotctl.robot.messages import Observation
from robotctl.robot.robot import Robot
from robotctl.teleop import drawing
from robotctl.teleop.board import Board, describe

PERIOD_S, QUIET_PERIOD_S = 1 / 24, 1 / 4
STILL_FRAMES = 12
"""After this many equal frames, as only an idle simulator gives, the stream slows down."""


class Stream:
    """A frame is sent as the length of a JSON header (4 bytes, big-endian), the header, and a JPEG file."""

    def __init__(self, robot: Robot, calibration: Calibration, board: Board, is_busy: Callable[[], bool]) -> None:
        self._robot, self._calibration, self._board, self._is_busy = robot, calibration, board, is_busy
        self.waiting: set[Callable[[bytes], None]] = set()
        self._wanted = asyncio.Event()
        self._latest: Observation | None = None
        self._repeats = 0

    def ask(self, deliver: Callable[[bytes], None]) -> None:
        """Have the next frame delivered."""
        self.waiting.add(deliver)
        self._wanted.set()

    def hurry(self) -> None:
        self._repeats = 0

    async def run(self) -> None:
        with ThreadPoolExecutor(1, "robotctl-stream") as thread:
            while True:
                await self._wanted.wait()
                started_s = time.monotonic()
                try:
                    frame = await asyncio.get_running_loop().run_in_executor(thread, self._take)
                    self._board.post_now("camera_error", None)
                except Exception as error:
                    frame, self._repeats = None, STILL_FRAMES
                    self._board.post_now("camera_error", describe(error))
                if frame is not None:
                    waiting, self.waiting = self.waiting, set()
                    self._wanted.clear()
                    for deliver in waiting:
                        deliver(frame)
                await asyncio.sleep(started_s + PERIOD_S - time.monotonic())
                while self._is_quiet() and time.monotonic() < started_s + QUIET_PERIOD_S:
                    await asyncio.sleep(PERIOD_S)

    def _is_quiet(self) -> bool:
        return self._repeats >= STILL_FRAMES and not self._is_busy()

    def _take(self) -> bytes | None:
        """None if the camera has no newer frame, so that the page counts real frames and sees its picture age."""
        before, seen = self._latest, self._robot.watch()
        if before is not None and seen.frame_time_s == before.frame_time_s:
            return None
        is_same = before is not None and np.array_equal(seen.frame[::4, ::4], before.frame[::4, ::4])
        self._latest, self._repeats = seen, self._repeats + 1 if is_same else 0
        jpeg = drawing.encode_jpeg(seen.frame)
        tool = drawing.tool(self._calibration, seen.arm.tip_table)
        header = json.dumps({"age_s": seen.age_s, "still": self._is_quiet(), "tool": tool}).encode()
        return struct.pack(">I", len(header)) + header + jpeg
