"""A block in the form that gradient descent trains well, and its way back to a frozen Block."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from layerwise.compute.stream import Stream
from layerwise.network.block import BlockSpec
from layerwise.network.conv_block import Block, activate, as_kernels, pooled_energy
from layerwise.rules.shared.lesson import Lesson
from layerwise.rules.shared.patch_space import PatchSpace
from layerwise.solving.moments import Moments

STATISTICS_IMAGES = 2048


class TrainableBlock(nn.Module):
    """The block with a BatchNorm after its convolution, which folds into the filters at the end."""

    def __init__(self, spec: BlockSpec, lesson: Lesson) -> None:
        super().__init__()
        self.spec = spec
        # Raw pixels are so correlated that descent crawls, so first filters are learned in whitened axes.
        self.axes = (
            PatchSpace.of(spec, lesson).whitener().T.to(lesson.stream.device) if lesson.depth == 0 else None
        )
        size = spec.patch_size if self.axes is None else len(self.axes)
        self.weight = nn.Parameter(0.1 * torch.randn(spec.width, size, generator=lesson.generator("start")))
        self.norm = nn.BatchNorm2d(spec.width, track_running_stats=False)

    def filters(self) -> Tensor:
        return self.weight if self.axes is None else self.weight @ self.axes

    def responses(self, maps: Tensor) -> Tensor:
        return F.conv2d(
            maps, as_kernels(self.filters(), self.spec), None, self.spec.stride, self.spec.kernel // 2
        )

    def forward(self, maps: Tensor) -> Tensor:
        return activate(self.norm(self.responses(maps)), self.spec)

    @torch.no_grad()
    def frozen(self, stream: Stream) -> Block:
        """The plain block, normalised by the statistics of its real input under the final weights."""
        moments = Moments("the trained block's responses")
        for _, maps in stream.first(STATISTICS_IMAGES):
            moments.update(self.responses(maps).permute(0, 2, 3, 1).flatten(0, 2))
        gain, offset = self.norm.weight.cpu(), self.norm.bias.cpu()
        scale = gain * (moments.covariance().diagonal().float() + self.norm.eps).rsqrt()
        return Block(self.spec, self.filters().cpu() * scale[:, None], offset - scale * moments.mean)


class _Pooled(nn.Module):
    def __init__(self, spec: BlockSpec) -> None:
        super().__init__()
        self.spec = spec

    def forward(self, activity: Tensor) -> Tensor:
        return pooled_energy(activity, self.spec)


class _Scaled(nn.Linear):
    """Adam moves every weight alike, so a wide layer's output would move too fast without this scale."""

    def reset_parameters(self) -> None:
        nn.init.zeros_(self.weight)
        nn.init.zeros_(self.bias)

    def forward(self, features: Tensor) -> Tensor:
        return super().forward(features * self.in_features**-0.5)


def linear_head(spec: BlockSpec, outputs: int) -> nn.Sequential:
    """A head whose first step gives the features that the block's readout will see."""
    return nn.Sequential(
        _Pooled(spec),
        nn.BatchNorm1d(spec.features, affine=False),
        _Scaled(spec.features, outputs),
    )
