"""What a rule is given to learn a block from."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from layerwise.base.progress import Progress, silent
from layerwise.base.seeds import generator, seeded
from layerwise.compute.stream import Cache, Stream
from layerwise.network.plan import Plan
from layerwise.solving.codes import code_book, shortened

Head = Callable[[list[Tensor], list[Tensor]], Tensor]
"""A rule's own classifier: from each frozen block's output, and each one's features, to scores (n, k)."""


@dataclass(frozen=True)
class Lesson:
    """All that a rule may see. It holds training images only."""

    stream: Stream
    """The block's input, for n images. It yields the rows and the maps (rows, channels, height, width)."""
    labels: Tensor
    """(n) class numbers."""
    residual: Tensor
    """(n, k) what the previous readout still gets wrong; at first, the centred one-hot labels."""
    weights: Tensor
    """(n) class weights with mean one."""
    book: Tensor
    """(k, length) the code book."""
    plan: Plan
    depth: int
    """Zero for the first block."""
    seed: int
    options: Any = None
    """The plan's `options`, as an instance of the class that the rule declared."""
    keep_head: Callable[[Head], None] | None = None
    """Takes the rule's own head, once it is trained. None where only the blocks are wanted."""
    progress: Progress = silent
    cache: Cache | None = None
    """Room for a head's inputs, to pass to `stream.then`."""
    first_stream: Stream | None = None
    """The first block's input."""
    is_last: bool = False
    on_backbone: bool = False
    """Whether the first block reads a backbone's maps, and so no pixels."""

    def generator(self, purpose: str) -> torch.Generator:
        """Random numbers that depend on nothing but the seed, the depth and this `purpose`."""
        return generator(self.seed, self.depth, purpose)

    def seeded(self, purpose: str) -> AbstractContextManager[None]:
        """Within it, torch's own layers start from such numbers too."""
        return seeded(self.seed, self.depth, purpose)

    def of_superclasses(self) -> Lesson:
        """This lesson with the plan's `superclasses`, if it has any, in place of the classes."""
        if not self.plan.superclasses:
            return self
        groups = torch.tensor(self.plan.superclasses)
        members = F.one_hot(groups).to(self.residual.dtype)
        book = blocks_book(self.plan, members.shape[1], self.seed)
        # A readout is linear in its targets, so a group's residual is the sum of its members'.
        return replace(self, labels=groups[self.labels], residual=self.residual @ members, book=book)


def blocks_book(plan: Plan, k: int, seed: int) -> Tensor:
    """The code book as the blocks get it, with the classes dealt to its rows afresh if the plan says so."""
    book = code_book(plan.code, k, plan.m, seed)
    book = shortened(book, plan.code_length, seed) if plan.code_length else book
    return book[torch.randperm(k, generator=generator(seed, "class order"))] if plan.permute_classes else book
