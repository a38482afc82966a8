"""The `data` commands."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Typer

import robotctl
from robotctl.cli.options import Json, report

if TYPE_CHECKING:
    pass


def add_commands(app: Typer) -> None:
    data = Typer(help="Dataset tools.", no_args_is_help=True, rich_markup_mode=None)
    data.command()(info)
    app.add_typer(data, name="data")


def info(folder: Annotated[Path, Argument(metavar="DIR")], as_json: Json = False) -> None:
    """Count a dataset's episodes and frames."""
    held = robotctl.Dataset(folder).info()
    sizes = ", ".join(f"{width}×{height}" for width, height in held.image_sizes_px)
    report(
        as_json,
        asdict(held),
        f"{folder} holds {held.episodes:,} episodes and {held.frames:,} frames of {sizes}, "
        f"in {held.shards:,} shards and {held.bytes / 1e6:,.1f} MB.",
    )
