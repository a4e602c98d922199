"""Arrays of any type and range as images on one scale."""

from collections.abc import Iterator, Mapping
from itertools import permutations

import numpy as np
import torch
from torch import Tensor

from layerwise.base.errors import UserError
from layerwise.compute.disk import BATCH_BYTES, DiskImages, Images, gather, release_pages
from layerwise.data.scale import BRIGHT, OVERSHOOT, TELLING_IMAGES, UNDERSHOOT, Scale

WHITES = (1, 255, 65535)


def unit_range(images: Tensor) -> Tensor:
    """uint8 images as floats from 0 to 1. Floats are taken as they are."""
    return images.float() / 255 if images.dtype == torch.uint8 else images.float()


def find_scale(arrays: Mapping[str, np.ndarray], source: str, notes: list[str]) -> Scale:
    """One scale for all splits. Stray values, in one image of a hundred at most, have no say in it."""
    if all(images.dtype == np.uint8 for images in arrays.values()):
        return Scale()
    ends = {role: _ends(images, role, source) for role, images in arrays.items()}
    ranges = {role: _usual_range(some) for role, some in ends.items()}
    low, high = _usual_range(every := np.concatenate(list(ends.values())))
    has_black = low >= -UNDERSHOOT * high
    for first, second in permutations(ranges, 2):
        (a_low, a_high), (b_low, b_high) = ranges[first], ranges[second]
        differ = 0 < b_high < a_high / BRIGHT or (a_low < -0.1 * abs(a_high) and b_low >= 0)
        if (differ and len(ends[second]) >= TELLING_IMAGES) or (
            min(a_low, b_low) >= 0 and b_high <= 1 < a_high / BRIGHT
        ):
            spans = ", ".join(f"{role} from {a:g} to {b:g}" for role, (a, b) in ranges.items())
            raise UserError(f"the splits of {source} are on different scales: {spans}. Scale them alike.")
    if not has_black or high > 65535:
        notes.append(
            f"Values run from {low:g} to {high:g} and are used as they are. A model fitted on them takes"
            " only arrays that are scaled alike, and no image files."
        )
        return Scale(white=None, low=low, high=high)
    is_deep = any(images.dtype == np.uint16 for images in arrays.values())
    white = 65535 if is_deep else next(white for white in WHITES if high <= OVERSHOOT * white)
    if white > 1 and not white / 8 < high <= white:
        notes.append(
            f"Warning: values reach {high:g}, which leaves their scale in doubt. White was taken to be"
            f" {white:,}. If it is not, give floats from 0 to 1."
        )
    scale = Scale(white=white, low=low, high=high)
    least, most = _limits(scale)
    if strays := int(((every[:, 0] < least) | (every[:, 1] > most)).sum()):
        notes.append(f"Warning: {strays:,} of the images have values outside 0 to {white:,}, now clipped.")
    return scale


def on_one_scale(
    arrays: Mapping[str, np.ndarray], source: str, room: int, notes: list[str], scale: Scale | None = None
) -> dict[str, Images]:
    """uint8 where that loses nothing, else float32, from 0 to 1 if the scale has a white."""
    if all(images.dtype == np.uint8 for images in arrays.values()):
        return {
            role: (
                DiskImages.of(images)
                if images.nbytes > room
                else torch.from_numpy(np.array(images, order="C"))
            )
            for role, images in arrays.items()
        }
    scale = scale or find_scale(arrays, source, notes)
    white, limits = scale.white or 1, _limits(scale)

    def levels(images: np.ndarray) -> Iterator[Tensor]:
        parts = (torch.from_numpy(part.astype(np.float32, order="C")) for part in _parts(images))
        return (part.clamp_(*limits).div_(white) for part in parts)

    def is_whole(part: Tensor) -> bool:
        return bool((255 * part - (255 * part).round().clamp(0, 255)).abs().max() < 1e-3)

    if scale.white and all(is_whole(part) for images in arrays.values() for part in levels(images)):
        return {
            role: gather(((255 * p).round().byte() for p in levels(x)), room) for role, x in arrays.items()
        }
    return {role: gather(levels(images), room) for role, images in arrays.items()}


def _limits(scale: Scale) -> tuple[float, float]:
    """Values past these are strays."""
    return (min(0, scale.low), max(scale.white, scale.high)) if scale.white else (-np.inf, np.inf)


def _usual_range(ends: np.ndarray) -> tuple[float, float]:
    strays = max(len(ends) // 100, int(len(ends) >= 10))
    return float(np.sort(ends[:, 0])[strays]), float(np.sort(ends[:, 1])[-1 - strays])


def _parts(images: np.ndarray) -> Iterator[np.ndarray]:
    size = max(1, BATCH_BYTES // (4 * images[0].size))
    for start in range(0, len(images), size):
        yield np.asarray(images[start : start + size])
        release_pages(images)


def _ends(images: np.ndarray, role: str, source: str) -> np.ndarray:
    """(n, 2): each image's lowest and highest value."""
    ends = np.concatenate([np.stack([p.min((1, 2, 3)), p.max((1, 2, 3))], 1) for p in _parts(images)])
    # The square of a larger value is infinite in float32.
    if not (finite := (np.abs(ends.astype(np.float64)) < 1e18).all(1)).all():
        raise UserError(f"{role} image {finite.argmin()} of {source} has NaN or infinity. Remove or mend it.")
    return ends.astype(np.float64)
