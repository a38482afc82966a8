"""A push as an animated GIF: the camera's view, with goals, tracked points and the predicted path."""

from pathlib import Path

import cv2
import numpy as np

from robotctl.arrays import Array
from robotctl.control.loop import PushResult, Step
from robotctl.files import publish
from robotctl.perception import images

SIDE_PX = 512
STEP_MS, PAUSE_MS = 260, 1300
# Okabe and Ito's colours, which colour-blind readers can tell apart.
GOAL, TRACKED, PREDICTED = (0, 158, 115), (240, 228, 66), (86, 180, 233)
INK, PAPER = (25, 25, 25), (255, 255, 255)


def save_animation(result: PushResult, path: Path | str) -> None:
    publish(Path(path), encode_gif(result))


def encode_gif(result: PushResult) -> bytes:
    drawn = [_draw(result, number, step) for number, step in enumerate(result.steps)]
    return images.encode_gif(drawn, STEP_MS, PAUSE_MS)


def _draw(result: PushResult, number: int, step: Step) -> Array:
    scale = SIDE_PX / step.frame.shape[1]
    image = cv2.resize(step.frame, None, fx=scale, fy=scale, interpolation=cv2.INTER_CUBIC)

    def place(pixels: Array) -> Array:
        return np.round((pixels + 0.5) * scale - 0.5).astype(np.int32)

    for path in [] if step.paths_px is None else place(step.paths_px).transpose(1, 0, 2):
        for colour, width in ((INK, 6), (PREDICTED, 3)):
            cv2.polylines(image, [np.ascontiguousarray(path)], False, colour, width, cv2.LINE_AA)
    for goal, point in zip(place(result.goals_px).tolist(), place(step.points_px).tolist(), strict=True):
        for colour, width in ((PAPER, 5), (GOAL, 3)):
            cv2.circle(image, goal, 11, colour, width, cv2.LINE_AA)
        for colour, radius in ((INK, 6), (TRACKED, 4)):
            cv2.circle(image, point, radius, colour, -1, cv2.LINE_AA)

    bar = np.full((30, SIDE_PX, 3), INK, np.uint8)
    status = result.ending if step.sent is None else f"action {number + 1}"
    for text, colour, left in (("goal", GOAL, 10), ("tracked", TRACKED, 80), ("predicted", PREDICTED, 176)):
        cv2.circle(bar, (left + 5, 15), 5, colour, -1, cv2.LINE_AA)
        cv2.putText(bar, text, (left + 16, 20), cv2.FONT_HERSHEY_SIMPLEX, 0.5, PAPER, 1, cv2.LINE_AA)
    cv2.putText(bar, status, (SIDE_PX - 180, 20), cv2.FONT_HERSHEY_SIMPLEX, 0.5, PAPER, 1, cv2.LINE_AA)
    return np.vstack([image, bar])
