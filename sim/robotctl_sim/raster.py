"""Which triangle is seen at each pixel, by scan lines, for all triangles at once."""

import numpy as np

from robotctl.arrays import Array

MIN_DOUBLE_AREA_PX2 = 0.01
_DEPTH_STEPS, _TRIANGLE_BITS = 2**24, 32


def rasterise(corners: Array, width: int, height: int) -> tuple[Array, Array, Array]:
    """The flat indices of the covered pixels, the triangle that is nearest at each, and its depth there.

    `corners` are float32 (3, 3, T): u, v and a depth from 0 to 1, of each corner, of each triangle. A pixel is covered
    if its centre is, and a triangle shows only if its corners go anticlockwise in the image.
    """
    u, v, _ = corners
    areas = (u[2] - u[0]) * (v[1] - v[0]) - (u[1] - u[0]) * (v[2] - v[0])
    tops, bottoms = np.maximum(np.ceil(v.min(0)), 0), np.minimum(np.floor(v.max(0)), height - 1)
    shown = np.flatnonzero((areas > MIN_DOUBLE_AREA_PX2) & (tops <= bottoms))
    (u, v, z), areas, tops = corners.take(shown, 2), areas[shown], tops[shown]

    # A line is a value on the top row, and its change for each row. Edges that run down bound the left side.
    du, dv, dz = np.array([u, v, z]).take([1, 2, 0], 1) - (u, v, z)
    lines = np.empty((2, 7, len(shown)), np.float32)
    lines[1, :3] = lines[1, 3:6] = slopes = du / np.where(dv == 0, 1, dv)
    crossings = u + slopes * (tops - v)
    lines[0, :3], lines[0, 3:6] = np.where(dv > 0, crossings, -np.inf), np.where(dv < 0, crossings, np.inf)
    z_by_u, lines[1, 6] = (dz[0] * dv[2] - dz[2] * dv[0]) / areas, (dz[2] * du[0] - dz[0] * du[2]) / areas
    lines[0, 6] = z[0] - z_by_u * u[0] + lines[1, 6] * (tops - v[0])

    owners, rows = _spread((bottoms[shown] - tops).astype(np.intp) + 1)
    on_top, for_each_row = lines.take(owners, 2)
    on_row = on_top + for_each_row * rows.astype(np.float32)
    lefts, rights = np.maximum(np.ceil(on_row[:3].max(0)), 0), np.minimum(np.floor(on_row[3:6].min(0)), width - 1)
    spans = np.flatnonzero(lefts <= rights)
    owners, lefts = owners[spans], lefts[spans]

    # Depth and triangle are packed into one number, so that the least at each pixel gives both.
    z_by_u = z_by_u[owners]
    firsts = (tops[owners].astype(np.intp) + rows[spans]) * width + lefts.astype(np.intp)
    keys = (_steps(on_row[6, spans] + z_by_u * lefts) << _TRIANGLE_BITS) + shown[owners]
    span_of, columns = _spread((rights[spans] - lefts).astype(np.intp) + 1)
    nearest = np.full(height * width, empty := _DEPTH_STEPS << _TRIANGLE_BITS)
    rises = _steps(z_by_u) << _TRIANGLE_BITS
    np.minimum.at(nearest, firsts[span_of] + columns, keys[span_of] + rises[span_of] * columns)
    pixels = np.flatnonzero(nearest < empty)
    found = nearest[pixels]
    return pixels, found & (1 << _TRIANGLE_BITS) - 1, (found >> _TRIANGLE_BITS).astype(np.float32) / _DEPTH_STEPS


def _steps(depths: Array) -> Array:
    return np.rint(depths * _DEPTH_STEPS).astype(np.int64)


def _spread(counts: Array) -> tuple[Array, Array]:
    """For each of `counts.sum()` places: whose it is, and which of that one's."""
    owners = np.arange(len(counts)).repeat(counts)
    return owners, np.arange(len(owners)) - (counts.cumsum() - counts)[owners]
