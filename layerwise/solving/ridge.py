"""The one solver behind training, probes and the ELM estimators. n samples, d features, k targets."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import accumulate

import scipy.linalg
import torch
from torch import Tensor

from layerwise.base.errors import UserError
from layerwise.compute.rounding import unrounded
from layerwise.solving.moments import Moments, Rows, centred, check_finite
from layerwise.solving.products import Cholesky, add_gram
from layerwise.solving.readout import Readout

# From this penalty up, a float32 factor adds no more error than float32 products have already.
FLOAT32_PENALTY = 1e-3


@unrounded()
def solve(moments: Moments, penalties: Sequence[float], min_variance: float | None = 0) -> list[Readout]:
    """β = (G/n + λI)⁻¹ B/n for each λ, where G and B are the centred moments of standardised features.

    Returns a float64 readout for each of `penalties`. The intercept is not penalised, and a constant feature
    gets weight zero. Standardising treats no feature's variance as less than `min_variance`. With None for
    that, features keep their own scales.
    """
    return solve_leading(moments, penalties, [None], min_variance)[0]


def solve_leading(
    moments: Moments,
    penalties: Sequence[float],
    ends: Sequence[int | None],
    min_variance: float | None = 0,
    groups: Sequence[int] = (),
) -> list[list[Readout]]:
    """For each end, what `solve` gives on the features up to there. One factorisation a λ serves them all.

    `groups` counts runs of leading features, which no end may split. Each such feature's spread is taken
    halfway to the mean of its group's, so that one which hardly varies is not blown up.
    """
    if min(penalties) <= 0:
        raise UserError("a ridge penalty must be above zero. For none, use `least_squares` on the features.")
    if (rows := moments.rows()) is not None:
        leading = (
            replace(rows, features=rows.features[:, :end].cpu(), targets=rows.targets.cpu()) for end in ends
        )
        return [_solve_dual(some, penalties, min_variance, groups) for some in leading]
    sums = moments.sums()
    scale = _inverse_spread(sums.lower.diagonal() / sums.count, min_variance, groups)
    cross, sizes = sums.cross * scale[:, None] / sums.count, [end or len(scale) for end in ends]
    readouts: list[list[Readout]] = [[] for _ in ends]
    for penalty in penalties:
        solved = _shifted_solve(sums.lower, scale / sums.count**0.5, penalty, cross, sizes, sums.dtype)
        for found, d, weights in zip(readouts, sizes, solved, strict=True):
            found.append(Readout(scale[:d, None] * weights, sums.feature_mean[:d], sums.target_mean, penalty))
    return readouts


def least_squares(features: Tensor, targets: Tensor, weights: Tensor | None = None) -> Readout:
    """β = H†T, the minimum-norm solution with no penalty and no intercept.

    H is `features` (n, d), T is `targets` (n, k), and `weights` (n) weigh the samples.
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


def leave_one_out(rows: Rows, penalties: Sequence[float], min_variance: float | None = 0) -> Tensor:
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


def left_out_outputs(moments: Moments, rows: Rows, penalty: float, min_variance: float | None = 0) -> Tensor:
    """(n, k): for each of `rows`, which are among the samples of `moments`, the output of a fit without it.

    The standardisation and the absolute penalty stay those of all the samples, as in `leave_one_out`.
    """
    (readout,) = solve(moments, [penalty], min_variance)
    if (held := moments.rows()) is None:
        sums = moments.sums()
        count, scale = sums.count, _inverse_spread(sums.lower.diagonal() / sums.count, min_variance)
        points = ((rows.features - readout.centre) * scale).T
        (solved,) = _shifted_solve(sums.lower, scale, count * penalty, points, [len(scale)], torch.float64)
        reach = (points * solved).sum(0)
    else:
        features, *_, scale = _standardised(held, min_variance)
        count, points, n = float(held.weights.sum()), (rows.features - readout.centre) * scale, len(features)
        gram, overlaps = features @ features.T, features @ points.T
        (solved,) = _shifted_solve(gram, torch.ones(n), count * penalty, overlaps, [n], torch.float64)
        reach = (points.square().sum(1) - (overlaps * solved).sum(0)) / (count * penalty)
    free = (1 - rows.weights * (1 / count + reach)).clamp_min(1e-12)
    return rows.targets - (rows.targets - readout(rows.features)) / free[:, None]


def _solve_dual(
    rows: Rows, penalties: Sequence[float], min_variance: float | None, groups: Sequence[int]
) -> list[Readout]:
    """β = Xᵀ(XXᵀ/n + λI)⁻¹ T/n: the same answer from an n × n system."""
    dtype = _precision(rows.features.dtype, min(penalties))
    features, targets, feature_mean, target_mean, scale = _standardised(rows, min_variance, dtype, groups)
    n, count = len(features), rows.weights.sum()
    lower = add_gram(features.new_zeros(n, n), features)
    readouts = []
    for penalty in penalties:
        (dual,) = _shifted_solve(lower, count.rsqrt().expand(n), penalty, targets / count, [n], dtype)
        weights = (dual.T.to(dtype) @ features).T
        readouts.append(Readout(scale[:, None] * weights, feature_mean, target_mean, penalty))
    return readouts


def _standardised(
    rows: Rows, min_variance: float | None, dtype: torch.dtype = torch.float64, groups: Sequence[int] = ()
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
    if rows.weights.sum() <= 0:
        raise UserError("every sample has weight zero, so nothing can be fit.")
    feature_mean, features = centred(rows.features.to(dtype), rows.weights)
    target_mean, targets = centred(rows.targets.double(), rows.weights)
    scale = _inverse_spread(features.square().sum(0).double() / rows.weights.sum(), min_variance, groups)
    return features.mul_(scale.to(dtype)), targets, feature_mean, target_mean, scale


def _inverse_spread(variance: Tensor, least: float | None, groups: Sequence[int] = ()) -> Tensor:
    if least is None:
        return torch.ones_like(variance)
    evened = variance.clamp_min(least)
    for group in evened.tensor_split(list(accumulate(groups)))[:-1]:
        group.sqrt_().lerp_(group.mean(), 0.5).square_()
    # A feature this far below the others is rounding noise, which standardising would blow up.
    return torch.where(variance > 1e-24 * variance.max(), evened.rsqrt(), 0)


def _precision(products: torch.dtype, penalty: float) -> torch.dtype:
    return products if penalty >= FLOAT32_PENALTY else torch.float64


def _shifted_solve(
    lower: Tensor, scale: Tensor, penalty: float, right: Tensor, ends: list[int], products: torch.dtype
) -> list[Tensor]:
    """(DAD + λI)⁻¹ right on the leading rows up to each end, from A's lower triangle and D's diagonal.

    One `eigh` would serve every λ, but it costs as much as some twenty Cholesky factorisations.
    """
    with suppress(torch.linalg.LinAlgError):
        return Cholesky(lower, scale, penalty, _precision(products, penalty)).solve(right, ends)
    solutions = []
    for end in ends:
        # λ is below the rounding error of A, whose most negative eigenvalue shows how large that is.
        values, vectors = torch.linalg.eigh(lower[:end, :end] * scale[:end] * scale[:end, None])
        inverse = torch.where(values > 2 * values.min().abs(), 1 / (values + penalty), 0)
        solutions.append(vectors @ (inverse[:, None] * (vectors.T @ right[:end].double())))
    return solutions
