"""From a cut's activations to one row of features an image."""

import math
from typing import Literal

import torch
from torch import Tensor, nn

from layerwise.base.seeds import generator
from layerwise.base.settings import Settings
from layerwise.network.quick_pooling import grid_means
from probes.cuts.axes import Layout

Pooling = Literal["grid", "mean", "cls"]

MAX_FEATURES = 4096
MAX_GRID = 4


class PoolSpec(Settings):
    """The class token if asked for, then the map averaged over `grid`; of these, `keep` drawn by `seed`."""

    layout: Layout
    grid: tuple[int, int] | None
    class_token: bool = False
    keep: int | None = None
    seed: int = 0

    @property
    def pooled(self) -> int:
        return self.layout.channels * (self.class_token + math.prod(self.grid or (0,)))

    @property
    def features(self) -> int:
        return min(self.pooled, self.keep or self.pooled)


def plan_pool(
    layout: Layout, pooling: Pooling, budget: int | None = None, seed: int = 0, max_grid: int = MAX_GRID
) -> PoolSpec:
    """The finest grid within the limits; or, for a `budget`, the coarsest that has so many features."""
    has_token = layout.extra_tokens > 0
    spec = PoolSpec(layout=layout, grid=(1, 1), keep=budget or MAX_FEATURES, seed=seed)
    if pooling == "cls" and has_token:
        return spec.but(grid=None, class_token=True)
    if pooling != "grid":
        return spec
    height, width = layout.size
    specs = [
        spec.model_copy(update={"grid": (min(side, height), min(side, width)), "class_token": has_token})
        for side in range(1, max(height, width) + 1)
    ]
    if budget:
        return next((spec for spec in specs if spec.pooled >= budget), specs[-1])
    return next((spec for spec in reversed(specs[:max_grid]) if spec.pooled <= MAX_FEATURES), specs[0])


class Pool(nn.Module):
    columns: Tensor | None

    def __init__(self, spec: PoolSpec) -> None:
        super().__init__()
        self.spec = spec
        columns = None
        if spec.features < spec.pooled:
            order = torch.randperm(spec.pooled, generator=generator(spec.seed, "feature budget"))
            columns = order[: spec.features].sort().values
        self.register_buffer("columns", columns)

    def forward(self, tensor: Tensor) -> Tensor:
        layout, parts = self.spec.layout, []
        if self.spec.class_token:
            parts.append(layout.positions(tensor)[:, :, layout.extra_from])
        if self.spec.grid:
            parts.append(grid_means(layout.maps(tensor), self.spec.grid))
        features = torch.cat(parts, 1)  # Always a copy, which later in-place changes cannot reach.
        return features if self.columns is None else features[:, self.columns]
