"""An ELM's random hidden layer."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from layerwise.solving.moments import centred
from layerwise.solving.products import product

RBF = "rbf"
# Each with the spread of its input at which the function bends without saturating.
ADDITIVE: dict[str, tuple[Callable[[Tensor], Tensor], float]] = {
    "relu": (torch.relu_, 1.0),
    "sigmoid": (torch.sigmoid_, 2.0),
    "tanh": (torch.tanh_, 1.0),
}


@dataclass(frozen=True)
class HiddenLayer:
    """On z = (x − mean) / spread: additive nodes g(w·z + b), or RBF nodes exp(−‖z − μ‖² / 2σ²)."""

    activation: str
    mean: Tensor
    spread: Tensor
    nodes: Tensor
    """One row a node: w, or μ."""
    offsets: Tensor
    """One entry a node: b, or σ."""

    @classmethod
    def draw(
        cls,
        inputs: Tensor,
        weights: Tensor,
        size: int,
        activation: str,
        gain: float,
        standardize: bool,
        source: torch.Generator,
    ) -> HiddenLayer:
        """A layer scaled to suit these samples."""
        inputs, weights = inputs[weights > 0], weights[weights > 0]
        mean, deviations = centred(inputs, weights)
        variance = deviations.square_().sum(0).double() / weights.sum()
        varies = variance > 0
        # A feature that mostly rests at one end, such as a pixel near the border, is scaled by how far it
        # moves when it does. Its plain deviation would blow those few samples up.
        when_active = variance / _active_share(inputs, weights)
        typical = when_active[varies].median() if varies.any() else variance.new_ones(())
        # Unstandardised features share one scale, so that their relative sizes are kept.
        spread = (
            torch.where(varies, when_active, typical).sqrt() if standardize else variance.new_ones(len(mean))
        )
        radius = float((variance / spread.square()).sum().sqrt()) or 1.0
        if activation == RBF:
            distinct = inputs.unique(dim=0)
            rows = torch.randperm(len(distinct), generator=source)[torch.arange(size) % len(distinct)]
            # Widths vary, so that nodes differ even where there are more of them than samples.
            widths = radius / gain * 2 ** (torch.rand(size, generator=source, dtype=torch.float64) - 1)
            return cls(activation, mean, spread, (distinct[rows] - mean) / spread, widths)
        drawn = torch.randn(size, len(mean) + 1, generator=source).double() * gain * ADDITIVE[activation][1]
        return cls(activation, mean, spread, drawn[:, 1:] / radius, drawn[:, 0] / 2)

    def __call__(self, inputs: Tensor) -> Tensor:
        """H (n, nodes), in the precision of the inputs."""
        parts = self.mean, self.spread, self.nodes, self.offsets
        mean, spread, nodes, offsets = (part.to(inputs.dtype) for part in parts)
        standard = (inputs - mean).div_(spread)
        if self.activation != RBF:
            return ADDITIVE[self.activation][0](product(standard, nodes, offsets))
        distances = product(standard, -2 * nodes, nodes.square().sum(1))
        return distances.add_(standard.square().sum(1, keepdim=True)).div_(-2 * offsets.square()).exp_()


def _active_share(inputs: Tensor, weights: Tensor) -> Tensor:
    """(d): the share of the weight that is not at each feature's commoner extreme."""
    low, high = (weights.double() @ (inputs != end).double() for end in inputs.aminmax(dim=0))
    return low.minimum(high) / weights.sum()
