"""Campaign files: validated TOML that says what to collect, what to train on it, and how to measure the model."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, StrictBool, StrictInt, StringConstraints, model_validator

from robotctl.data.store import Store
from robotctl.errors import RobotctlError
from robotctl.evaluation.trials import FIRST_TEST_SEED
from robotctl.plugins import load_plugin
from robotctl.robot.rig import Lowered, Number, Rig, Settings, load_rig, read_settings

Name = Annotated[str, StringConstraints(pattern=r"^[a-z0-9][a-z0-9_-]{0,63}$")]
"""A step's name is that of its folder or file too."""
Word = Annotated[str, Lowered]
Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, pattern=r"^[^\x00]+$")]
Texts = Annotated[tuple[Text, ...], BeforeValidator(lambda value: [value] if isinstance(value, str) else value)]


class Collect(Settings):
    robot: Texts = ("sim",)
    objects: Texts = ()
    episodes: StrictInt | None = None
    hours: Number | None = None
    actions: StrictInt = 40
    resets: StrictBool = True
    seed: StrictInt = 0


class Train(Settings):
    minutes: Number = Field(10.0, ge=0.01, le=100_000)
    arch: Word | None = None
    size: Word | None = None
    init: Text | None = None
    data: Texts = ()
    """Datasets to train on besides those that the campaign collects."""
    seed: StrictInt = 0


class Evaluate(Settings):
    suite: Word = "point"
    objects: Text = "flat"
    rig: Word = "clean"
    controller: Annotated[Texts, Field(min_length=1)] = ("mpc",)
    trials: StrictInt = 100
    robot: Text = "sim"
    model: Text | None = None
    seed: StrictInt = FIRST_TEST_SEED


class Plan(Settings):
    """Its paths start from `home`."""

    format_version: Literal[1] = 1
    out: Text
    datasets: Text | None = None
    """A folder or an S3 prefix to collect into, in place of `out`."""
    collect: dict[Name, Collect] = Field(default_factory=dict)
    train: Train | None = None
    evaluate: dict[Name, Evaluate] = Field(default_factory=dict)
    home: Path

    @model_validator(mode="before")
    @classmethod
    def _check_names(cls, document: dict[str, object]) -> dict[str, object]:
        for kind in ("collect", "evaluate"):
            steps = document.get(kind, {})
            if not isinstance(steps, dict) or not all(isinstance(step, dict) for step in steps.values()):
                raise ValueError(f"give each {kind} step a name, as in [{kind}.first]")
        return document

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not (self.collect or self.train or self.evaluate):
            raise ValueError("it has no steps; add [collect.NAME], [train] or [evaluate.NAME]")
        if self.train and not (self.collect or self.train.data):
            raise ValueError("train has no data; add [collect.NAME], or name datasets in train.data")
        if "://" in self.out:
            raise ValueError("out must be a folder; give an s3:// address as `datasets`")
        return self

    def path(self, text: str) -> Path:
        return (self.home / Path(text).expanduser()).resolve()

    def store(self, text: str) -> Store:
        return Store.at(text if "://" in text else self.path(text))

    def source(self, text: str) -> Path | str:
        """What `--robot` would take."""
        return text if text.lower() == "sim" or "://" in text else self.path(text)

    def objects(self, rig: Rig, text: str) -> Path | str:
        is_set = rig.address is not None or text.lower() in load_plugin("robots", rig.driver).object_sets
        return text.lower() if is_set else self.path(text)

    def rigs(self, step: Collect) -> list[Rig]:
        rigs = [load_rig(self.source(text)) for text in step.robot]
        for at, rig in enumerate(rigs if step.objects else []):
            sets = [rig.with_objects(self.objects(rig, text)).options["objects"] for text in step.objects]
            rigs[at] = rig.with_options(objects=sets)
        return rigs


def load_plan(path: Path) -> Plan:
    def validate(document: dict[str, Any]) -> Plan:
        if "home" in document:
            raise ValueError("home: unknown key")
        return Plan.model_validate({"out": f"runs/{path.stem}", **document, "home": path.resolve().parent})

    if not path.is_file():
        raise RobotctlError(f"There is no campaign file {path}; the checkout's launch/campaigns/ has examples.")
    return read_settings(path, "campaign", validate)
