"""One prediction as a picture: truth beside prediction, the masks, the flow, and the same actions scaled."""

import io
from typing import Any

import numpy as np
import torch
from matplotlib import colormaps
from matplotlib.colors import hsv_to_rgb
from matplotlib.figure import Figure

from robotctl.arrays import Array, heading, norm
from robotctl.models.predictor import Predictor

SCALES = (0.0, 0.5, 1.0, 1.5)
MAX_COLUMNS, TILE_IN, ARROWS = 10, 1.3, 12
LEAST_ARROW, FULL_COLOUR = 0.015, 0.12
"""Lengths of flow, as shares of the frame's width."""


def draw_filmstrip(model: Predictor, state: Any, frames: Array, actions: Array, scaled: int, title: str) -> bytes:
    """A PNG. `frames` begin with the one that `state` encodes. The first `scaled` values of an action are lengths."""
    factors = np.where(np.arange(actions.shape[1]) < scaled, np.array(SCALES)[:, None], 1.0)
    shown = np.unique(np.linspace(0, len(actions) - 1, MAX_COLUMNS).round().astype(int)).tolist()
    labels = ["truth", "prediction", "masks", "flow", *(f"actions × {scale:g}" for scale in SCALES)]
    (height, width), own = frames.shape[1:3], SCALES.index(1.0)
    size_in = TILE_IN * (len(shown) + 1) + 0.3, TILE_IN * len(labels) * np.clip(height / width, 0.8, 2) + 0.6
    figure = Figure((max(size_in[0], 6), size_in[1]))
    margins = {"left": 0.3 / figure.get_figwidth(), "right": 0.995, "bottom": 0.005, "top": 1 - 0.6 / size_in[1]}
    grid = figure.subplots(len(labels), len(shown) + 1, gridspec_kw=margins | {"wspace": 0.03, "hspace": 0.03})
    figure.suptitle(title, y=1 - 0.08 / size_in[1], parse_math=False)
    for axes in grid.flat:
        axes.set(xticks=[], yticks=[], frame_on=False)
    for axes, label in zip(grid[:, 0], labels, strict=True):
        axes.set_ylabel(label)
        axes.imshow(frames[0])
    grid[0, 0].set_title("last seen", fontsize=10)
    for step, action in enumerate(actions):
        state = model.step(state, torch.as_tensor(action * factors, dtype=torch.float32, device=model.device))
        if step in shown:
            column, predicted, flow_px = grid[:, 1 + shown.index(step)], model.decode(state), model.flow(state)[own]
            tiles = [frames[step + 1], predicted[own], _coloured(model.masks(state)[own]), _tinted(frames[0], flow_px)]
            for axes, tile in zip(column, [*tiles, *predicted], strict=True):
                axes.imshow(tile)
            column[0].set_title(f"+{step + 1}", fontsize=10)
            _draw_arrows(column[labels.index("flow")], flow_px)
    png = io.BytesIO()
    figure.savefig(png, format="png", dpi=100)
    return png.getvalue()


def _coloured(masks: Array) -> Array:
    """The background is white, and every other layer has a colour."""
    colours = colormaps["tab10"](np.arange(masks.shape[-1] - 1) % 10)[:, :3]
    return (masks @ np.vstack([np.ones(3), colours])).clip(0, 1)


def _tinted(frame: Array, flow_px: Array) -> Array:
    """A pale frame, with a hue for each direction of flow that is stronger the farther it goes."""
    hue, strength = heading(flow_px) / (2 * np.pi) % 1, (norm(flow_px) / (FULL_COLOUR * frame.shape[1])).clip(0, 1)
    return hsv_to_rgb(np.dstack([hue, strength, 0.5 + frame.mean(-1) / 510]))


def _draw_arrows(axes: Any, flow_px: Array) -> None:
    """From pixels of the last frame seen to where they have gone."""
    gap = max(max(flow_px.shape) // ARROWS, 1)
    rows, columns = np.mgrid[gap // 2 : flow_px.shape[0] : gap, gap // 2 : flow_px.shape[1] : gap].reshape(2, -1)
    moved = norm(flow_px[rows, columns]) > LEAST_ARROW * flow_px.shape[1]
    rows, columns = rows[moved], columns[moved]
    axes.set_autoscale_on(False)
    axes.quiver(columns, rows, *flow_px[rows, columns].T, angles="xy", scale_units="xy", scale=1, width=0.006)
