"""A pretrained network as a stem. `probes.backbone` makes one."""

from itertools import accumulate
from typing import Literal

from pydantic import BaseModel, Field, PositiveInt
from torch import Tensor

from layerwise.data.dataset import Shape
from layerwise.data.framing import Framing
from layerwise.data.levels import unit_range
from layerwise.network.block import BlockSize
from layerwise.network.program import Program
from layerwise.network.stem import Stem

# In the name of a group that is a cut's map on a grid.
ON_GRID = " on a "


class BackboneSpec(BaseModel):
    """`model` up to its `cut`, whose output has the shape `maps`.

    `groups` counts the features of each cut that a readout may fuse, in the order of their columns.
    """

    model: str
    revision: str | None = None
    cut: str
    groups: dict[str, PositiveInt] = Field(min_length=1)
    maps: tuple[PositiveInt, PositiveInt, PositiveInt]
    flops: int
    parameters: int
    batch_size: PositiveInt
    framing: Framing | None = None
    """What photos must have had before they get to it."""

    def leading(self, count: int) -> int:
        """How many features the first `count` groups have."""
        return [0, *accumulate(self.groups.values())][count]


class Candidate(BaseModel):
    """A readout of some of a backbone's groups, as it did on the validation images."""

    cuts: list[str]
    readout: Literal["linear", "rbf"]
    with_blocks: bool
    validation_accuracy: float
    validation_loss: float
    chosen: bool = False


class Backbone(Stem):
    """Its `program` gives a row for each image: all the groups' features, and then the cut's maps.

    `seen` has the keys of the images that it has learned from, where those are known.
    """

    seen: Tensor | None = None

    def __init__(self, shape: Shape, spec: BackboneSpec, program: Program) -> None:
        super().__init__(shape)
        self.spec, self.program = spec, program
        self.cut_name, self.batch_size = spec.cut, spec.batch_size

    def forward(self, images: Tensor) -> Tensor:
        self.check_shape(images)
        return self.program(unit_range(images).contiguous())

    def features(self, output: Tensor) -> Tensor:
        return output[:, : self.size().features]

    def maps(self, output: Tensor) -> Tensor:
        return output[:, self.size().features :].unflatten(1, self.spec.maps)

    def size(self) -> BlockSize:
        return BlockSize(
            self.spec.maps, sum(self.spec.groups.values()), self.spec.flops, self.spec.parameters
        )
