"""The sensitivity study's settings, and the factors that it varies."""

from typing import Annotated

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from layerwise.network.plan import Plan, Sizes
from studies.study.study import Seeds, StudySettings
from studies.study.tuning import SMALL_NETWORK

KERNELS, SIZE, DEPTH, GRID = "number of kernels", "kernel size", "depth", "pooling grid"
PENALTY, CODE, IMAGES, DUMMY = "penalty", "code", "amount of data", "dummy (control)"
REPEAT, MORE_KERNELS, MORE_IMAGES = "repeated", "twice the kernels", "twice the images"
# The additive model has about 20 terms, and needs runs to spare.
MIN_RUNS = 32
Level = int | float | str
Spans = dict[str, tuple[float, float]]


class SensitivitySettings(StudySettings):
    """Each seed is one Latin hypercube of `runs` networks. Its first few are `repeated`, and `remedied`.

    `margin` is in percent of the variance, and `accuracy_margin` in points.
    """

    seeds: Seeds = 3
    train_size: PositiveInt = 4000
    margin: NonNegativeFloat = 2.0
    network: Plan = SMALL_NETWORK.but(widths=None)
    runs: Annotated[int, Field(ge=MIN_RUNS, le=10_000)] = 40
    repeated: NonNegativeInt = 0
    remedied: NonNegativeInt = 0
    accuracy_margin: NonNegativeFloat = 0.5
    width_range: tuple[PositiveInt, PositiveInt] = (4, 32)
    kernel_sizes: Sizes = (3, 5, 7)
    depths: Sizes = (1, 2, 3)
    grids: Sizes = (1, 2, 3, 4)
    penalty_range: tuple[PositiveFloat, PositiveFloat] = (0.0001, 10.0)
    codes: Annotated[tuple[str, ...], Field(min_length=1)] = ("obv", "bnv", "random")
    smallest_data_share: Annotated[float, Field(gt=0, le=1)] = 0.0625

    def spans(self, images: int, classes: int) -> Spans:
        """The factors that are spread evenly in their logarithm. `images` counts those for training."""
        least = max(classes, round(images * self.smallest_data_share))
        return {
            KERNELS: self.width_range,
            PENALTY: self.penalty_range,
            IMAGES: (least, images),
        }

    @property
    def choices(self) -> dict[str, tuple[Level, ...]]:
        """The factors that take one of a few levels."""
        return {
            SIZE: self.kernel_sizes,
            DEPTH: self.depths,
            GRID: self.grids,
            CODE: self.codes,
            DUMMY: (0, 1, 2),
        }


def variant_arm(run: str, change: str) -> str:
    return f"{run}, {change}"
