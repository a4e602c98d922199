"""Which axis of a cut's tensor is which."""

import math
from typing import Literal

import torch
from torch import Tensor

from layerwise.base.settings import Settings

ChannelAxis = Literal["first", "last"]

# Class, distillation and register tokens.
MAX_EXTRA_TOKENS = 8


class Layout(Settings):
    """Axes are counted with the batch axis in place. A vector has a 1×1 map.

    The tokens that are no patches stand together from `extra_from` on, with the class token first.
    """

    batch_axis: int
    channel_axis: int
    channels: int
    size: tuple[int, int]
    extra_tokens: int = 0
    extra_from: int = 0

    def positions(self, tensor: Tensor) -> Tensor:
        """(n, channels, positions) in float32, as a view where that can be."""
        if tensor.ndim == 1:
            return tensor.float()[:, None, None]
        moved = tensor.float().movedim((self.batch_axis, self.channel_axis), (0, 1))
        return moved.flatten(2) if moved.ndim > 2 else moved[:, :, None]

    def maps(self, tensor: Tensor) -> Tensor:
        """(n, channels, height, width), without any extra tokens."""
        positions = self.positions(tensor)
        patches = positions[:, :, self.extra_from + self.extra_tokens :]
        if self.extra_from:
            patches = torch.cat([positions[:, :, : self.extra_from], patches], 2)
        return patches.unflatten(2, self.size)


def find_layout(
    shape: tuple[int, ...], batch_axis: int, aspect: float, enlarged: tuple[int, ...] | None
) -> Layout:
    """The likeliest of the `possible_layouts`."""
    return next(iter(possible_layouts(shape, batch_axis, aspect, enlarged).values()))


def possible_layouts(
    shape: tuple[int, ...], batch_axis: int, aspect: float, resized: tuple[int, ...] | None
) -> dict[ChannelAxis, Layout]:
    """By where the channels are, with the likelier first.

    `aspect` is the input's height over its width. `resized` is the shape for an input of another size.
    """
    axes = [axis for axis in range(len(shape)) if axis != batch_axis]
    if len(axes) < 2:
        channels = shape[axes[0]] if axes else 1
        return {
            "first": Layout(
                batch_axis=batch_axis, channel_axis=1 - batch_axis, channels=channels, size=(1, 1)
            )
        }
    ends: dict[ChannelAxis, int] = {"first": axes[0], "last": axes[-1]}
    # The channel count is the one size that another input size leaves alone.
    fixed = [
        end for end, a in ends.items() if resized and len(resized) == len(shape) and resized[a] == shape[a]
    ]
    order: list[ChannelAxis] = ["first"]
    if len(fixed) == 1:
        order = fixed
    elif len(axes) == 2:
        order = ["last", "first"]
    elif len(axes) == 3:
        a, b, c = (shape[axis] for axis in axes)
        is_last = abs(math.log(a / b / aspect)) < abs(math.log(b / c / aspect))
        order = ["last", "first"] if is_last else ["first", "last"]
    return {end: _layout(shape, batch_axis, ends[end], aspect) for end in order}


def _layout(shape: tuple[int, ...], batch_axis: int, channel_axis: int, aspect: float) -> Layout:
    sides = [side for axis, side in enumerate(shape) if axis not in (batch_axis, channel_axis)]
    extra, size = (
        _token_grid(sides[0], aspect) if len(sides) == 1 else (0, (math.prod(sides[:-1]), sides[-1]))
    )
    return Layout(
        batch_axis=batch_axis,
        channel_axis=channel_axis,
        channels=shape[channel_axis],
        size=size,
        extra_tokens=extra,
    )


def _token_grid(tokens: int, aspect: float) -> tuple[int, tuple[int, int]]:
    for extra in range(min(MAX_EXTRA_TOKENS + 1, tokens)):
        height = max(1, round(math.sqrt((tokens - extra) * aspect)))
        width, rest = divmod(tokens - extra, height)
        if rest == 0 and abs(height / aspect - width) < 1:
            return extra, (height, width)
    return 0, (1, tokens)
