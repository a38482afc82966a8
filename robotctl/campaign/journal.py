"""What a campaign has done so far, kept beside its results so that a later run goes on from there."""

import hashlib
import json
from pathlib import Path
from typing import Any, Literal

from pydantic import Field

from robotctl.errors import DataError, explain
from robotctl.files import publish
from robotctl.robot.rig import Settings


class Entry(Settings):
    inputs: str
    """A digest of all that the result depends on."""
    result: dict[str, Any]


class _File(Settings):
    format_version: Literal[1] = 1
    steps: dict[str, Entry] = Field(default_factory=dict)


class Journal:
    def __init__(self, folder: Path) -> None:
        self._path = folder / "campaign.json"
        try:
            self.steps = _File.model_validate_json(self._path.read_bytes()).steps if self._path.exists() else {}
        except ValueError as error:
            raise DataError(
                f"Cannot read {self._path} ({explain(error)}). Restore it, or delete it: the episodes are kept, "
                "and the other steps run again."
            ) from None

    def result(self, step: str, inputs: str) -> dict[str, Any] | None:
        """What a step gave, if it has run with these inputs."""
        entry = self.steps.get(step)
        return entry.result if entry is not None and entry.inputs == inputs else None

    def record(self, step: str, inputs: str, result: dict[str, Any]) -> dict[str, Any]:
        """Return the result as a later run will read it."""
        self.steps[step] = Entry(inputs=inputs, result=json.loads(json.dumps(result, default=str)))
        publish(self._path, _File(steps=self.steps).model_dump_json(indent=1).encode())
        return self.steps[step].result


def digest(*inputs: Any) -> str:
    """Of settings, plain values and the content of files."""

    def plain(value: Any) -> Any:
        if isinstance(value, Settings):
            return value.model_dump(mode="json", exclude_defaults=True)
        if isinstance(value, Path) and value.is_file():
            return hashlib.sha256(value.read_bytes()).hexdigest()
        return str(value)

    return hashlib.sha256(json.dumps(inputs, default=plain, sort_keys=True).encode()).hexdigest()[:16]
