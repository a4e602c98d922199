"""The standard block's two poolings, on maps (n, height, width, channels) of any number format."""

from collections.abc import Callable
from functools import lru_cache

import torch
from torch import Tensor
from torch.nn import functional as F

# MPS can only pool into cells of equal size.
POOL_UNEVENLY = ("cpu", "cuda")


def both_signs(responses: Tensor, pool: int, zero: int) -> Tensor:
    """How far the highest response in each window is above `zero`, and beside it the lowest below."""
    highest, lowest = (
        _pooled(_pooled(responses, 1, pool, better), 2, pool, better)
        for better in (torch.maximum, torch.minimum)
    )
    return torch.cat([highest.clamp_min(zero).sub_(zero), zero - lowest.clamp_max(zero)], 3)


def _pooled(values: Tensor, axis: int, pool: int, better: Callable[..., Tensor]) -> Tensor:
    """Along one axis. This is several times as quick as `max_pool2d`, which also finds indices."""
    if pool == 1:
        return values
    values = values.movedim(axis, 0)
    best = values[::pool].clone()
    for offset in range(1, pool // 2 + 1):
        after, before = values[offset::pool], values[pool - offset :: pool][: len(best) - 1]
        for so_far, others in ((best[: len(after)], after), (best[1:], before)):
            better(so_far, others, out=so_far)
    return best.movedim(0, axis)


@lru_cache(maxsize=64)
def cell_weights(height: int, width: int, grid: tuple[int, int]) -> Tensor:
    """(cells, positions): the matrix that takes the mean over each cell."""
    down, across = (
        F.adaptive_avg_pool1d(torch.eye(size), cells).T
        for size, cells in zip((height, width), grid, strict=True)
    )
    return (down[:, None, :, None] * across[:, None]).reshape(-1, height * width)


def grid_means(maps: Tensor, grid: tuple[int, int]) -> Tensor:
    """(n, channels · cells) from maps (n, channels, height, width)."""
    height, width = maps.shape[2:]
    if maps.device.type in POOL_UNEVENLY or height % grid[0] == width % grid[1] == 0:
        return F.adaptive_avg_pool2d(maps, grid).flatten(1)
    return (maps.flatten(2) @ cell_weights(height, width, grid).T.to(maps)).flatten(1)
