"""The stage as a network camera sees it. A still scene is drawn once, and only the sensor's noise changes."""

import math
import queue
import threading
import time
from collections.abc import Generator

import cv2
import numpy as np

from robotctl.arrays import Array
from robotctl_sim.emulators.stage import Stage
from robotctl_sim.roughness import DELAY_S

PERIOD_S = 1 / 30
DRIFT_PERIOD_S = 1.0
"""How often a rough rig's still scene is drawn again, for its changing light."""
LATENCY_S = 0.03
"""What a rig file should assume, on top of a rough rig's delay."""
BACKLOG_FRAMES = 300
JPEG = [cv2.IMWRITE_JPEG_QUALITY, 95, cv2.IMWRITE_JPEG_SAMPLING_FACTOR, cv2.IMWRITE_JPEG_SAMPLING_FACTOR_444]
FAULTS = {
    "camera-frozen": "The camera repeats its last frame.",
    "camera-dead": "The camera hangs up, and refuses to stream.",
    "camera-silent": "The camera stays connected, and sends nothing.",
    "camera-delay": "Frames arrive VALUE seconds late (0.5).",
}


class Webcam:
    def __init__(self, stage: Stage) -> None:
        self._stage, self._rough = stage, stage.world.settings.rough
        self._fault, self._extra_delay_s = "none", 0.0
        self._viewers: list[queue.SimpleQueue[tuple[bytes, float]]] = []
        self._watched = threading.Condition()
        self._picture: Array = np.empty(0)
        self._version, self._drawn_s = -1, -math.inf
        self._rng = np.random.default_rng(0)
        camera = stage.world.camera
        self._noise = self._rng.integers(3, size=6 * camera.width * camera.height, dtype=np.uint8)
        threading.Thread(target=self._run, name="webcam", daemon=True).start()

    @property
    def latency_s(self) -> float:
        return round(LATENCY_S + DELAY_S * self._rough, 3)

    @property
    def is_dead(self) -> bool:
        return self._fault == "camera-dead"

    def inject(self, fault: str, value: float | None) -> None:
        self._fault = fault
        self._extra_delay_s = (0.5 if value is None else value) * (fault == "camera-delay")

    def stream(self) -> Generator[tuple[bytes, float]]:
        """JPEGs with the times of their exposure, until the camera dies."""
        frames: queue.SimpleQueue[tuple[bytes, float]] = queue.SimpleQueue()
        with self._watched:
            self._viewers.append(frames)
            self._watched.notify()
        try:
            while True:
                jpeg, exposed_s = frames.get()
                time.sleep(max(exposed_s + DELAY_S * self._rough + self._extra_delay_s - time.monotonic(), 0))
                if self.is_dead:
                    return
                if self._fault != "camera-silent":
                    yield jpeg, exposed_s
        finally:
            with self._watched:
                self._viewers.remove(frames)

    def _run(self) -> None:
        jpeg, exposed_s = b"", -math.inf
        while True:
            time.sleep(PERIOD_S - time.monotonic() % PERIOD_S)
            with self._watched:
                viewers = list(self._watched.wait_for(lambda: self._viewers))
            if self._fault == "camera-frozen" and jpeg:
                exposed_s = time.monotonic()
            elif (exposure := self._expose()) is not None:
                jpeg, exposed_s = exposure
            else:
                continue
            for frames in viewers:
                if frames.qsize() < BACKLOG_FRAMES:
                    frames.put((jpeg, exposed_s))

    def _expose(self) -> tuple[bytes, float] | None:
        stage, now_s = self._stage, time.monotonic()
        stage.catch_up()
        is_stale = stage.version != self._version or (self._rough and now_s - self._drawn_s > DRIFT_PERIOD_S)
        # While a scene is being laid out, the camera goes on showing the one before.
        if (is_stale or stage.is_moving) and not (stage.is_arranging and self._picture.size):
            if (shot := stage.shoot()) is None:
                return None
            frame, self._version, now_s = shot
            self._picture, self._drawn_s = cv2.cvtColor(frame, cv2.COLOR_RGB2BGR), now_s
        start = self._rng.integers(self._picture.size)
        noise = self._noise[start : start + self._picture.size].reshape(self._picture.shape)
        return cv2.imencode(".jpg", cv2.add(self._picture, noise), JPEG)[1].tobytes(), now_s
