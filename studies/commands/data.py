"""`layerwise data`: what a data set holds."""

from studies.commands.options import Source
from studies.commands.terminal import describe, point_to_fit, show


def run(source: Source) -> None:
    for part in describe(source.load(), every_class=True):
        show(part)
    point_to_fit("train a network on it", "--data", source.data)
