"""Any source of (image, label) pairs, such as a torch Dataset. It is read once, a batch at a time."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch.utils.data import ConcatDataset, Dataset, IterableDataset, Subset

from layerwise.base.errors import UserError
from layerwise.compute.disk import DiskImages, gather
from layerwise.data.arrays import as_array, class_name, from_arrays
from layerwise.data.images import ImageOptions, decode_pictures, options_like
from layerwise.data.splits import TRAIN, RawSplits

BATCH = 64


def gives_pairs(source: Any) -> bool:
    return isinstance(source, Dataset) or (
        isinstance(source, Iterable)
        and not isinstance(source, tuple | list | Mapping)
        and not hasattr(source, "shape")
    )


def from_pairs(splits: Mapping[str, Any], options: ImageOptions) -> RawSplits:
    """An image is a PIL picture, a CHW tensor or an array. The first pictures set the size of them all."""
    first = [image for image, *_ in islice(_pairs(next(iter(splits.values()))), BATCH)]
    if getattr(first[0], "ndim", 0) > 3:
        raise UserError(
            f"the Dataset gives batches, of shape {tuple(first[0].shape)}. Give one that gives single images,"
            " such as a DataLoader's `dataset`."
        )
    if is_picture := isinstance(first[0], Image.Image):
        options = options_like(first, options)

    def batches(source: Any, labels: list[Any], keys: list[torch.Tensor]) -> Iterator[torch.Tensor]:
        pairs = _pairs(source)
        while some := list(islice(pairs, BATCH)):
            labels += [as_array(label) for _, label, *_ in some]
            images = [image for image, *_ in some]
            if is_picture:
                keys.append((decoded := decode_pictures(images, options)).keys)
                yield decoded.images[:]
            elif len(shapes := {tuple(image.shape) for image in (first[0], *images)}) > 1:
                raise UserError(
                    f"the Dataset gives images of shapes {sorted(shapes)[:3]}. Resize them in its transform."
                )
            else:
                yield torch.stack([torch.as_tensor(image).detach().cpu() for image in images])

    arrays, keys = {}, {role: list[torch.Tensor]() for role in splits}
    for role, source in splits.items():
        labels: list[Any] = []
        images = gather(batches(source, labels, keys[role]), options.room)
        arrays[role] = images.array if isinstance(images, DiskImages) else images, np.stack(labels)
    found = from_arrays(arrays, "the Dataset", not isinstance(first[0], np.ndarray), options.room)
    if is_picture:
        found.keys, found.framing = {role: torch.cat(some) for role, some in keys.items()}, options.framing
    lists = {role: _classes(source) for role, source in splits.items()}
    # A split with no list of its own is numbered like the training split.
    for role, (images, names) in found.splits.items():
        name_of = {str(index): name for index, name in enumerate(lists[role] or lists.get(TRAIN, ()))}
        found.splits[role] = images, [name_of.get(name, name) for name in names]
    found.classes = tuple(dict.fromkeys(lists.get(TRAIN, ()))) or None
    return found


def _classes(source: Any) -> list[str]:
    """A `Subset` has those of the Dataset within it."""
    if isinstance(source, Subset) and not hasattr(source, "classes"):
        return _classes(source.dataset)
    if isinstance(source, ConcatDataset) and not hasattr(source, "classes"):
        first, *others = map(_classes, source.datasets)
        if any(other != first for other in others):
            raise UserError("the parts of the ConcatDataset list different `classes`. Number them alike.")
        return first
    listed = getattr(source, "classes", None)
    return [] if listed is None else list(map(class_name, listed))


def _pairs(source: Any) -> Iterator[Any]:
    if isinstance(source, Iterator):
        raise UserError(
            "an iterator can be read only once. Give a Dataset, or an object whose `__iter__` starts over."
        )
    indexed = isinstance(source, Dataset) and not isinstance(source, IterableDataset)
    pair = None
    for pair in map(source.__getitem__, range(len(source))) if indexed else source:
        if not isinstance(pair, tuple | list) or len(pair) < 2:
            raise UserError(f"a Dataset must give (image, label) pairs, not a {type(pair).__name__}.")
        yield pair
    if pair is None:
        raise UserError("the Dataset is empty. It must give at least one (image, label) pair.")
