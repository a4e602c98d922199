"""`layerwise codes`: a code book."""

from collections.abc import Sequence
from pathlib import Path

from layerwise.solving.codes import code_book
from studies.commands.options import load_plugins
from studies.commands.terminal import point_to_fit


def run(kind: str, classes: int, m: int, seed: int, plugins: Sequence[Path]) -> None:
    load_plugins(plugins)
    for row in code_book(kind, classes, m, seed):
        print(*(f"{entry:g}" for entry in row.tolist()))
    point_to_fit("train toward this code", "--code", kind)
