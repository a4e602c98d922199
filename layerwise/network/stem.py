"""What comes before a network's first block."""

import torch
from torch import Tensor, nn

from layerwise.base.errors import UserError
from layerwise.compute.disk import Images, in_batches, take
from layerwise.data.dataset import Shape
from layerwise.data.levels import unit_range
from layerwise.network.block import BlockSize
from layerwise.network.conv_block import CENTRING_IMAGES


class Stem(nn.Module):
    """Takes a batch of images of one `shape`, as uint8 or as floats from 0 to 1.

    It is pixel preprocessing, or someone's network up to a cut, which `probes` supplies.
    """

    cut_name: str | None = None
    """Set where the stem is itself a cut, with `features` and a readout of its own."""
    batch_size: int | None = None
    """Set where the size of the images is no guide to how many suit a batch."""

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.shape = tuple(shape)

    def maps(self, output: Tensor) -> Tensor:
        """The stem's output as the first block gets it: (n, channels, height, width)."""
        return output

    def features(self, output: Tensor) -> Tensor:
        """What a readout would see of the stem's output: (n, d)."""
        return output.flatten(1)

    def size(self) -> BlockSize:
        """The shape of its maps, and what it costs for one image."""
        channels, height, width = self.shape
        return BlockSize((channels, height, width), channels * height * width, 0, 0)

    def in_float32(self) -> Stem:
        """Itself, or a copy if it runs in a precision that other runtimes may lack."""
        return self

    def check_shape(self, images: Tensor) -> None:
        if tuple(images.shape[1:]) != self.shape:
            raise UserError(
                f"this network takes batches of shape (n, {', '.join(map(str, self.shape))}), "
                f"not {tuple(images.shape)}. Resize the images and put channels first."
            )


class Preprocess(Stem):
    """Scale to 0…1 and subtract the training set's mean of each channel."""

    mean: Tensor

    def __init__(self, shape: Shape) -> None:
        super().__init__(shape)
        self.register_buffer("mean", torch.zeros(shape[0], 1, 1))

    @classmethod
    def centred_on(cls, images: Images) -> Preprocess:
        """The stem for these training images (n, channels, height, width)."""
        _, channels, height, width = images.shape
        stem = cls((channels, height, width))
        some = take(images, slice(CENTRING_IMAGES))
        for batch in in_batches(some):
            stem.mean += unit_range(batch).mean((0, 2, 3))[:, None, None] * (len(batch) / len(some))
        return stem

    def forward(self, images: Tensor) -> Tensor:
        self.check_shape(images)
        return (unit_range(images) - self.mean).contiguous(memory_format=torch.channels_last)
