"""Folders of images with one folder a class, with or without folders for the splits."""

from pathlib import Path

import torch

from layerwise.base.errors import UserError
from layerwise.base.text import first_few
from layerwise.compute.disk import take
from layerwise.data.images import ImageOptions, decode_pictures
from layerwise.data.layouts import Entry, find_entries
from layerwise.data.listing import image_files
from layerwise.data.scale import Scale
from layerwise.data.splits import RawSplits


def read_folders(root: Path, options: ImageOptions) -> RawSplits:
    notes: list[str] = []
    found = read_entries(find_entries(root, image_files(root), notes), options)
    found.notes += notes
    return found


def read_entries(entries: list[Entry], options: ImageOptions) -> RawSplits:
    """Decode all splits together, so that they come out with one size and one channel count."""
    decoded = decode_pictures(paths := [path for _, path, _ in entries], options)
    kept = [entry for index, entry in enumerate(entries) if index not in decoded.faults]
    if not kept:
        raise UserError(f"none of the images can be read. The first: {decoded.faults[0]}")
    found = RawSplits(
        {}, notes=decoded.notes, scale=Scale(from_files=True), framing=decoded.framing
    ).read_from(paths)
    for role in dict.fromkeys(role for role, _, _ in kept):
        rows = [row for row, entry in enumerate(kept) if entry[0] == role]
        found.splits[role] = take(decoded.images, torch.tensor(rows)), [kept[row][2] for row in rows]
        found.keys[role], found.paths[role] = decoded.keys[rows], [kept[row][1] for row in rows]
    if decoded.faults:
        names = [paths[index].name for index in sorted(decoded.faults)]
        found.notes.append(f"Warning: skipped {len(names):,} unreadable images: {first_few(names)}.")
    return found
