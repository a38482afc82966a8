"""A CSV file with a row for each step."""

import csv
import io
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from robotctl.arrays import Array

MAX_CSV_BYTES, MAX_COLUMNS = 2**26, 256
SAMPLE_LINES = 1000
"""The separator is one that most of the first lines have."""
_ROLES = {
    "counter": r"(frame|step|index)([ _]?(index|idx|id|number|no))?",
    "episode": r"episode([ _]?(index|idx|id|number|no))?",
    "file": r"(file|image)([ _]?(name|path|file))?|path",
    "state": r"(state|observation).*",
    "action": r"action.*",
    "ignored": r"|t|t_s|.*time.*|date|unnamed.*|(note|remark|comment)s?",
    "other": r".*",
}

Row = tuple[int, list[str]]
"""A line's number and its cells."""


@dataclass(frozen=True)
class Steps:
    """One episode's rows."""

    actions: Array
    """Without the last row's, if it left them empty."""
    states: Array
    action_names: list[str]
    state_names: list[str]
    files: list[str]
    """Each row's image, if a column names them."""


def read_steps(path: Path) -> list[Steps]:
    """The episodes of a file, which has one unless an `episode` column says otherwise."""
    try:
        delimiter, rows = _read_rows(path)
        names, rows = _split(rows)
        roles = [next(role for role, form in _ROLES.items() if re.fullmatch(form, n.lower(), re.S)) for n in names]
        columns = {role: [column for column, its in enumerate(roles) if its == role] for role in _ROLES}
        if not (actions := columns["action"] or columns["other"]):
            raise ValueError("no column holds actions; name them action_x, action_y and so on")
        numeric = [*actions, *columns["state"], *columns["counter"]]
        decimal = _decimal_mark([cells[column] for _, cells in rows for column in numeric], delimiter)

        def numbers(rows: list[Row], wanted: list[int]) -> Array:
            values = [[_number(cells[c], decimal, line, names[c]) for c in wanted] for line, cells in rows]
            return np.array(values).reshape(len(rows), len(wanted))

        episodes = []
        for group in _episodes(rows, columns["episode"]):
            if (skips := (np.diff(numbers(group, columns["counter"]), axis=0) != 1).any(1)).any():
                line = group[skips.argmax() + 1][0]
                raise ValueError(f"line {line} does not follow the step before; give each step a row, in order")
            for line in (line for line, cells in group for column in columns["file"][:1] if not cells[column]):
                raise ValueError(f"line {line} names no image; give each row one")
            acting = group if any(group[-1][1][column] for column in actions) else group[:-1]
            episodes.append(
                Steps(
                    numbers(acting, actions),
                    numbers(group, columns["state"]),
                    [names[column] for column in actions],
                    [names[column] for column in columns["state"]],
                    [cells[column] for _, cells in group for column in columns["file"][:1]],
                )
            )
        return episodes
    except (ValueError, csv.Error) as error:
        raise ValueError(f"in {path.name}, {error}") from None


def _read_rows(path: Path) -> tuple[str, list[Row]]:
    """What separates the cells, and the rows that are not empty."""
    if path.stat().st_size > MAX_CSV_BYTES:
        raise ValueError(f"there are more than {MAX_CSV_BYTES:,} bytes; split the recording")
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:
        raise ValueError("the text is not UTF-8; save it as CSV UTF-8")
    lines = [re.sub('"[^"]*"', "", line.strip()) for line in text.splitlines()[:SAMPLE_LINES] if re.search(r"\d", line)]
    delimiter = next((mark for mark in ";\t|, " if 2 * sum(mark in line for line in lines) > len(lines)), ",")
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=True)
    rows = [(reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
    return delimiter, [(line, cells) for line, cells in rows if any(cells)]


def _split(rows: list[Row]) -> tuple[list[str], list[Row]]:
    """The columns' names, and the rows below them, all of one width. A title above the names is passed over."""
    first = next((number for number, (_, cells) in enumerate(rows) if any(map(_is_number, cells))), None)
    if first is None:
        raise ValueError("there are no numbers; give a row of actions for each step")
    if first:
        filled = [sum(map(bool, cells)) for _, cells in rows[: first + 1]]
        header = min(range(first), key=lambda number: (abs(filled[number] - filled[-1]), -number * (filled[-1] == 1)))
        names, rows = [name.lstrip("# ") for name in rows[header][1]], rows[header + 1 :]
        names = names[1:] if names[0] == "" and len(names) == len(rows[0][1]) + 1 else names
    else:
        names = [f"action_{column}" for column in range(_width(rows[0][1]))]
        if len(names) > 1 and rows[0][1] == [str(column) for column in range(len(names))]:
            raise ValueError("line 1 could be names or actions; put names such as dx,dy in the first line")
    width = _width(names)
    if width > MAX_COLUMNS:
        raise ValueError(f"there are {width} columns; keep at most {MAX_COLUMNS}")
    for line, cells in rows:
        if _width(cells) > width:
            raise ValueError(f"line {line} has {_width(cells)} values for {width} columns; name each column")
    return names[:width], [(line, (cells + [""] * width)[:width]) for line, cells in rows]


def _episodes(rows: list[Row], columns: list[int]) -> list[list[Row]]:
    groups: dict[tuple[str, ...], list[Row]] = {}
    for line, cells in rows:
        group = groups.setdefault(tuple(cells[column] for column in columns), [])
        if group is not next(reversed(groups.values())):
            raise ValueError(f"line {line} returns to an earlier episode; put the rows in the order of the frames")
        group.append((line, cells))
    return list(groups.values())


def _decimal_mark(cells: list[str], delimiter: str) -> str:
    """A comma, unless it could separate thousands. Spreadsheets that write semicolons do not use it so."""
    could_group = all(re.fullmatch(r"[-+\u2212]?[1-9]\d{0,2}(,\d{3})+", cell) for cell in cells if "," in cell)
    return "." if any("." in cell for cell in cells) or (could_group and delimiter != ";") else ","


def _width(cells: list[str]) -> int:
    return max((column + 1 for column, cell in enumerate(cells) if cell), default=0)


def _is_number(cell: str) -> bool:
    return re.fullmatch(r"[-+\u2212]?(\d+[.,]?\d*|[.,]\d+)(e[-+\u2212]?\d+)?", cell, re.I) is not None


def _number(cell: str, decimal: str, line: int, name: str) -> float:
    plain = cell.replace(decimal, ".").replace("\u2212", "-")
    if not (_is_number(plain) and "," not in plain and abs(float(plain)) < 1e38):
        raise ValueError(
            f"line {line} has {cell[:40]!r} under {name[:40]!r}; give a number such as -0.02, "
            "or start the names of the actions' columns with `action`, so that others are left out"
        )
    return float(plain)
