"""Pictures of a dataset: a contact sheet, an animation and a coverage map."""

import io
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from robotctl.arrays import Array
from robotctl.data.dataset import Dataset
from robotctl.data.header import Header
from robotctl.data.shard import Shard
from robotctl.data.store import Location, local_folder
from robotctl.errors import DataError, check_range
from robotctl.files import publish
from robotctl.perception.images import encode_gif, encode_png

SHOWN, MAX_SHOWN = 8, 64
SHEET_COLUMNS, TILE_PX, GAP_PX = 8, 192, 2
ANIMATION_COLUMNS, ANIMATION_FRAMES = 4, 120
MAP_SHARDS, MAP_CELLS = 200, 48
"""The map of a larger dataset comes from this many shards, spread evenly."""


@dataclass(frozen=True)
class Pictures:
    episodes: int
    frames: int
    """Both count the whole dataset."""
    shown: list[int]
    sheet: Path
    animation: Path
    coverage: Path


@dataclass(frozen=True)
class _Strip:
    """Some of an episode's frames, at the size of a tile."""

    episode: int
    steps: Array
    tiles: list[Array]

    def tile(self, place: int) -> Array:
        place = min(place, len(self.tiles) - 1)
        tile, text = self.tiles[place].copy(), f"{self.episode}:{self.steps[place]}"
        (width, _), _ = cv2.getTextSize(text, cv2.FONT_HERSHEY_SIMPLEX, 0.45, 1)
        tile[:18, : width + 8] = 25
        return cv2.putText(tile, text, (4, 13), cv2.FONT_HERSHEY_SIMPLEX, 0.45, (255, 255, 255), 1, cv2.LINE_AA)


def show_dataset(folder: Location, out: Path | str, episodes: Sequence[int] = ()) -> Pictures:
    """Draw the episodes with some numbers, or else a few from all over the dataset, into the folder `out`."""
    dataset, out = Dataset(folder), local_folder(out)
    check_range("the number of episodes to show", len(episodes), 0, MAX_SHOWN)
    places = {
        index: (shard, position) for shard in dataset.shards for position, index in enumerate(shard.header.episodes)
    }
    numbers = sorted(places)
    shown = list(episodes) or [numbers[place] for place in _spread(len(numbers), SHOWN)]
    for index in set(shown) - set(places):
        raise DataError(f"{dataset.store} has no episode {index}; its numbers run from {numbers[0]} to {numbers[-1]}.")
    size_px = np.array(places[shown[0]][0].header.image_size_px)
    tile_px = np.maximum(size_px * TILE_PX // size_px.max(), 24).tolist()
    strips = [_strip(*places[index], tile_px) for index in shown]

    info = dataset.info()
    paths = [out / f"{dataset.store.name}-{name}" for name in ("sheet.png", "episodes.gif", "coverage.png")]
    sheet = [[strip.tile(place) for place in _spread(len(strip.tiles), SHEET_COLUMNS)] for strip in strips]
    groups = [strips[first : first + ANIMATION_COLUMNS] for first in range(0, len(strips), ANIMATION_COLUMNS)]
    steps = range(max(len(strip.tiles) for strip in strips))
    animation = [_grid([[strip.tile(step) for strip in group] for group in groups]) for step in steps]
    contents = encode_png(_grid(sheet)), encode_gif(animation, 200, 1000), _draw_coverage(dataset)
    for path, content in zip(paths, contents, strict=True):
        publish(path, content)
    return Pictures(info.episodes, info.frames, shown, *paths)


def coverage(shards: Sequence[Shard]) -> tuple[Array, Array]:
    """The states (N, S) in which actions (N, A) were taken. Of collected episodes, only slides on the table count."""
    places, moves = [], []
    for shard in shards:
        for actions, states in shard.motions():
            kept = np.ones(len(actions), bool)
            if isinstance(shard.header, Header):
                kept = (actions[:, 2] == 0) & np.fromiter(map(shard.header.rig.is_lowered, states[:-1]), bool)
            places.append(states[:-1][kept])
            moves.append(actions[kept])
    return np.concatenate(places), np.concatenate(moves)


def _spread(count: int, most: int) -> Array:
    """Up to `most` of the numbers below `count`, evenly, with the first and the last."""
    return np.linspace(0, count - 1, min(count, most)).round().astype(int)


def _strip(shard: Shard, position: int, tile_px: list[int]) -> _Strip:
    clip = shard.clip(position)
    steps = _spread(len(clip.frames), ANIMATION_FRAMES)
    method = cv2.INTER_AREA if clip.frames.shape[2] >= tile_px[0] else cv2.INTER_CUBIC
    return _Strip(clip.index, steps, [cv2.resize(clip.frames[step], tile_px, interpolation=method) for step in steps])


def _grid(rows: list[list[Array]]) -> Array:
    height, width = np.add(rows[0][0].shape[:2], GAP_PX)
    image = np.full((len(rows) * height - GAP_PX, max(map(len, rows)) * width - GAP_PX, 3), 255, np.uint8)
    for row, tiles in enumerate(rows):
        for column, tile in enumerate(tiles):
            image[row * height :, column * width :][: len(tile), : tile.shape[1]] = tile
    return image


def _draw_coverage(dataset: Dataset) -> bytes:
    header = dataset.shards[0].header
    alike = [shard for shard in dataset.shards if shard.header.action_names == header.action_names]
    shards = [alike[place] for place in _spread(len(alike), MAP_SHARDS)]
    states, actions = coverage(shards)
    figure = Figure((11, 4.8), layout="constrained")
    episodes = sum(len(shard.lengths) for shard in shards)
    figure.suptitle(f"{len(actions):,} {'actions' if shards[0].is_imported else 'pushes'} of {episodes:,} episodes")
    where, how = figure.subplots(1, 2)
    if isinstance(header, Header):
        spaces = {shard.header.rig.workspace for shard in shards}
        corners = np.array([corner for space in spaces for corner in space.bounds(space.rim_reach_m + 0.005)])
        _density(where, "Where pushes began, and the workspace", states, ("x (m)", "y (m)"), corners)
        for low, high in (space.bounds() for space in spaces):
            where.add_patch(Rectangle(tuple(low), *(high - low), fill=False, edgecolor="#d55e00", linewidth=1.5))
        step_m = 1.05 * max(shard.header.rig.limits.step_m for shard in shards)
        _density(how, "Pushes", actions, ("dx (m)", "dy (m)"), np.outer([-step_m, step_m], [1, 1]))
        for axes in (where, how):
            axes.set_aspect("equal")
    else:
        _density(where, "States", states, header.state_names)
        _density(how, "Actions", actions, header.action_names)
    png = io.BytesIO()
    figure.savefig(png, format="png", dpi=110)
    return png.getvalue()


def _density(axes: Axes, title: str, values: Array, names: Sequence[str], corners: Array | None = None) -> None:
    """How often the first two columns take each value. Cells that were never visited stay white."""
    axes.set_title(title if values.size else f"{title}: none")
    if not values.size:
        axes.set_axis_off()
        return
    if values.shape[1] == 1:
        axes.hist(values[:, 0].astype(float), MAP_CELLS)
    else:
        limits = None if corners is None else np.c_[corners.min(0), corners.max(0)]
        cells = int(np.clip(np.sqrt(len(values) / 4), 12, MAP_CELLS))
        across, up = values[:, :2].T.astype(float)
        image = axes.hist2d(across, up, bins=cells, range=limits, cmin=1, vmin=0)[3]
        axes.figure.colorbar(image, ax=axes, label="count")
        axes.set_ylabel(names[1], parse_math=False)
    axes.locator_params(nbins=5)
    axes.set_xlabel(names[0], parse_math=False)
