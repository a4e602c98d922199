"""Streamed, mergeable first and second moments of features and targets."""

from dataclasses import dataclass
from typing import Self

import torch
from scipy.linalg import blas
from torch import Tensor

from layerwise.errors import UserError

# Rows a product: enough to keep BLAS busy, few enough that float32 sums stay accurate.
CHUNK = 4096


@dataclass(frozen=True)
class Rows:
    """Samples as they came: features (n, d), targets (n, k) and weights (n)."""

    features: Tensor
    targets: Tensor
    weights: Tensor

    @classmethod
    def joined(cls, parts: list["Rows"]) -> "Rows":
        if len(parts) == 1:
            return parts[0]
        return cls(
            *(torch.cat(column) for column in zip(*(vars(rows).values() for rows in parts), strict=True))
        )


@dataclass
class Sums:
    """Total weight, means and centred cross products, in float64.

    Only the lower triangle of `lower` (d, d) is filled. `cross` (d, k) is features against targets.
    """

    count: float
    feature_mean: Tensor
    target_mean: Tensor
    lower: Tensor
    cross: Tensor

    def absorb(self, other: "Sums") -> None:
        """S = S₁ + S₂ + (n₁n₂/n)δδᵀ, with δ the difference of the means."""
        share = other.count / (self.count + other.count)
        shift = other.feature_mean - self.feature_mean
        target_shift = other.target_mean - self.target_mean
        self.lower.add_(other.lower).addr_(shift, shift, alpha=self.count * share)
        self.cross.add_(other.cross).addr_(shift, target_shift, alpha=self.count * share)
        self.feature_mean = self.feature_mean + share * shift
        self.target_mean = self.target_mean + share * target_shift
        self.count += other.count

    def copy(self) -> "Sums":
        lower = self.lower.to(torch.float64, copy=True)
        return Sums(self.count, self.feature_mean, self.target_mean, lower, self.cross.clone())

    def scatter(self) -> Tensor:
        """The whole symmetric matrix, as a new tensor."""
        scatter = self.lower.tril()
        return scatter.add_(self.lower.tril(-1).T)


class Moments:
    """Everything that a ridge solve needs to know of n samples, in memory that does not grow with n.

    Products run in the features' own precision and are summed in float64. While there are fewer
    samples than features the rows are smaller than their d × d product, so they are held as they are.
    """

    def __init__(self, name: str = "the features") -> None:
        self.name = name
        self.samples = 0
        self._held: list[Rows] = []
        self._sums: Sums | None = None

    def update(self, features: Tensor, targets: Tensor | None = None, weights: Tensor | None = None) -> Self:
        """Add a batch: features (n, d), targets (n, k) if any, and a weight for each sample if any."""
        features = features.detach().to(torch.promote_types(features.dtype, torch.float32))
        check_finite(features, self.name, self.samples)
        n = len(features)
        targets = features.new_empty(n, 0) if targets is None else targets.detach().to(features.dtype)
        check_finite(targets, "the targets", self.samples)
        weights = torch.ones(n, dtype=torch.float64) if weights is None else weights.double()
        for start in range(0, n, CHUNK):
            # Copied, since the caller may reuse its buffers before these rows are folded in.
            self._hold(Rows(*(part[start : start + CHUNK].clone() for part in (features, targets, weights))))
        return self

    def merge(self, other: "Moments") -> Self:
        """Add the samples that `other` has seen, exactly as if they had come here."""
        held = list(other._held)
        self.samples += other.samples - sum(len(rows.features) for rows in held)
        if other._sums is not None:
            self._absorb(other._sums)
        for rows in held:
            self._hold(rows)
        return self

    def select(self, columns: Tensor) -> "Moments":
        """The moments of some of the features, with no new pass over the data."""
        chosen = Moments(self.name)
        if (rows := self.rows()) is not None:
            return chosen.update(rows.features[:, columns], rows.targets, rows.weights)
        sums = self.sums()
        in_order = bool((columns.diff() > 0).all())
        lower = (sums.lower if in_order else sums.scatter())[columns[:, None], columns]
        chosen._sums = Sums(
            sums.count, sums.feature_mean[columns], sums.target_mean, lower, sums.cross[columns]
        )
        chosen.samples = self.samples
        return chosen

    def rows(self) -> Rows | None:
        """The samples themselves while there are fewer of them than features; otherwise None."""
        if self._sums is not None or not self._held or self.samples >= self._held[0].features.shape[1]:
            return None
        return Rows.joined(self._held)

    def sums(self) -> Sums:
        self._fold()
        if self._sums is None:
            raise UserError(f"{self.name} have no samples with a weight above zero, so nothing can be fit.")
        return self._sums

    @property
    def mean(self) -> Tensor:
        return self.sums().feature_mean

    def covariance(self) -> Tensor:
        sums = self.sums()
        return sums.scatter().div_(sums.count)

    def _hold(self, rows: Rows) -> None:
        self._held.append(rows)
        self.samples += len(rows.features)
        if self.samples >= rows.features.shape[1] and sum(len(r.features) for r in self._held) >= CHUNK:
            self._fold()

    def _fold(self) -> None:
        if self._held:
            rows, self._held = Rows.joined(self._held), []
            if rows.weights.sum() > 0:
                self._absorb(_sums_of(rows))

    def _absorb(self, sums: Sums) -> None:
        if self._sums is None:
            self._sums = sums.copy()
        else:
            self._sums.absorb(sums)


def check_finite(values: Tensor, name: str, first_sample: int = 0) -> None:
    # One sum finds a NaN or an infinity several times faster than a test of each entry.
    if not values.sum().isfinite() and len(faults := (~values.isfinite()).nonzero()):
        raise UserError(
            f"found NaN or infinity in {name}, at sample {first_sample + int(faults[0, 0])}. "
            "Remove that sample, or check the weights and scaling that produced it."
        )


def lower_gram(rows: Tensor) -> Tensor:
    """The lower triangle of rowsᵀ rows, by a symmetric rank-k update at half the cost of a product."""
    if rows.shape[1] < 512:  # Too small to repay waking a second library's threads.
        return rows.T @ rows
    syrk = blas.dsyrk if rows.dtype == torch.float64 else blas.ssyrk
    # BLAS reads columns first, so it sees both matrices transposed and nothing is copied.
    return torch.from_numpy(syrk(1.0, rows.contiguous().numpy().T).T)


def centred(values: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
    """The weighted mean in float64, and the deviations from it times the root of the weights."""
    shares = (weights / weights.sum()).to(values.dtype)
    # Centre before multiplying: float32 loses the variance of features that sit far from zero.
    # Starting from a real sample makes a constant feature exactly zero.
    origin = values[weights.argmax()]
    deviations = values - origin
    offset = shares @ deviations
    deviations -= offset
    if not bool((weights == 1).all()):
        deviations *= weights.sqrt().to(values.dtype)[:, None]
    return origin.double() + offset.double(), deviations


def _sums_of(rows: Rows) -> Sums:
    feature_mean, features = centred(rows.features, rows.weights)
    target_mean, targets = centred(rows.targets, rows.weights)
    cross = (features.T @ targets).double()
    return Sums(float(rows.weights.sum()), feature_mean, target_mean, lower_gram(features), cross)
