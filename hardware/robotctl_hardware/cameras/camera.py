"""A camera that is drained by a thread, so that no frame waits in a buffer, and that reopens itself."""

import math
import threading
import zlib
from collections import deque
from contextlib import closing

import cv2

from robotctl.arrays import Array
from robotctl.errors import CameraError
from robotctl.robot.clock import Clock
from robotctl_hardware.cameras.settings import CameraSettings
from robotctl_hardware.cameras.sources import OPEN_TIMEOUT_S, STREAMS, WARM_UP_S, Shot

REOPEN_PERIOD_S = 0.25
REMEMBERED_SHOTS = 16
"""A sensor's noise never repeats. A hung driver repeats one picture, or its few buffers in turn."""
OFFSET_WINDOW = 1000
"""How many frames back to look for the quickest: enough to outlast a backlog, too few for clocks to drift."""
WAITED_S = 0.003
"""A read that returns sooner than this found its frame in a buffer."""


class Dating:
    """The earliest time, on our clock, at which each frame of one stream can have been sent."""

    def __init__(self) -> None:
        self._offsets_s: deque[float] = deque(maxlen=OFFSET_WINDOW)
        self._camera_s = self._sent_s = -math.inf

    def sent_s(self, camera_s: float | None, asked_s: float, arrived_s: float) -> float:
        if camera_s is not None and self._camera_s < camera_s < math.inf:
            # The frame that came quickest met no backlog, and so shows how the two clocks differ.
            self._offsets_s.append(arrived_s - camera_s)
            self._sent_s = camera_s + min(self._offsets_s)
        elif arrived_s - asked_s > WAITED_S:
            self._sent_s = asked_s
        self._camera_s = -math.inf if camera_s is None else camera_s
        return self._sent_s


class Camera:
    """Any thread may call any method."""

    def __init__(self, settings: CameraSettings, clock: Clock) -> None:
        self._settings, self._clock = settings, clock
        self._changed, self._closed = threading.Condition(), threading.Event()
        self._newest: Shot | None = None
        self._exposed_s = self._arrived_s = -math.inf
        self._trouble: str | None = None
        self._fingerprints: deque[int] = deque(maxlen=REMEMBERED_SHOTS)
        self._thread = threading.Thread(target=self._drain, name="robotctl-camera", daemon=True)
        self._thread.start()

    def capture(self) -> tuple[Array, float]:
        """An RGB frame exposed after this call began, and the earliest time at which that can have been."""
        return self._frame_after(self._clock.now())

    def latest(self) -> tuple[Array, float]:
        """The newest frame, without waiting for another, and its time."""
        return self._frame_after(-math.inf)

    def check(self) -> None:
        """Raise `CameraError` for as long as no new pictures come."""
        if self._closed.is_set():
            raise CameraError("The camera is closed; connect again.")
        if self._clock.now() - self._arrived_s > self._settings.timeout_s:
            raise self._error(self._trouble or "it sends no frames")

    def close(self) -> None:
        self._closed.set()
        self._thread.join(self._settings.timeout_s + WARM_UP_S)

    def wait_until_live(self) -> None:
        with self._changed:
            self._changed.wait_for(lambda: self._newest or self._trouble, 2 * OPEN_TIMEOUT_S + WARM_UP_S)
        self.check()

    def _frame_after(self, since_s: float) -> tuple[Array, float]:
        settings, unusable = self._settings, None
        deadline_s = self._clock.now() + settings.assumed_latency_s + 2 * settings.timeout_s
        while True:
            with self._changed:
                self.check()
                shot, exposed_s = self._newest, self._exposed_s
                if shot is None or shot is unusable or exposed_s <= since_s:
                    if self._clock.now() > deadline_s:
                        raise self._error("its frames are damaged" if unusable else "its frames come too late")
                    self._changed.wait(0.05)
                    continue
            frame = shot.data.copy() if shot.data.ndim == 3 else cv2.imdecode(shot.data, cv2.IMREAD_COLOR_RGB)
            if frame is not None:
                return self._fitted(frame), exposed_s
            unusable = shot

    def _fitted(self, frame: Array) -> Array:
        scale = min(self._settings.width_px / frame.shape[1], self._settings.height_px / frame.shape[0])
        return frame if scale >= 1 else cv2.resize(frame, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)

    def _error(self, cause: str) -> CameraError:
        return CameraError(
            f"The camera {self._settings.source} gives no fresh frames: {cause}. "
            "Check its cable or network, and the camera table of the rig file."
        )

    def _drain(self) -> None:
        while not self._closed.is_set():
            try:
                self._follow_stream()
            except (OSError, cv2.error) as error:
                with self._changed:
                    self._trouble = str(error)
                    self._changed.notify_all()
            self._closed.wait(REOPEN_PERIOD_S)

    def _follow_stream(self) -> None:
        settings, clock, dating = self._settings, self._clock, Dating()
        with closing(STREAMS[settings.kind](settings)) as shots:
            first = next(shots)  # It may have waited for us for any length of time.
            self._fingerprints.append(zlib.crc32(first.data.data))
            asked_s = changed_s = clock.now()
            for shot in shots:
                arrived_s = clock.now()
                sent_s = dating.sent_s(shot.camera_s, asked_s, arrived_s)
                if (fingerprint := zlib.crc32(shot.data.data)) not in self._fingerprints:
                    self._fingerprints.append(fingerprint)
                    with self._changed:
                        self._newest, self._exposed_s = shot, sent_s - settings.assumed_latency_s
                        self._arrived_s = changed_s = arrived_s
                        self._trouble = None
                        self._changed.notify_all()
                elif arrived_s - changed_s > settings.timeout_s / 2:
                    self._trouble = "its picture is frozen, or all black"
                if self._closed.is_set() or arrived_s - changed_s > 2 * settings.timeout_s:
                    return
                asked_s = clock.now()


def open_camera(settings: CameraSettings, clock: Clock) -> Camera:
    """Open a camera and wait for its first frames. Raises `CameraError` if none come."""
    camera = Camera(settings, clock)
    try:
        camera.wait_until_live()
    except BaseException:
        camera.close()
        raise
    return camera
