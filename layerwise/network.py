"""A trained network: frozen blocks, a readout at each cut, and readouts fused over the cuts."""

import copy
import os
from collections.abc import Iterator, Sequence
from itertools import accumulate
from pathlib import Path
from typing import cast

import torch
from torch import Tensor, nn

from layerwise.block import Block, Shape
from layerwise.errors import UserError, unknown_name
from layerwise.plan import Plan
from layerwise.readout import Readout
from layerwise.stream import batch_size

FUSED = "fused"


def unit_range(images: Tensor) -> Tensor:
    """uint8 images as floats from 0 to 1. Floats are taken as they are."""
    return images.float() / 255 if images.dtype == torch.uint8 else images.float()


class Preprocess(nn.Module):
    """Scale to 0…1 and subtract the training set's mean of each channel."""

    mean: Tensor

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.shape = tuple(shape)
        self.register_buffer("mean", torch.zeros(shape[0], 1, 1))

    def forward(self, images: Tensor) -> Tensor:
        if tuple(images.shape[1:]) != self.shape:
            raise UserError(
                f"this network takes batches of shape (n, {', '.join(map(str, self.shape))}), "
                f"not {tuple(images.shape)}. Resize the images and put channels first."
            )
        return (unit_range(images) - self.mean).contiguous(memory_format=torch.channels_last)


class Network(nn.Module):
    """Takes NCHW images, as uint8 or as floats from 0 to 1, and returns class scores.

    `readouts[cut]` reads that cut alone. `fusions[cut]` reads it together with all cuts before it.
    `held_out` is the fingerprint of the test images that were kept from it, so that they can be found again.
    """

    def __init__(self, shape: Shape, classes: Sequence[str], plan: Plan, held_out: str = "") -> None:
        super().__init__()
        self.image_shape, self.classes, self.plan = shape, tuple(classes), plan
        self.held_out = held_out
        self.cut_names: list[str] = []
        self.preprocess = Preprocess(shape)
        self.readouts = nn.ModuleDict()
        self.fusions = nn.ModuleDict()
        self.eval()

    def append(self, block: Block, readout: Readout) -> None:
        name = f"block{len(self.cut_names) + 1}"
        self.cut_names.append(name)
        self.add_module(name, block)
        self.readouts[name] = readout

    @property
    def blocks(self) -> list[Block]:
        return [getattr(self, name) for name in self.cut_names]

    @property
    def is_fused(self) -> bool:
        return self.cut_names[-1] in self.fusions

    @property
    def readout(self) -> Readout:
        """The readout that gives the network's output."""
        return cast(Readout, (self.fusions if self.is_fused else self.readouts)[self.cut_names[-1]])

    def features(self, images: Tensor) -> Iterator[Tensor]:
        """What each cut's readout sees, shallow to deep."""
        maps = self.preprocess(images)
        for block in self.blocks:
            maps = block(maps)
            yield block.features(maps)

    def forward(self, images: Tensor) -> Tensor:
        return self._output(list(self.features(images)))

    def probabilities(self, images: Tensor) -> Tensor:
        """Class probabilities, calibrated on the validation images."""
        return self.readout.probabilities(self(images))

    @torch.no_grad()
    def scores(self, images: Tensor) -> dict[str, Tensor]:
        """Class scores of any number of images at every cut, then the network's own under "fused"."""
        batches = []
        for batch in images.split(batch_size(images)):
            features = list(self.features(batch))
            at_cuts = [readout(part) for readout, part in zip(self.readouts.values(), features, strict=True)]
            batches.append(torch.stack([*at_cuts, self._output(features)]))
        return dict(zip([*self.cut_names, FUSED], torch.cat(batches, 1), strict=True))

    def costs(self) -> dict[str, tuple[int, int]]:
        """FLOPs an image and parameters of the blocks up to each cut. Readouts are not counted."""
        shape, flops = self.image_shape, []
        for block in self.blocks:
            flops.append(block.spec.flops(shape))
            shape = block.spec.output_shape(shape)
        parameters = accumulate(block.spec.parameters for block in self.blocks)
        return dict(zip(self.cut_names, zip(accumulate(flops), parameters, strict=True), strict=True))

    def truncate(self, cut: str, fused: bool = False) -> "Network":
        """A copy that ends at `cut`, with that cut's readout or, if `fused`, one over all cuts up to it."""
        if cut not in self.cut_names:
            raise unknown_name("cut", cut, self.cut_names)
        kept = self.cut_names[: self.cut_names.index(cut) + 1]
        if fused and len(kept) > 1 and cut not in self.fusions:
            raise UserError(
                "this network was cut without its fused readouts. Truncate the whole one instead."
            )
        small = Network(self.image_shape, self.classes, self.plan, self.held_out)
        small.preprocess = self.preprocess
        for name in kept:
            small.append(getattr(self, name), cast(Readout, self.readouts[name]))
            if fused and name in self.fusions:
                small.fusions[name] = self.fusions[name]
        return copy.deepcopy(small)

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write a folder that `layerwise.load` opens."""
        from layerwise.storage import save  # Storage builds networks, so it imports this module.

        save(self, Path(folder))

    def _output(self, features: list[Tensor]) -> Tensor:
        return self.readout(torch.cat(features, 1) if self.is_fused else features[-1])
