"""Images and labels that are already arrays: in memory, in a `.npz`, or in `.npy` files."""

import re
import tempfile
import unicodedata
import zipfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import torch

from layerwise.base.errors import UserError
from layerwise.base.text import first_few, inert
from layerwise.data.levels import find_scale, on_one_scale
from layerwise.data.limits import check_fits_disk, room_for_images
from layerwise.data.splits import SPLIT_NAMES, TRAIN, RawSplits

CHANNEL_COUNTS = (1, 2, 3, 4)
IMAGE_WORDS, LABEL_WORDS = {"x", "images", "data"}, {"y", "labels", "targets"}


def from_arrays(
    splits: Mapping[str, tuple[Any, Any]], source: str, channels_first: bool = False, room: int | None = None
) -> RawSplits:
    found = RawSplits({})
    arrays = {role: _as_nchw(as_array(x), source, channels_first) for role, (x, _) in splits.items()}
    found.scale = find_scale(arrays, source, found.notes)
    pixels = on_one_scale(arrays, source, room or room_for_images(), found.notes, found.scale)
    for role, (_, labels) in splits.items():
        names = class_names(as_array(labels), source)
        if len(names) != len(pixels[role]):
            raise UserError(
                f"the {role} split of {source} has {len(pixels[role]):,} images but {len(names):,} labels. "
                "Give one label an image, with the images along the first axis."
            )
        found.splits[role] = pixels[role], names
    return found


def array_roles(keys: Iterable[str]) -> tuple[dict[str, str], dict[str, str]]:
    """By split, the key of its images and the key of its labels."""
    images: dict[str, str] = {}
    labels: dict[str, str] = {}
    for key in keys:
        words = set(re.split(r"[_\- ]", str(key).lower()))
        role = next((SPLIT_NAMES[word] for word in words if word in SPLIT_NAMES), TRAIN)
        rest = words - SPLIT_NAMES.keys()
        for found, known in ((images, IMAGE_WORDS), (labels, LABEL_WORDS)):
            if rest and rest <= known and found.setdefault(role, key) != key:
                raise UserError(f"{found[role]} and {key} both name the same {role} array. Remove one.")
    return images, labels


def from_named_arrays(arrays: Mapping[str, Any], source: str, room: int | None = None) -> RawSplits:
    """Keys such as `x_train` and `y_train`, `test_images` and `test_labels`, or just `x` and `y`."""
    images, labels = array_roles(arrays)
    if TRAIN in labels:  # A competition's test images come without labels.
        images = {role: key for role, key in images.items() if role in labels}
    if not images or images.keys() != labels.keys():
        raise UserError(
            f"{source} holds {', '.join(map(str, arrays)) or 'nothing'}. Name the arrays x_train and y_train,"
            " and add x_test and y_test, or x_val and y_val, in pairs."
        )
    found = from_arrays(
        {role: (arrays[images[role]], arrays[labels[role]]) for role in images}, source, room=room
    )
    if others := [str(key) for key in arrays if key not in (*images.values(), *labels.values())]:
        found.notes.append(
            f"Warning: these arrays are no pair of images and labels, and were left out: {first_few(others)}."
        )
    return found


def read_npz(path: Path, room: int | None = None) -> RawSplits:
    with _numpy_faults(path), zipfile.ZipFile(path) as archive:
        size = sum(member.file_size for member in archive.infolist())
        if room is None or size <= room:
            with np.load(path, allow_pickle=False) as arrays:
                return from_named_arrays(arrays, str(path), room)
        check_fits_disk(path, [size], 1, room)
        # The maps keep the unpacked arrays alive after their names are gone.
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            archive.extractall(folder)
            return from_named_arrays(_mapped(npy_files(Path(folder))), str(path), room)


def npy_files(folder: Path) -> list[Path]:
    return sorted(path for path in folder.glob("*.npy") if not path.name.startswith("."))


def read_npy(paths: list[Path], room: int) -> RawSplits:
    """Files such as `x_train.npy` and `y_train.npy`, memory-mapped."""
    return from_named_arrays(_mapped(paths), str(paths[0].parent), room).read_from(paths)


def _mapped(paths: list[Path]) -> dict[str, np.ndarray]:
    arrays: dict[str, np.ndarray] = {}
    for path in paths:
        with _numpy_faults(path):
            arrays[path.stem] = np.lib.format.open_memmap(path, "r")
    return arrays


@contextmanager
def _numpy_faults(path: Path) -> Iterator[None]:
    try:
        yield
    except UserError:
        raise
    except Exception as error:  # A damaged header or archive fails in a dozen ways.
        raise UserError(
            f"cannot read {path}: {error}. Save it again with NumPy, from arrays of numbers or strings "
            "(arrays of objects are pickled, and pickles are never loaded)."
        ) from None


def class_name(label: object) -> str:
    """One spelling for a name, whether macOS or another system stored its accents. It is safe to show."""
    return inert(unicodedata.normalize("NFC", str(label).strip()))


def as_array(values: Any) -> np.ndarray:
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


def class_names(labels: np.ndarray, source: str) -> list[str]:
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
        labels = np.char.decode(labels, "utf-8", "surrogateescape")
    # One string a class, not one an image.
    return list(map(cache(class_name), labels.tolist()))
