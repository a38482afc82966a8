"""Scoring a predictor's frames against recorded episodes, free-running, beside "repeat the last frame"."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch

from robotctl.arrays import Array
from robotctl.data.dataset import Dataset
from robotctl.data.shard import Shard
from robotctl.data.store import Location
from robotctl.errors import DataError, ModelError, check_range
from robotctl.evaluation.fidelity import Fidelity, Tally
from robotctl.evaluation.filmstrip import draw_filmstrip
from robotctl.files import prepare_output, publish
from robotctl.models.checkpoint import load_model
from robotctl.models.examples import HELD_OUT_EVERY
from robotctl.models.predictor import Predictor
from robotctl.models.video.config import CONTEXT
from robotctl.models.video.predictor import VideoPredictor
from robotctl.perception.images import differs
from robotctl.perception.scene import Scene
from robotctl.progress import progress

SCORED_PX = 64
"""Every model's frames are scored with their longer side at the papers' size."""
MOVED_LEVELS = 20
"""A pixel has moved if a colour differs by more than this from the last true frame."""
MAX_STEPS, MAX_EPISODES, WINDOWS_PER_EPISODE = 50, 10_000, 8


@dataclass(frozen=True)
class PredictionScores:
    whole: Fidelity
    moving: Fidelity | None
    """Where the true frame differs from the last one that the model saw. None if it never does."""
    objects: Fidelity | None
    """The same, without the pixels that the arm may cover in either. None for imported episodes too."""
    episodes: int
    windows: int
    steps: int
    held_out: bool
    """Whether only episodes that `train` holds out were scored."""

    def summary(self) -> dict[str, Any]:
        """With the whole frames' scores at the top."""
        parts = asdict(self)
        return {**parts.pop("whole"), **parts}


@dataclass(frozen=True)
class _Window:
    state: Any
    frames: Array
    """The last that the model saw, and those that followed."""
    actions: Array
    arm: list[Array] | None
    """In each frame, where the arm may be."""


def score_predictions(
    data: Location,
    model: Predictor | Path | str | None = None,
    *,
    steps: int = 10,
    episodes: int = 20,
    held_out: bool = True,
    picture: Path | str | None = None,
    device: str = "auto",
    show_progress: bool = False,
) -> PredictionScores:
    """Predict `steps` frames from two, at several places in each of up to `episodes` episodes.

    With `held_out`, only the episodes that `train` does not learn from are used, if there are any.
    `picture` is a PNG file for the window in which most moves.
    """
    check_range("steps", steps, 1, MAX_STEPS)
    check_range("episodes", episodes, 1, MAX_EPISODES)
    if picture is not None:
        prepare_output(Path(picture), ".png")
    model = model if isinstance(model, Predictor) else load_model(model, device)
    dataset = Dataset(data)
    places = [(shard, at) for shard in dataset.shards for at, length in enumerate(shard.lengths) if length > CONTEXT]
    if not places:
        raise DataError(f"No episode in {dataset.store} has {CONTEXT + 1} frames; collect or import longer ones.")
    unused = [(shard, at) for shard, at in places if held_out and shard.header.episodes[at] % HELD_OUT_EVERY == 0]
    places = (unused or places)[:episodes]
    steps = min(steps, max(shard.lengths[at] for shard, at in places) - CONTEXT)

    tallies, windows, liveliest = [Tally(steps) for _ in range(3)], 0, (-1.0, places[0], 0)
    with torch.inference_mode(), progress("Predicting", len(places), show_progress) as advance:
        for place in places:
            for number, window in enumerate(_windows(model, *place, steps)):
                motion, windows = _score(model, window, tallies), windows + 1
                liveliest = max(liveliest, (motion, place, number), key=lambda entry: entry[0])
            advance(1)
        if picture is not None:
            _, (shard, at), chosen = liveliest
            window = next(one for number, one in enumerate(_windows(model, shard, at, steps)) if number == chosen)
            title = f"{dataset.store.name}, episode {shard.header.episodes[at]}, frame {CONTEXT - 1 + chosen * steps}"
            scaled = window.actions.shape[1] if shard.is_imported else 2
            publish(Path(picture), draw_filmstrip(model, window.state, window.frames, window.actions, scaled, title))
    whole, moving, objects = (tally.result() for tally in tallies)
    assert whole is not None
    return PredictionScores(whole, moving, objects, len(places), windows, steps, bool(unused))


def _windows(model: Predictor, shard: Shard, position: int, steps: int) -> Iterator[_Window]:
    """An episode's windows, end to end. Each must be used before the next is asked for."""
    clip = shard.clip(position, 0, CONTEXT + WINDOWS_PER_EPISODE * steps)
    is_video = isinstance(model, VideoPredictor)
    if isinstance(model, VideoPredictor):
        model.check_fits(clip.actions.shape[1], clip.states.shape[1], shard.path)
    calibration = None if is_video and shard.is_imported else shard.calibration()
    if calibration is not None and not is_video:
        observations = next(shard.episodes([position])).observations
        scene, seen = Scene(calibration, observations[0]), 0
    for now in range(CONTEXT - 1, max(len(clip.frames) - steps, CONTEXT), steps):
        if isinstance(model, VideoPredictor):
            state = model.begin(clip.cut(now + 1 - CONTEXT, now + 1))
        else:
            for observation in observations[seen + 1 : now + 1]:
                scene.update(observation)
            state, seen = model.encode(scene, []), now
        future = clip.cut(now, now + steps + 1)
        arm = None if calibration is None else [calibration.hidden(tip.astype(float)) for tip in future.states]
        yield _Window(state, future.frames, future.actions, arm)


def _score(model: Predictor, window: _Window, tallies: list[Tally]) -> float:
    """Add a window to the tallies. Return how many pixels moved, of objects if they can be told from the arm."""
    state, last, motion = window.state, _small(window.frames[0]), 0.0
    for step, action in enumerate(torch.as_tensor(window.actions, device=model.device)):
        state = model.step(state, action[None])
        if isinstance(model, VideoPredictor) and not state.images.isfinite().all():
            raise ModelError("The model predicts frames that are not finite; train it again.")
        truth = _small(window.frames[step + 1])
        compared = Tally.compare(truth, _small(model.decode(state)[0]), last)
        regions = [np.ones(truth.shape[:2], bool), differs(truth, last, MOVED_LEVELS) > 0]
        if window.arm is not None:
            regions.append(regions[1] & (_small(window.arm[0] | window.arm[step + 1]) == 0))
        for tally, region in zip(tallies, regions, strict=False):
            tally.add(step, compared, region)
        motion += regions[-1].sum()
    return motion


def _small(image: Array) -> Array:
    size_px = np.array(image.shape[1::-1])
    size_px = np.maximum(size_px * min(SCORED_PX, size_px.max()) // size_px.max(), 1)
    return cv2.resize(image, size_px.tolist(), interpolation=cv2.INTER_AREA)
