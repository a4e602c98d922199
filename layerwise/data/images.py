"""Turning pictures of any mode and size into one tensor."""

import math
import statistics
import warnings
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError
from torch import Tensor
from torch.nn import functional as F

from layerwise.block import Shape
from layerwise.data.limits import MAX_FILE_PIXELS, MAX_SIDE, check_fits_memory
from layerwise.errors import UserError
from layerwise.network import unit_range

SUFFIXES = {
    ".png",
    ".jpg",
    ".jpeg",
    ".jfif",
    ".webp",
    ".bmp",
    ".tif",
    ".tiff",
    ".gif",
    ".pgm",
    ".ppm",
    ".avif",
}
GREY_MODES = {"1", "L", "LA", "I", "F", "I;16", "I;16B", "I;16L"}
LUMA = (0.299, 0.587, 0.114)

Picture = Path | Image.Image


class Unreadable(UserError):
    """One image file cannot be used."""


@dataclass(frozen=True)
class Wanted:
    """How to size images: exactly `size`, or else as they are, shrunk to the area of a `side` square."""

    size: tuple[int, int] | None = None
    channels: int | None = None
    side: int = 64
    skip_unreadable: bool = False

    def __post_init__(self) -> None:
        if self.size and not all(1 <= side <= MAX_SIDE for side in self.size):
            raise UserError(f"--image-size must be from 1 to {MAX_SIDE:,} a side, not {self.size}.")

    def shape_for(self, shapes: Sequence[Shape]) -> Shape:
        channels, heights, widths = zip(*shapes, strict=True)
        height, width = statistics.median_low(heights), statistics.median_low(widths)
        shrink = min(1, self.side / math.sqrt(height * width), MAX_SIDE / max(height, width))
        height, width = self.size or (max(1, round(height * shrink)), max(1, round(width * shrink)))
        return self.channels or max(channels), height, width


def read_pictures(pictures: Sequence[Picture], wanted: Wanted) -> tuple[Tensor, dict[int, Unreadable]]:
    """The readable pictures as one NCHW tensor, and the fault of each that was skipped, by its index."""
    faults: dict[int, Unreadable] = {}

    @contextmanager
    def skipping(index: int) -> Iterator[None]:
        try:
            yield
        except Unreadable as fault:
            if not wanted.skip_unreadable:
                raise Unreadable(f"{fault} Replace or remove it, or pass --skip-unreadable.") from None
            faults[index] = fault

    shapes = []
    for index, picture in enumerate(pictures):
        with skipping(index):
            shapes.append(_upright_shape(picture))
    if not shapes:
        return torch.empty(0), faults
    shape = wanted.shape_for(shapes)
    check_fits_memory("this set of images", (len(shapes), *shape))

    def decode(index: int) -> Tensor | None:
        with skipping(index):
            return None if index in faults else _decode(pictures[index], shape)
        return None

    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        images = [image for image in pool.map(decode, range(len(pictures))) if image is not None]
    if any(image.is_floating_point() for image in images):
        images = [unit_range(image) for image in images]
    return torch.stack(images) if images else torch.empty(0), faults


def stack_pictures(pictures: Sequence[Picture], wanted: Wanted) -> Tensor:
    return read_pictures(pictures, wanted)[0]


def conform(images: Tensor, shape: Shape) -> Tensor:
    """NCHW images at another size, or turned from grey to colour or back. They keep their type."""
    if tuple(images.shape[1:]) == shape:
        return images
    check_fits_memory("this set of images", (len(images), *shape), images.element_size())
    return torch.cat([_conform(batch, shape) for batch in images.split(256)])


def _conform(images: Tensor, shape: Shape) -> Tensor:
    values = images.float()
    if (values.shape[1], shape[0]) == (3, 1):
        values = (values * torch.tensor(LUMA)[:, None, None]).sum(1, keepdim=True)
    elif values.shape[1] not in (1, shape[0]):
        raise UserError(
            f"the images have {values.shape[1]} channels, but {shape[0]} are needed. Convert them."
        )
    if values.shape[2:] != shape[1:]:
        values = F.interpolate(values, shape[1:], mode="bilinear", antialias=True)
    values = values.expand(-1, *shape)
    return values.round().to(torch.uint8) if images.dtype == torch.uint8 else values


@contextmanager
def _opened(picture: Picture) -> Iterator[Image.Image]:
    if isinstance(picture, Image.Image):
        yield picture
        return
    try:
        # Given a path, Pillow maps an uncompressed TIFF into memory, which garbles a rotated one.
        with picture.open("rb") as file, Image.open(file) as image:
            if image.width * image.height > MAX_FILE_PIXELS:
                raise ValueError(
                    f"{image.width:,}×{image.height:,} is past the limit of {MAX_FILE_PIXELS:,} pixels"
                )
            yield image
    except UnidentifiedImageError:
        raise Unreadable(f"cannot read the image {picture}: it is empty, or in no known format.") from None
    except (OSError, ValueError, SyntaxError, EOFError, Image.DecompressionBombError) as error:
        raise Unreadable(f"cannot read the image {picture}: {str(error).rstrip('.')}.") from None


def _upright_shape(picture: Picture) -> Shape:
    with (
        warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning),
        _opened(picture) as image,
    ):
        on_its_side = image.getexif().get(ExifTags.Base.Orientation, 1) in (5, 6, 7, 8)
        # Pillow gives a TIFF's size upright already.
        width, height = image.size[::-1] if on_its_side and image.format != "TIFF" else image.size
        return 1 if image.mode in GREY_MODES else 3, height, width


def _decode(picture: Picture, shape: Shape) -> Tensor:
    channels, height, width = shape
    with _opened(picture) as image:
        # JPEG can decode at a fraction of its size, which is several times faster on photographs.
        image.draft(None, (4 * max(height, width),) * 2)
        image = ImageOps.exif_transpose(image)
        if image.mode.startswith(("I", "F")):
            # Pillow's own conversion would clip deep grey at 255.
            levels = np.asarray(image, np.float32) / (1 if image.mode == "F" else 65535)
            if not 0 <= levels.min() <= levels.max() <= 1:
                raise ValueError("its values lie outside 0 to 1 (floats) or 0 to 65,535 (integers)")
            return conform(torch.from_numpy(levels)[None, None], shape)[0]
        if image.has_transparency_data:
            image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
        image = image.convert("L" if channels == 1 else "RGB").resize(
            (width, height), Image.Resampling.BILINEAR
        )
    return conform(torch.from_numpy(np.atleast_3d(np.array(image))).permute(2, 0, 1)[None], shape)[0]
