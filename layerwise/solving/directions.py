"""Features reduced to their leading principal directions."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from layerwise.solving.moments import check_finite
from layerwise.solving.products import product
from layerwise.solving.rbf_readout import RbfReadout
from layerwise.solving.readout import Readout

# A feature is divided by its deviation plus this share of the mean one, so that rare ones stay small.
SPREAD_FLOOR = 0.02
SUBSPACE_ROUNDS = 1


@dataclass(frozen=True)
class Directions:
    """A cut's features, less their `mean` (d), over their `spread` (d), along orthonormal `axes` (r, d)."""

    mean: Tensor
    spread: Tensor
    axes: Tensor

    @classmethod
    def leading(cls, sample: Tensor, count: int, source: torch.Generator) -> Directions:
        """About the leading `count` directions of a `sample` (n, d), and fewer if it has no more."""
        check_finite(sample, "the features")
        # From a real sample first, so that a constant feature becomes exactly zero.
        centred = sample - sample[0]
        mean = sample[0] + (offset := centred.mean(0))
        deviation = torch.linalg.vector_norm(centred.sub_(offset), dim=0) / len(sample) ** 0.5
        spread = deviation + (SPREAD_FLOOR * float(deviation.mean()) or 1.0)
        return cls(mean, spread, _leading_subspace(centred.div_(spread), count, source))

    def __call__(self, features: Tensor) -> Tensor:
        return product((features - self.mean).div_(self.spread), self.axes)

    def to(self, device: torch.device | str) -> Directions:
        return Directions(*(part.to(device) for part in vars(self).values()))


def reduced(features: Tensor, cuts: Sequence[Directions]) -> Tensor:
    """The features (n, d) of these cuts side by side, each along its own directions."""
    parts = features.split([len(cut.mean) for cut in cuts], 1)
    return torch.cat([cut(part) for cut, part in zip(cuts, parts, strict=True)], 1)


def absorb_directions(readout: Readout, cuts: Sequence[Directions]) -> Readout:
    """Make a readout of `reduced` features give the same scores from the features themselves."""
    sizes = [len(cut.axes) for cut in cuts]

    def along_features(rows: Tensor) -> Tensor:
        parts = zip(cuts, rows.split(sizes, 1), strict=True)
        return torch.cat([product(part, cut.axes.T) for cut, part in parts], 1)

    mean, spread = torch.cat([cut.mean for cut in cuts]), torch.cat([cut.spread for cut in cuts])
    readout.centre = mean + along_features(readout.centre[None])[0] * spread
    readout.weight = (along_features(readout.weight.T) / spread).T.contiguous()
    if isinstance(readout, RbfReadout):
        readout.projection = along_features(readout.projection).div_(spread)
    return readout


def _leading_subspace(rows: Tensor, count: int, source: torch.Generator) -> Tensor:
    """By subspace iteration. What follows is blind to rotations, so the axes need not be sorted out."""
    n, d = rows.shape
    if d <= min(count, n):
        return torch.eye(d).to(rows.device)
    if n <= count:
        return _orthonormal(rows)
    columns = rows.T.contiguous()
    basis = _orthonormal(product(torch.randn(count, n, generator=source).to(rows.device), columns))
    for _ in range(SUBSPACE_ROUNDS):
        basis = _orthonormal(product(product(basis, rows), columns))
    return basis


def _orthonormal(rows: Tensor) -> Tensor:
    return torch.linalg.qr(rows.T.cpu()).Q.T.contiguous().to(rows.device)
