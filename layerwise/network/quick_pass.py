"""Many images through a frozen network, to the features of every cut."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from layerwise.network.quick_block import QuickBlock
from layerwise.network.stem import Stem
from layerwise.network.views import view


@dataclass(frozen=True)
class QuickPass:
    stem: Stem
    blocks: Sequence[QuickBlock]
    mirror: bool

    def summed(self, images: Tensor, views: range) -> Tensor:
        """(n, d): all cuts' features side by side, added up over these views."""
        output = self.stem(images)
        cuts = [self.stem.features(output) * len(views)] if self.stem.cut_name else []
        if self.blocks:
            maps, stride = self.stem.maps(output), self.blocks[0].block.spec.stride
            seen = [self._through_blocks(view(maps, index, self.mirror, stride)) for index in views]
            cuts += [sum(others, first) for first, *others in zip(*seen, strict=True)]
        return torch.cat(cuts, 1)

    def mean(self, images: Tensor, views: int) -> Tensor:
        """What `Network.features` gives, side by side."""
        return self.summed(images, range(views)).div_(views)

    def way(self, views: int) -> int:
        """A number for how `mean` gets its features: the views, with a minus sign in a lower precision."""
        return views if all(block.format == "float32" for block in self.blocks) else -views

    def _through_blocks(self, maps: Tensor) -> list[Tensor]:
        taken, cuts = self.blocks[0].inlet(maps), []
        for block, following in zip(self.blocks, [*self.blocks[1:], None], strict=True):
            taken, features = block.run(taken, following.inlet if following else None)
            cuts.append(features)
        return cuts
