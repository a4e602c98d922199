"""Images on their way through the frozen blocks, a batch at a time."""

import math
import weakref
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from layerwise.compute.disk import Images
from layerwise.compute.team import ALONE, Team

Step = Callable[[Tensor], Tensor]

# Workers are dealt images in turn, this many at a time, so that any leading sample is shared evenly.
IMAGES_PER_TURN = 64
# Pixels a batch: a batch's activations then stay in the processor's cache.
BATCH_PIXELS = 2**14
# A GPU spends longer starting on so small a batch than computing it.
CUDA_BATCH_PIXELS = 2**18
GROUP_ROWS, GROUP_BYTES = 1024, 2**26
# What is kept in half precision is clipped here, so that it cannot overflow.
LARGEST_HALF = 6e4


def batch_size(images: Images, device: torch.device | None = None) -> int:
    """A divisor of `IMAGES_PER_TURN`."""
    pixels = CUDA_BATCH_PIXELS if device and device.type == "cuda" else BATCH_PIXELS
    fitting = max(1, pixels // math.prod(images.shape[2:]))
    return min(IMAGES_PER_TURN, 2 ** int(math.log2(fitting)))


def regrouped(batches: Iterable[tuple[slice, Tensor]]) -> Iterator[tuple[Tensor, Tensor]]:
    """Small batches of features joined into ones that suit a large product, each with its row numbers."""
    rows: list[Tensor] = []
    values: list[Tensor] = []
    for some, batch in batches:
        rows.append(torch.arange(some.start, some.stop))
        values.append(batch)
        if len(values) * len(batch) >= GROUP_ROWS or len(values) * batch.nbytes >= GROUP_BYTES:
            yield torch.cat(rows), torch.cat(values)
            rows, values = [], []
    if values:
        yield torch.cat(rows), torch.cat(values)


class Cache:
    """Lends tensors until `room` bytes are in use."""

    def __init__(self, room: int) -> None:
        self.room = room

    def lend(self, rows: int, like: Tensor) -> Tensor | None:
        """Room for this many rows of `like`'s type and layout, which comes back when the tensor goes."""
        if (size := rows * like[0].nbytes) > self.room:
            return None
        layout = torch.channels_last if like.ndim == 4 else torch.contiguous_format
        tensor = torch.empty(rows, *like.shape[1:], dtype=like.dtype, memory_format=layout)
        self.room -= size
        weakref.finalize(tensor, self._take_back, size)
        return tensor

    def _take_back(self, size: int) -> None:
        self.room += size


@dataclass(frozen=True)
class Stream:
    """The first `count` of `images` after `steps`, as float32 on `device`.

    `kept` has this worker's rows after the first `done` steps. The other steps run again on each pass.
    `batch` divides `IMAGES_PER_TURN`; without it, a batch is as many images as suit the device.
    """

    images: Images
    steps: tuple[Step, ...]
    count: int
    device: torch.device
    team: Team = ALONE
    kept: Tensor | None = None
    done: int = 0
    batch: int | None = None

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, rows: slice | Tensor) -> Tensor:
        """Any rows for a lone worker; in a team, rows from within one of its own turns."""
        if self.kept is None:
            return self._run(self.images[rows], 0)
        return self._run(self.kept[self._own(rows)], self.done)

    def __iter__(self) -> Iterator[tuple[slice, Tensor]]:
        """Each of this worker's batches, with the rows that it covers."""
        return ((rows, self[rows]) for rows in self.batches())

    def batches(self, first: int = 0) -> list[slice]:
        size = self.batch or batch_size(self.images if self.kept is None else self.kept, self.device)
        starts = (
            start for start in range(first, self.count, size) if self.team.owns(start // IMAGES_PER_TURN)
        )
        return [slice(start, min(start + size, self.count)) for start in starts]

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self._run(self.images[:1], 0).shape[1:])

    def first(self, count: int | None) -> Stream:
        """A stratified random sample, since that is the order in which a split holds its images."""
        return replace(self, count=min(self.count, count or self.count))

    def altered(self, rows: Tensor, alter: Step) -> Tensor:
        """These rows as they would be had `alter` changed the images first."""
        return self._run(alter(self.images[rows]), 0)

    @torch.no_grad()  # Trainers call this with gradients on, and a kept graph holds every activation.
    def then(self, step: Step, cache: Cache | None = None) -> Stream:
        """The stream one step further. If `cache` has room, the step runs now and its output is kept."""
        further, batches = replace(self, steps=(*self.steps, step)), self.batches()
        if cache is None or not batches:
            return further
        kept = cache.lend(self._own(batches[-1]).stop, step(self._run(self.images[:1], 0)))
        if kept is None:
            return further
        for rows in batches:
            kept[self._own(rows)] = step(self[rows])
        return replace(further, kept=kept, done=len(further.steps))

    def collect(self, parts: Iterable[tuple[slice | Tensor, Tensor]], *shape: int) -> Tensor:
        """One tensor (count, *shape) on the CPU, from the rows that each worker has."""
        whole = torch.zeros(self.count, *shape)
        for rows, values in parts:
            whole[rows] = values.cpu()
        return self.team.sum(whole)

    def _own(self, rows: slice | Tensor) -> slice:
        """Where these rows are among this worker's."""
        if self.team.size == 1 or not isinstance(rows, slice):
            return rows  # type: ignore[return-value]
        start = (
            rows.start // IMAGES_PER_TURN // self.team.size * IMAGES_PER_TURN + rows.start % IMAGES_PER_TURN
        )
        return slice(start, start + rows.stop - rows.start)

    @torch.no_grad()
    def _run(self, batch: Tensor, start: int) -> Tensor:
        batch = batch.to(self.device)
        for step in self.steps[start:]:
            batch = step(batch.float() if batch.dtype == torch.half else batch)
        return batch.float()
