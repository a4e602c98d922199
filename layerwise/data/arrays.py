"""Images and labels that are already arrays: in memory, in a `.npz`, or in a torch Dataset."""

import re
import unicodedata
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np
import torch
from PIL import Image

from layerwise.data.found import SPLIT_NAMES, TRAIN, Found
from layerwise.data.images import Wanted, stack_pictures
from layerwise.data.limits import check_fits_memory
from layerwise.errors import UserError

CHANNEL_COUNTS = (1, 2, 3, 4)
IMAGE_WORDS, LABEL_WORDS = {"x", "images", "data"}, {"y", "labels", "targets"}


def from_arrays(splits: Mapping[str, tuple[Any, Any]], source: str, channels_first: bool = False) -> Found:
    found = Found({})
    arrays = {role: _as_nchw(_array(x), source, channels_first) for role, (x, _) in splits.items()}
    pixels = _common_scale(arrays, source, found.notes)
    for role, (_, labels) in splits.items():
        names = _class_names(_array(labels), source)
        if len(names) != len(pixels[role]):
            raise UserError(
                f"the {role} split of {source} has {len(pixels[role]):,} images but {len(names):,} labels. "
                "Give one label an image, with the images along the first axis."
            )
        found.splits[role] = torch.from_numpy(np.array(pixels[role], order="C")), names
    return found


def from_named_arrays(arrays: Mapping[str, Any], source: str) -> Found:
    """Keys such as `x_train` and `y_train`, `test_images` and `test_labels`, or just `x` and `y`."""
    images, labels = {}, {}
    for key in arrays:
        words = set(re.split(r"[_\- ]", str(key).lower()))
        role = next((SPLIT_NAMES[word] for word in words if word in SPLIT_NAMES), TRAIN)
        if rest := words - SPLIT_NAMES.keys():
            if rest <= IMAGE_WORDS:
                images[role] = key
            elif rest <= LABEL_WORDS:
                labels[role] = key
    if not images or images.keys() != labels.keys():
        raise UserError(
            f"{source} holds {', '.join(map(str, arrays)) or 'nothing'}. Name the arrays x_train and y_train,"
            " and add x_test and y_test, or x_val and y_val, in pairs."
        )
    return from_arrays({role: (arrays[images[role]], arrays[labels[role]]) for role in images}, source)


def read_npz(path: Path) -> Found:
    try:
        with zipfile.ZipFile(path) as archive:
            check_fits_memory(path, [sum(member.file_size for member in archive.infolist())])
        with np.load(path, allow_pickle=False) as arrays:
            return from_named_arrays(arrays, str(path))
    except UserError:
        raise
    except (
        ValueError,
        OSError,
        EOFError,
        MemoryError,
        RuntimeError,
        TokenError,
        zipfile.BadZipFile,
        zlib.error,
    ) as error:
        raise UserError(
            f"cannot read {path}: {error}. Save it again with numpy.savez, from arrays of numbers or strings "
            "(arrays of objects are pickled, and pickles are never loaded)."
        ) from None


def from_torch(splits: Mapping[str, Any], wanted: Wanted) -> Found:
    """Datasets of (image, label) pairs. An image is a PIL picture, a CHW tensor or an array."""
    items = {role: _items(dataset) for role, dataset in splits.items()}
    first = next(iter(items.values()))[0][0]
    labels = {role: [_array(label) for _, label, *_ in pairs] for role, pairs in items.items()}
    if isinstance(first, Image.Image):
        stacked = stack_pictures([pair[0] for pairs in items.values() for pair in pairs], wanted)
        images = dict(zip(items, stacked.split([len(pairs) for pairs in items.values()]), strict=True))
    elif len(shapes := {tuple(pair[0].shape) for pairs in items.values() for pair in pairs}) > 1:
        raise UserError(
            f"the Dataset gives images of shapes {sorted(shapes)[:3]}. Resize them in its transform."
        )
    else:
        images = {role: torch.stack([torch.as_tensor(p[0]) for p in pairs]) for role, pairs in items.items()}
    arrays = {role: (images[role], np.stack(labels[role])) for role in items}
    found = from_arrays(arrays, "the Dataset", channels_first=not isinstance(first, np.ndarray))
    if classes := getattr(splits.get(TRAIN), "classes", None):
        name_of = {str(index): str(name) for index, name in enumerate(classes)}
        found.splits = {role: (x, [name_of.get(n, n) for n in y]) for role, (x, y) in found.splits.items()}
        found.classes = tuple(dict.fromkeys(name_of.values()))
    return found


def class_name(label: object) -> str:
    """One spelling for a name, whether macOS or another system stored its accents."""
    return unicodedata.normalize("NFC", str(label).strip())


def _items(dataset: Any) -> list[Any]:
    indexed = not isinstance(dataset, torch.utils.data.IterableDataset)
    items = [dataset[index] for index in range(len(dataset))] if indexed else list(dataset)
    if not items or not isinstance(items[0], tuple | list) or len(items[0]) < 2:
        raise UserError("a torch Dataset must give (image, label) pairs, and at least one.")
    return items


def _array(values: Any) -> np.ndarray:
    return values.detach().cpu().numpy() if isinstance(values, torch.Tensor) else np.asarray(values)


def _as_nchw(images: np.ndarray, source: str, channels_first: bool) -> np.ndarray:
    if images.ndim not in (3, 4) or images.dtype.kind not in "buif" or images.size == 0:
        raise UserError(
            f"{source} has images of shape {images.shape} and type {images.dtype}. Give numbers shaped "
            "(n, height, width), (n, height, width, channels) or (n, channels, height, width)."
        )
    if images.ndim == 3:
        return images[:, None]
    first, last = images.shape[1] in CHANNEL_COUNTS, images.shape[3] in CHANNEL_COUNTS
    if channels_first or (first and not last):
        return images
    if last and not first:
        return images.transpose(0, 3, 1, 2)
    _, a, b, c = images.shape
    raise UserError(
        f"{source} has images of shape {images.shape}, which could be {a} channels of {b}×{c} or {c} channels"
        f" of {a}×{b}. Give 1 to 4 channels with sides above 4, or a torch Dataset of channels-first tensors."
    )


def _common_scale(arrays: dict[str, np.ndarray], source: str, notes: list[str]) -> dict[str, np.ndarray]:
    """uint8 where that loses nothing, else float32 from 0 to 1. All splits get one scale."""
    if all(images.dtype == np.uint8 for images in arrays.values()):
        return arrays
    for role, images in arrays.items():
        if not (finite := np.isfinite(images).all((1, 2, 3))).all():
            raise UserError(
                f"{role} image {finite.argmin()} of {source} has NaN or infinity. Remove or mend it."
            )
    low = min(float(images.min()) for images in arrays.values())
    highs = {role: float(images.max()) for role, images in arrays.items()}
    high = max(highs.values())
    if low >= 0 and min(highs.values()) <= 1 and high > 32:
        raise UserError(
            f"the splits of {source} are on different scales: they reach {highs}. Scale them alike."
        )
    if low < 0 or high > 65535:
        notes.append(f"Values run from {low:g} to {high:g} and are used as they are; scale new images alike.")
        return {role: images.astype(np.float32) for role, images in arrays.items()}
    deep = high > 255 or any(images.dtype == np.uint16 for images in arrays.values())
    white = 65535 if deep else 255 if high > 1.5 else 1
    levels = {role: images.astype(np.float32) * np.float32(255 / white) for role, images in arrays.items()}
    if high <= white and all(np.abs(level - level.round()).max() < 1e-3 for level in levels.values()):
        return {role: level.round().astype(np.uint8) for role, level in levels.items()}
    return {role: level / 255 for role, level in levels.items()}


def _class_names(labels: np.ndarray, source: str) -> list[str]:
    if labels.ndim == 2 and labels.shape[1] == 1:
        labels = labels[:, 0]
    elif labels.ndim == 2 and np.isin(labels, (0, 1)).all() and (labels.sum(1) == 1).all():
        labels = labels.argmax(1)
    if labels.ndim != 1:
        raise UserError(f"{source} has labels of shape {labels.shape}. Give one class for each image.")
    if labels.dtype.kind == "f":
        if not (whole := np.isfinite(labels) & (labels == labels.round())).all():
            raise UserError(
                f"{source} has the label {labels[~whole][0]}. Use whole numbers or names as classes."
            )
        labels = labels.astype(np.int64)
    if labels.dtype.kind == "S":
        labels = np.char.decode(labels, "utf-8", "replace")
    return [class_name(label) for label in labels.tolist()]
