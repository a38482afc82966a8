"""A tiny imported dataset whose future is known: a square that moves by its action, in pixels."""

import numpy as np

from robotctl.data.header import ImportedHeader
from robotctl.data.shard import IMPORTED_SCHEMA, ShardWriter
from robotctl.data.store import Store
from robotctl.models.checkpoint import save_model
from robotctl.models.video.config import video_config
from robotctl.models.video.predictor import VideoPredictor

SIDE = 16


def write_squares(folder, episodes=20, frames=6, shards=2):
    """Actions have two values, and there are no states."""
    rng = np.random.default_rng(0)
    for numbers in np.array_split(np.arange(episodes), shards):
        writer, names = ShardWriter(IMPORTED_SCHEMA), tuple(map(str, numbers))
        for number in numbers.tolist():
            places = (rng.integers(4, 9, 2) + rng.integers(-1, 2, (frames, 2)).cumsum(0)).clip(0, SIDE - 4)
            images = np.zeros((frames, SIDE, SIDE, 3), np.uint8)
            for image, (u, v) in zip(images, places, strict=True):
                image[v : v + 4, u : u + 4] = (255, 160, 0)
            actions = [*np.diff(places, axis=0).tolist(), None]
            writer.add([{"episode": number, "action": action, "state": []} for action in actions], images)
        layout = {"action_names": ("right", "down"), "state_names": (), "image_size_px": (SIDE, SIDE)}
        source = {"imported_from": "images", "camera": "", "fps": None, "sources": names, "digests": names}
        writer.publish(Store.at(folder), ImportedHeader(episodes=numbers.tolist(), **layout, **source))
    return folder


def write_tiny_model(path, arch="cdna"):
    shape = {"side_px": SIDE, "stem_width": 4, "lstm_widths": ((), (), (4,), (), ()), "kernel_px": 3, "motions": 1}
    recipe = {"batch": 8, "window": 3, "learning_rate": 0.1}
    config = video_config(arch, action_size=2, state_size=0, pushes=False, **shape, **recipe)
    save_model(path, VideoPredictor(config), {})
    return path
