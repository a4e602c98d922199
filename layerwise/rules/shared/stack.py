"""For trainers with their own kind of block: laying a stack of them out, and finishing it."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import TypeVar

import torch
from torch import Tensor, nn

from layerwise.compute.stream import LARGEST_HALF
from layerwise.data.dataset import Shape
from layerwise.network.block import BaseBlock
from layerwise.network.plan import Plan
from layerwise.rules.shared.lesson import Lesson

Value = TypeVar("Value")

# A preset's widths, as a share of the published ones.
PRESET_SHARES = {"fast": 0.5, "balanced": 1.0, "best": 2.0}
SETTLING_IMAGES, SETTLING_BATCH = 1024, 128


def at_depth(values: Sequence[Value], depth: int) -> Value:
    """The last value serves all deeper blocks."""
    return values[min(depth, len(values) - 1)]


def laid_out(plan: Plan, shape: Shape, widths: Sequence[int], **layout: Sequence[int]) -> Plan:
    """The `plan`, with what it leaves open taken from a method's published `widths` and `layout`.

    `layout` has `kernels`, `pools` and `grids`. Blocks stop pooling once images of this `shape` have no room.
    """
    share = PRESET_SHARES[plan.preset] * (plan.widening or 1)
    widths = plan.widths or [max(2, round(share * width)) for width in widths]
    sizes = {
        name: [at_depth(values, depth) for depth in range(len(widths))] for name, values in layout.items()
    }
    stride = plan.block(0, shape).stride
    sizes["kernels"][0] += 2 * (stride - 1)
    side = math.ceil(max(shape[1:]) / stride)
    for depth, pool in enumerate(sizes["pools"]):
        sizes["pools"][depth] = pool if side >= pool else 1
        side = math.ceil(side / pool)
    own = sizes | {"widths": widths, "views": 1, "training_views": 1}
    return plan.but(**{name: value for name, value in own.items() if getattr(plan, name) is None})


@torch.no_grad()
def settle(blocks: Sequence[BaseBlock], lesson: Lesson) -> None:
    """End training: measure any BatchNorm statistics afresh, since running ones lag behind the weights."""
    rows = torch.arange(min(len(lesson.stream), SETTLING_IMAGES))
    batches = (lesson.stream[some] for some in rows.tensor_split(max(1, len(rows) // SETTLING_BATCH)))
    torch.optim.swa_utils.update_bn(batches, stack := nn.Sequential(*blocks))
    stack.eval()


def on_last_output(lesson: Lesson, blocks: Sequence[BaseBlock]) -> Lesson:
    """A lesson for a head: it streams the flattened output of the `blocks`, kept if there is room."""
    stack = nn.Sequential(*blocks, nn.Flatten())

    def halved(maps: Tensor) -> Tensor:
        return stack(maps).clamp_(-LARGEST_HALF, LARGEST_HALF).half()

    return replace(lesson, stream=lesson.stream.then(halved, lesson.cache), depth=len(blocks))
