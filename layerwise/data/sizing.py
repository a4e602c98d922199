"""Batches of images at another size, or with another number of channels."""

import math

import torch
from torch import Tensor
from torch.nn import functional as F

from layerwise.base.errors import UserError
from layerwise.compute.disk import BATCH_BYTES, Images, gather
from layerwise.data.dataset import Shape
from layerwise.data.framing import Framing
from layerwise.data.limits import check_fits_disk

LUMA = (0.299, 0.587, 0.114)


def resized(images: Images, shape: Shape, room: int, framing: Framing | None = None) -> Images:
    """As `conform`, for any number of images."""
    if tuple(images.shape[1:]) == shape and not framing:
        return images
    size = max(1, BATCH_BYTES // (4 * max(math.prod(shape), math.prod(images.shape[1:]))))
    check_fits_disk("this set of images", (len(images), *shape), images.dtype.itemsize, room)
    return gather((conform(batch, shape, framing) for batch in images.split(size)), room)


def conform(images: Tensor, shape: Shape, framing: Framing | None = None) -> Tensor:
    """NCHW images at another size, or turned from grey to colour or back. They keep their type."""
    if tuple(images.shape[1:]) == shape and not framing:
        return images
    values = images.float()
    if (values.shape[1], shape[0]) == (3, 1):
        values = (values * torch.tensor(LUMA)[:, None, None]).sum(1, keepdim=True)
    elif values.shape[1] not in (1, shape[0]):
        raise UserError(
            f"the images have {values.shape[1]} channels, but {shape[0]} are needed. Convert them."
        )
    if framing:
        height, width = framing.resized(*values.shape[2:])
        values = resampled(values, (height, width), framing.mode)
        top, left = framing.margin(height - shape[1]), framing.margin(width - shape[2])
        values = F.pad(values, (-left, left + shape[2] - width, -top, top + shape[1] - height))
    elif values.shape[2:] != shape[1:]:
        values = resampled(values, shape[1:], "bilinear")
    values = values.expand(-1, *shape)
    return values.round().clamp(0, 255).to(torch.uint8) if images.dtype == torch.uint8 else values


def resampled(values: Tensor, size: tuple[int, int], mode: str) -> Tensor:
    """With torch's likeness of Pillow's filter of this name."""
    if mode == "nearest":
        return F.interpolate(values, size, mode="nearest-exact")
    return F.interpolate(values, size, mode=mode, antialias=True)
