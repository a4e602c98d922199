"""`load_data`: from any source to a data set with its splits drawn."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from layerwise.base.errors import UserError
from layerwise.base.progress import Progress, silent
from layerwise.base.text import warn_of
from layerwise.data.dataset import Dataset, Shape, Split
from layerwise.data.framing import Framing
from layerwise.data.images import ImageOptions
from layerwise.data.limits import room_for_images
from layerwise.data.sources import is_named, read_source
from layerwise.data.splits import RawSplits, assemble, repeats
from layerwise.data.unseen import unseen_images


def load_data(
    source: Any = "sample",
    labels: Any = None,
    *,
    train_size: int | None = None,
    validation_size: int | None = None,
    test_size: int | None = None,
    image_size: int | tuple[int, int] | None = None,
    photo_side: int = 64,
    skip_unreadable: bool = False,
    seed: int = 0,
    memory: int | None = None,
    framing: Framing | None = None,
    progress: Progress = silent,
) -> Dataset:
    """Read a name, a path, arrays or a torch Dataset. `docs/data.md` lists the layouts.

    `train_size` images are fitted on, and validation images come on top. Without an `image_size`,
    picture files larger than `photo_side` squared are shrunk to that area, and arrays keep their size.
    A `framing` resizes and crops such files as a pretrained model would.
    Images that would take more than a sixteenth of `memory` bytes, or of the job's, stay on disk.
    """
    if any(size is not None and size < 1 for size in (train_size, validation_size, test_size)):
        raise UserError("the sizes of the training, validation and test splits must be at least 1.")
    if isinstance(source, Dataset):
        if image_size is not None:
            raise UserError("these images are already loaded. Give image_size to the first load_data call.")
        data = source.resplit(seed, train_size, validation_size) if train_size or validation_size else source
        return data.with_test_size(test_size)
    size = (image_size, image_size) if isinstance(image_size, int) else image_size
    room, framing = room_for_images(memory), framing if framing and size in (None, framing.crop) else None
    options = ImageOptions(size, None, photo_side, skip_unreadable, room, framing, memory, progress)
    name, found = read_source(source if labels is None else (source, labels), options)
    drawn = partial(_drawn, name, found, seed, train_size, validation_size, test_size)
    # A named set never changes, so it keeps the splits that published results were measured on.
    data = drawn(by_content=not is_named(source))
    if data.by_content:
        object.__setattr__(data, "by_position", drawn)
    return data


def as_dataset(source: Any, **options: Any) -> Dataset:
    """For a function that loads on its caller's behalf, who would otherwise never see the data's notes."""
    if not isinstance(source, Dataset):
        source = load_data(source, **options)
        warn_of(source.notes)
    return source


def load_test_split(
    source: Any, shape: Shape, classes: Sequence[str], skip_unreadable: bool = False, held_out: str = ""
) -> tuple[Split, list[str]]:
    """The images to score a trained network on, as it takes them; and notes.

    With no test split that is every image, unless they are the very ones that `held_out` was drawn from.
    `Network.unseen` does more: it knows each image that the network has learned.
    """
    options = ImageOptions(shape[1:], shape[0], skip_unreadable=skip_unreadable)
    found = unseen_images(source, options, classes, held_out=held_out)
    return found.split, found.notes


def _drawn(
    name: str,
    found: RawSplits,
    seed: int,
    train_size: int | None,
    validation_size: int | None,
    test_size: int | None,
    by_content: bool = False,
) -> Dataset:
    data = assemble(name, found, by_content).resplit(seed, train_size, validation_size)
    return replace(data, notes=(*data.notes, *repeats(data))).with_test_size(test_size)
