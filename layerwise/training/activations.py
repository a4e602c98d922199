"""The training images on their way up a growing network. Caching and precision are settled here."""

from dataclasses import dataclass, replace

from torch import Tensor

from layerwise.compute.precision import Format
from layerwise.compute.stream import Cache, Stream
from layerwise.network.block import BaseBlock
from layerwise.network.conv_block import Block
from layerwise.network.quick_block import QuickBlock, lowered_block, quick_block
from layerwise.training.checks import scaling_images


@dataclass(frozen=True)
class Activations:
    """The next block's input `maps`. Each block so far has its `features`, and its `quick` stand-in."""

    maps: Stream
    cache: Cache
    blocks_to_come: int
    number_format: Format = "float32"
    features: tuple[Stream, ...] = ()
    quick: tuple[QuickBlock, ...] = ()
    keeps_features: bool = True

    def through(self, block: BaseBlock) -> Activations:
        quick, is_last = self._stand_in(block), self.blocks_to_come == 1
        lowered = quick.format != "float32"
        # Half precision doubles what the cache holds, and applies whether or not there is room.
        # Only the standard block's output is known to stay within its range.
        stored_as = Tensor.half if type(block) is Block else Tensor.float
        maps = self.maps.then(quick if lowered else block).then(stored_as, None if is_last else self.cache)
        room = self.cache if self.keeps_features else None
        features = (
            self.maps.then(quick.features, room) if lowered and is_last else maps.then(block.features, room)
        )
        return replace(
            self,
            maps=maps,
            blocks_to_come=self.blocks_to_come - 1,
            features=(*self.features, features),
            quick=(*self.quick, quick),
        )

    def _stand_in(self, block: BaseBlock) -> QuickBlock:
        if self.number_format == "float32":
            return quick_block(block)
        channels, height, width = self.maps.shape
        some = self.maps.first(scaling_images(block.spec, (channels, height, width)))
        sample = some.collect(some, *some.shape).to(some.device)
        return lowered_block(block, self.number_format, sample)
