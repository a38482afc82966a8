"""Turning a picture of how the table should look into a goal."""

import math
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
from PIL import Image, ImageOps

from robotctl.arrays import Array, norm
from robotctl.control.goals import Goal, Pixel
from robotctl.errors import GoalError
from robotctl.perception.body import Body
from robotctl.perception.registration import Fit, Registration
from robotctl.perception.scene import Scene

MIN_MATCH, MAX_MISFIT_M = 0.7, 0.003
IN_PLACE_M = 0.005


def read_image(path: Path | str) -> Array:
    try:
        with Image.open(path) as image:
            return np.asarray(ImageOps.exif_transpose(image).convert("RGB"))
    except (OSError, Image.DecompressionBombError) as error:
        raise GoalError(f"Cannot read the goal image ({error}); save one with `robotctl look --out FILE`.") from None


def goal_from_image(scene: Scene, image: Array) -> Goal:
    """Move each object of a new scene to where `image` shows it, and keep those that are already there.

    The image is RGB, from the same camera, with the arm lifted away. An object that it does not show is free to move.
    """
    calibration, now = scene.calibration, scene.observations[-1]
    if scene.arm_is_in_the_way:
        raise GoalError("The arm hides part of the workspace; lift it away before giving a goal image.")
    height, width = now.frame.shape[:2]
    if np.shape(image)[2:] != (3,) or not math.isclose(image.shape[1] * height, image.shape[0] * width, rel_tol=0.01):
        raise GoalError(f"The goal image must be {width}×{height}, or enlarged; save one with `robotctl look`.")
    if image.shape[1] < width:  # Its blurred edges would pass for objects, and a pattern's turn could be lost.
        raise GoalError(f"The goal image is smaller than the camera's {width}×{height}; give it at full size.")
    image = cv2.resize(image, (width, height), interpolation=cv2.INTER_AREA)
    parked = replace(now.arm, tip_table=np.array([*calibration.park_table, calibration.tool.travel_height_m]))
    wanted = replace(now, frame=image, arm=parked)
    if calibration.has_moved(wanted):
        raise GoalError("The goal image is not from this camera as it stands now; save one with `robotctl look`.")
    later = Scene(calibration, wanted)
    registration = Registration(later.top, later.view)
    fits = {
        (body, place): registration.search(body.template, [place.centre_plane], body.pose, body.height_sigma_m)
        for body in scene.bodies
        for place in later.bodies
        if 0.5 < np.trace(body.spread_m2) / np.trace(place.spread_m2) < 2
    }
    moves: list[tuple[Pixel, Pixel]] = []
    keep: list[Pixel] = []
    matched: set[Body] = set()
    for (body, place), fit in sorted(fits.items(), key=lambda item: item[1].cost):
        if fit.match >= MIN_MATCH and fit.misfit_m <= MAX_MISFIT_M and not matched & {body, place}:
            matched |= {body, place}
            starts, ends = _points(scene, body, fit)
            pixels = list(zip(*(scene.top.to_pixels(points).tolist() for points in (starts, ends)), strict=True))
            if norm(ends - starts).max() < IN_PLACE_M:
                keep.append(pixels[0][0])
            else:
                moves += pixels
    workspace = calibration.workspace
    for place in later.bodies:
        if place not in matched and workspace.overhang(place.centre_plane) < 0:
            u, v = scene.top.to_pixels(place.centre_plane)
            raise GoalError(
                f"Nothing on the table looks like the object at {u:.0f},{v:.0f} of the goal image; use --move."
            )
    if not moves:
        raise GoalError("Every object of the goal image is in place already; give a picture of another arrangement.")
    return Goal(moves, keep)


def _points(scene: Scene, body: Body, fit: Fit) -> tuple[Array, Array]:
    """Points on the body, and where the fit takes them: two far apart, or one if its turn cannot be seen."""
    inner = scene.top.cells_plane[body.distance <= max(-0.006, body.distance.min() / 2)]
    along = (inner - body.centre_plane) @ np.linalg.eigh(body.spread_m2)[1][:, 1]
    chosen = [along.argmin(), along.argmax()] if fit.turn_seen else [norm(inner - body.centre_plane).argmin()]
    return inner[chosen], np.array([body.template.point_at(point, fit.pose) for point in inner[chosen]])
