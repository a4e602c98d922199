"""How much of the variation in a response each factor of a space-filling design explains."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from scipy.stats import t

from studies.analysis.intervals import RISK
from studies.runs.findings import Estimate

# A factor with more distinct values than this is fitted by a cubic instead of level by level.
MAX_LEVELS = 5


@dataclass(frozen=True)
class Importance:
    """Shares of the response's variance, in percent: for all runs, and with each run left out in turn."""

    shares: dict[str, float]
    jackknife: dict[str, np.ndarray]
    explained: float

    def of(self, factor: str) -> Estimate:
        return _estimate(self.shares[factor], self.jackknife[factor])

    def difference(self, first: str, second: str) -> Estimate:
        return _estimate(
            self.shares[first] - self.shares[second], self.jackknife[first] - self.jackknife[second]
        )

    def ranked(self) -> list[str]:
        return sorted(self.shares, key=lambda factor: -self.shares[factor])


def importance(factors: Mapping[str, np.ndarray], response: np.ndarray) -> Importance:
    """Main effects: how much an additive model's residual variance grows when a factor is taken out of it.

    Residual variances are unbiased, so a factor that does nothing scores zero on average, or just below.
    """
    bases = {name: _basis(values) for name, values in factors.items()}
    n = len(response)

    def unexplained(rows: np.ndarray, without: str | None) -> float:
        return _unexplained([basis for name, basis in bases.items() if name != without], response, rows)

    def shares(rows: np.ndarray) -> list[float]:
        whole = unexplained(rows, None)
        return [unexplained(rows, name) - whole for name in bases]

    everything = np.arange(n)
    left_out = np.array([shares(np.delete(everything, run)) for run in everything])
    return Importance(
        dict(zip(bases, shares(everything), strict=True)),
        dict(zip(bases, left_out.T, strict=True)),
        100 - unexplained(everything, None),
    )


def remainder(
    factors: Mapping[str, np.ndarray], response: np.ndarray, repeats: np.ndarray
) -> tuple[Estimate, Estimate]:
    """What main effects leave of the variance, in percent: the share of interaction, and that of noise.

    `repeats` (n) is a second response at each run's very settings, or NaN. At least three must be there.
    """
    bases, everything = list(map(_basis, factors.values())), np.arange(len(response))

    def split(rows: np.ndarray) -> tuple[float, float]:
        noise = (
            100 * np.nanmean(np.square(response - repeats)[rows]) / 2 / max(response[rows].var(ddof=1), 1e-12)
        )
        return _unexplained(bases, response, rows) - noise, noise

    whole, left_out = split(everything), np.array([split(np.delete(everything, run)) for run in everything])
    return _estimate(whole[0], left_out[:, 0]), _estimate(whole[1], left_out[:, 1])


def misses(factors: Mapping[str, np.ndarray], response: np.ndarray) -> np.ndarray:
    """Each run's response, less what the main effects predict for it."""
    return _fit(list(map(_basis, factors.values())), response, np.arange(len(response)))[0]


def _fit(bases: list[np.ndarray], response: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, int]:
    design = np.column_stack([np.ones(len(response)), *bases])[rows]
    weights, _, rank, _ = np.linalg.lstsq(design, response[rows])
    return response[rows] - design @ weights, int(rank)


def _unexplained(bases: list[np.ndarray], response: np.ndarray, rows: np.ndarray) -> float:
    residuals, rank = _fit(bases, response, rows)
    variance = np.square(residuals).sum() / max(1, len(rows) - rank)
    return float(100 * variance / max(response[rows].var(ddof=1), 1e-12))


def _basis(values: np.ndarray) -> np.ndarray:
    levels, which = np.unique(values, return_inverse=True)
    if len(levels) <= MAX_LEVELS or values.dtype.kind not in "fi":
        return np.eye(len(levels))[which, 1:]
    return np.vander((values - values.mean()) / values.std(), 4)[:, :-1]


def _estimate(value: float, left_out: np.ndarray) -> Estimate:
    n = len(left_out)
    reach = float(t.ppf(1 - RISK / 2, n - 1) * np.sqrt((n - 1) * left_out.var()))
    return Estimate(value=value, low=value - reach, high=value + reach)
