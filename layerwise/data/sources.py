"""Picking the reader for a name, a path or objects in memory, and sizing what it finds."""

import os
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from layerwise.base.errors import UserError, unknown_name
from layerwise.base.text import first_few, inert
from layerwise.data.arrays import array_roles, from_arrays, from_named_arrays, npy_files, read_npy, read_npz
from layerwise.data.cifar import cifar_files, read_cifar
from layerwise.data.dataset import Dataset
from layerwise.data.folders import read_entries
from layerwise.data.identity import pixel_keys
from layerwise.data.idx import IMAGES, idx_files, read_idx_set
from layerwise.data.images import ImageOptions
from layerwise.data.layouts import NoClasses, find_entries
from layerwise.data.limits import MAX_SIDE
from layerwise.data.listing import OWN_MARK, Listing, subfolders
from layerwise.data.lists import with_lists
from layerwise.data.named import NAMES, read_named
from layerwise.data.pairs import from_pairs, gives_pairs
from layerwise.data.scale import Scale
from layerwise.data.sizing import resized
from layerwise.data.splits import SPLIT_NAMES, TEST, TRAIN, VALIDATION, RawSplits, split_named
from layerwise.data.tables import TABLE_SUFFIXES, labelled_tables, read_tables, table_files

ROLES_BY_COUNT = {1: (TRAIN,), 2: (TRAIN, TEST), 3: (TRAIN, VALIDATION, TEST)}


def is_named(source: Any) -> bool:
    return isinstance(source, str) and source in NAMES


def read_source(source: Any, options: ImageOptions) -> tuple[str, RawSplits]:
    """Its name, and its images at one size with their keys."""
    if is_named(source):
        name, found = source, read_named(source, options.progress)
        if Path(source).is_dir() and not Path(source, OWN_MARK).exists():
            found.notes.append(
                f"Warning: this is the public data set {name}, not your folder of that name. For the folder,"
                f" write ./{name}"
            )
    elif isinstance(source, str | os.PathLike):
        path = Path(source).expanduser()
        if not path.exists():
            hint = f"There is no such file or folder either. Give a path, or one of: {', '.join(NAMES)}."
            raise unknown_name("data set", str(source), NAMES, hint)
        name = inert(path.resolve().name if path.is_dir() else path.stem)
        found = _read_folder(path, options) if path.is_dir() else _read_file(path, options)
    elif isinstance(source, Dataset):
        test = source.test.images, [source.classes[label] for label in source.test.labels.tolist()]
        name, found = source.name, RawSplits({TEST: test}, scale=source.scale or Scale())
        found.keys[TEST] = source.test.keys[:, 0]
    else:
        name, found = "the given data", _read_memory(source, options)
    _size(name, found, options)
    return name, found


def _size(name: str, found: RawSplits, options: ImageOptions) -> None:
    # Arrays keep their size unless one is asked for. Pictures have been sized, and framed, already.
    framing = options.framing if options.size and not found.keys else None
    for role, (images, names) in found.splits.items():
        _, channels, height, width = images.shape
        height, width = options.size or (height, width)
        if max(height, width) > MAX_SIDE:
            raise UserError(
                f"the images of {name} are {height}×{width}, and the limit is {MAX_SIDE:,} a side. Give"
                " --image-size."
            )
        sized = resized(images, (options.channels or channels, height, width), options.room, framing)
        found.splits[role], keys = (sized, names), pixel_keys(sized)
        given = found.keys[role] if role in found.keys else keys if sized is images else pixel_keys(images)
        found.keys[role] = torch.stack([given, keys], 1)


def _read_file(path: Path, options: ImageOptions) -> RawSplits:
    suffix = path.suffix.lower()
    if suffix == ".npz":
        return read_npz(path, options.room)
    if suffix == ".npy":
        return read_npy(npy_files(path.parent), options.room)
    if suffix in TABLE_SUFFIXES:
        return read_tables({path: TRAIN}, options)
    if suffix == ".bin":
        return read_cifar([path])
    if IMAGES.search(path.name):
        return read_idx_set([path])
    raise UserError(
        f"cannot tell what {path} holds. Give a folder of class folders, a .npz, a CSV, "
        "or a folder of .npy files, IDX files or CIFAR binary batches. Unpack archives first."
    )


def _read_folder(root: Path, options: ImageOptions) -> RawSplits:
    listing = Listing.of(root)
    # An unpacked archive may have its files some folders down.
    top = Path(os.path.commonpath([path.parent for path in listing.files] or [root]))
    try:
        found = _read_listed(root / top.relative_to(root), listing, options)
    except NoClasses as fault:
        raise UserError("\n".join([str(fault), *listing.passed_over(set(listing.images), "")])) from None
    by_table = any(path.suffix.lower() in TABLE_SUFFIXES for path in found.files)
    reason = "images that no table lists" if by_table else "images outside the classes and splits"
    found.notes += listing.passed_over(found.files, reason)
    found.files.clear()
    return found


def _read_listed(top: Path, listing: Listing, options: ImageOptions) -> RawSplits:
    for folder in (top, *subfolders(top)[:1]):
        if batches := cifar_files(folder):
            return read_cifar(batches)
        if (folder / "data_batch_1").is_file():
            raise UserError(
                f"{folder} is CIFAR's Python version, a pickle, which could run code. Use the binary version."
            )
    if files := idx_files(top):
        return read_idx_set(files)
    if not subfolders(top) and (arrays := npy_files(top)):
        return read_npy(arrays, options.room)
    if tables := table_files(top):
        return read_tables(tables, options)
    notes: list[str] = []
    try:
        entries, fault = find_entries(listing.root, listing.images, notes), None
    except NoClasses as error:
        entries, fault = [], error
    # A lone folder of images, or one named after a split, may leave the labels to other files.
    classes = {name for _, _, name in entries}
    if (len(classes) < 2 or any(map(split_named, classes))) and (
        found := _read_other_files(top, listing, options)
    ):
        return found
    entries, lists = with_lists(entries, listing, notes)
    if fault and not entries:
        raise fault
    found = read_entries(entries, options).read_from(lists)
    found.notes += notes
    return found


def _read_other_files(top: Path, listing: Listing, options: ImageOptions) -> RawSplits | None:
    if all(array_roles(path.stem for path in npy_files(top))):
        return read_npy(npy_files(top), options.room)
    if tables := labelled_tables(listing.files):
        role, count = Counter(tables.values()).most_common(1)[0]
        if count > 1:
            names = first_few([str(path) for path in tables if tables[path] == role])
            raise UserError(f"several tables could hold the labels: {names}. Give one as --data.")
        return read_tables(tables, options)
    archives = [path for path in listing.files if path.suffix.lower() == ".npz"]
    return read_npz(archives[0], options.room).read_from(archives) if len(archives) == 1 else None


def _read_memory(source: Any, options: ImageOptions) -> RawSplits:
    def is_split(part: Any) -> bool:
        return gives_pairs(part) or (
            isinstance(part, tuple | list) and len(part) == 2 and hasattr(part[0], "shape")
        )

    splits: dict[str, Any] = {}
    if isinstance(source, Mapping):
        if not all(str(key).lower() in SPLIT_NAMES for key in source):
            return from_named_arrays(source, "the given arrays", options.room)
        splits = {SPLIT_NAMES[key.lower()]: part for key, part in source.items()}
    elif is_split(source):
        splits = {TRAIN: source}
    elif isinstance(source, tuple | list) and len(source) in ROLES_BY_COUNT:
        splits = dict(zip(ROLES_BY_COUNT[len(source)], source, strict=True))
    if splits and all(map(gives_pairs, splits.values())):
        return from_pairs(splits, options)
    if splits and all(is_split(part) and not gives_pairs(part) for part in splits.values()):
        return from_arrays(splits, "the given arrays", room=options.room)
    raise UserError(
        f"cannot read data from this {type(source).__name__}. Give a name, a path, (images, labels), a torch "
        "Dataset, or a dict of either with the keys train, val and test."
    )
