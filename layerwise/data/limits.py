"""Sizes past which input is refused before anything is allocated."""

import math
from collections.abc import Sequence

import psutil

from layerwise.errors import UserError

MAX_FILE_PIXELS = 80_000_000
"""Of one image file."""
MAX_SIDE = 1024
"""Of an image as a network gets it."""


def check_fits_memory(source: object, shape: Sequence[int], item_bytes: int = 1) -> None:
    # Drawing the splits copies the images, so they may take only part of the memory.
    needed, allowed = math.prod(shape) * item_bytes, psutil.virtual_memory().total // 3
    if needed > allowed:
        raise UserError(
            f"{source} declares {'×'.join(map(str, shape))} values, or {needed / 2**30:,.1f} GiB, and the"
            f" limit is a third of this machine's memory, {allowed / 2**30:,.1f} GiB. If the file is sound,"
            " use fewer images or a smaller --image-size."
        )
