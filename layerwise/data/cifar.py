"""CIFAR binary batches. The Python version of CIFAR is pickled, and is never opened."""

from pathlib import Path

import numpy as np
import torch

from layerwise.base.errors import UserError
from layerwise.data.arrays import class_name
from layerwise.data.limits import check_fits_memory
from layerwise.data.splits import TEST, TRAIN, RawSplits

PIXELS = 3 * 32 * 32


def cifar_files(folder: Path) -> list[Path]:
    patterns = ("data_batch_*.bin", "test_batch.bin", "train.bin", "test.bin")
    return [path for pattern in patterns for path in sorted(folder.glob(pattern))]


def read_cifar(paths: list[Path]) -> RawSplits:
    # CIFAR-100 puts a coarse label before the fine one, and names its files train.bin and test.bin.
    hundred = paths[0].name in ("train.bin", "test.bin")
    label_bytes = 2 if hundred else 1
    listing = paths[0].with_name("fine_label_names.txt" if hundred else "batches.meta.txt")
    if listing.is_file():
        lines = listing.read_text("utf-8-sig", errors="replace").splitlines()
        classes = tuple(class_name(line) for line in lines if line.strip())
    else:
        classes = tuple(map(str, range(100 if hundred else 10)))
    found = RawSplits({}, tuple(dict.fromkeys(classes)))
    for role in (TRAIN, TEST):
        chosen = [path for path in paths if path.name.startswith("test") == (role == TEST)]
        if chosen:
            records = np.concatenate([_records(path, label_bytes, len(classes)) for path in chosen])
            images = torch.from_numpy(records[:, label_bytes:].copy()).view(-1, 3, 32, 32)
            found.splits[role] = images, [classes[label] for label in records[:, label_bytes - 1]]
    return found.read_from([*paths, listing])


def _records(path: Path, label_bytes: int, k: int) -> np.ndarray:
    size, record = path.stat().st_size, label_bytes + PIXELS
    check_fits_memory(path, [size])
    if size == 0 or size % record:
        raise UserError(
            f"{path} is cut short: {size:,} bytes are not a whole number of {record:,}-byte images. "
            "Copy or download it again."
        )
    records = np.fromfile(path, np.uint8).reshape(-1, record)
    if (largest := records[:, label_bytes - 1].max()) >= k:
        raise UserError(f"{path} has label {largest}, but there are {k} classes. Copy or download it again.")
    return records
