"""Channel-wise competitive learning (Papachristodoulou et al., 2024).

Each class owns a share of every block's channels, and learns to be the most active on its own images.
"""

import math
from typing import Annotated

import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat
from torch import Tensor, nn
from torch.nn import functional as F

from layerwise.data.dataset import Shape
from layerwise.network.block import BaseBlock, BlockSpec
from layerwise.network.plan import Plan
from layerwise.rules.shared.lesson import Lesson
from layerwise.rules.shared.rule import register_trainer
from layerwise.rules.shared.schedule import Batch, BatchSize, Schedule, step_at, training_batches
from layerwise.rules.shared.stack import at_depth, laid_out, on_last_output, settle

WIDTHS = (20, 80, 240, 480)
HEAD_RATE = 0.01
SCALING_IMAGES = 512


class Options(Schedule):
    """Each block `stops` at a share of the epochs. The head then goes on for `head_ratio` times as many."""

    epochs: PositiveFloat = 5.0
    batch_size: BatchSize = 128
    learning_rate: PositiveFloat = 0.01
    stops: Annotated[tuple[Annotated[float, Field(gt=0, le=1)], ...], Field(min_length=1)] = (
        0.44,
        0.64,
        0.84,
        1.0,
    )
    head_ratio: NonNegativeFloat = 0.0


class CompetingBlock(BaseBlock):
    """Convolve, rectify, max-pool, and batch-normalise. With `groups`, a class reads its own channels."""

    kind = "cwcomp"

    def __init__(self, spec: BlockSpec, groups: int = 1, gain: float = 1.0) -> None:
        super().__init__(spec)
        self.gain = gain
        self.conv = nn.Conv2d(
            spec.channels, spec.width, spec.kernel, spec.stride, spec.kernel // 2, 1, groups
        )
        self.norm = nn.BatchNorm2d(spec.width, eps=1e-4)

    def forward(self, maps: Tensor) -> Tensor:
        responses = self.conv(maps if self.gain == 1 else maps * self.gain)
        responses = responses.contiguous(memory_format=torch.channels_last)
        if self.spec.pool > 1:
            responses = F.max_pool2d(responses, self.spec.pool, ceil_mode=True)
        return self.norm(responses.relu_())


def goodness(output: Tensor, k: int) -> Tensor:
    """(n, k): the mean square of each class's channels."""
    # With channels last, as they are in memory. Otherwise BatchNorm's backward pass is several times slower.
    values = output.permute(0, 2, 3, 1)
    return (values * values).sum((1, 2)).unflatten(1, (k, -1)).mean(2) / math.prod(output.shape[2:])


def suit(plan: Plan, shape: Shape, k: int) -> Plan:
    """Widths are rounded up, so that all classes get as many channels."""
    plan = laid_out(plan, shape, WIDTHS, kernels=(3,), pools=(1, 2, 1, 2, 1), grids=(4, 4, 3))
    return plan.but(widths=[k * math.ceil(width / k) for width in plan.chosen.widths])


@register_trainer("cwcomp", feedback="none", has_head=True, block=CompetingBlock, options=Options, suit=suit)
@torch.enable_grad()
def train(specs: list[BlockSpec], lesson: Lesson) -> list[CompetingBlock]:
    """Each block descends on the cross-entropy of its goodness. Its own head is linear."""
    options, k, device = lesson.options, len(lesson.book), lesson.stream.device
    blocks = _blank_blocks(specs, lesson)
    optimisers = [torch.optim.Adam(block.parameters(), options.learning_rate) for block in blocks]
    with lesson.seeded("head"):
        inputs = math.prod(lesson.stream.then(nn.Sequential(*blocks).eval()).shape)
        head = nn.Linear(inputs, k).to(device)
    of_head = torch.optim.SGD(head.parameters(), HEAD_RATE)

    def teach_head(output: Tensor, batch: Batch) -> None:
        # As the authors have it, the cross-entropy is given probabilities, which bounds each step.
        losses = F.cross_entropy(head(output.flatten(1)).softmax(1), batch.labels, reduction="none")
        step_at(of_head, batch.mean(losses))

    nn.ModuleList(blocks).train()
    for batch in training_batches(lesson):
        maps = batch.maps
        for depth, (block, optimiser) in enumerate(zip(blocks, optimisers, strict=True)):
            with torch.set_grad_enabled(batch.done < at_depth(options.stops, depth)):
                output = block(maps)
            if output.requires_grad:
                losses = F.cross_entropy(goodness(output, k), batch.labels, reduction="none")
                step_at(optimiser, batch.mean(losses))
            maps = output.detach()
        if lesson.keep_head:
            teach_head(maps, batch)
    settle(blocks, lesson)
    if lesson.keep_head:
        if options.head_ratio:
            alone = Schedule(epochs=options.head_ratio * options.epochs, batch_size=options.batch_size)
            for batch in training_batches(on_last_output(lesson, blocks), alone):
                teach_head(batch.maps, batch)
        lesson.keep_head(lambda outputs, features: head(outputs[-1].flatten(1)))
    return blocks


def _blank_blocks(specs: list[BlockSpec], lesson: Lesson) -> list[CompetingBlock]:
    spread = float(torch.cat([maps for _, maps in lesson.stream.first(SCALING_IMAGES)]).std()) or 1.0
    blocks = []
    for depth, spec in enumerate(specs):
        with lesson.seeded(f"block{depth + 1}"):
            block = CompetingBlock(spec, len(lesson.book) if depth % 2 else 1, 1.0 if depth else 1 / spread)
        blocks.append(block.to(lesson.stream.device))
    return blocks
