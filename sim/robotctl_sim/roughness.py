"""What makes the `rough` rig like a real lab: shadows, drifting light, a cheap camera, a loose arm."""

import math

import cv2
import numpy as np

from robotctl.arrays import Array, norm, shorten
from robotctl.perception.images import interpolate
from robotctl_sim.camera import TOWARD_LIGHT, Pinhole, SimCamera

CAMERA_SHIFT_M, CAMERA_TURN_RAD = 0.05, math.radians(10)
RADIAL_DISTORTION = -0.15
SHADOW_BRIGHTNESS = 0.62
LIGHT_DRIFT, LIGHT_PERIOD_S = 0.2, 12.0
NOISE = 3.0
JPEG_QUALITY = 80
DELAY_S = 0.1
BACKLASH_M = 0.002
FRICTION_FACTORS, MASS_FACTORS = (0.6, 1.4), (0.5, 2.0)


def knock_camera(eye_table: Array, target_table: Array, rng: np.random.Generator) -> tuple[Array, Array]:
    """Shift the camera, aim it at the table again, and roll it. Return its place and its up direction."""
    direction = rng.normal(size=3)
    eye_table = eye_table + direction / np.linalg.norm(direction) * rng.uniform(0, CAMERA_SHIFT_M)
    forward = (target_table - eye_table) / np.linalg.norm(target_table - eye_table)
    # Aiming again has used up to 3.4° of the turn.
    roll_rad = rng.uniform(-1, 1) * math.sqrt(CAMERA_TURN_RAD**2 - 0.06**2)
    return eye_table, cv2.Rodrigues(forward * roll_rad)[0][:, 2]


def table_texture(side_px: int) -> Array:
    """Boards with strong grain and knots, BGR."""
    rng = np.random.default_rng(1)

    def noise(rows: int, columns: int) -> Array:
        return cv2.resize(rng.normal(size=(rows, columns)), (side_px, side_px), interpolation=cv2.INTER_CUBIC)

    rows = np.arange(side_px)[:, None] / side_px
    boards = rng.normal(size=6)[(rows * 6).astype(int)]
    shade = 0.1 * np.sin(110 * rows + 3.5 * noise(7, 5)) + 0.06 * noise(70, 14) + 0.07 * boards
    shade -= 0.3 * (noise(22, 22) > 1.9) + 0.3 * (rows * 6 % 1 < 0.03)
    tint = 8 * noise(12, 6)[..., None] * (1, 0, -1)
    return np.clip((1 + shade[..., None]) * (118, 152, 186) + tint, 0, 255).astype(np.uint8)


class RoughOptics:
    """Turns a clean rendering into a webcam's frame."""

    def __init__(self, camera: SimCamera, middle_table: Array) -> None:
        self._camera = camera
        self.lamp = Pinhole(middle_table + 2.5 * TOWARD_LIGHT, middle_table, np.array([0, 0, 1.0]), 14, 224, 224)
        self._ideal_px = camera.undistort(camera.pixels).astype(np.float32)
        self._lamp_from_camera = self.lamp.raster_from_table @ np.linalg.inv(camera.raster_from_table)
        self._across = np.linspace(-1, 1, camera.width, dtype=np.float32)[:, None]
        self.reset(np.random.default_rng(0))

    def reset(self, rng: np.random.Generator) -> None:
        self._rng, self._phase_rad = rng, rng.uniform(0, 2 * math.pi)

    def develop(self, frame: Array, depth: Array, lamp_depth: Array, age_s: float) -> Array:
        """The depth buffers are the camera's and the lamp's, and `age_s` is the time since the scene was laid out."""
        raster = np.dstack([self._camera.pixels.astype(np.float32), depth])
        from_lamp = cv2.perspectiveTransform(raster, self._lamp_from_camera)
        nearest = interpolate(cv2.dilate(lamp_depth, None), np.ascontiguousarray(from_lamp[..., :2]))
        shaded = self.lamp.range_m(from_lamp[..., 2]) > self.lamp.range_m(nearest) + 0.006
        light = 1 - (1 - SHADOW_BRIGHTNESS) * cv2.GaussianBlur(shaded.astype(np.float32), (0, 0), frame.shape[1] / 200)
        # Most of the drift is the whole room's; a fifth of it comes from a window on one side.
        phase_rad = self._phase_rad + 2 * math.pi * age_s / LIGHT_PERIOD_S
        drift = 1 + LIGHT_DRIFT * (0.8 + 0.2 * self._across) * math.sin(phase_rad)
        lit = interpolate(frame * (light[..., None] * drift), self._ideal_px)
        noisy = (lit + NOISE * self._rng.standard_normal(lit.shape, np.float32)).clip(0, 255).astype(np.uint8)
        jpeg = cv2.imencode(".jpg", noisy[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, JPEG_QUALITY])[1]
        return np.asarray(cv2.imdecode(jpeg, cv2.IMREAD_COLOR_RGB))


class Backlash:
    """The tip trails what the encoders say, until the slack is taken up."""

    def __init__(self, slack_m: float) -> None:
        self._slack_m = slack_m
        self._last_table: Array | None = None
        self.offset_table = np.zeros(3)
        """From the encoders' tip to the true one."""

    def follow(self, tip_table: Array) -> Array:
        if self._slack_m and self._last_table is not None and norm(tip_table - self._last_table) > 0:
            lag = self.offset_table[:2] + self._last_table[:2] - tip_table[:2]
            self.offset_table[:2] = shorten(lag, self._slack_m / 2)
        self._last_table = tip_table
        return tip_table + self.offset_table
