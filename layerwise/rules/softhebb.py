"""SoftHebb (Journé et al., 2023). Its blocks use no label and no gradient.

At each position the filters compete. The winner moves toward the patch, and its rivals move away.
"""

import torch
from pydantic import PositiveFloat
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.grad import conv2d_weight

from layerwise.base.errors import Diverged
from layerwise.data.dataset import Shape
from layerwise.network.block import BaseBlock, BlockSpec
from layerwise.network.plan import Plan
from layerwise.rules.shared.lesson import Head, Lesson
from layerwise.rules.shared.rule import register_trainer
from layerwise.rules.shared.schedule import BatchSize, Schedule, step_at, training_batches
from layerwise.rules.shared.stack import at_depth, laid_out, on_last_output, settle

WIDTHS = (96, 384, 1536)
# By block: the inverse temperature, the activation's power, and the rate as a share of the first block's.
SHARPNESS, POWERS, RATE_SHARES = (1.0, 0.65, 0.25), (0.7, 1.4, 1.0), (1.0, 1 / 16, 1 / 8)
AVERAGES_FROM = 2
START_LENGTH = 25.0
# Smaller shares change nothing, and a CPU multiplies the very smallest slowly.
NEGLIGIBLE = -40.0
HEAD_RATE, HEAD_BATCH, HEAD_HALVINGS = 0.001, 64, (0.2, 0.35, 0.5, 0.6, 0.7, 0.8, 0.9)


class Options(Schedule):
    """The head trains for `head_ratio` times as many epochs as the blocks."""

    epochs: PositiveFloat = 1.0
    batch_size: BatchSize = 10
    learning_rate: PositiveFloat = 0.08
    head_ratio: PositiveFloat = 50.0


class HebbianBlock(BaseBlock):
    """Batch-normalise, convolve, keep what exceeds the mean channel, raise it to a `power`, and pool."""

    kind = "softhebb"

    def __init__(self, spec: BlockSpec, power: float = 1.0, averages: bool = False) -> None:
        super().__init__(spec)
        self.power, self.averages = power, averages
        self.norm = nn.BatchNorm2d(spec.channels, affine=False)
        weight = torch.randn(spec.width, spec.kernel, spec.kernel, spec.channels).permute(0, 3, 1, 2)
        self.weight = nn.Parameter(weight * START_LENGTH * spec.patch_size**-0.5, requires_grad=False)

    def forward(self, maps: Tensor) -> Tensor:
        return self.activate(F.conv2d(self.prepared(maps), self.weight, None, self.spec.stride))

    def prepared(self, maps: Tensor) -> Tensor:
        reach = self.spec.kernel // 2
        mode = "reflect" if reach < min(maps.shape[2:]) else "replicate"
        return F.pad(self.norm(maps), (reach,) * 4, mode)

    def activate(self, responses: Tensor) -> Tensor:
        excess, pool = responses - responses.mean(1, keepdim=True), self.spec.pool
        if pool > 1 and not self.averages:  # Before the power, which keeps the order and is slow.
            excess = F.max_pool2d(excess, 2 * pool, pool, (pool + 1) // 2, ceil_mode=True)
        activity = excess.relu().pow(self.power)
        return F.avg_pool2d(activity, pool, ceil_mode=True) if self.averages else activity


def hebbian_step(block: HebbianBlock, maps: Tensor, sharpness: float, rate: float) -> Tensor:
    """Δw = Σ y(x − u·w), with u the response and y its softmax over filters, negated for all but the winner.

    Returns the block's output from before the step.
    """
    weight, stride, taken = block.weight, block.spec.stride, block.prepared(maps)
    responses = F.conv2d(taken, weight, None, stride)
    by_position = responses.permute(0, 2, 3, 1)
    highest, winners = by_position.max(3, keepdim=True)
    shares = (by_position - highest).mul_(sharpness).clamp_min_(NEGLIGIBLE).softmax(3).neg_()
    shares.scatter_(3, winners, -shares.gather(3, winners))
    toward = conv2d_weight(taken, weight.shape, shares.permute(0, 3, 1, 2), stride)
    change = toward - (shares * by_position).sum((0, 1, 2))[:, None, None, None] * weight
    # A filter is at rest at unit length, and slows down as it gets there.
    unrest = (torch.linalg.vector_norm(weight, dim=(1, 2, 3), keepdim=True) - 1).abs().sqrt()
    weight.addcmul_(change, unrest * (rate / (change.abs().max() + 1e-30)))
    return block.activate(responses)


def suit(plan: Plan, shape: Shape, k: int) -> Plan:
    return laid_out(plan, shape, WIDTHS, kernels=(5, 3), pools=(2,), grids=(4, 3, 2))


@register_trainer(
    "softhebb",
    uses_labels=False,
    uses_gradients=False,
    feedback="none",
    has_head=True,
    block=HebbianBlock,
    options=Options,
    suit=suit,
)
def train(specs: list[BlockSpec], lesson: Lesson) -> list[HebbianBlock]:
    """All blocks learn in one sweep. Its own head is linear, and does use labels and gradients."""
    blocks, rate = [], lesson.options.learning_rate
    for depth, spec in enumerate(specs):
        with lesson.seeded(f"block{depth + 1}"):
            block = HebbianBlock(spec, at_depth(POWERS, depth), depth >= AVERAGES_FROM)
        blocks.append(block.to(lesson.stream.device))
    for batch in training_batches(lesson):
        maps = batch.maps
        for depth, block in enumerate(blocks):
            maps = hebbian_step(block, maps, at_depth(SHARPNESS, depth), rate * at_depth(RATE_SHARES, depth))
        if not maps.isfinite().all():
            raise Diverged(f"the filters diverged. Lower `learning_rate` from {rate:g}.")
    settle(blocks, lesson)
    if lesson.keep_head:
        lesson.keep_head(_trained_head(on_last_output(lesson, blocks)))
    return blocks


@torch.enable_grad()
def _trained_head(lesson: Lesson) -> Head:
    with lesson.seeded("head"):
        head = nn.Linear(lesson.stream.shape[0], len(lesson.book)).to(lesson.stream.device)
    optimiser, source = torch.optim.Adam(head.parameters(), HEAD_RATE), lesson.generator("dropout")
    schedule = Schedule(epochs=lesson.options.head_ratio * lesson.options.epochs, batch_size=HEAD_BATCH)
    for batch in training_batches(lesson, schedule):
        kept = torch.randint(2, batch.maps.shape, generator=source, dtype=torch.uint8).to(batch.maps.device)
        losses = F.cross_entropy(head(batch.maps * (2 * kept)), batch.labels, reduction="none")
        step_at(optimiser, batch.mean(losses), 0.5 ** sum(batch.done >= share for share in HEAD_HALVINGS))
    return lambda outputs, features: head(outputs[-1].flatten(1))
