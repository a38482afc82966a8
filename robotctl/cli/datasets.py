"""The `data` commands."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option, Typer

import robotctl
from robotctl.cli.options import Json, Workers, report

Folder = Annotated[str, Argument(metavar="DIR", help="A dataset: a folder or s3://BUCKET/PREFIX.")]
MAX_LISTED = 10


def add_commands(app: Typer) -> None:
    data = Typer(help="Dataset tools.", no_args_is_help=True, rich_markup_mode=None)
    for command in (info, check, show, import_, export):
        data.command(command.__name__.rstrip("_"))(command)
    app.add_typer(data, name="data")


def info(folder: Folder, as_json: Json = False) -> None:
    """Count a dataset's episodes and frames."""
    held = robotctl.Dataset(folder).info()
    sizes = ", ".join(f"{width}×{height}" for width, height in held.image_sizes_px)
    report(
        as_json,
        asdict(held),
        f"{folder} holds {amount(held.episodes, held.frames)} of {sizes}, "
        f"in {_count(held.shards, 'shard')} and {held.bytes / 1e6:,.1f} MB."
        + (f" Imported from {', '.join(held.imported_from)}." if held.imported_from else ""),
    )


def check(folder: Folder, workers: Workers = None, as_json: Json = False) -> None:
    """Read every frame, and name each damaged shard. Exits with 1 on damage or on duplicates."""
    from robotctl.data.check import check_dataset

    found = check_dataset(folder, workers=workers, show_progress=True)
    lines = list(found.damaged.values())
    for names in dict.fromkeys(map(tuple, found.duplicates.values())):
        episodes = _some([str(episode) for episode, its in found.duplicates.items() if tuple(its) == names])
        lines.append(f"{' and '.join(names)} each hold episode {episodes}. Move all but one to another folder.")
    if found.missing:
        runs = _some([f"{first}" if first == last else f"{first}-{last}" for first, last in found.missing])
        lines.append(f"No whole shard holds episode {runs}. If a run was cut short, the same command resumes it.")
    if found.leftovers:
        lines.append(f"Unfinished files: {len(found.leftovers):,}. Nothing reads them, and the next run clears them.")
    faults = f"{_count(len(found.damaged), 'damaged shard')} and {_count(len(found.duplicates), 'duplicate')}"
    verdict = "is sound" if found.ok else f"has {faults}"
    lines.append(f"{folder} {verdict}: {amount(found.episodes, found.frames)} are whole.")
    report(as_json, {"ok": found.ok, **asdict(found)}, "\n".join(lines))
    if not found.ok:
        raise Exit(1)


def show(
    folder: Folder,
    out: Annotated[Path, Option(metavar="DIR", help="Where the pictures go.")] = Path("pictures"),
    episode: Annotated[
        list[int] | None, Option(metavar="N", help="An episode's number; repeat for more. Default: 8 from all over.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Draw a contact sheet, an animation and a coverage map."""
    from robotctl.data.show import show_dataset

    drawn = show_dataset(folder, out, episode or ())
    report(as_json, asdict(drawn), f"Drew {drawn.sheet}, {drawn.animation} and {drawn.coverage}.")


def import_(
    sources: Annotated[list[Path], Argument(metavar="SOURCE", help="Files, or folders to search.")],
    out: Annotated[str, Option(metavar="DIR", help="The dataset to make or to add to.")],
    kind: Annotated[
        str | None,
        Option("--format", metavar="tfrecord|robonet|lerobot|video|images", help="Default: what the files' names say."),
    ] = None,
    camera: Annotated[str | None, Option(metavar="NAME", help="Which camera, of several. Default: the first.")] = None,
    size: Annotated[str | None, Option(metavar="N|WxH", help="Cut out each frame's middle and scale it.")] = None,
    actions: Annotated[
        Path | None, Option(metavar="CSV", help="For a video or images. Default: the CSV file of the same name.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Import Google push, BAIR or RLDS TFRecords, RoboNet, LeRobot v3, or a video or images with a CSV of actions."""
    from robotctl.data.importing import import_episodes

    done = import_episodes(sources, out, format=kind, camera=camera, size=size, actions=actions, show_progress=True)
    lines = [
        f"Added {_count(done.added, 'episode')}. {out} holds {amount(done.episodes, done.frames)}.",
        done.already_there and f"It had {done.already_there:,} of the source's episodes already.",
        done.too_short and f"Left out {_count(done.too_short, 'recording')} of fewer than two frames.",
        done.camera and f"Camera: {done.camera}.",
        f"Actions: {', '.join(done.action_names)}. States: {', '.join(done.state_names) or 'none'}.",
    ]
    report(as_json, asdict(done), "\n".join(str(line) for line in lines if line))


def export(
    folder: Folder,
    out: Annotated[Path, Option(metavar="DIR", help="A new folder.")],
    video: Annotated[bool, Option("--video", help="Lossy AV1 videos, in place of lossless images.")] = False,
    fps: Annotated[int | None, Option(help="The rate to declare. Default: an imported set's own, or else 10.")] = None,
    task: Annotated[str | None, Option(metavar="TEXT", help="What LeRobot calls every episode's task.")] = None,
    as_json: Json = False,
) -> None:
    """Export as a LeRobot v3 dataset."""
    from robotctl.data.exporting import export_lerobot

    done = export_lerobot(folder, out, video=video, fps=fps, task=task, show_progress=True)
    report(as_json, asdict(done), f"{out} holds {amount(done.episodes, done.frames)}, in {done.bytes / 1e6:,.1f} MB.")


def amount(episodes: int, frames: int) -> str:
    return f"{_count(episodes, 'episode')} and {_count(frames, 'frame')}"


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def _some(items: list[str]) -> str:
    return ", ".join(items[:MAX_LISTED]) + (f" and {len(items) - MAX_LISTED:,} more" if items[MAX_LISTED:] else "")
