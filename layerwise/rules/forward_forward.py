"""Forward-Forward (Hinton, 2022), in the setting of Löwe's reimplementation.

The label is written into the first k values of the image. Each fully connected layer learns to be active when
that label is right, and quiet when it is wrong.
"""

import math
from collections.abc import Sequence

import torch
from pydantic import NonNegativeFloat, PositiveFloat
from torch import Tensor, nn
from torch.nn import functional as F

from layerwise.base.errors import UserError
from layerwise.data.dataset import Shape
from layerwise.network.block import BaseBlock, BlockSize, BlockSpec
from layerwise.network.plan import Plan
from layerwise.rules.shared.lesson import Lesson
from layerwise.rules.shared.rule import register_trainer
from layerwise.rules.shared.schedule import BatchSize, Schedule, step_at, training_batches
from layerwise.rules.shared.stack import laid_out

WIDTHS = (1000, 1000, 1000)
MOMENTUM = 0.9
HEAD_RATE, HEAD_DECAY = 0.01, 0.003
# A larger input is averaged down to about this many values.
MOST_INPUTS = 4096
SCALING_IMAGES = 512


class Options(Schedule):
    """`evenness` weighs the loss that keeps all units about equally active."""

    epochs: PositiveFloat = 20.0
    batch_size: BatchSize = 100
    weight_decay: NonNegativeFloat = 3e-4
    evenness: NonNegativeFloat = 0.03


class GoodnessBlock(BaseBlock):
    """A ReLU layer that sees only the direction of its input. With `classes`, it writes a label there."""

    kind = "forward-forward"
    origin: Tensor
    ink: Tensor

    def __init__(self, spec: BlockSpec, shape: Sequence[int], classes: int = 0) -> None:
        super().__init__(spec)
        channels, height, width = shape
        self.classes, self.shrink = classes, math.ceil(math.sqrt(math.prod(shape) / MOST_INPUTS))
        inputs = channels * math.ceil(height / self.shrink) * math.ceil(width / self.shrink)
        if inputs <= classes:
            raise UserError(
                f"forward-forward writes one of {classes} labels over the image, which has only {inputs}"
                " values. Use a larger --image-size, or another --rule."
            )
        self.linear = nn.Linear(inputs, spec.width)
        nn.init.normal_(self.linear.weight, std=spec.width**-0.5)
        nn.init.zeros_(self.linear.bias)
        self.register_buffer("origin", torch.zeros(channels, 1, 1))
        self.register_buffer("ink", torch.ones(()))

    def forward(self, maps: Tensor, labels: Tensor | None = None) -> Tensor:
        """Without `labels` (n), all classes are written equally faintly."""
        values = F.avg_pool2d(maps, self.shrink, ceil_mode=True) if self.shrink > 1 else maps
        if k := self.classes:
            values = (values - self.origin).flatten(1)
            label = torch.full_like(values[:, :k], 1 / k) if labels is None else F.one_hot(labels, k)
            values = torch.cat([self.ink * label, values[:, k:]], 1)
        drive = self.linear(self.features(values))
        # The gradient passes a silent unit too, so that the evenness loss can wake it.
        activity = drive - drive.detach().clamp_max(0) if self.training else drive.relu()
        return activity[:, :, None, None]

    def features(self, output: Tensor) -> Tensor:
        values = output.flatten(1)
        # A floor, since ONNX's optimiser would drop so small a term from a sum.
        return values / values.square().mean(1, keepdim=True).sqrt().clamp_min(1e-8)

    @classmethod
    def planned_size(cls, spec: BlockSpec, shape: Shape) -> BlockSize:
        with torch.device("meta"):
            return cls(spec, shape).eval().size(shape)


def suit(plan: Plan, shape: Shape, k: int) -> Plan:
    plan = laid_out(plan, shape, WIDTHS, kernels=(1,), pools=(1,), grids=(1,))
    return plan.but(**dict.fromkeys(("kernels", "strides", "pools"), (1,) * len(plan.chosen.widths)))


@register_trainer(
    "forward-forward", feedback="none", has_head=True, block=GoodnessBlock, options=Options, suit=suit
)
@torch.enable_grad()
def train(specs: list[BlockSpec], lesson: Lesson) -> list[GoodnessBlock]:
    """Each layer's loss is logistic in Σh² − width. Its own head is linear, on all layers but the first."""
    options, k, device = lesson.options, len(lesson.book), lesson.stream.device
    blocks, read = _blank_blocks(specs, lesson), slice(min(1, len(specs) - 1), None)
    with lesson.seeded("head"):
        head = nn.Linear(sum(spec.width for spec in specs[read]), k, bias=False).to(device)
    nn.init.zeros_(head.weight)
    groups = [
        {"params": nn.ModuleList(blocks).parameters(), "weight_decay": options.weight_decay},
        {"params": head.parameters(), "lr": HEAD_RATE, "weight_decay": HEAD_DECAY},
    ]
    optimiser = torch.optim.SGD(groups, options.learning_rate, MOMENTUM)
    usual = [torch.full((spec.width,), 0.5, device=device) for spec in specs]
    source = lesson.generator("wrong labels")
    for batch in training_batches(lesson):
        n, loss = len(batch.maps), torch.zeros((), device=device)
        wrong = (batch.labels + torch.randint(1, k, (n,), generator=source).to(device)) % k
        maps, labels = batch.maps.repeat(2, 1, 1, 1), torch.cat([batch.labels, wrong])
        for depth, block in enumerate(blocks):
            activity = (maps := block(maps.detach(), labels)).flatten(1)
            if_right, if_wrong = (activity.square().sum(1) - block.spec.width).split(n)
            loss = loss + batch.mean(F.softplus(-if_right) + F.softplus(if_wrong)) / 2
            usual[depth] = MOMENTUM * usual[depth].detach() + (1 - MOMENTUM) * activity[:n].mean(0)
            loss = loss + options.evenness * usual[depth].var(correction=0)
        if lesson.keep_head:
            scores = head(torch.cat(_unlabelled_features(blocks, batch.maps)[read], 1))
            loss = loss + batch.mean(F.cross_entropy(scores, batch.labels, reduction="none"))
        step_at(optimiser, loss, min(1, 2 * (1 - batch.done)))
    if lesson.keep_head:
        lesson.keep_head(lambda outputs, features: head(torch.cat(features[read], 1)))
    return blocks


def _blank_blocks(specs: list[BlockSpec], lesson: Lesson) -> list[GoodnessBlock]:
    blocks, shape = [], lesson.stream.shape
    for depth, spec in enumerate(specs):
        with lesson.seeded(f"block{depth + 1}"):
            blocks.append(GoodnessBlock(spec, shape, 0 if depth else len(lesson.book)))
        shape = spec.width, 1, 1
    # On digits this is ink on black, from 0 to 1, as published. On photos it about centres each channel.
    sample = torch.cat([maps.cpu() for _, maps in lesson.stream.first(SCALING_IMAGES)]).transpose(0, 1)
    blocks[0].origin.copy_(sample.flatten(1).median(1).values[:, None, None])
    blocks[0].ink.copy_((sample.amax((1, 2, 3)) - sample.amin((1, 2, 3))).max())
    return [block.to(lesson.stream.device) for block in blocks]


@torch.no_grad()
def _unlabelled_features(blocks: list[GoodnessBlock], maps: Tensor) -> list[Tensor]:
    return [block.features(maps := block(maps)) for block in blocks]
