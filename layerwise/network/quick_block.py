"""A frozen block, made ready for many images: fewer passes over memory, and lower precision if asked.

These stand in for a block while a network is fitted or scored. What is stored is always the block itself.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from layerwise.compute.int8 import ByteConvolution, ByteProduct, ByteScale, rounded_to_bytes
from layerwise.compute.precision import Format
from layerwise.network.block import BaseBlock
from layerwise.network.conv_block import ENERGY_FLOOR, Block
from layerwise.network.quick_pooling import both_signs, cell_weights
from layerwise.solving.products import product

# A lower precision may move features by this share of their spread. Past it, the block stays in float32.
TOLERATED_ERROR = 0.2
# Bytes span the strongest response of this share of the images.
UNCLIPPED_IMAGES = 0.9


@dataclass(frozen=True, eq=False)
class Inlet:
    """The form in which a block takes its input: these `mixes` (r, channels) of it, and as bytes."""

    mixes: Tensor | None = None
    scale: ByteScale | None = None

    def __call__(self, maps: Tensor) -> Tensor:
        if self.mixes is not None:
            maps = F.conv2d(maps, self.mixes[:, :, None, None])
        return self.scale.to_bytes(maps) if self.scale else maps


PLAIN = Inlet()


class QuickBlock:
    """Runs a block of any kind as it is."""

    format: Format = "float32"
    inlet = PLAIN
    ranges: Sequence[float] = ()

    def __init__(self, block: BaseBlock) -> None:
        self.block = block

    def __call__(self, maps: Tensor) -> Tensor:
        return self.run(self.inlet(maps), PLAIN)[0]

    def features(self, maps: Tensor) -> Tensor:
        """What a readout sees, from the block's input."""
        return self.run(self.inlet(maps), None)[1]

    def run(self, taken: Tensor, onward: Inlet | None) -> tuple[Tensor, Tensor]:
        """From what its `inlet` gives: its output as the `onward` inlet would give it, and its features."""
        output = self.block(taken)
        return (onward or PLAIN)(output), self.block.features(output)


class FusedBlock(QuickBlock):
    """The standard block, with its normalising folded into what follows it."""

    block: Block

    def __init__(self, block: Block, bfloat16: bool = False) -> None:
        super().__init__(block)
        self.format = "bfloat16" if bfloat16 else "float32"
        mixes, kernels = _factored(block.weight)
        self.inlet, self.scale = Inlet(mixes), ByteScale(1.0, 0)
        self.kernels, self.bias = (part.to(getattr(torch, self.format)) for part in (kernels, block.bias))

    def responses(self, taken: Tensor) -> Tensor:
        """In units of `scale`."""
        spec = self.block.spec
        return F.conv2d(taken.to(self.kernels.dtype), self.kernels, self.bias, spec.stride, spec.kernel // 2)

    def mixed(self, pooled: Tensor, activity: Tensor, mixes: Tensor) -> Tensor:
        """Mixes of the channels of `activity` (positions, channels), which is `pooled` in float32."""
        return product(activity, mixes)

    def ranges_on(self, sample: Tensor) -> list[float]:
        """On a `sample` of input: the ends of what it convolves, a peak response, and each mix's reach."""
        peaks, reach = self.responses(taken := self.inlet(sample)).abs().amax((1, 2, 3)), torch.empty(0)
        if self.inlet.mixes is not None:
            reach = taken.abs().amax((0, 2, 3)).clamp_min(1e-12)
            taken = taken / reach[:, None, None]
        return [
            float(taken.min()),
            float(taken.max()),
            float(peaks.quantile(UNCLIPPED_IMAGES)),
            *reach.tolist(),
        ]

    def run(self, taken: Tensor, onward: Inlet | None) -> tuple[Tensor, Tensor]:
        spec, step = self.block.spec, self.scale.step
        pooled = both_signs(self.responses(taken).permute(0, 2, 3, 1), spec.pool, self.scale.zero)
        n, height, width, channels = pooled.shape
        activity = (pooled := pooled.reshape(-1, channels)).float()
        energy = (activity * activity).view(n, -1, channels)
        # The square of what each position is multiplied by.
        gain = energy.sum(2).mul_(step**2 / channels).add_(spec.floor).rsqrt_().mul_(step**2)
        cells = cell_weights(height, width, spec.grid).to(gain.device) * gain[:, None]
        features = torch.bmm(cells, energy).add_(ENERGY_FLOOR).sqrt_().mT.flatten(1)
        if onward is None:
            return taken, features
        gain, offset = gain.sqrt_().view(-1, 1), -self.block.centre.flatten()
        if onward.mixes is not None:
            activity, offset = self.mixed(pooled, activity, onward.mixes), onward.mixes @ offset
        if scale := onward.scale:
            gain, offset = gain / scale.step, offset / scale.step + (scale.zero + 0.5)
        output = activity.mul_(gain).add_(offset).view(n, height, width, -1).permute(0, 3, 1, 2)
        return rounded_to_bytes(output) if scale else output, features


class ByteBlock(FusedBlock):
    """Convolves and pools bytes, whose scales follow from the `ranges` that `ranges_on` measures."""

    def __init__(self, block: Block, ranges: Sequence[float]) -> None:
        super().__init__(block)
        self.format, self.ranges, mixes, kernels = "int8", ranges, self.inlet.mixes, self.kernels
        low, high, peak, *reaches = ranges
        if mixes is not None:  # Each mix then uses the whole range of a byte.
            reach = torch.tensor(reaches)[:, None, None]
            mixes, kernels = mixes / reach[:, 0], kernels * reach
        given = ByteScale.spanning(low, high)
        self.inlet = Inlet(mixes, given)
        self.scale = ByteScale(peak / 127 or 1.0, 128)
        self._convolve = ByteConvolution(kernels, block.bias, block.spec.stride, given, self.scale)
        self._mixers: dict[Tensor, ByteProduct] = {}

    def responses(self, taken: Tensor) -> Tensor:
        return self._convolve(taken.contiguous(memory_format=torch.channels_last))

    def mixed(self, pooled: Tensor, activity: Tensor, mixes: Tensor) -> Tensor:
        if mixes not in self._mixers:
            self._mixers[mixes] = ByteProduct(mixes, torch.zeros(len(mixes)), ByteScale(1.0, 0))
        return self._mixers[mixes](pooled)


def quick_block(
    block: BaseBlock, number_format: Format = "float32", ranges: Sequence[float] = ()
) -> QuickBlock:
    """A subclass of the standard block may compute anything, so it is run as it is. int8 needs `ranges`."""
    if type(block) is not Block:
        return QuickBlock(block)
    return (
        ByteBlock(block, ranges)
        if number_format == "int8"
        else FusedBlock(block, number_format == "bfloat16")
    )


def lowered_block(block: BaseBlock, wanted: Format, sample: Tensor) -> QuickBlock:
    """In the `wanted` format, unless that is too coarse for a `sample` of the block's input."""
    exact = quick_block(block)
    if wanted == "float32" or not isinstance(exact, FusedBlock):
        return exact
    lowered = quick_block(block, wanted, exact.ranges_on(sample) if wanted == "int8" else ())
    expected, found = exact.features(sample), lowered.features(sample)
    error, spread = (found - expected).norm(), (expected - expected.mean(0)).norm()
    return lowered if error <= TOLERATED_ERROR * spread else exact


def _factored(kernels: Tensor) -> tuple[Tensor | None, Tensor]:
    """Filters that read few mixes of their channels are quicker as those mixes, then thinner filters."""
    width, channels, *taps = kernels.shape
    rows = kernels.detach().cpu().permute(0, 2, 3, 1).flatten(0, 2)
    values, vectors = torch.linalg.eigh((precise := rows.double()).T @ precise)
    mixes = vectors[:, values > 1e-12 * values[-1]].T.float().contiguous()
    if not 0 < len(mixes) * (channels + len(rows)) < 0.7 * rows.numel():
        return None, kernels
    thinner = product(rows, mixes).view(width, *taps, -1).permute(0, 3, 1, 2)
    return mixes.to(kernels.device), thinner.to(kernels.device)
