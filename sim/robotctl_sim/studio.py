"""Taking the rig's pictures. The table is drawn once, and only what moves is drawn for each frame."""

import math
from pathlib import Path

import cv2
import numpy as np

from robotctl.arrays import Array
from robotctl.robot.rig import Workspace
from robotctl_sim import roughness
from robotctl_sim.bullet import Bullet
from robotctl_sim.camera import Pinhole, SimCamera
from robotctl_sim.cast import Cast
from robotctl_sim.settings import SimSettings
from robotctl_sim.table import add_scenery, plain_texture


class Studio:
    def __init__(self, bullet: Bullet, workspace: Workspace, settings: SimSettings, scratch: Path) -> None:
        """`bullet` must be empty, and is left holding the scenery."""
        given, rough = settings.camera, settings.rough
        target = np.append(np.mean(workspace.bounds(), axis=0), 0.02)
        azimuth, elevation = math.radians(given.azimuth_deg), math.radians(given.elevation_deg)
        outward = np.array([math.cos(azimuth), math.sin(azimuth), math.tan(elevation)]) * math.cos(elevation)
        eye, up = target + given.distance_m * outward, np.array([0, 0, 1.0])
        if rough:
            eye, up = roughness.knock_camera(eye, target, np.random.default_rng([given.seed, 3]))
        radial = roughness.RADIAL_DISTORTION * rough
        self.camera = SimCamera(eye, target, up, given.vertical_fov_deg, given.width_px, given.height_px, radial)
        self._bullet, self.optics = bullet, roughness.RoughOptics(self.camera, target) if rough else None
        add_scenery(bullet, workspace, roughness.table_texture(256) if rough else plain_texture(256), scratch)
        self._backdrop, self._backdrop_depth, _ = self.camera.render(bullet)
        self._cast: Cast | None = None

    def forget(self) -> None:
        """Call this when the bodies are replaced."""
        self._cast = None

    def shoot(self, age_s: float) -> Array:
        frame = self._backdrop.copy()
        if self.optics is None:
            self._draw(self.camera, frame, None)
            return frame
        lamp = self.optics.lamp
        depth, lamp_depth = np.ones_like(self._backdrop_depth), np.ones((lamp.height, lamp.width), np.float32)
        self._draw(self.camera, frame, depth)
        self._draw(lamp, None, lamp_depth)
        return self.optics.develop(frame, np.minimum(depth, self._backdrop_depth), lamp_depth, age_s)

    def _draw(self, camera: Pinhole, frame: Array | None, depth: Array | None) -> None:
        if self._cast is None or self._cast.count != self._bullet.getNumBodies():
            self._cast = Cast(self._bullet)
        if not self._cast.draw(camera, frame, depth):
            rgb, depths, _ = camera.render(self._bullet)
            if frame is not None:
                cv2.copyTo(rgb, (depths <= 0.9999).view(np.uint8), frame)
            if depth is not None:
                depth[:] = depths
