"""Which predictor a run of training makes. A campaign asks before it collects, and without torch."""

from typing import Any

from robotctl.errors import ModelError, check_choice
from robotctl.models.video.config import ARCHS, SIZES


def choose_arch(arch: str | None, size: str | None, model: Any = None, source: object = None) -> tuple[str, str | None]:
    """The architecture and, of a video model, the size. Both must be those of `model`, if one is continued."""
    arch = None if arch is None else check_choice("arch", arch, ("rigid", *ARCHS))
    size = None if size is None else check_choice("size", size, SIZES)
    own_arch = model.arch if model else arch or "rigid"
    if own_arch == "rigid" and size is not None:
        raise ModelError("Only video models have a --size; leave it out, or give --arch cdna, dna, stp or sna.")
    own_size = None if own_arch == "rigid" else model.config.size if model else size or "small"
    if arch not in (None, own_arch) or size not in (None, own_size):
        kind = f"{own_size} {own_arch}" if own_size else own_arch
        raise ModelError(f"{source} is a {kind} model; leave out --arch and --size, or start a new file.")
    return own_arch, own_size
