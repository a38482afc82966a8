"""From the places where a person has set the tip on the table, to the table's frame and the workspace."""

import numpy as np

from robotctl.arrays import Array
from robotctl.errors import RigError
from robotctl.robot.rig import Mount

MIN_SIDE_M = 0.1
MAX_SLOPE = 0.1
DECIMALS = 5


def fit_table(touches_base: Array, tolerance_m: float) -> Mount:
    """The plane through touches (N, 3), with its origin amid the first four, which are the corners."""
    centre = np.mean(inner_rectangle(touches_base[:4, :2]), axis=0)
    terms = np.c_[touches_base[:, :2] - centre, np.ones(len(touches_base))]
    plane = np.linalg.lstsq(terms, touches_base[:, 2])[0]
    check_flat(touches_base[:, 2] - terms @ plane, tolerance_m)
    if (slope := np.abs(plane[:2]).max()) > MAX_SLOPE:
        raise RigError(
            f"The table seems to slope by {slope:.0%} against the arm's base, and {MAX_SLOPE:.0%} is the most. "
            "Level the base or the table, or check that each touch was on the table."
        )
    origin = np.append(centre, plane[2])
    return Mount(origin_base_m=origin.round(DECIMALS).tolist(), slope=plane[:2].round(DECIMALS).tolist())


def check_flat(heights_m: Array, tolerance_m: float) -> None:
    """Raise unless every touch is this near the table. A tool that pushes just above it would otherwise scrape."""
    if np.abs(heights_m).max() > tolerance_m:
        listed = ", ".join(f"{number}: {1000 * height_m:+.1f}" for number, height_m in enumerate(heights_m, 1))
        raise RigError(
            f"The touches are not on one flat table to within {1000 * tolerance_m:g} mm (in mm, {listed}). If all were "
            f"right, set tool.push_height_m in the rig file to {2 * np.abs(heights_m).max() + 0.0005:.3f} or more."
        )


def inner_rectangle(corners: Array, margin_m: float = 0.0) -> tuple[Array, Array]:
    """The low and high corners of the rectangle along the axes that lies a margin inside four points, in any order."""
    _, low, high, _ = np.sort(corners, axis=0)
    low, high = low + margin_m, high - margin_m
    # With a point beyond each of its corners, the rectangle is inside the area that they enclose.
    quadrants = {tuple(sides) for sides in (corners > (low + high) / 2).tolist()}
    if len(quadrants) < 4 or (high - low).min() < MIN_SIDE_M + 0.001:
        least_mm = 1000 * (MIN_SIDE_M + 2 * margin_m)
        raise RigError(
            f"The four corners must enclose a rectangle of more than {least_mm:.0f} mm a side, with its sides along "
            "the directions of the arrow keys."
        )
    return low, high
