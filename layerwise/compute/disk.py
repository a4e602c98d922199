"""Images that stay on disk, and are read a batch at a time."""

import mmap
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain

import numpy as np
import torch
from torch import Tensor

BATCH_BYTES = 2**24


@dataclass(frozen=True)
class DiskImages:
    """These `rows` of a memory-mapped NCHW array. Indexing reads them into a tensor."""

    array: np.ndarray
    rows: Tensor

    @classmethod
    def of(cls, array: np.ndarray) -> DiskImages:
        return cls(array, torch.arange(len(array)))

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, rows: slice | Tensor) -> Tensor:
        images = np.ascontiguousarray(self.array[self.rows[rows].numpy()])
        release_pages(self.array)
        return torch.from_numpy(images)

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self), *self.array.shape[1:]

    @property
    def dtype(self) -> torch.dtype:
        return self[:0].dtype

    def split(self, size: int) -> Iterator[Tensor]:
        return (self[start : start + size] for start in range(0, len(self), size))


Images = Tensor | DiskImages


def take(images: Images, rows: slice | Tensor) -> Images:
    """Some of the images. Those on disk stay there."""
    return images[rows] if isinstance(images, Tensor) else DiskImages(images.array, images.rows[rows])


def in_batches(images: Images) -> Iterable[Tensor]:
    return images.split(max(1, BATCH_BYTES // (images.dtype.itemsize * int(np.prod(images.shape[1:])))))


def gather(batches: Iterable[Tensor], room: int) -> Images:
    """The batches as one tensor or, past `room` bytes, in a temporary file that goes with the process."""
    held: list[Tensor] = []
    rest = iter(batches)
    for batch in rest:
        held.append(batch)
        if (room := room - batch.nbytes) < 0:
            break
    else:
        return torch.cat(held) if held else torch.empty(0)
    like = held[0].numpy()
    with tempfile.TemporaryFile() as file:
        for batch in chain(held, rest):
            file.write(batch.contiguous().numpy().data)
        file.flush()
        return DiskImages.of(np.memmap(file, like.dtype, "r").reshape(-1, *like.shape[1:]))


def release_pages(array: np.ndarray) -> None:
    """Hand back the pages that reading has mapped, which would otherwise count as this process's memory."""
    base: object = array
    while isinstance(base, np.ndarray):
        base = base.base
    if isinstance(base, mmap.mmap) and not array.flags.writeable and hasattr(mmap, "MADV_DONTNEED"):
        base.madvise(mmap.MADV_DONTNEED)
