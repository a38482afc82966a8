"""Each kind of camera as a stream of shots. A stream raises `OSError` when it fails, and can be opened again."""

import base64
import http.client
import os
import sys
import time
from collections.abc import Callable, Generator
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO
from urllib.parse import quote, unquote, urlsplit

import cv2
import numpy as np

from robotctl.arrays import Array
from robotctl_hardware.cameras.settings import PASSWORD_VARIABLE, CameraSettings, Kind

OPEN_TIMEOUT_S = 5.0
WARM_UP_S = 1.0
"""A local camera's first frames come before its exposure and white balance have settled."""
MAX_JPEG_BYTES = 16 * 2**20
MAX_HEADER_LINES = 100


@dataclass(frozen=True)
class Shot:
    data: Array
    """RGB (height, width, 3), or the bytes of a JPEG (n,), which is decoded only if someone wants it."""
    camera_s: float | None
    """When it was taken on the camera's own clock, if the camera says."""


Stream = Generator[Shot]


def device_stream(settings: CameraSettings) -> Stream:
    """A webcam, by index or path."""
    source, on_linux = settings.source, sys.platform == "linux"
    if on_linux and not Path(f"/dev/video{source}" if isinstance(source, int) else source).is_char_device():
        raise OSError("there is no such video device; see `ls /dev/v4l/by-id`")
    capture = cv2.VideoCapture(source, cv2.CAP_V4L2 if on_linux else cv2.CAP_ANY)
    try:
        if not capture.isOpened():
            raise OSError("it is no camera, another program has it, or you are not in the group `video`")
        # The pixel format comes first, since it decides which sizes and rates there are.
        capture.set(cv2.CAP_PROP_FOURCC, cv2.VideoWriter.fourcc(*settings.pixel_format))
        wanted = {
            "width_px": cv2.CAP_PROP_FRAME_WIDTH,
            "height_px": cv2.CAP_PROP_FRAME_HEIGHT,
            "fps": cv2.CAP_PROP_FPS,
        }
        for key, number in wanted.items():
            capture.set(number, getattr(settings, key))
        if settings.exposure is not None:
            capture.set(cv2.CAP_PROP_AUTO_EXPOSURE, 1)  # V4L2's number for manual.
            capture.set(cv2.CAP_PROP_EXPOSURE, settings.exposure)
            wanted["exposure"] = cv2.CAP_PROP_EXPOSURE
        for key in sorted(wanted.keys() & settings.model_fields_set):
            if abs(capture.get(wanted[key]) - getattr(settings, key)) > 0.5:
                raise OSError(f"it gives {key} = {capture.get(wanted[key]):g}, and not {getattr(settings, key)}")
        yield from _warmed_up(_opencv_shots(capture))
    finally:
        capture.release()


def rtsp_stream(settings: CameraSettings) -> Stream:
    url = urlsplit(str(settings.source))
    if url.username is not None:
        password = quote(os.environ.get(PASSWORD_VARIABLE, ""), safe="")
        url = url._replace(netloc=f"{url.username}:{password}@{url.netloc.rpartition('@')[2]}")
    limits = [cv2.CAP_PROP_OPEN_TIMEOUT_MSEC, round(1000 * OPEN_TIMEOUT_S)]
    limits += [cv2.CAP_PROP_READ_TIMEOUT_MSEC, round(1000 * settings.timeout_s), cv2.CAP_PROP_N_THREADS, 1]
    capture = cv2.VideoCapture(url.geturl(), cv2.CAP_FFMPEG, limits)
    try:
        if not capture.isOpened():
            raise OSError(f"it does not answer, or refuses the address or ${PASSWORD_VARIABLE}")
        yield from _warmed_up(_opencv_shots(capture))
    finally:
        capture.release()


def realsense_stream(settings: CameraSettings) -> Stream:
    """The colour stream of a RealSense."""
    try:
        import pyrealsense2 as rs
    except ImportError as error:
        raise OSError(f'{error}; install libusb, and run `pip install ".[realsense]"` in robotctl\'s folder') from None
    try:
        pipeline, config = rs.pipeline(rs.context()), rs.config()
        if serial := str(settings.source).partition(":")[2]:
            config.enable_device(serial)
        config.enable_stream(rs.stream.color, settings.width_px, settings.height_px, rs.format.rgb8, settings.fps)
        if not config.can_resolve(pipeline):  # `start` would wait 15 s for one to be plugged in.
            raise OSError(f"none is connected that gives {settings.width_px}×{settings.height_px} at {settings.fps}/s")
        device = pipeline.start(config).get_device()

        def shots() -> Stream:
            patience_s = OPEN_TIMEOUT_S
            while (arrival := pipeline.try_wait_for_frames(round(1000 * patience_s)))[0]:
                colour, patience_s = arrival[1].get_color_frame(), settings.timeout_s
                yield Shot(np.array(colour.get_data()), colour.get_timestamp() / 1000)
            raise OSError("it sends no frames")

        try:
            if settings.exposure is not None:
                device.first_color_sensor().set_option(rs.option.exposure, settings.exposure)
            yield from _warmed_up(shots())
        finally:
            pipeline.stop()
    except RuntimeError as error:
        raise OSError(str(error)) from None


def mjpeg_stream(settings: CameraSettings) -> Stream:
    """JPEGs over HTTP. OpenCV would drop the `X-Timestamp` of each, which is what shows a backlog."""
    url, headers = urlsplit(str(settings.source)), {}
    if url.username is not None:
        login = f"{unquote(url.username)}:{os.environ.get(PASSWORD_VARIABLE, '')}"
        headers["Authorization"] = f"Basic {base64.b64encode(login.encode()).decode()}"
    kind = http.client.HTTPSConnection if url.scheme == "https" else http.client.HTTPConnection
    try:
        with closing(kind(url.netloc.rpartition("@")[2], timeout=settings.timeout_s)) as connection:
            connection.request("GET", url._replace(scheme="", netloc="", fragment="").geturl(), headers=headers)
            with connection.getresponse() as response:
                if response.status != 200 or response.headers.get_content_maintype() != "multipart":
                    content = response.headers.get_content_type()
                    raise OSError(f"it answers {response.status} with {content}, and not with an MJPEG stream")
                while True:
                    yield _read_part(response)
    except (http.client.HTTPException, ValueError) as error:
        raise OSError(f"it does not speak MJPEG over HTTP: {error!r:.80}") from None


STREAMS: dict[Kind, Callable[[CameraSettings], Stream]] = {
    "device": device_stream,
    "realsense": realsense_stream,
    "mjpeg": mjpeg_stream,
    "rtsp": rtsp_stream,
}


def _read_part(stream: IO[bytes]) -> Shot:
    headers: dict[bytes, bytes] = {}
    for _ in range(MAX_HEADER_LINES):
        if not (line := stream.readline(1024)):
            raise OSError("it closed the stream")
        if b":" in line:
            name, _colon, value = line.partition(b":")
            headers[name.strip().lower()] = value.strip()
        elif headers and not line.strip():
            break
    else:
        raise ValueError("a part's headers do not end")
    if b"content-length" in headers:
        if not 0 < (length := int(headers[b"content-length"])) <= MAX_JPEG_BYTES:
            raise ValueError(f"a frame of {length:,} bytes")
        if len(jpeg := bytearray(stream.read(length))) < length:
            raise OSError("it closed the stream")
    else:
        jpeg = bytearray()
        while not jpeg.endswith(b"\xff\xd9\r\n"):
            if not (line := stream.readline(MAX_JPEG_BYTES - len(jpeg))):
                raise ValueError("a frame does not end")
            jpeg += line
    camera_s = None
    with suppress(KeyError, ValueError):
        camera_s = float(headers[b"x-timestamp"])
    return Shot(np.frombuffer(jpeg, np.uint8), camera_s)


def _opencv_shots(capture: cv2.VideoCapture) -> Stream:
    while (read := capture.read())[0]:
        yield Shot(cv2.cvtColor(read[1], cv2.COLOR_BGR2RGB), capture.get(cv2.CAP_PROP_POS_MSEC) / 1000)
    raise OSError("it sends no frames")


def _warmed_up(shots: Stream) -> Stream:
    next(shots)
    warm_s = time.monotonic() + WARM_UP_S
    yield from (shot for shot in shots if time.monotonic() >= warm_s)
