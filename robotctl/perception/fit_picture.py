"""A picture by which a person can check a calibration."""

import cv2
import numpy as np

from robotctl.arrays import Array
from robotctl.perception.calibration import Calibration

WIDTH_PX = 768
GRID, MODEL, SEEN = (255, 255, 255), (0, 114, 178), (213, 94, 0)


def draw_fit(calibration: Calibration) -> Array:
    """The empty table under the workspace's grid. Rings are where the tool should be, dots where it was seen."""
    camera = calibration.camera
    scale = WIDTH_PX / camera.width_px
    image = cv2.resize(calibration.background.image, None, fx=scale, fy=scale, interpolation=cv2.INTER_CUBIC)

    def place(pixels: Array) -> Array:
        return np.round((pixels + 0.5) * scale - 0.5).astype(np.int32)

    xs, ys = np.linspace(*calibration.workspace.bounds(), 9).T
    grid = place(camera.project(np.stack([*np.meshgrid(xs, ys), np.zeros((9, 9))], -1)))
    cv2.polylines(image, [*grid, *np.ascontiguousarray(grid.transpose(1, 0, 2))], False, GRID, 1, cv2.LINE_AA)
    for point in place(camera.project(np.array(calibration.tips_table) + (0, 0, calibration.tool.radius_m))):
        cv2.circle(image, point.tolist(), 8, MODEL, 2, cv2.LINE_AA)
    for point in place(np.array(calibration.seen_px)):
        cv2.circle(image, point.tolist(), 3, SEEN, -1, cv2.LINE_AA)
    return image
