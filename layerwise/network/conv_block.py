"""The standard convolutional block, which the built-in rules fill with filters."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from layerwise.compute.stream import Stream
from layerwise.data.dataset import Shape
from layerwise.network.block import BaseBlock, BlockSize, BlockSpec
from layerwise.network.quick_pooling import grid_means

ENERGY_FLOOR = 0.01
# Channel means need no more training images than this.
CENTRING_IMAGES = 512


class Block(BaseBlock):
    """Convolve, max-pool and rectify both signs, soften the contrast across channels, and centre. Frozen."""

    kind = "standard"
    centre: Tensor

    def __init__(
        self, spec: BlockSpec, filters: Tensor | None = None, bias: Tensor | None = None, filled: int = 0
    ) -> None:
        """`filters` is (width, patch size), each ordered like a patch: row, column, channel.

        `bias` is (width). `filled` counts the filters that the rule had to make up from random patches.
        """
        super().__init__(spec)
        self.filled = filled
        filters = torch.zeros(spec.width, spec.patch_size) if filters is None else filters
        bias = torch.zeros(spec.width) if bias is None else bias
        self.weight = nn.Parameter(as_kernels(filters.detach().float().contiguous(), spec), False)
        self.bias = nn.Parameter(bias.detach().float(), False)
        self.register_buffer("centre", torch.zeros(2 * spec.width, 1, 1))

    @property
    def filters(self) -> Tensor:
        return self.weight.permute(0, 2, 3, 1).flatten(1)

    def forward(self, maps: Tensor) -> Tensor:
        responses = F.conv2d(maps, self.weight, self.bias, self.spec.stride, self.spec.kernel // 2)
        return activate(responses, self.spec) - self.centre

    def features(self, output: Tensor) -> Tensor:
        return pooled_energy(output + self.centre, self.spec)

    def calibrate(self, stream: Stream) -> None:
        """Centre the output. Zero padding in the next block then stands for an average input."""
        self.centre.zero_()
        some = stream.first(CENTRING_IMAGES)
        if some.then(self).shape[0] != len(self.centre):  # A subclass with an output of its own making.
            return
        means = ((rows, self(maps).mean((2, 3))) for rows, maps in some)
        self.centre.copy_(some.collect(means, len(self.centre)).mean(0)[:, None, None])

    def size(self, shape: Shape) -> BlockSize:
        return self.planned_size(self.spec, shape) if type(self) is Block else super().size(shape)

    @classmethod
    def planned_size(cls, spec: BlockSpec, shape: Shape) -> BlockSize:
        """By formula, so that a plan too large to hold is refused without allocating it."""
        if cls is not Block:
            return super().planned_size(spec, shape)
        return BlockSize(spec.output_shape(shape), spec.features, spec.flops(shape), spec.parameters)


def as_kernels(filters: Tensor, spec: BlockSpec) -> Tensor:
    """Rows in patch order are already convolution weights in channels-last layout."""
    return filters.reshape(spec.width, spec.kernel, spec.kernel, spec.channels).permute(0, 3, 1, 2)


def activate(responses: Tensor, spec: BlockSpec) -> Tensor:
    signs = [responses.contiguous(memory_format=torch.channels_last)]
    signs.append(-signs[0])
    if spec.pool > 1:
        reach = spec.pool // 2
        signs = [F.max_pool2d(sign, 2 * reach + 1, spec.pool, reach) for sign in signs]
    # Channels are last in memory, so in this view the norm reads contiguous runs.
    both = torch.cat(signs, 1).relu_().permute(0, 2, 3, 1)
    energy = torch.linalg.vector_norm(both, dim=-1, keepdim=True).square() / (2 * spec.width)
    return (both * (energy + spec.floor).rsqrt().sqrt()).permute(0, 3, 1, 2)


def pooled_energy(activity: Tensor, spec: BlockSpec) -> Tensor:
    """The root mean square over each cell of the grid. The floor keeps rare activity from standing out."""
    return (grid_means(activity.square(), spec.grid) + ENERGY_FLOOR).sqrt()
