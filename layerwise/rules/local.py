"""Descent on the block's own loss toward the class code. No gradient crosses the block's input."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from layerwise.base.errors import UserError
from layerwise.network.block import BlockSpec
from layerwise.network.conv_block import Block
from layerwise.rules.shared.descent import augment, descend
from layerwise.rules.shared.lesson import Lesson
from layerwise.rules.shared.losses import code_loss, squared_distances
from layerwise.rules.shared.rule import register_rule
from layerwise.rules.shared.trainable import TrainableBlock, linear_head

# Every code's rows get this length, so that codes differ in direction alone.
CODE_NORM = 2.0
# In the MAP loss, an output further than this from every code counts as rubbish.
RUBBISH = 3 * CODE_NORM**2


class ChannelGroups(nn.Module):
    """No trained head: each entry of the code is the mean activity of its own group of channels."""

    GAIN = 8.0

    def __init__(self, spec: BlockSpec, length: int, first_output: Tensor) -> None:
        super().__init__()
        if 2 * spec.width < length:
            raise UserError(
                f"a block of {spec.width} filters has too few channels for a code of length {length} with no "
                f"head. Make every width at least {(length + 1) // 2}, or lower m."
            )
        # A filter's two signs sit side by side, so that a group holds whole filters where it can.
        slots = torch.arange(2 * spec.width).view(-1, 2).T.flatten()
        members = F.one_hot(slots * length // (2 * spec.width), length).float()
        # Scaled so that a given swing in activity moves the output as far at any code length.
        self.mix = (members / members.sum(0) * self.GAIN * CODE_NORM / length**0.5).to(first_output.device)
        # Activity is never negative, so −1 has to mean "below where it started".
        self.rest = float(first_output.mean())

    def forward(self, output: Tensor) -> Tensor:
        return (output.mean((2, 3)) - self.rest) @ self.mix


@register_rule("local", uses_labels=True, uses_gradients=True, uses_residual=False, has_head=True)
def learn(spec: BlockSpec, lesson: Lesson) -> Block:
    plan, stream = lesson.plan, lesson.stream
    book = CODE_NORM * F.normalize(lesson.book, dim=1).to(stream.device)
    block = TrainableBlock(spec, lesson).to(stream.device)
    if plan.head:
        head: nn.Module = linear_head(spec, book.shape[1])
    else:
        head = ChannelGroups(spec, book.shape[1], block(stream[:256]).detach())
    model = nn.Sequential(block, head).to(stream.device)
    labels, weights = lesson.labels.to(stream.device), lesson.weights.to(stream.device)
    source = lesson.generator("descent")

    def loss(rows: Tensor) -> Tensor:
        if plan.descent.shift or plan.descent.flip:
            maps = stream.altered(rows, lambda images: augment(images, plan.descent, source))
        else:
            maps = stream[rows]
        losses = code_loss(squared_distances(model(maps), book), labels[rows], plan.loss, RUBBISH)
        return (losses * weights[rows]).mean()

    descend(model, loss, len(stream), plan.descent, source, lesson.progress)
    frozen = block.frozen(stream)

    def nearest_code(outputs: list[Tensor], features: list[Tensor]) -> Tensor:
        code = (
            head[1:](features[-1]) if isinstance(head, nn.Sequential) else head(outputs[-1] + frozen.centre)
        )
        return -squared_distances(code, book)

    if lesson.keep_head and lesson.is_last:
        lesson.keep_head(nearest_code)
    return frozen
