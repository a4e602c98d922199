"""What a person runs: the command line, the studies, their statistics, reports and tracking."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from layerwise.base.released import submodule  # Importing `layerwise` also keeps released paths working.

if TYPE_CHECKING:
    from studies.api import load, run

__all__ = ["load", "run"]


def __getattr__(name: str) -> Any:
    """On first use, so that `--help` waits for no torch."""
    return getattr(import_module("studies.api"), name) if name in __all__ else submodule(__name__, name)
