"""An object as it shows in one view: its outline and its inner edges, which outlast changes of shading."""

import cv2
import numpy as np

from robotctl.arrays import Array, as_complex
from robotctl.perception.images import grow
from robotctl.perception.topview import TopView, View, box_around, sample_cells

BLURS = (2.0, 0.9)
"""In cells: for finding the object, and for placing it."""
OUTLINE_SIGMA, EDGE_SIGMA = 0.2, 0.45
FAINT = 0.03
"""Edges of more contrast than this, in log brightness, all count alike."""
MARGIN = 9
_CROSS = cv2.getStructuringElement(cv2.MORPH_CROSS, (3, 3))


class Sketch:
    """Images of a box around the object. Points of the plane are complex numbers, x + iy."""

    def __init__(self, top: TopView, view: View, mask: Array, axis: Array | None = None) -> None:
        """`mask` is all of the object. `axis` is the mix of colour channels to look at."""
        box = box_around(mask, MARGIN)
        self.cell_m, self.cells = top.cell_m, as_complex(top.cells_plane[box])
        self._origin = complex(self.cells[0, 0])
        self.mask, self.own = mask[box], mask[box] & view.visible[box]
        self.clear = grow(view.hidden[box] | (view.visible[box] & ~grow(self.own, 1)), 1) == 0
        """Away from the arm and from other objects."""
        self.hidden_share = 1 - float(self.clear[self.mask > 0].mean())
        self.centre = complex(self.cells[self.mask > 0].mean())

        inner = (cv2.erode(self.own, _CROSS) > 0) & self.clear
        colours = np.log(view.rgb[box].astype(np.float32) + 20)
        self.axis = _most_varied(colours[inner]) if axis is None else axis
        parts = np.dstack([(self.own > 0) & self.clear, self.clear, colours @ self.axis * inner, inner])
        self.values: list[Array] = []
        """For each blur: the outline and the edges, both in sigmas, and for each of them 1 where clear."""
        self.slopes: list[Array] = []
        """For each blur: x and y slopes of the outline, then of the edges, per metre."""
        for blur in BLURS:
            near, wide = (cv2.GaussianBlur(parts, (0, 0), sigma) for sigma in (blur, 2.5 * blur))
            edges = near[..., 2] - near[..., 3] * wide[..., 2] / (wide[..., 3] + 1e-6)
            edges /= EDGE_SIGMA * np.sqrt(cv2.GaussianBlur(edges * edges, (0, 0), 2 * blur) + FAINT**2)
            outline = near[..., 0] / (near[..., 1] + 1e-3) / OUTLINE_SIGMA
            self.values.append(cv2.merge([outline, edges, *[parts[..., 1]] * 2]))
            scale, ways = 1 / 8 / self.cell_m, ((1, 0), (0, 1))
            slopes = [cv2.Sobel(image, -1, *way, scale=scale) for image in (outline, edges) for way in ways]
            self.slopes.append(cv2.merge(slopes))

    def sample(self, image: Array, points_plane: Array) -> Array:
        """An image of this box at points (A, B)."""
        return sample_cells(image, ((points_plane - self._origin) * (1 / self.cell_m)).astype(np.complex64, copy=False))


def _most_varied(colours: Array) -> Array:
    """Brightness for a plain object, and the contrast of its pattern for any other."""
    spread = np.cov(colours.T) if len(colours) > 5 else np.zeros((3, 3))
    return (np.linalg.eigh(spread + 1e-4)[1][:, -1] / np.sqrt(3)).astype(np.float32)
