"""IDX files, the format of MNIST, gzipped or not."""

import gzip
import math
import re
import struct
import zlib
from pathlib import Path

import numpy as np

from layerwise.base.errors import UserError
from layerwise.data.arrays import from_arrays
from layerwise.data.limits import check_fits_memory
from layerwise.data.splits import SPLIT_NAMES, TRAIN, RawSplits

IMAGES = re.compile(r"images[-.]idx[34]-ubyte(\.gz)?$")
# gzip cannot expand further, which bounds what a damaged header can make us allocate.
MAX_INFLATION = 1040
DTYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}


def idx_files(folder: Path) -> list[Path]:
    paths = (path for path in sorted(folder.iterdir()) if path.is_file() and not path.name.startswith("."))
    # An unpacked file and its archive are one file.
    return list(
        {
            re.sub(r"\.idx", "-idx", p.name.removesuffix(".gz")): p for p in paths if IMAGES.search(p.name)
        }.values()
    )


def read_idx_set(paths: list[Path]) -> RawSplits:
    """Each file of images is paired with the file of labels that has the same prefix."""
    splits: dict[str, tuple[np.ndarray, np.ndarray]] = {}
    read = list(paths)
    for path in paths:
        prefix = IMAGES.sub("", path.name)
        role = next((SPLIT_NAMES[w] for w in re.split(r"[-_.]", prefix.lower()) if w in SPLIT_NAMES), TRAIN)
        if role in splits:
            raise UserError(
                f"{path.parent} has several IDX files of {role} images. Give each set its own folder."
            )
        names = [f"{prefix}labels{mark}idx1-ubyte{ending}" for mark in "-." for ending in ("", ".gz")]
        labels = next((path.with_name(name) for name in names if path.with_name(name).is_file()), None)
        if labels is None:
            raise UserError(f"{path} has no labels. Put {names[0]} or {names[1]} beside it.")
        splits[role] = read_idx(path), read_idx(labels)
        read.append(labels)
    return from_arrays(splits, str(paths[0].parent)).read_from(read)


def read_idx(path: Path) -> np.ndarray:
    zipped = path.suffix == ".gz"
    try:
        with (gzip.open if zipped else open)(path, "rb") as file:
            zero, kind, rank = struct.unpack(">HBB", file.read(4))
            if zero or kind not in DTYPES or not 1 <= rank <= 4:
                raise OSError("it does not start as an IDX file does")
            shape, dtype = struct.unpack(f">{rank}I", file.read(4 * rank)), np.dtype(DTYPES[kind])
            check_fits_memory(path, shape, dtype.itemsize)
            size = math.prod(shape) * dtype.itemsize
            content = file.read(min(size, path.stat().st_size * (MAX_INFLATION if zipped else 1)) + 1)
            if len(content) != size:
                raise OSError(f"it is {'shorter' if len(content) < size else 'longer'} than its header says")
    except (OSError, EOFError, zlib.error, struct.error) as error:
        raise UserError(f"cannot read {path}: {error}. Copy or download it again.") from None
    return np.frombuffer(content, dtype).reshape(shape).astype(dtype.newbyteorder("="))
