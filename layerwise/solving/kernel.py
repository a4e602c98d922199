"""RBF nodes, and the matrix of their responses to one another."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from layerwise.compute.int8 import LARGEST_WEIGHT, ByteProduct, ByteScale
from layerwise.compute.precision import Format
from layerwise.compute.resources import Resources
from layerwise.solving.products import product, times_thin, transposed_times_thin

# The side of a tile of the matrix. One tile stays in the processor's cache.
TILE = 1024
# A node's entries are clipped at this many deviations.
CLIP = 4.0


@dataclass(frozen=True)
class Nodes:
    """Unit vectors z, as `step` times the int8 `codes` (m, D).

    A node responds to x by exp(γ(z·x − 1)) − exp(−γ). The constant is taken off because a readout has its own
    intercept, and what is left is small enough to be held in half precision.
    """

    codes: Tensor
    step: float
    gamma: float

    @classmethod
    def at(cls, points: Tensor, gamma: float) -> Nodes:
        step = min(1, CLIP / math.sqrt(points.shape[1])) / LARGEST_WEIGHT
        return cls(
            (points / step).round_().clamp_(-LARGEST_WEIGHT, LARGEST_WEIGHT).to(torch.int8), step, gamma
        )

    def __len__(self) -> int:
        return len(self.codes)

    def first(self, count: int) -> Nodes:
        return replace(self, codes=self.codes[:count])

    def __getitem__(self, index: tuple[slice, slice]) -> Tensor:
        """These rows and columns of the matrix of their responses to one another."""
        rows, columns = index
        return responses(self.codes[rows].float(), self.codes[columns], self.step**2, self.gamma)

    def diagonal(self) -> Tensor:
        """Each node's response to itself, which rounding has moved a little from that of a unit vector."""
        lengths = torch.cat([codes.float().square().sum(1) for codes in self.codes.split(TILE)])
        return (self.gamma * (self.step**2 * lengths - 1)).exp() - math.exp(-self.gamma)


def responses(points: Tensor, codes: Tensor, step: Tensor | float, gamma: Tensor | float) -> Tensor:
    """(n, m): the responses to `points` (n, D) of the nodes at `step` times `codes` (m, D)."""
    exponents = product(points * (gamma * step), codes.to(points.dtype))
    return exponents.sub_(gamma).exp_().sub_(math.e**-gamma)


class KernelMatrix:
    """The nodes' responses, a tile at a time, on the device.

    Codes are whole numbers of 7 bits, so their products are the same in int8 as in float32.
    """

    def __init__(self, nodes: Nodes, number_format: Format, resources: Resources, room: int = 0) -> None:
        self.nodes, self.team, self.device = nodes, resources.team, resources.device
        self.room = resources.room_on_device(room)
        self.panels = [slice(start, start + TILE) for start in range(0, len(nodes), TILE)]
        self._codes = nodes.codes.to(self.device)
        self._kept: dict[tuple[int, int], Tensor] = {}
        self._scale = ByteScale(nodes.gamma * nodes.step**2, LARGEST_WEIGHT)
        self._in_bytes = number_format == "int8"
        self._byte_products: dict[int, ByteProduct] = {}

    def tile(self, codes: Tensor, column: int) -> Tensor:
        """The responses to some `codes` of one panel of the nodes, in float32."""
        panel, gamma = self._codes[self.panels[column]], self.nodes.gamma
        if not self._in_bytes:
            return responses(codes.float(), panel, self.nodes.step**2, gamma)
        if column not in self._byte_products:
            self._byte_products[column] = ByteProduct(panel, torch.full((len(panel),), -gamma), self._scale)
        exponents = self._byte_products[column]((codes + LARGEST_WEIGHT).view(torch.uint8))
        return exponents.exp_().sub_(math.exp(-gamma))

    def leading_columns(self, panels: int) -> Iterator[tuple[slice, Tensor]]:
        """Each panel of rows, in this many leading panels of columns."""
        columns = range(min(panels, len(self.panels)))
        for rows in self.panels:
            yield rows, torch.cat([self.tile(self._codes[rows], column) for column in columns], 1)

    def times(self, vectors: Tensor) -> Tensor:
        """K · vectors (m, k). Each worker has its share of the tiles on and below the diagonal."""
        total, reused = torch.zeros_like(vectors), vectors.new_empty(TILE * TILE)
        pairs = ((row, column) for row in range(len(self.panels)) for column in range(row + 1))
        for index, (row, column) in enumerate(pairs):
            if self.team.owns(index):
                rows, columns = self.panels[row], self.panels[column]
                kept = self._rounded(row, column)
                tile = reused[: kept.numel()].view_as(kept).copy_(kept)
                total[rows] += times_thin(tile, vectors[columns])
                if row != column:
                    total[columns] += transposed_times_thin(tile, vectors[rows])
        return self.team.sum(total)

    def _rounded(self, row: int, column: int) -> Tensor:
        """Kept while `room` lasts, and rounded even if not, so that the room changes no result."""
        if (tile := self._kept.get((row, column))) is None:
            tile = self.tile(self._codes[self.panels[row]], column).half()
            if tile.nbytes <= self.room:
                self._kept[row, column], self.room = tile, self.room - tile.nbytes
        return tile
