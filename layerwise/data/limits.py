"""Sizes past which input is refused before anything is allocated."""

import math
import shutil
import tempfile
from collections.abc import Sequence

from layerwise.base.errors import UserError
from layerwise.compute.allowance import memory_allowed

MAX_FILE_PIXELS = 80_000_000
"""Of one image file."""
MAX_SIDE = 1024
"""Of an image as a network gets it."""


def room_for_images(budget: int | None = None) -> int:
    """Drawing the splits copies images that are in memory, so they may take only part of it."""
    return min(budget or memory_allowed(), memory_allowed()) // 16


def check_fits_disk(source: object, shape: Sequence[int], item_bytes: int, room: int) -> None:
    needed, folder = math.prod(shape) * item_bytes, tempfile.gettempdir()
    if needed > room and needed > (free := shutil.disk_usage(folder).free):
        raise UserError(
            f"{source} would take {needed / 2**30:,.1f} GiB, and {folder} has {free / 2**30:,.1f} free. "
            "Give a smaller --image-size, or point TMPDIR at a larger disk."
        )


def check_fits_memory(source: object, shape: Sequence[int], item_bytes: int = 1) -> None:
    """For files that are read whole."""
    needed, allowed = math.prod(shape) * item_bytes, memory_allowed() // 3
    if needed > allowed:
        raise UserError(
            f"{source} declares {'×'.join(map(str, shape))} values, or {needed / 2**30:,.1f} GiB, and the"
            f" limit is a third of this job's memory, {allowed / 2**30:,.1f} GiB. If the file is sound,"
            " give its arrays as .npy files or its images as class folders, which are read piece by piece."
        )
