"""What a block is, whatever its kind."""

import math
from dataclasses import dataclass
from itertools import chain
from typing import Any, ClassVar, Self

import torch
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor, nn

from layerwise.base.errors import UserError
from layerwise.base.seeds import seeded
from layerwise.base.settings import Settings
from layerwise.compute.stream import Stream
from layerwise.data.dataset import Shape
from layerwise.network.quick_pooling import grid_means


class BlockSpec(Settings):
    """What the plan asks of one block, whose input has `channels` channels.

    The properties describe the standard `Block`: `width` filters give twice as many channels, and its
    readout sees them pooled over `grid`.
    """

    channels: PositiveInt
    width: PositiveInt
    kernel: PositiveInt
    stride: PositiveInt = 1
    pool: PositiveInt = 2
    grid: tuple[PositiveInt, PositiveInt] = (2, 2)
    floor: PositiveFloat = 0.3

    @property
    def patch_size(self) -> int:
        return self.channels * self.kernel**2

    @property
    def features(self) -> int:
        return 2 * self.width * math.prod(self.grid)

    @property
    def parameters(self) -> int:
        return self.width * (self.patch_size + 1)

    def output_shape(self, shape: Shape) -> Shape:
        step = self.stride * self.pool
        return 2 * self.width, math.ceil(shape[1] / step), math.ceil(shape[2] / step)

    def flops(self, shape: Shape) -> int:
        """Two for each multiply-add of the convolution, on one input of this shape."""
        positions = math.ceil(shape[1] / self.stride) * math.ceil(shape[2] / self.stride)
        return 2 * positions * self.width * self.patch_size


@dataclass(frozen=True)
class BlockSize:
    """For one input: the output's shape, how many features a readout gets, and the cost."""

    output_shape: Shape
    features: int
    flops: int
    parameters: int


@dataclass(frozen=True)
class TensorLike:
    """Stands for a tensor that a block was made with. The values live on in the block's `state_dict`."""

    shape: tuple[int, ...]
    dtype: torch.dtype


BLOCK_KINDS: dict[str, type[BaseBlock]] = {}


class BaseBlock(nn.Module):
    """A frozen module from maps (n, channels, height, width) to other maps. A subclass writes `forward`.

    Defining a subclass registers its `kind`, by default the class's name. A block is stored as its kind,
    the arguments that it was made with, and its `state_dict`.
    """

    kind: ClassVar[str]
    made_with: tuple[list[Any], dict[str, Any]]

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        cls.kind = vars(cls).get("kind", cls.__name__)
        BLOCK_KINDS[cls.kind] = cls

    def __new__(cls, *positional: Any, **named: Any) -> Self:
        def noted(value: Any) -> Any:
            return TensorLike(tuple(value.shape), value.dtype) if isinstance(value, Tensor) else value

        block = super().__new__(cls)
        vars(block)["made_with"] = list(map(noted, positional)), {k: noted(v) for k, v in named.items()}
        return block

    def __init__(self, spec: BlockSpec) -> None:
        super().__init__()
        self.spec = spec
        self.filled = 0
        """How many filters its rule had to make up from random patches."""

    def features(self, output: Tensor) -> Tensor:
        """What a readout sees of this block's `output`: (n, d). By default, the means over `spec.grid`."""
        return grid_means(output, self.spec.grid)

    def calibrate(self, stream: Stream) -> None:
        """Called once after learning, with the block's input on the training images."""

    @torch.no_grad()
    def size(self, shape: Shape) -> BlockSize:
        """Its size for an input of this shape, from a trial run. FLOPs are two a multiply-add."""
        from torch.utils.flop_counter import FlopCounterMode  # Slow to import.

        device = next(chain(self.parameters(), self.buffers()), torch.empty(0)).device
        with FlopCounterMode(display=False) as counter:
            output = self(torch.zeros(2, *shape, device=device))
        if output.ndim != 4 or (features := self.features(output)).ndim != 2:
            raise UserError(
                f"a {self.kind} block must give maps (n, channels, height, width), and `features` of them"
                f" (n, d). Its output has shape {tuple(output.shape)}; give a vector as (n, d, 1, 1)."
            )
        _, channels, height, width = output.shape
        parameters = sum(parameter.numel() for parameter in self.parameters())
        return BlockSize(
            (channels, height, width), features.shape[1], counter.get_total_flops() // 2, parameters
        )

    @classmethod
    def planned_size(cls, spec: BlockSpec, shape: Shape) -> BlockSize:
        """What `size` will give once a block of this kind is learned, for checking a plan beforehand."""
        try:
            with seeded("planned block"):
                blank = cls(spec)
        except TypeError as error:
            raise UserError(
                f"a rule's block must be able to be made as {cls.__name__}(spec), which gave: {error}. Give"
                " its other arguments defaults."
            ) from error
        return blank.eval().size(shape)
