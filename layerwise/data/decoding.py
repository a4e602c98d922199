"""One picture: what its header says, and its pixels."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pi_heif
import torch
from PIL import ExifTags, Image, UnidentifiedImageError
from torch import Tensor

from layerwise.base.errors import UserError
from layerwise.data.dataset import Shape
from layerwise.data.framing import Framing
from layerwise.data.identity import key_of, pixel_keys
from layerwise.data.limits import MAX_FILE_PIXELS, MAX_SIDE
from layerwise.data.sizing import conform

pi_heif.register_heif_opener()

SUFFIXES = {
    ".avif", ".bmp", ".gif", ".heic", ".heif", ".jfif", ".jp2", ".jpe", ".jpeg", ".jpg", ".pbm", ".pgm",
    ".png", ".pnm", ".ppm", ".tga", ".tif", ".tiff", ".webp",
}  # fmt: skip
GREY_MODES = {"1", "L", "LA", "I", "F", "I;16", "I;16B", "I;16L"}
# Further frames of these formats are previews or depth maps. Their pixels also depend on the decoder.
CAMERA_FORMATS = ("JPEG", "MPO", "HEIF")
# A JPEG decodes at a fraction of its size, down to this many times the size wanted: several times faster.
DRAFT = 4
_TURN = Image.Transpose
# By EXIF orientation.
TO_UPRIGHT = {
    2: _TURN.FLIP_LEFT_RIGHT,
    3: _TURN.ROTATE_180,
    4: _TURN.FLIP_TOP_BOTTOM,
    5: _TURN.TRANSPOSE,
    6: _TURN.ROTATE_270,
    7: _TURN.TRANSVERSE,
    8: _TURN.ROTATE_90,
}

Picture = Path | Image.Image


class Unreadable(UserError):
    """One image file cannot be used."""


@dataclass(frozen=True, slots=True)
class Header:
    """`shape` is upright. A deep picture keeps more than 8 bits. `losses` is what decoding does not keep."""

    shape: Shape
    is_deep: bool
    decoding_bytes: int
    losses: tuple[str, ...]
    drafts: bool

    def bytes_for(self, shape: Shape, framing: Framing | None) -> int:
        """The memory that `decode` needs."""
        fraction = min(self.shape[1:]) // (DRAFT * max(shape[1:])) if self.drafts and not framing else 1
        return self.decoding_bytes // max(step for step in (1, 2, 4, 8) if step <= max(1, fraction)) ** 2


def read_header(picture: Picture) -> Header:
    with _opened(picture) as image:
        orientation, is_deep = _orientation(image), image.mode.startswith(("I", "F"))
        # Pillow gives a TIFF's size upright already.
        width, height = image.size[::-1] if orientation > 4 and image.format != "TIFF" else image.size
        copies = (
            1.25 + (orientation > 1) + (image.mode != "RGB") + 2 * (is_deep or image.has_transparency_data)
        )
        drafts = image.format in ("JPEG", "MPO") and "progressive" not in image.info
        copies += 2 * (image.format != "PNG" and not drafts)
        shape = 1 if image.mode in GREY_MODES else 3, height, width
        return Header(
            shape, is_deep, round(4 * copies * height * width), tuple(_losses(image, is_deep)), drafts
        )


def decode(picture: Picture, shape: Shape, framing: Framing | None = None) -> tuple[Tensor, int]:
    """The picture at this shape, and a key that is the same at any shape."""
    channels, height, width = shape
    with _opened(picture) as image:
        by_file = isinstance(picture, Path) and (image.format in CAMERA_FORMATS or max(image.size) > MAX_SIDE)
        if isinstance(picture, Path) and not framing:
            image.draft(None, (DRAFT * max(height, width),) * 2)
        own_mode, image = "L" if image.mode in GREY_MODES else "RGB", _upright(image)
        if image.mode.startswith(("I", "F")):
            pixels = _deep_levels(image)
            key = int(pixel_keys(pixels))
        else:
            if image.has_transparency_data:
                image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), _in_mode(image, "RGBA"))
            key = 0 if by_file else key_of(_in_mode(image, own_mode).tobytes())
            image = _in_mode(image, "L" if channels == 1 else "RGB")
            image = (framing or Framing(resize=(height, width), crop=(height, width))).applied(image)
            pixels, framing = torch.from_numpy(np.atleast_3d(np.array(image))).permute(2, 0, 1)[None], None
    if by_file and isinstance(picture, Path):
        key = key_of(picture.read_bytes())
    return conform(pixels, shape, framing)[0], key


@contextmanager
def _opened(picture: Picture) -> Iterator[Image.Image]:
    if isinstance(picture, Image.Image):
        yield picture
        return
    try:
        # Given a path, Pillow maps an uncompressed TIFF into memory, which garbles a rotated one.
        with warnings.catch_warnings(action="ignore"), picture.open("rb") as file, Image.open(file) as image:
            if image.width * image.height > MAX_FILE_PIXELS:
                raise ValueError(
                    f"{image.width:,}×{image.height:,} is past the limit of {MAX_FILE_PIXELS:,} pixels"
                )
            yield image
    except UnidentifiedImageError:
        bands = " A TIFF of more than three bands, or of float colours, must be given as an array."
        hint = bands * (picture.suffix.lower() in (".tif", ".tiff"))
        raise Unreadable(
            f"cannot read the image {picture}: it is empty, or in no known format.{hint}"
        ) from None
    except Exception as error:  # Damaged files fail in the decoders in many ways.
        raise Unreadable(f"cannot read the image {picture}: {str(error).strip().rstrip('.')}.") from None


def _orientation(image: Image.Image) -> int:
    # A PNG's own `getexif` would decode all of it, to look for a tag behind the pixels.
    tags = Image.Image.getexif(image) if image.format == "PNG" else image.getexif()
    return next((known for known in TO_UPRIGHT if known == tags.get(ExifTags.Base.Orientation)), 1)


def _upright(image: Image.Image) -> Image.Image:
    """Pillow's `exif_transpose` also writes the tags back, which fails on a malformed one."""
    image.load()  # This turns a TIFF upright, and drops its tag.
    return image.transpose(turn) if (turn := TO_UPRIGHT.get(_orientation(image))) is not None else image


def _in_mode(image: Image.Image, mode: str) -> Image.Image:
    return image if image.mode == mode else image.convert(mode)


def _deep_levels(image: Image.Image) -> Tensor:
    """Pillow's own conversion would clip deep grey at 255."""
    levels = np.asarray(image, np.float32) / (1 if image.mode == "F" else 65535)
    if not 0 <= levels.min() <= levels.max() <= 1:
        raise ValueError("its values lie outside 0 to 1 (floats) or 0 to 65,535 (integers)")
    return torch.from_numpy(levels)[None, None]


def _losses(image: Image.Image, is_deep: bool) -> Iterator[str]:
    """Each reads on from "N images"."""
    tags = getattr(image, "tag_v2", {})
    if image.format not in CAMERA_FORMATS and getattr(image, "is_animated", False):
        yield "have several pages or frames, and only the first is used"
    if image.mode != "CMYK" and tags.get(ExifTags.Base.SamplesPerPixel, 1) > 3:
        yield "have more than three bands, and the fourth is dropped or taken for transparency"
    bits = max(tags.get(ExifTags.Base.BitsPerSample, (8,)))
    layout = str(getattr(image, "tile", ""))
    if not is_deep and (bits > 8 or ";16B" in layout or ", 65535)" in layout):
        yield "have 16-bit colour, and only the high 8 bits are used"
