"""The network of each arm, with widths that match FLOPs or features."""

from typing import Any

from layerwise.network.plan import Plan
from studies.catalog.granularity.settings import (
    DEEP,
    LARGE,
    STACK,
    UNPOOLED,
    GranularitySettings,
    equal_flops_arm,
    widened_arm,
    widening_arm,
)

MAX_WIDTH = 512


def arm_plans(settings: GranularitySettings, shape: tuple[int, int, int]) -> dict[str, Plan]:
    """Each arm's plan, for images of this `shape` (channels, height, width)."""
    width = settings.width
    deep = _plan(settings, [width] * len(settings.depths))
    specs, flops = deep.blocks(shape), _flops(deep, shape)
    plans = {DEEP: deep}

    def matched(narrow: list[int], free: int) -> Plan:
        candidates = (_plan(settings, narrow + [wider] * free) for wider in range(width, MAX_WIDTH + 1))
        enough = (plan for plan in candidates if _flops(plan, shape) >= flops)
        return next(enough, _plan(settings, narrow + [MAX_WIDTH] * free))

    for depth in settings.depths[:-1]:
        plans[equal_flops_arm(depth)] = matched([], depth)
        # Equal widths would hold back a single depth, which gains only from its last block's features.
        if depth in settings.widening_depths:
            plans[widening_arm(depth)] = matched([max(1, width // 2)] * (depth - 1), 1)
    for depth in settings.depths:
        wide = round(width * sum(spec.features for spec in specs) / specs[depth - 1].features)
        plans[widened_arm(depth)] = _plan(settings, [width] * (depth - 1) + [wide])
    plans[STACK] = _plan(settings, [width] * 3, kernels=(3, 3, 3), pools=(1, 1, 2), strides=(1, 1, 1))
    plans[LARGE] = _plan(settings, [width], kernels=(7,), pools=(2,), strides=(1,))
    plans[UNPOOLED] = _plan(settings, [width] * 4, pools=(2, 1, 1, 1))
    return plans


def _plan(settings: GranularitySettings, widths: list[int], **changes: Any) -> Plan:
    layout = {
        "widths": widths,
        "pools": settings.pools[: len(widths)],
        "grids": [settings.grid] * len(widths),
    }
    return settings.network.but(**layout | changes)


def _flops(plan: Plan, shape: tuple[int, int, int]) -> int:
    total = 0
    for spec in plan.blocks(shape):
        total, shape = total + spec.flops(shape), spec.output_shape(shape)
    return total
