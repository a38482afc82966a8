"""What is drawn over the picture, as JSON in the camera's pixels."""

import base64
from typing import Any

import cv2
import numpy as np

from robotctl.arrays import Array, polar
from robotctl.control.controller import Decision
from robotctl.control.goals import Objective
from robotctl.perception.calibration import Calibration
from robotctl.perception.scene import Scene
from robotctl.robot.rig import is_lowered

JPEG_QUALITY = 90
SIGMAS = 2


def listed(pixels: Array) -> Any:
    return np.nan_to_num(np.asarray(pixels, float)).round(2).tolist()


def encode_jpeg(frame: Array) -> bytes:
    """With colour at full resolution, since objects differ from the table mostly by their colour."""
    options = [cv2.IMWRITE_JPEG_QUALITY, JPEG_QUALITY]
    options += [cv2.IMWRITE_JPEG_SAMPLING_FACTOR, cv2.IMWRITE_JPEG_SAMPLING_FACTOR_444]
    return cv2.imencode(".jpg", cv2.cvtColor(frame, cv2.COLOR_RGB2BGR), options)[1].tobytes()


def as_text(jpeg: bytes) -> str:
    return base64.b64encode(jpeg).decode()


def on_table(calibration: Calibration, xy_table: Array) -> Array:
    """The pixels of points (..., 2) at pushing height."""
    heights = np.full_like(xy_table[..., :1], calibration.tool.push_height_m)
    return calibration.camera.project(np.concatenate([xy_table, heights], -1))


def outline(calibration: Calibration) -> Any:
    """The area where goals may be. Its sides bend with the lens."""
    (x0, y0), (x1, y1) = calibration.workspace.bounds()
    corners = np.array([[x0, y0], [x1, y0], [x1, y1], [x0, y1]])
    sides = np.linspace(corners, np.roll(corners, -1, 0), 8, endpoint=False, axis=1)
    return listed(on_table(calibration, sides.reshape(-1, 2)))


def tool(calibration: Calibration, tip_table: Array) -> dict[str, Any]:
    """The tool's tip, and the place under it."""
    return {
        "tip": listed(calibration.camera.project(tip_table)),
        "foot": listed(on_table(calibration, tip_table[:2])),
        "lowered": is_lowered(calibration.workspace, calibration.tool, tip_table),
    }


def plan(scene: Scene, objective: Objective, decision: Decision | None, replan_s: float | None) -> dict[str, Any]:
    """Tracked points, each one's predicted path with rings for its spread, and the tool's path in the best plans."""
    to_pixels = scene.top.to_pixels
    drawn = {
        "points": listed(to_pixels(np.array([mark.point_plane for mark in objective.marks]))),
        "paths": [],
        "rings": [],
        "rivals": [],
        "distance_mm": round(1000 * float(objective.errors_m().max()), 1),
        "replan_ms": None if replan_s is None else round(1000 * replan_s),
    }
    if decision is not None and decision.paths_plane is not None:
        drawn["paths"] = listed(to_pixels(decision.paths_plane.swapaxes(0, 1)))
        if decision.sigmas_m is not None:
            spread = decision.sigmas_m > 1e-4
            circles = polar(SIGMAS * decision.sigmas_m[spread][:, None], np.arange(32) * np.pi / 16)
            drawn["rings"] = listed(to_pixels(decision.paths_plane[spread][:, None] + circles))
    if decision is not None and decision.rivals_table is not None:
        drawn["rivals"] = listed(on_table(scene.calibration, decision.rivals_table))
    return drawn
