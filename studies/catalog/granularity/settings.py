"""The granularity study's settings and arms."""

from typing import Annotated

from pydantic import Field, PositiveInt

from layerwise.network.plan import Plan
from studies.study.study import FocusedSettings
from studies.study.tuning import SMALL_NETWORK

DEEP, STACK, LARGE, UNPOOLED = "equal width", "three 3×3 blocks", "one 7×7 block", "no more pooling"


class GranularitySettings(FocusedSettings):
    """`pools` has one entry a block, and so sets the greatest depth."""

    network: Plan = SMALL_NETWORK.but(widths=None)
    width: PositiveInt = 16
    grid: PositiveInt = 3
    pools: Annotated[tuple[PositiveInt, ...], Field(min_length=2, max_length=8)] = (2, 2, 1, 2, 1)
    widening_depths: tuple[Annotated[int, Field(ge=2)], ...] = ()

    @property
    def depths(self) -> range:
        return range(1, len(self.pools) + 1)

    @property
    def at_equal_flops(self) -> list[str]:
        """The arms that cost as much as the deep one, from shallow to deep."""
        arms = []
        for depth in self.depths[:-1]:
            arms += [equal_flops_arm(depth), *[widening_arm(depth)] * (depth in self.widening_depths)]
        return [*arms, DEEP]


def equal_flops_arm(depth: int) -> str:
    return f"depth {depth} at equal FLOPs"


def widening_arm(depth: int) -> str:
    return f"depth {depth}, widest last, at equal FLOPs"


def widened_arm(depth: int) -> str:
    return f"depth {depth} widened"
