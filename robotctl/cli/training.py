"""Commands that train predictors and score them."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option, Typer

import robotctl
from robotctl.cli.options import Device, Json, Seed, Workers, report

if TYPE_CHECKING:
    from robotctl.evaluation.predictions import PredictionScores


def add_commands(app: Typer) -> None:
    app.command()(train)
    app.command()(predict)


def train(
    folders: Annotated[list[str], Argument(metavar="DIR", help="Datasets from `collect` or `data import`.")],
    out: Annotated[Path, Option(help="The model's file. If it exists, training continues from it.")],
    minutes: Annotated[float, Option(help="The time budget, reading and tracking included.")] = 10.0,
    arch: Annotated[
        str | None, Option(metavar="rigid|cdna|dna|stp|sna", help="Default: rigid, or that of the model continued.")
    ] = None,
    size: Annotated[str | None, Option(metavar="small|published", help="Of a new video model. Default: small.")] = None,
    init: Annotated[Path | None, Option(help="Start from this model's weights.")] = None,
    seed: Seed = 0,
    device: Device = "auto",
    workers: Workers = None,
    as_json: Json = False,
) -> None:
    """Learn what actions do from episodes. Run it again to resume, or under torchrun to use several devices."""
    from robotctl.models.ranks import own_rank

    result = robotctl.train(
        folders,
        out,
        minutes=minutes,
        arch=arch,
        size=size,
        init=init,
        seed=seed,
        device=device,
        workers=workers,
        show_progress=True,
    )
    if own_rank():
        return
    if result.unit == "mm":
        errors = f'{result.validation_loss:.2f} mm a push, against {result.static_loss:.2f} mm for "nothing moves"'
    else:
        errors = f'{result.validation_loss:.3g} (MSE), against {result.static_loss:.3g} for "repeat the last frame"'
    short = "; allow more --minutes to use the rest" if result.episodes < result.episodes_available else ""
    report(
        as_json,
        asdict(result) | {"model": out},
        f"Held-out error {errors}.\nUsed {result.episodes:,} of {result.episodes_available:,} episodes{short}.\n"
        + (f"Saved {out}" if result.improved else f"Kept {out} as it was, since nothing validated better."),
    )


def predict(
    folder: Annotated[str, Argument(metavar="DIR", help="Its held-out episodes are scored, or all if it has none.")],
    model: Annotated[Path | None, Option(help="A file from `train`. Default: the shipped weights.")] = None,
    novel: Annotated[str | None, Option(metavar="DIR", help="Also score these episodes, of unseen objects.")] = None,
    steps: Annotated[int, Option(help="How many frames to predict from two.")] = 10,
    episodes: Annotated[int, Option(help="The most to score, of each dataset.")] = 20,
    out: Annotated[Path, Option(help="The picture. That of --novel gets -novel in its name.")] = Path("predict.png"),
    device: Device = "auto",
    as_json: Json = False,
) -> None:
    """Score and draw free-running predictions, beside "repeat the last frame"."""
    from robotctl.evaluation.predictions import score_predictions

    if novel is not None:
        robotctl.Dataset(novel)  # A wrong name must not cost the first dataset's scores.
    network, results, texts = robotctl.load_model(model, device), list[dict[str, Any]](), []
    for data in [folder] if novel is None else [folder, novel]:
        picture = out.with_stem(f"{out.stem}-novel") if results else out
        scores = score_predictions(
            data, network, steps=steps, episodes=episodes, held_out=not results, picture=picture, show_progress=True
        )
        results.append(scores.summary() | {"picture": picture})
        texts.append(f"{data}: {_describe(scores)}\nSaved {picture}")
    report(as_json, results[0] | {"novel": results[1] if novel is not None else None}, "\n\n".join(texts))


def _describe(scores: PredictionScores) -> str:
    lines = [
        f"{scores.steps} steps, {scores.windows:,} times in {scores.episodes:,} "
        f"{'held-out ' * scores.held_out}episode{'s' * (scores.episodes > 1)}",
        f"{'':20}{'PSNR, dB':>9}{'repeated':>10}{'SSIM':>8}{'repeated':>10}",
    ]
    regions = {"Whole frames": scores.whole, "Where things move": scores.moving, "Objects alone": scores.objects}
    for name, one in regions.items():
        if one is not None:
            lines.append(f"{name:20}{one.psnr:9.2f}{one.static_psnr:10.2f}{one.ssim:8.3f}{one.static_ssim:10.3f}")
    return "\n".join(lines)
