"""The one solver behind training, probes and the ELM estimators. n samples, d features, k targets."""

from collections.abc import Sequence

import scipy.linalg
import torch
from torch import Tensor

from layerwise.errors import UserError
from layerwise.moments import Moments, Rows, centred, check_finite
from layerwise.readout import Readout


def solve(moments: Moments, penalties: Sequence[float], min_variance: float = 0) -> list[Readout]:
    """β = (G/n + λI)⁻¹ B/n for each λ, where G and B are the centred moments of standardised features.

    The intercept is not penalised, and a constant feature gets weight zero. Standardising treats
    no feature's variance as less than `min_variance`.
    """
    if min(penalties) <= 0:
        raise UserError("a ridge penalty must be above zero. For none, use `least_squares` on the features.")
    if (rows := moments.rows()) is not None:
        return _solve_dual(rows, penalties, min_variance)
    sums = moments.sums()
    scale = _inverse_spread(sums.lower.diagonal() / sums.count, min_variance)
    gram = (sums.lower * scale).mul_(scale[:, None] / sums.count)
    cross = sums.cross * scale[:, None] / sums.count
    return [
        Readout(scale[:, None] * weights, sums.feature_mean, sums.target_mean, penalty)
        for penalty, weights in zip(penalties, _shifted_solves(gram, cross, penalties), strict=True)
    ]


def least_squares(features: Tensor, targets: Tensor, weights: Tensor | None = None) -> Readout:
    """β = H†T, the minimum-norm solution with no penalty and no intercept.

    It works on H itself, in float64: moments would square the condition number.
    """
    check_finite(features, "the features")
    root = 1 if weights is None else weights.double().sqrt()[:, None]
    cutoff = max(features.shape) * torch.finfo(torch.float64).eps  # As `scipy.linalg.pinv` has it.
    solution = scipy.linalg.lstsq(
        (features.double() * root).numpy(), (targets.double() * root).numpy(), cutoff
    )
    beta = torch.from_numpy(solution[0].copy())
    return Readout(beta, beta.new_zeros(len(beta)), beta.new_zeros(beta.shape[1]), 0.0)


def leave_one_out(rows: Rows, penalties: Sequence[float], min_variance: float = 0) -> Tensor:
    """The mean of |tᵢ − t̂ᵢ|² / (1 − hᵢᵢ)² for each λ: the exact error of fits that each omit one sample.

    The standardisation and the absolute penalty nλ stay those of the whole batch.
    """
    features, targets, *_ = _standardised(rows, min_variance)
    count = rows.weights.sum()
    basis, singular, _ = torch.linalg.svd(features, full_matrices=False)
    projected, leverage = basis.T @ targets, basis.square()
    errors = []
    for penalty in penalties:
        kept = singular.square() / (singular.square() + count * penalty)
        residual = targets - basis @ (kept[:, None] * projected)
        free = (1 - rows.weights / count - leverage @ kept).clamp_min(1e-12)
        errors.append((residual / free[:, None]).square().sum() / count)
    return torch.stack(errors)


def _solve_dual(rows: Rows, penalties: Sequence[float], min_variance: float) -> list[Readout]:
    """β = Xᵀ(XXᵀ/n + λI)⁻¹ T/n: the same answer from an n × n system."""
    features, targets, feature_mean, target_mean, scale = _standardised(rows, min_variance)
    count = rows.weights.sum()
    duals = _shifted_solves((features @ features.T).div_(count), targets / count, penalties)
    return [
        Readout(scale[:, None] * (features.T @ dual), feature_mean, target_mean, penalty)
        for penalty, dual in zip(penalties, duals, strict=True)
    ]


def _standardised(rows: Rows, min_variance: float) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
    if rows.weights.sum() <= 0:
        raise UserError("every sample has weight zero, so nothing can be fit.")
    feature_mean, features = centred(rows.features.double(), rows.weights)
    target_mean, targets = centred(rows.targets.double(), rows.weights)
    scale = _inverse_spread(features.square().sum(0) / rows.weights.sum(), min_variance)
    return features.mul_(scale), targets, feature_mean, target_mean, scale


def _inverse_spread(variance: Tensor, least: float) -> Tensor:
    # A feature this far below the others is rounding noise, which standardising would blow up.
    return torch.where(variance > 1e-24 * variance.max(), variance.clamp_min(least).rsqrt(), 0)


def _shifted_solves(lower: Tensor, right: Tensor, penalties: Sequence[float]) -> list[Tensor]:
    """(A + λI)⁻¹ right for each λ, from A's lower triangle.

    One `eigh` would serve every λ, but it costs as much as some twenty Cholesky factorisations.
    """
    solutions = []
    shifted = torch.empty(lower.shape, dtype=torch.float64)
    for penalty in penalties:
        shifted.copy_(lower).diagonal().add_(penalty)
        try:
            factor = scipy.linalg.cho_factor(shifted.numpy().T, overwrite_a=True, check_finite=False)
            solutions.append(
                torch.from_numpy(scipy.linalg.cho_solve(factor, right.numpy(), check_finite=False))
            )
        except scipy.linalg.LinAlgError:
            # λ is below the rounding error of A, whose most negative eigenvalue shows how large that is.
            values, vectors = torch.linalg.eigh(lower)
            inverse = torch.where(values > 2 * values.min().abs(), 1 / (values + penalty), 0)
            solutions.append(vectors @ (inverse[:, None] * (vectors.T @ right)))
    return solutions
