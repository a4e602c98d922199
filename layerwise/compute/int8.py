"""Products and convolutions of bytes. These are torch's private oneDNN calls, and `works` guards them all.

An input is uint8, and stands for (value − zero) · step.
"""

from dataclasses import dataclass
from functools import cache

import torch
from torch import Tensor
from torch.nn import functional as F

# Without VNNI, a CPU adds pairs of byte products in 16 bits. Weights of 7 bits cannot overflow that,
# so every machine gets the same sums.
LARGEST_WEIGHT = 63


@dataclass(frozen=True)
class ByteScale:
    step: float
    zero: int

    @classmethod
    def spanning(cls, low: float, high: float) -> ByteScale:
        step = (max(high, 0) - min(low, 0)) / 255 or 1.0
        return cls(step, round(-min(low, 0) / step))

    def to_bytes(self, values: Tensor) -> Tensor:
        return rounded_to_bytes(values.mul(1 / self.step).add_(self.zero + 0.5))


def rounded_to_bytes(values: Tensor) -> Tensor:
    """Rounds down, and overwrites `values`."""
    return values.clamp_(0, 255).to(torch.uint8)


class ByteConvolution:
    """A convolution with zero padding, of channels-last bytes. It gives bytes too, if `output` is set."""

    def __init__(
        self, kernels: Tensor, bias: Tensor, stride: int, given: ByteScale, output: ByteScale | None = None
    ) -> None:
        weights, steps = _quantised(kernels)
        layout = [stride] * 2, [kernels.shape[-1] // 2] * 2, [1, 1], 1
        packed = torch.ops.onednn.qconv_prepack(weights, steps, given.step, given.zero, *layout, None)
        result = (output.step, output.zero, None) if output else (1.0, 0, torch.float32)
        weighing = packed, steps, torch.zeros(len(steps), dtype=torch.int64), bias.float()
        self._arguments = given.step, given.zero, *weighing, *layout, *result, "none", [], ""

    def __call__(self, maps: Tensor) -> Tensor:
        return torch.ops.onednn.qconv_pointwise(maps, *self._arguments)


class ByteProduct:
    """Bytes (n, d) times `right` (k, d) transposed, plus `bias` (k), in float32. Whole weights stay exact."""

    def __init__(self, right: Tensor, bias: Tensor, given: ByteScale) -> None:
        self._convolve = ByteConvolution(right[:, :, None, None], bias, 1, given)

    def __call__(self, left: Tensor) -> Tensor:
        maps = left.contiguous()[None, :, None].permute(0, 3, 1, 2)
        return self._convolve(maps).permute(0, 2, 3, 1).reshape(len(left), -1)


def _quantised(weights: Tensor) -> tuple[Tensor, Tensor]:
    if weights.dtype == torch.int8:
        return weights, torch.ones(len(weights))
    steps = weights.abs().amax((1, 2, 3)).clamp_min(1e-20) / (LARGEST_WEIGHT - 1)
    # Each tap takes up the rounding of the one before. Neighbouring inputs are alike, so the errors cancel.
    sums = (weights / steps[:, None, None, None]).flatten(2).cumsum(2).round()
    return F.pad(sums, (1, 0)).diff().reshape(weights.shape).to(torch.int8), steps


@cache
def works() -> bool:
    """Whether this torch has the calls, and this CPU gets exact sums from them, the largest included."""
    source = torch.Generator().manual_seed(0)
    maps = torch.randint(256, (2, 16, 5, 5), generator=source, dtype=torch.uint8)
    kernels = torch.randint(-LARGEST_WEIGHT, LARGEST_WEIGHT, (8, 16, 3, 3), generator=source)
    maps[0], kernels[0], bias = 255, LARGEST_WEIGHT, torch.arange(8.0)
    expected = F.conv2d(maps - 100.0, kernels.float(), bias, 1, 1)
    maps, given, output = (
        maps.contiguous(memory_format=torch.channels_last),
        ByteScale(1, 100),
        ByteScale(2048, 128),
    )
    try:
        exact, coarse = (
            ByteConvolution(kernels.to(torch.int8), bias, 1, given, o)(maps) for o in (None, output)
        )
    except AttributeError, RuntimeError, TypeError:
        return False
    return torch.equal(exact, expected) and bool(
        (coarse - output.to_bytes(expected).float()).abs().max() <= 1
    )
