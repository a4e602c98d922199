"""`layerwise data`: what a data set holds."""

from studies.commands.options import Source
from studies.commands.terminal import describe, show, signpost


def run(source: Source) -> None:
    for part in describe(source.load(), every_class=True):
        show(part)
    signpost("train a network on it", "fit", "--data", source.data, "--out", "model")
