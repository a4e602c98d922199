"""The probes that need all training features at once: k-NN and logistic regression."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from layerwise.solving.fitter import WholeBatchFitter
from layerwise.solving.moments import Rows
from layerwise.solving.readout import BaseReadout, Readout

NEIGHBOUR_COUNTS = (1, 5, 10, 20, 50)
# As in DINO's evaluation (Caron et al., 2021).
VOTE_TEMPERATURE = 0.07
LBFGS_STEPS = 100


class Neighbours(BaseReadout):
    """Votes of the nearest training images by cosine, each weighted by exp(cosine / 0.07)."""

    bank: Tensor
    votes: Tensor

    def __init__(self, bank: Tensor, votes: Tensor, count: int) -> None:
        """`bank` has rows of unit length, and `votes` (n, k) is what each gives to each class."""
        super().__init__()
        self.count = count
        self.register_buffer("bank", bank)
        self.register_buffer("votes", votes)
        # The count plays the penalty's part: validation chooses it, and more of it smooths more.
        self.register_choices(float(count), torch.float32)

    def forward(self, features: Tensor) -> Tensor:
        cosines, rows = (F.normalize(features, dim=1) @ self.bank.T).topk(self.count)
        return ((cosines / VOTE_TEMPERATURE).softmax(1)[:, :, None] * self.votes[rows]).sum(1)


class NeighbourFitter(WholeBatchFitter[BaseReadout]):
    def candidates(self, rows: Rows) -> Sequence[BaseReadout]:
        return neighbours(rows.features, rows.targets, rows.weights)


class LogisticFitter(WholeBatchFitter[BaseReadout]):
    def __init__(self, penalties: Sequence[float]) -> None:
        super().__init__()
        self.penalties = penalties

    def candidates(self, rows: Rows) -> Sequence[BaseReadout]:
        return logistic(rows.features, rows.targets, rows.weights, self.penalties)


def neighbours(features: Tensor, targets: Tensor, weights: Tensor) -> list[Neighbours]:
    bank, votes = F.normalize(features, dim=1), targets * weights[:, None]
    return [Neighbours(bank, votes, count) for count in NEIGHBOUR_COUNTS if count <= len(bank)]


def logistic(features: Tensor, targets: Tensor, weights: Tensor, penalties: Sequence[float]) -> list[Readout]:
    """Minimises mean cross-entropy + λ|W|²/2 on standardised features by L-BFGS, for each λ.

    That is scikit-learn's `LogisticRegression` with `alpha` = nλ.
    """
    centre, spread = features.mean(0), features.std(0, correction=0)
    scale = torch.where(spread > 1e-6 * centre.abs() + 1e-12, 1 / spread, 0)
    standard, shares = (features - centre) * scale, weights / weights.sum()
    weight = torch.zeros(features.shape[1], targets.shape[1])
    intercept = torch.zeros(targets.shape[1])

    def fitted(penalty: float) -> Readout:
        def loss() -> Tensor:
            logs = torch.addmm(intercept, standard, weight).log_softmax(1)
            errors = (logs.exp() - targets) * shares[:, None]
            weight.grad, intercept.grad = penalty * weight + (errors.T @ standard).T, errors.sum(0)
            return penalty / 2 * weight.square().sum() - shares @ (logs * targets).sum(1)

        torch.optim.LBFGS(
            [weight, intercept], max_iter=LBFGS_STEPS, history_size=20, line_search_fn="strong_wolfe"
        ).step(loss)
        return Readout(scale[:, None] * weight, centre, intercept.clone(), penalty)

    # From the strongest penalty down, so that each fit starts near its answer.
    return [fitted(penalty) for penalty in sorted(penalties, reverse=True)]
