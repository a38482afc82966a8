"""Cameras against stand-ins for what is behind them: an HTTP server, a V4L2 queue, and a RealSense recording."""

import base64
import itertools
import math
import os
import queue
import threading
import time
from contextlib import closing, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

from robotctl import VirtualClock, WallClock
from robotctl.errors import CameraError, explain
from robotctl_hardware.cameras import CameraSettings, open_camera, sources
from robotctl_hardware.cameras.camera import Dating

RNG = np.random.default_rng(0)


def picture(red, size=(96, 128)):
    """BGR, with a sensor's noise."""
    return (RNG.integers(0, 8, (*size, 3)) + (10, 90, red)).astype(np.uint8)


def red_of(frame):
    return round(frame[..., 0].mean() / 50) * 50


def soon(condition):
    deadline_s = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline_s
        time.sleep(0.01)


def trouble(camera):
    try:
        camera.check()
    except CameraError as error:
        return str(error)
    return ""


@pytest.fixture(autouse=True)
def _no_warm_up(monkeypatch):
    monkeypatch.setattr(sources, "WARM_UP_S", 0.0)


@pytest.fixture
def netcam():
    """Streams a scene of one colour, 100 times a second."""

    class Handler(BaseHTTPRequestHandler):
        def log_message(self, *_):
            pass

        def do_GET(self):
            server.logins.append(self.headers["Authorization"])
            self.send_response(200)
            self.send_header("Content-Type", "text/html" if self.path == "/page" else "multipart/x-mixed-replace")
            self.end_headers()
            backlog = []
            with suppress(OSError):
                while not server.dead and self.path != "/page":
                    stamp_s, jpeg = time.time(), server.next_jpeg()
                    headers = f"Content-Length: {len(jpeg)}\r\nX-Timestamp: {stamp_s}\r\n" * (self.path != "/bare")
                    backlog.append(f"--b\r\nContent-Type: image/jpeg\r\n{headers}\r\n".encode() + jpeg + b"\r\n")
                    if len(backlog) > server.buffered:
                        self.wfile.write(backlog.pop(0))
                    server.backlog = len(backlog)
                    time.sleep(0.01)

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.red, server.dead, server.buffered, server.backlog, server.logins = 50, False, 0, 0, []
        server.next_jpeg = server.live = lambda: cv2.imencode(".jpg", picture(server.red))[1].tobytes()
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.dead = True
        server.shutdown()


def opened(source, clock=None, **settings):
    return closing(open_camera(CameraSettings(source=source, **{"latency_s": 0.05} | settings), clock or WallClock()))


@pytest.mark.parametrize("path", ["/stamped", "/bare"])
def test_an_mjpeg_frame_is_rgb_and_comes_after_the_call(netcam, path):
    with opened(netcam.url + path, timeout_s=5, latency_s=0.2) as camera:
        netcam.red, before_s = 200, time.monotonic()
        frame, exposed_s = camera.capture()
        assert before_s <= exposed_s <= time.monotonic()
        np.testing.assert_allclose(frame.mean((0, 1)), (203.5, 93.5, 13.5), atol=3)
        assert camera.latest()[1] >= exposed_s


def test_frames_that_predate_a_motion_are_rejected_from_a_backlog(netcam):
    """opencv/opencv 13145."""
    with opened(netcam.url, timeout_s=5) as camera:
        camera.capture()
        netcam.buffered = 30
        soon(lambda: netcam.backlog == 30)
        netcam.red = 200
        assert red_of(camera.latest()[0]) == 50
        assert red_of(camera.capture()[0]) == 200


@given(st.lists(st.tuples(st.floats(0.01, 0.1), st.floats(0, 2)), max_size=40), st.floats(-1e6, 1e6), st.booleans())
def test_no_frame_is_dated_later_than_it_was_sent(frames, clock_offset_s, stamped):
    """A reader that stalls at random, after a first frame that it was waiting for."""
    dating, sent_s, now_s = Dating(), 0.0, 0.0
    for period_s, stall_s in [(0.03, 0), *frames]:
        sent_s += period_s
        asked_s = now_s + stall_s
        now_s = max(asked_s, sent_s)
        dated_s = dating.sent_s(sent_s + clock_offset_s if stamped else None, asked_s, now_s)
        assert dated_s <= sent_s + 1e-6
        assert dated_s >= sent_s - 1e-6 or not stamped


@pytest.mark.parametrize("stamps", [[0.0] * 4, [math.nan] * 4, [math.inf] * 4, [9, 8, 7, 6]])
def test_useless_stamps_give_way_to_our_own_clock(stamps):
    dating = Dating()
    assert [dating.sent_s(stamp, n, n + 1) for n, stamp in enumerate(stamps)][1:] == [1, 2, 3]


@pytest.mark.parametrize(("fault", "cause"), [("dead", "closed"), ("frozen", "frozen"), ("looping", "frozen")])
def test_a_lost_camera_is_noticed_and_comes_back(netcam, fault, cause):
    with opened(netcam.url, timeout_s=0.4) as camera:
        netcam.dead = fault == "dead"
        netcam.next_jpeg = itertools.cycle([netcam.live() for _ in range(4 if fault == "looping" else 1)]).__next__
        soon(lambda: cause in trouble(camera))
        for call in (camera.capture, camera.latest):
            with pytest.raises(CameraError, match="no fresh frames"):
                call()
        netcam.red, netcam.next_jpeg, netcam.dead = 200, netcam.live, False
        soon(lambda: not trouble(camera))
        assert red_of(camera.latest()[0]) == 200


def test_the_timeout_is_on_the_robots_clock(netcam):
    clock = VirtualClock()
    with opened(netcam.url, clock, timeout_s=5) as camera:
        netcam.dead = True
        soon(lambda: len(netcam.logins) > 1)
        clock.sleep(4.9)
        camera.check()
        clock.sleep(0.2)
        assert "closed the stream" in trouble(camera)


def test_a_damaged_frame_is_skipped_and_a_large_one_shrunk(netcam):
    large = (cv2.imencode(".jpg", picture(100, (360, 640)))[1].tobytes() for _ in itertools.count())
    with opened(netcam.url, timeout_s=5, width_px=320, height_px=240) as camera:
        netcam.next_jpeg = itertools.chain((RNG.bytes(500) for _ in range(20)), large).__next__
        assert camera.capture()[0].shape == (180, 320, 3)


def test_the_password_comes_from_the_environment(netcam, monkeypatch):
    monkeypatch.setenv("ROBOTCTL_CAMERA_PASSWORD", "s3:cret")
    with opened(netcam.url.replace("//", "//admin@"), timeout_s=5):
        assert base64.b64decode(netcam.logins[0].split()[1]) == b"admin:s3:cret"
    with pytest.raises(ValidationError) as refusal:
        CameraSettings(source=netcam.url.replace("//", "//admin:s3cret@"))
    assert "ROBOTCTL_CAMERA_PASSWORD" in explain(refusal.value)
    assert "s3cret" not in explain(refusal.value)


def test_what_is_no_camera_is_named(netcam, tmp_path):
    (tmp_path / "clip.mp4").touch()
    for source, cause in ((netcam.url + "/page", "text/html"), (str(tmp_path / "clip.mp4"), "no such video device")):
        with pytest.raises(CameraError, match=cause):
            opened(source)
    with pytest.raises(CameraError, match="does not answer"):
        opened(netcam.url.replace("http", "rtsp"))


@pytest.mark.parametrize(
    ("source", "kind"),
    [(2, "device"), (" 2 ", "device"), (" RealSense: 123", "realsense"), ("HTTP://a/b", "mjpeg"), ("rtsp://a", "rtsp")],
)
def test_sources_as_people_write_them(source, kind):
    assert CameraSettings(source=source).kind == kind


@pytest.mark.parametrize("source", [-1, True, 1.5, "", "video0", "file:///a", "http://", "http://a:b/", "http://a/\nb"])
def test_other_sources_are_refused(source):
    with pytest.raises(ValidationError):
        CameraSettings(source=source)


class V4L2:
    """In place of `cv2.VideoCapture`: four buffers that fill and wait, at most 320 px wide."""

    red = 50

    def __init__(self, source, backend):
        self.values, self.buffers, self.is_open = {}, queue.Queue(4), True
        self.reading = threading.Event()
        self.reading.set()
        V4L2.last, V4L2.red = self, 50
        threading.Thread(target=self.expose, daemon=True).start()

    def expose(self):
        while self.is_open:
            with suppress(queue.Full):
                self.buffers.put_nowait((time.time(), picture(V4L2.red)))
            time.sleep(0.01)

    def read(self):
        self.reading.wait()
        stamp_s, frame = self.buffers.get()
        self.values[cv2.CAP_PROP_POS_MSEC] = 1000 * stamp_s
        return True, frame

    def set(self, number, value):
        self.values[number] = min(value, 320) if number == cv2.CAP_PROP_FRAME_WIDTH else value

    def get(self, number):
        return self.values[number]

    def isOpened(self):
        return True

    def release(self):
        self.is_open = False


def test_a_webcams_queued_frames_are_rejected(monkeypatch):
    """opencv/opencv 13145."""
    monkeypatch.setattr(cv2, "VideoCapture", V4L2)
    with opened(os.devnull, timeout_s=5, exposure=150) as camera:
        device = V4L2.last
        assert next(iter(device.values)) == cv2.CAP_PROP_FOURCC
        assert (device.values[cv2.CAP_PROP_AUTO_EXPOSURE], device.values[cv2.CAP_PROP_EXPOSURE]) == (1, 150)
        camera.capture()
        device.reading.clear()
        soon(device.buffers.full)
        V4L2.red = 200
        threading.Timer(0.2, device.reading.set).start()
        assert red_of(camera.capture()[0]) == 200
    assert not device.is_open


def test_a_size_that_the_webcam_lacks_is_refused(monkeypatch):
    monkeypatch.setattr(cv2, "VideoCapture", V4L2)
    with pytest.raises(CameraError, match="width_px = 320, and not 800"):
        opened(os.devnull, width_px=800)


def test_realsense_colour_by_serial_number(monkeypatch, tmp_path):
    rs = pytest.importorskip("pyrealsense2", exc_type=ImportError)
    device, stream, lens, recording = rs.software_device(), rs.video_stream(), rs.intrinsics(), tmp_path / "d435.db3"
    device.register_info(rs.camera_info.serial_number, "4242")
    sensor = device.add_sensor("Colour")
    lens.width, lens.height = stream.width, stream.height = 128, 96
    stream.type, stream.fmt, stream.fps, stream.bpp, stream.intrinsics = rs.stream.color, rs.format.rgb8, 30, 3, lens
    profile = sensor.add_video_stream(stream).as_video_stream_profile()
    recorder = rs.recorder(str(recording), device)
    sensor.open(profile)
    sensor.start(rs.frame_queue(100))
    for number in range(1, 50):
        frame = rs.software_video_frame()
        frame.pixels, frame.stride, frame.bpp = picture(200)[..., ::-1].copy(), 3 * 128, 3
        frame.timestamp, frame.frame_number, frame.profile = 1000 * time.time(), number, profile
        sensor.on_video_frame(frame)
        time.sleep(0.02)
    sensor.stop()
    sensor.close()
    del recorder
    context = rs.context()
    _plugged_in = context.load_device(str(recording))
    monkeypatch.setattr(rs, "context", lambda: context)
    with opened("realsense:4242", width_px=128, height_px=96, timeout_s=5) as camera:
        before_s = time.monotonic()
        frame, exposed_s = camera.capture()
    assert (frame.shape, red_of(frame), exposed_s >= before_s) == ((96, 128, 3), 200, True)
    with pytest.raises(CameraError, match="none is connected"):
        opened("realsense:1", width_px=128, height_px=96)
