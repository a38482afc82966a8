"""Finding what other packages register through entry points."""

from importlib.metadata import entry_points
from typing import Any

from robotctl.errors import RigError


def load_plugin(group: str, name: str) -> Any:
    """Import the object registered as `name` in the entry-point group `robotctl.<group>`."""
    registered = entry_points(group=f"robotctl.{group}")
    if name not in registered.names:
        raise RigError(
            f"No installed package registers {name!r} under robotctl.{group}. "
            f"Install one that does, or choose from {', '.join(sorted(registered.names))}."
        )
    return registered[name].load()
