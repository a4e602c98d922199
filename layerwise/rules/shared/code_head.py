"""Pulling a block's output toward its class's code, by gradient."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from layerwise.base.errors import UserError
from layerwise.network.block import BlockSpec
from layerwise.rules.shared.lesson import Lesson
from layerwise.rules.shared.losses import code_loss, squared_distances
from layerwise.rules.shared.trainable import linear_head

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


class CodeLoss(nn.Module):
    """Each image's loss (n), from a block's output and the images' rows in the lesson.

    `first_output` gives the untrained block's output for some images.
    """

    def __init__(self, spec: BlockSpec, lesson: Lesson, first_output: Callable[[], Tensor]) -> None:
        super().__init__()
        device, length = lesson.stream.device, lesson.book.shape[1]
        self.book = CODE_NORM * F.normalize(lesson.book, dim=1).to(device)
        self.labels, self.kind = lesson.labels.to(device), lesson.plan.loss
        self.head: nn.Module = (
            linear_head(spec, length)
            if lesson.plan.head
            else ChannelGroups(spec, length, first_output().detach())
        )

    def forward(self, output: Tensor, rows: Tensor) -> Tensor:
        return code_loss(
            squared_distances(self.head(output), self.book), self.labels[rows], self.kind, RUBBISH
        )
