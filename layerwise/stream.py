"""Images on their way through the frozen blocks, a batch at a time."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from layerwise.block import Block, Shape

# Activations larger than this are computed again on each pass instead of being kept.
CACHE_BYTES = 5 * 2**29
# Pixels a batch: a batch's activations then stay in the processor's cache.
BATCH_PIXELS = 2**15


def batch_size(images: Tensor) -> int:
    return max(1, min(512, BATCH_PIXELS // (images.shape[-2] * images.shape[-1])))


@dataclass(frozen=True)
class Stream:
    """`images` after `steps`. `kept` holds them after the first `done` steps, to start from."""

    images: Tensor
    steps: tuple[Callable[[Tensor], Tensor], ...]
    kept: Tensor
    done: int = 0

    @classmethod
    def of(cls, images: Tensor, preprocess: Callable[[Tensor], Tensor]) -> "Stream":
        return cls(images, (preprocess,), images)

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, rows: slice | Tensor) -> Tensor:
        return self._run(self.kept[rows], self.done)

    def __iter__(self) -> Iterator[tuple[slice, Tensor]]:
        """Each batch, with the rows that it covers."""
        size = batch_size(self.kept)
        for start in range(0, len(self), size):
            rows = slice(start, min(start + size, len(self)))
            yield rows, self[rows]

    @property
    def shape(self) -> Shape:
        _, channels, height, width = self[:1].shape
        return channels, height, width

    def first(self, count: int | None) -> "Stream":
        """A stratified random sample, since that is the order in which a split holds its images."""
        return replace(self, images=self.images[:count], kept=self.kept[:count])

    def altered(self, rows: Tensor, alter: Callable[[Tensor], Tensor]) -> Tensor:
        """These rows as they would be had `alter` changed the images first."""
        return self._run(alter(self.images[rows]), 0)

    def through(self, block: Block, keep: bool = True) -> tuple["Stream", Tensor]:
        """In one pass: the stream past `block`, and the features (n, d) for that block's readout."""
        shape = (len(self), *block.spec.output_shape(self.shape))
        keep = keep and 4 * torch.Size(shape).numel() <= CACHE_BYTES
        kept = torch.empty(shape, memory_format=torch.channels_last) if keep else self.kept
        features = torch.empty(len(self), block.spec.features)
        for rows, batch in self:
            output = block(batch)
            features[rows] = block.features(output)
            if keep:
                kept[rows] = output
        steps: tuple[Callable[[Tensor], Tensor], ...] = (*self.steps, block)
        return Stream(self.images, steps, kept, len(steps) if keep else self.done), features

    @torch.no_grad()
    def _run(self, batch: Tensor, start: int) -> Tensor:
        for step in self.steps[start:]:
            batch = step(batch)
        return batch
