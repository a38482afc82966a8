"""Cheapest paths over a grid of places on the table."""

import functools

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import dijkstra

from robotctl.arrays import Array, norm
from robotctl.robot.rig import Workspace

_NEIGHBOURS = ((0, 1), (1, 0), (1, 1), (1, -1), (1, 2), (2, 1), (1, -2), (2, -1))
_CORNERS = np.array([(0, 0), (0, 1), (1, 0), (1, 1)])


class Grid:
    """`nodes` (N, 2) run along x and then y. Each is joined to the 16 around it that lie in different directions."""

    def __init__(self, low: Array, high: Array, spacing_m: float) -> None:
        self._low, self._counts = low, np.round((high - low) / spacing_m).astype(int) + 1
        self._spacing_m, (columns, rows) = (high - low) / (self._counts - 1), self._counts
        self.nodes = low + self._spacing_m * np.indices((rows, columns))[::-1].reshape(2, -1).T
        ids = np.pad(np.arange(rows * columns).reshape(rows, columns), 2, constant_values=-1)
        shifts = [(sign * r + 2, sign * c + 2) for r, c in _NEIGHBOURS for sign in (1, -1)]
        around = np.stack([ids[r : r + rows, c : c + columns].ravel() for r, c in shifts], 1)
        self._here, self._there = np.nonzero(around >= 0)[0], around[around >= 0].astype(np.int32)
        self._firsts = np.searchsorted(self._here, np.arange(len(self.nodes) + 1)).astype(np.int32)
        self._lengths_m = norm(self.nodes[self._here] - self.nodes[self._there])

    def spread(self, first: int, tolls: Array) -> tuple[Array, Array]:
        """From one node: the cost of reaching each, and the node before it. `tolls` (N,) are per metre, or infinite."""
        weights = self._lengths_m * (tolls[self._here] + tolls[self._there]) / 2
        graph = csr_array((weights, self._there, self._firsts), shape=(len(self.nodes),) * 2)
        return dijkstra(graph, indices=first, return_predecessors=True)

    def cost_at(self, costs: Array, points: Array) -> Array:
        """Carry the costs of nodes on to points (..., 2), at a toll of 1, from the corners of their cells."""
        cells = ((points - self._low) // self._spacing_m).astype(int).clip(0, self._counts - 2)
        corners = (cells[..., None, :] + _CORNERS) @ (1, self._counts[0])
        return (costs[corners] + norm(self.nodes[corners] - points[..., None, :])).min(-1)


@functools.lru_cache(maxsize=8)
def grid_over(workspace: Workspace, margin_m: float, spacing_m: float) -> Grid:
    return Grid(*workspace.bounds(margin_m), spacing_m)
