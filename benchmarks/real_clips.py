"""The tracker on two public recordings of real robots, as contact sheets to look at.

The clips have no calibration tour, no empty table and no tool positions. So the camera comes from the corners of the
board or the bin, at sizes that are guesses, the background from painting over all that is vivid or dark, and the arm
is whatever is dark.
"""

import argparse
from pathlib import Path

import cv2
import numpy as np

from robotctl import ArmState, Calibration, Observation, Outcome, Scene
from robotctl.perception.camera import Camera
from robotctl.perception.images import encode_png, grow
from robotctl.robot.rig import Tool, Workspace


class ClipCalibration(Calibration):
    """The x of a tool position is the number of the frame."""

    def hidden(self, tip_table: np.ndarray) -> np.ndarray:
        return self._arms[int(tip_table[0])]


def calibrate(frames: np.ndarray, corners_px: list, size_m: tuple[float, float], focal_px: float) -> Calibration:
    """`corners_px` run clockwise from the far left."""
    height, width = frames.shape[1:3]
    corners_table = np.array([(-1, -1, 0), (-1, 1, 0), (1, 1, 0), (1, -1, 0)]) * (*size_m, 0) / 2
    lens = np.array([[focal_px, 0, (width - 1) / 2], [0, focal_px, (height - 1) / 2], [0, 0, 1]])
    _, rotation, translation = cv2.solvePnP(corners_table, np.array(corners_px, float), lens, None)
    inside = cv2.fillConvexPoly(np.zeros((height, width), np.uint8), np.array(corners_px), 255)
    median = np.median(frames, axis=0).astype(np.uint8)
    _, vividness, light = cv2.split(cv2.cvtColor(median, cv2.COLOR_RGB2HSV))
    covered = grow((((vividness > 90) | (light < 130)) * inside).astype(np.uint8), 9)
    is_arm = (frames.max(-1) < 125) & (np.ptp(frames, axis=-1) < 45)
    return ClipCalibration(
        workspace=Workspace(x_m=(-size_m[0] / 2, size_m[0] / 2), y_m=(-size_m[1] / 2, size_m[1] / 2)),
        tool=Tool(),
        camera=Camera(
            width_px=width,
            height_px=height,
            focal_px=focal_px,
            radial=0,
            rotation_camera_from_table=tuple(rotation.ravel()),
            translation_camera_from_table=tuple(translation.ravel()),
        ),
        error_px=0,
        threshold=20,
        shadow=0.5,
        park_table=(0, 0),
        tips_table=tuple((number, 0, 0) for number in range(len(frames))),
        arm_pngs=tuple(
            encode_png(grow(cv2.morphologyEx(mask * np.uint8(255), cv2.MORPH_OPEN, np.ones((5, 5))), 4))
            for mask in is_arm
        ),
        background_png=encode_png(np.where(inside[..., None], cv2.inpaint(median, covered | ~inside, 5, 1), median)),
    )


def track(frames: np.ndarray, calibration: Calibration, box: tuple[slice, slice]) -> np.ndarray:
    """Mark every object of the first frame. White outlines are followed, red ones lost, and black ones new."""
    arms = [
        ArmState(np.array([number, 0, 1.0]), np.array([1.0, 0, 0, 0]), np.empty(0)) for number in range(len(frames))
    ]
    first, *rest = (Observation(frame, arm, False, Outcome.DONE, 0, 0) for frame, arm in zip(frames, arms, strict=True))
    scene, pictures = Scene(calibration, first), []
    top = scene.top
    marks = [scene.mark(body, top.cells_plane.reshape(-1, 2)[body.distance.argmin()]) for body in scene.bodies]
    for observation in (None, *rest):
        if observation is not None:
            scene.update(observation)
        picture = scene.observations[-1].frame.copy()
        for body in scene.bodies:
            colour = (255, 0, 0) if body.lost else (255, 255, 255) if body.marks else (0, 0, 0)
            cv2.polylines(picture, [top.to_pixels(body.edge_plane(60)).round().astype(np.int32)], True, colour)
        for number, mark in enumerate(marks):
            u, v = top.to_pixels(mark.point_plane).round().astype(int).tolist()
            cv2.putText(picture, str(number), (u - 4, v + 4), cv2.FONT_HERSHEY_SIMPLEX, 0.4, (0, 0, 0))
        pictures.append(cv2.resize(picture[box], (320, 240)))
    shown = [pictures[index] for index in np.linspace(0, len(pictures) - 1, 18).astype(int)]
    return np.vstack([np.hstack(shown[row : row + 6]) for row in range(0, 18, 6)])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds language_table/example.mp4 and robonet/*_N.png")
    parser.add_argument("--out", type=Path, default=Path("runs"))
    given = parser.parse_args()
    video, blocks = cv2.VideoCapture(str(given.folder / "language_table" / "example.mp4")), []
    while (read := video.read())[0]:
        blocks.append(read[1])
    files = sorted(given.folder.glob("robonet/*.png"), key=lambda path: int(path.stem.split("_")[-1]))
    clips = {
        "language_table": (
            blocks,
            [(127, 26), (520, 26), (636, 308), (20, 308)],
            (0.46, 0.61),
            460,
            np.s_[:180, 150:390],
        ),
        "robonet": (
            list(map(cv2.imread, files)),
            [(102, 82), (228, 82), (262, 148), (78, 150)],
            (0.4, 0.5),
            300,
            np.s_[20:185, 65:285],
        ),
    }
    given.out.mkdir(parents=True, exist_ok=True)
    for name, (pictures, corners_px, size_m, focal_px, box) in clips.items():
        frames = np.ascontiguousarray(np.array(pictures)[..., ::-1])
        (path := given.out / f"{name}.png").write_bytes(
            encode_png(track(frames, calibrate(frames, corners_px, size_m, focal_px), box))
        )
        print(path)
