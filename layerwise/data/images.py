"""Turning pictures of any mode and size into one tensor."""

import math
import statistics
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader

from layerwise.base.errors import UserError
from layerwise.base.progress import Progress, silent
from layerwise.base.text import first_few
from layerwise.compute.allowance import memory_allowed, processors_allowed
from layerwise.compute.disk import BATCH_BYTES, Images, gather
from layerwise.compute.resources import Resources
from layerwise.data.dataset import Shape
from layerwise.data.decoding import Header, Picture, Unreadable, decode, read_header
from layerwise.data.framing import Framing
from layerwise.data.levels import unit_range
from layerwise.data.limits import MAX_SIDE, check_fits_disk, room_for_images

# Fewer files than this do not repay starting worker processes.
WORKERS_FROM = 1000


@dataclass(frozen=True)
class ImageOptions:
    """How to size images: exactly `size`, or else as they are, shrunk to the area of a `side` square.

    Where they have to be resized, a `framing` says how. Without one they are stretched to fit.
    """

    size: tuple[int, int] | None = None
    channels: int | None = None
    side: int = 64
    skip_unreadable: bool = False
    room: int = field(default_factory=room_for_images)
    """Images of more bytes than this are kept on disk."""
    framing: Framing | None = None
    memory: int | None = None
    progress: Progress = silent

    def __post_init__(self) -> None:
        if self.size and not all(1 <= side <= MAX_SIDE for side in self.size):
            raise UserError(f"--image-size must be from 1 to {MAX_SIDE:,} a side, not {self.size}.")

    def shape_for(self, shapes: Sequence[Shape]) -> Shape:
        channels, heights, widths = zip(*shapes, strict=True)
        height, width = statistics.median_low(heights), statistics.median_low(widths)
        shrink = min(1, self.side / math.sqrt(height * width), MAX_SIDE / max(height, width))
        height, width = self.size or (max(1, round(height * shrink)), max(1, round(width * shrink)))
        return self.channels or max(channels), height, width

    def settled_for(self, shapes: Sequence[Shape]) -> ImageOptions:
        """With the one shape that pictures of these shapes get. Small ones of one size need no framing."""
        channels, height, width = self.shape_for(shapes)
        if self.framing and (self.size or {shape[1:] for shape in shapes} != {(height, width)}):
            return replace(self, size=self.framing.crop, channels=channels)
        return replace(self, size=(height, width), channels=channels, framing=None)


@dataclass(frozen=True)
class Decoded:
    """The readable pictures in NCHW form with their `keys`, and the fault of each other one, by its index."""

    images: Images
    keys: Tensor
    faults: dict[int, Unreadable]
    notes: list[str]
    framing: Framing | None = None


def decode_pictures(pictures: Sequence[Picture], options: ImageOptions) -> Decoded:
    faults: dict[int, Unreadable] = {}
    keys: list[int] = []

    def skip(index: int, fault: Unreadable) -> None:
        if not options.skip_unreadable:
            raise Unreadable(f"{fault} Replace or remove it, or pass --skip-unreadable.") from None
        faults[index] = fault

    headers = {}
    for index, picture in enumerate(pictures):
        try:
            headers[index] = read_header(picture)
        except Unreadable as fault:
            skip(index, fault)
    if not headers:
        return Decoded(torch.empty(0), torch.empty(0), faults, [])
    options = options.settled_for(shapes := [header.shape for header in headers.values()])
    shape, as_floats = options.shape_for(shapes), any(header.is_deep for header in headers.values())
    check_fits_disk("this set of images", (len(shapes), *shape), 4 if as_floats else 1, options.room)
    workers = _workers(pictures, headers, options)
    loader: DataLoader[Any] = DataLoader(
        [(index, pictures[index]) for index in headers],  # type: ignore[arg-type]
        max(1, min(256, BATCH_BYTES // (4 * math.prod(shape)))),
        num_workers=workers,
        collate_fn=partial(_decode_batch, shape, options.framing, as_floats),
        multiprocessing_context="fork" if workers else None,
        generator=torch.Generator(),
    )

    def batches() -> Iterator[Tensor]:
        for images, some_keys, unread in loader:
            for index, fault in unread.items():
                skip(index, fault)
            keys.extend(some_keys)
            options.progress("reading images", len(keys), len(headers))
            yield torch.from_numpy(images)

    images = gather(batches(), options.room)
    notes = _loss_notes((pictures[index], header) for index, header in headers.items() if index not in faults)
    return Decoded(images, torch.tensor(keys, dtype=torch.int64), faults, notes, options.framing)


def read_pictures(pictures: Sequence[Picture], options: ImageOptions) -> tuple[Images, dict[int, Unreadable]]:
    """The `images` and `faults` of `decode_pictures`."""
    decoded = decode_pictures(pictures, options)
    return decoded.images, decoded.faults


def options_like(pictures: Sequence[Picture], options: ImageOptions) -> ImageOptions:
    """`options`, fixed to the shape that it gives these pictures."""
    return options.settled_for([read_header(picture).shape for picture in pictures])


def _workers(pictures: Sequence[Picture], headers: dict[int, Header], options: ImageOptions) -> int:
    """How many processes may decode at once. A picture that not even one can hold is refused."""
    shape = options.shape_for([next(iter(headers.values())).shape])
    needed, largest = max(
        (header.bytes_for(shape, options.framing), index) for index, header in headers.items()
    )
    _, height, width = headers[largest].shape
    job = f"decoding {pictures[largest]}, of {width:,}×{height:,} pixels,"
    spare = options.memory or memory_allowed()
    if needed > BATCH_BYTES:  # Less than that is among the buffers that every plan allows for.
        spare = Resources(memory=options.memory).spare_after(needed, job, "Shrink it, or allow more memory.")
    # Forked workers need no guard in the user's script. Elsewhere this process decodes.
    if len(headers) < WORKERS_FROM or sys.platform != "linux":
        return 0
    return min(torch.get_num_threads(), processors_allowed(), 1 + spare // (needed + 4 * BATCH_BYTES))


def _decode_batch(
    shape: Shape, framing: Framing | None, as_floats: bool, entries: list[tuple[int, Picture]]
) -> tuple[np.ndarray, list[int], dict[int, Unreadable]]:
    """An array, since a tensor would come back through shared memory, which containers keep small."""
    images, keys, faults = [], [], {}
    for index, picture in entries:
        try:
            image, key = decode(picture, shape, framing)
        except Unreadable as fault:
            faults[index] = fault
        else:
            images.append((unit_range(image) if as_floats else image).numpy())
            keys.append(key)
    return np.array(images, np.float32 if as_floats else np.uint8).reshape(-1, *shape), keys, faults


def _loss_notes(pictures: Iterable[tuple[Picture, Header]]) -> list[str]:
    names = defaultdict(list)
    for picture, header in pictures:
        for loss in header.losses:
            names[loss].append(getattr(picture, "name", "a picture"))
    return [
        f"Warning: {len(some):,} of the images {loss} ({first_few(some)}). To keep it all, give arrays."
        for loss, some in names.items()
    ]
