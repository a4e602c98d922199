"""Direct feedback alignment (Nøkland, 2016).

The error at the output goes straight to each block through a fixed random matrix, and through no other block.
"""

import math

import torch
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat
from torch import Tensor, nn
from torch.nn import functional as F

from layerwise.data.dataset import Shape
from layerwise.network.block import BaseBlock, BlockSpec
from layerwise.network.plan import Plan
from layerwise.rules.shared.lesson import Lesson
from layerwise.rules.shared.rule import register_trainer
from layerwise.rules.shared.schedule import Schedule, step_at, training_batches
from layerwise.rules.shared.stack import laid_out, settle

WIDTHS = (64, 128, 256)
# The rate falls tenfold at each of these shares of the training.
SLOWINGS = (0.5, 0.75)


class Options(Schedule):
    """The last `dense` blocks are fully connected. `padded` and `normalised` are off in a LeNet."""

    epochs: PositiveFloat = 10.0
    weight_decay: NonNegativeFloat = 0.0
    dense: NonNegativeInt = 0
    padded: bool = True
    normalised: bool = True


class PlainBlock(BaseBlock):
    """Convolve, max-pool, batch-normalise and rectify. Given a number of `inputs`, it is fully connected."""

    kind = "dfa"

    def __init__(
        self, spec: BlockSpec, inputs: int = 0, padded: bool = True, normalised: bool = True
    ) -> None:
        super().__init__(spec)
        self.is_dense, padding = bool(inputs), padded * (spec.kernel // 2)
        sizes = (inputs, spec.width, 1) if inputs else (spec.channels, spec.width, spec.kernel)
        self.conv = nn.Conv2d(*sizes, spec.stride, 0 if inputs else padding)
        self.norm = nn.BatchNorm2d(spec.width) if normalised else nn.Identity()

    def forward(self, maps: Tensor) -> Tensor:
        if self.is_dense:
            responses = F.linear(maps.flatten(1), self.conv.weight.flatten(1), self.conv.bias)[
                ..., None, None
            ]
        else:
            responses = self.conv(maps).contiguous(memory_format=torch.channels_last)
            responses = F.max_pool2d(responses, self.spec.pool, ceil_mode=True)
        return self.norm(responses).relu()

    def features(self, output: Tensor) -> Tensor:
        return output.flatten(1) if self.is_dense else super().features(output)


def suit(plan: Plan, shape: Shape, k: int) -> Plan:
    return laid_out(plan, shape, WIDTHS, kernels=(5, 3), pools=(2,), grids=(4,))


@register_trainer("dfa", feedback="direct", has_head=True, block=PlainBlock, options=Options, suit=suit)
@torch.enable_grad()
def train(specs: list[BlockSpec], lesson: Lesson) -> list[PlainBlock]:
    """Adam, on the feedback in place of each block's gradient. Its own head is the output layer."""
    options, k, device = lesson.options, len(lesson.book), lesson.stream.device
    blocks, feedback, stream = [], [], lesson.stream
    with lesson.seeded("start"):
        for depth, spec in enumerate(specs):
            inputs = math.prod(stream.shape) if depth >= len(specs) - options.dense else 0
            blocks.append(PlainBlock(spec, inputs, options.padded, options.normalised).eval().to(device))
            shape = (stream := stream.then(blocks[-1])).shape
            matrix = torch.randn(k, *shape[1:], shape[0])
            feedback.append((matrix / math.sqrt(math.prod(shape))).to(device))
        head = nn.Linear(math.prod(stream.shape), k).to(device)
    model = nn.ModuleList([*blocks, head]).train()
    optimiser = torch.optim.AdamW(
        model.parameters(), options.learning_rate, weight_decay=options.weight_decay
    )
    for batch in training_batches(lesson):
        maps = batch.maps
        outputs = [maps := block(maps.detach()) for block in blocks]
        scores = head(maps.detach().flatten(1))
        error = scores.detach().softmax(1) - F.one_hot(batch.labels, k)
        # The gradient of this product by a block's output is its feedback.
        pushes = sum(
            (output.permute(0, 2, 3, 1) * torch.tensordot(error, matrix, 1)).sum((1, 2, 3))
            for output, matrix in zip(outputs, feedback, strict=True)
        )
        losses = F.cross_entropy(scores, batch.labels, reduction="none") + pushes
        step_at(optimiser, batch.mean(losses), 0.1 ** sum(batch.done >= share for share in SLOWINGS))
    settle(blocks, lesson)
    if lesson.keep_head:
        lesson.keep_head(lambda outputs, features: head(outputs[-1].flatten(1)))
    return blocks
