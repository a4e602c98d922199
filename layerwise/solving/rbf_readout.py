"""A readout of RBF nodes."""

import torch
from torch import Tensor
from torch.nn import functional as F

from layerwise.solving.kernel import Nodes, responses
from layerwise.solving.products import product
from layerwise.solving.readout import Readout

# Nodes are turned from bytes to floats this many at a time.
NODES_A_STEP = 4096


class RbfReadout(Readout):
    """scores = the nodes' responses to z · `node_weight` + `node_intercept`.

    z is (features − centre) · `projection`ᵀ at unit length. `projection` is (D, d), `nodes` (m, D) and
    `node_weight` (m, k). `weight`, `centre`, `intercept` and `penalty` are those of the linear readout of the
    same features, whose scores `linear` gives.
    """

    projection: Tensor
    nodes: Tensor
    node_step: Tensor
    gamma: Tensor
    node_weight: Tensor
    node_intercept: Tensor
    node_penalty: Tensor

    def __init__(
        self,
        linear: Readout,
        projection: Tensor,
        nodes: Nodes,
        weight: Tensor,
        intercept: Tensor,
        penalty: float,
    ) -> None:
        super().__init__(linear.weight, linear.centre, linear.intercept, 0.0)
        self.penalty = linear.penalty.clone()
        self.register_buffer("projection", projection.contiguous())
        self.register_buffer("nodes", nodes.codes)
        self.register_buffer("node_step", torch.tensor(nodes.step))
        self.register_buffer("gamma", torch.tensor(nodes.gamma))
        self.register_buffer("node_weight", weight.contiguous())
        self.register_buffer("node_intercept", intercept)
        self.register_buffer("node_penalty", torch.tensor(penalty, dtype=torch.float64))

    @classmethod
    def blank_with(cls, d: int, k: int, m: int, directions: int) -> RbfReadout:
        """A readout of m nodes to load stored values into."""
        nodes = Nodes(torch.zeros(m, directions, dtype=torch.int8), 1.0, 1.0)
        return cls(
            Readout.blank(d, k), torch.zeros(directions, d), nodes, torch.zeros(m, k), torch.zeros(k), 0.0
        )

    def forward(self, features: Tensor) -> Tensor:
        points = F.normalize(product(features.to(self.centre.dtype) - self.centre, self.projection))
        scores = self.node_intercept
        for codes, weight in zip(
            self.nodes.split(NODES_A_STEP), self.node_weight.split(NODES_A_STEP), strict=True
        ):
            scores = scores + responses(points, codes, self.node_step, self.gamma) @ weight
        return scores

    def linear(self, features: Tensor) -> Tensor:
        """The scores (n, k) of the linear readout of the same features."""
        return super().forward(features)
