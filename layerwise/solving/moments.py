"""Streamed, mergeable first and second moments of features and targets."""

from bisect import bisect_left
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate
from typing import Self

import torch
from torch import Tensor

from layerwise.base.errors import UserError
from layerwise.compute.rounding import unrounded
from layerwise.compute.team import Team
from layerwise.solving.products import add_gram, product

# Rows a product: enough to keep the cores busy, few enough that float32 sums stay accurate.
CHUNK = 4096


@dataclass(frozen=True)
class Rows:
    """Samples as they came: features (n, d), targets (n, k) and weights (n)."""

    features: Tensor
    targets: Tensor
    weights: Tensor

    @classmethod
    def joined(cls, parts: list[Rows]) -> Rows:
        if len(parts) == 1:
            return parts[0]
        return cls(
            *(torch.cat(column) for column in zip(*(vars(rows).values() for rows in parts), strict=True))
        )


@dataclass
class Sums:
    """Total weight, means and centred cross products, in float64 on the CPU.

    Only the lower triangle of `lower` (d, d) is meant. `cross` (d, k) is features against targets.
    `dtype` is the precision in which the products were formed.
    """

    count: float
    feature_mean: Tensor
    target_mean: Tensor
    lower: Tensor
    cross: Tensor
    dtype: torch.dtype

    @classmethod
    def empty(cls, d: int, k: int, dtype: torch.dtype) -> Sums:
        zeros = partial(torch.zeros, dtype=torch.float64)
        return cls(0.0, zeros(d), zeros(k), zeros(d, d), zeros(d, k), dtype)

    @unrounded()
    def add(self, rows: Rows) -> None:
        feature_mean, features = centred(rows.features, rows.weights)
        target_mean, targets = centred(rows.targets, rows.weights)
        columns = features.T.contiguous()
        add_gram(self.lower, columns)
        if targets.shape[1]:
            self.cross += product(columns, targets.T).cpu()
        self._join(float(rows.weights.sum()), feature_mean, target_mean)

    def absorb(self, other: Sums) -> None:
        self.lower += other.lower
        self.cross += other.cross
        self._join(other.count, other.feature_mean, other.target_mean)

    def recentre(self, feature_mean: Tensor, target_mean: Tensor) -> None:
        """Take the cross products about other means."""
        self._spread(self.count, feature_mean - self.feature_mean, target_mean - self.target_mean)
        self.feature_mean, self.target_mean = feature_mean, target_mean

    def scatter(self) -> Tensor:
        """The whole symmetric matrix, as a new tensor."""
        scatter = self.lower.tril()
        return scatter.add_(self.lower.tril(-1).T)

    def _join(self, count: float, feature_mean: Tensor, target_mean: Tensor) -> None:
        """The last term of S = S₁ + S₂ + (n₁n₂/n)δδᵀ, with δ the difference of the means."""
        share = count / (self.count + count)
        shift, target_shift = feature_mean - self.feature_mean, target_mean - self.target_mean
        self._spread(self.count * share, shift, target_shift)
        self.feature_mean = self.feature_mean + share * shift
        self.target_mean = self.target_mean + share * target_shift
        self.count += count

    def _spread(self, weight: float, shift: Tensor, target_shift: Tensor) -> None:
        if weight:
            self.lower.addr_(shift, shift, alpha=weight)
            self.cross.addr_(shift, target_shift, alpha=weight)


class Moments:
    """Everything that a ridge solve needs to know of n samples, in memory that does not grow with n.

    Products run in the features' own precision and are summed in float64. While there are fewer
    samples than features the rows are smaller than their d × d product, so they are held as they are,
    unless `expected` says that enough are coming.
    """

    def __init__(self, name: str = "the features", expected: int = 0) -> None:
        self.name, self.expected = name, expected
        self.samples = 0
        self._held: list[Rows] = []
        self._waiting = 0
        self._sums: Sums | None = None

    @classmethod
    def summed(cls, name: str, samples: int, sums: Sums) -> Moments:
        moments = cls(name)
        moments.samples, moments._sums = samples, sums
        return moments

    def update(self, features: Tensor, targets: Tensor | None = None, weights: Tensor | None = None) -> Self:
        """Add a batch: features (n, d), targets (n, k) if any, and a weight for each sample if any."""
        features = features.detach().to(torch.promote_types(features.dtype, torch.float32))
        check_finite(features, self.name, self.samples)
        n = len(features)
        targets = features.new_empty(n, 0) if targets is None else targets.detach().to(features)
        check_finite(targets, "the targets", self.samples)
        weights = torch.ones(n, dtype=torch.float64) if weights is None else weights.cpu().double()
        if features.ndim != 2 or targets.ndim != 2 or len(targets) != n or weights.shape != (n,):
            shapes = ", ".join(str(tuple(part.shape)) for part in (features, targets, weights))
            raise UserError(f"features, targets and weights must be (n, d), (n, k) and (n), not {shapes}.")
        if len(wrong := (~((weights >= 0) & weights.isfinite())).nonzero()):
            raise UserError(
                f"sample {self.samples + int(wrong[0])} has the weight {float(weights[wrong[0]]):g}. Give"
                " weights that are finite and not negative."
            )
        self._check_sizes((features.shape[1], targets.shape[1]))
        for start in range(0, n, CHUNK):
            # Copied, since the caller may reuse its buffers before these rows are folded in.
            self._hold(Rows(*(part[start : start + CHUNK].clone() for part in (features, targets, weights))))
        return self

    def merge(self, other: Moments) -> Self:
        """Add the samples that `other` has seen, exactly as if they had come here."""
        self._check_sizes(other._sizes)
        held = list(other._held)
        self.samples += other.samples - sum(len(rows.features) for rows in held)
        if other._sums is not None:
            d, k = other._sums.cross.shape
            self._started(d, k, other._sums.dtype).absorb(other._sums)
        for rows in held:
            self._hold(rows)
        return self

    def merged_over(self, team: Team) -> Moments:
        """The moments of all the workers' samples. These ones are used up."""
        if team.size == 1:
            return self
        own = self.sums() if self.samples else None
        shards = team.gather(own and (self.samples, own.count, own.feature_mean, own.target_mean, own.dtype))
        samples, counts, feature_means, target_means, dtypes = zip(*filter(None, shards), strict=True)
        shares = torch.tensor(counts, dtype=torch.float64) / sum(counts)
        whole = own or Sums.empty(len(feature_means[0]), len(target_means[0]), dtypes[0])
        # About the common mean, the shards' cross products simply add.
        whole.recentre(shares @ torch.stack(feature_means), shares @ torch.stack(target_means))
        whole.count = sum(counts)
        team.sum(whole.lower)
        team.sum(whole.cross)
        return Moments.summed(self.name, sum(samples), whole)

    def select(self, columns: Tensor | slice) -> Moments:
        """The moments of some of the features, with no new pass over the data."""
        if (rows := self.rows()) is not None:
            return Moments(self.name).update(rows.features[:, columns], rows.targets, rows.weights)
        sums = self.sums()
        if isinstance(columns, slice):
            lower = sums.lower[columns, columns].clone()
        else:
            in_order = bool((columns.diff() > 0).all())
            lower = (sums.lower if in_order else sums.scatter())[columns[:, None], columns]
        part = replace(
            sums, feature_mean=sums.feature_mean[columns], lower=lower, cross=sums.cross[columns].clone()
        )
        return Moments.summed(self.name, self.samples, part)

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

    @property
    def _sizes(self) -> tuple[int, ...] | None:
        """d and k, once there are samples."""
        if self._held:
            return self._held[0].features.shape[1], self._held[0].targets.shape[1]
        return None if self._sums is None else tuple(self._sums.cross.shape)

    def _check_sizes(self, sizes: tuple[int, ...] | None) -> None:
        if sizes and self._sizes and sizes != self._sizes:
            raise UserError(
                "these moments have {} features and {} targets, and cannot take samples with {} and {}. Keep"
                " separate Moments for them.".format(*self._sizes, *sizes)
            )

    def _hold(self, rows: Rows) -> None:
        self._held.append(rows)
        self.samples += len(rows.features)
        self._waiting += len(rows.features)
        outnumber_features = max(self.samples, self.expected) >= rows.features.shape[1]
        if self._waiting >= CHUNK and (self._sums or outnumber_features):
            self._fold()

    def _fold(self) -> None:
        while self._held:
            # A chunk at a time: the rows held may be as many as the features.
            sizes = list(accumulate(len(rows.features) for rows in self._held))
            count = bisect_left(sizes, CHUNK) + 1
            rows, self._held = Rows.joined(self._held[:count]), self._held[count:]
            self._waiting -= len(rows.features)
            if rows.weights.sum() > 0:
                self._started(rows.features.shape[1], rows.targets.shape[1], rows.features.dtype).add(rows)

    def _started(self, d: int, k: int, dtype: torch.dtype) -> Sums:
        self._sums = self._sums or Sums.empty(d, k, dtype)
        return self._sums


def check_finite(values: Tensor, name: str, first_sample: int = 0) -> None:
    # One sum finds a NaN or an infinity several times faster than a test of each entry.
    if not values.sum().isfinite() and len(faults := (~values.isfinite()).nonzero()):
        raise UserError(
            f"found NaN or infinity in {name}, at sample {first_sample + int(faults[0, 0])}. "
            "Remove that sample, or check the weights and scaling that produced it."
        )


def centred(values: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
    """The weighted mean in float64 on the CPU, and the deviations from it times the root of the weights."""
    shares = (weights / weights.sum()).to(values.dtype).to(values.device)
    # Centre before multiplying: float32 loses the variance of features that sit far from zero.
    # Starting from a real sample makes a constant feature exactly zero.
    origin = values[int(weights.argmax())]
    deviations = values - origin
    offset = shares @ deviations
    deviations -= offset
    if not bool((weights == 1).all()):
        deviations *= weights.sqrt().to(values.dtype).to(values.device)[:, None]
    return origin.cpu().double() + offset.cpu().double(), deviations
