"""Whether networks keep their rank when they are cut."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy.stats import rankdata

from studies.analysis.intervals import halves, rank_correlation, rate
from studies.analysis.outcomes import Outcomes
from studies.catalog.truncation.records import as_used
from studies.runs.findings import Estimate
from studies.runs.records import unpack


@dataclass(frozen=True)
class Population:
    """Accuracy in percent. `low` (networks, cuts) and `top` (networks) are on disjoint halves of the images.

    On the same images, a lucky guess shared by two cuts would pass for a relation between them.
    """

    groups: list[str]
    seeds: list[int]
    low: np.ndarray
    top: np.ndarray

    @classmethod
    def of(cls, outcomes: Outcomes[Any], arms: list[str], whole: bool = False) -> Self:
        """Each cut is read by its block alone or, with `whole`, as the cut network that ends there."""
        members = [(arm, *each) for arm in outcomes.finished(arms) for each in outcomes.by_seed(arm).items()]
        scores = [as_used(record) if whole else record["cuts"] for *_, record in members]
        correct = np.array([[unpack(cut["correct"]) for cut in cuts] for cuts in scores])
        first, second = halves(correct.shape[2])
        low, top = 100 * correct[:, :, first].mean(2), 100 * correct[:, -1, second].mean(1)
        return cls([arm for arm, *_ in members], [seed for _, seed, _ in members], low, top)

    def pooled(self, cut: int) -> Estimate:
        return rank_correlation(self.low[:, cut], self.top)

    def within(self, cut: int) -> Estimate:
        return rank_correlation(self.low[:, cut], self.top, self.groups)

    def members(self, group: str) -> np.ndarray:
        return np.array(self.groups) == group

    def in_group(self, group: str, cut: int) -> Estimate:
        return rank_correlation(self.low[self.members(group), cut], self.top[self.members(group)])

    def ranks(self, cut: int) -> tuple[np.ndarray, np.ndarray]:
        """Each network's place in its group at the cut and at the top, with 1 the best.

        Across groups, a gap between two rules would pass for networks that keep their rank.
        """
        low, top = np.zeros((2, len(self.top)), int)
        for rows in map(self.members, set(self.groups)):
            low[rows], top[rows] = (rankdata(-each[rows], "ordinal") for each in (self.low[:, cut], self.top))
        return low, top

    @property
    def group_sizes(self) -> np.ndarray:
        """For each network, that of its group. `quarter` and `half` are likewise for each network."""
        return np.array([self.groups.count(group) for group in self.groups])

    @property
    def quarter(self) -> np.ndarray:
        return np.maximum(1, self.group_sizes // 4)

    @property
    def half(self) -> np.ndarray:
        return np.maximum(1, self.group_sizes // 2)

    def carried(self, start: np.ndarray, end: np.ndarray, within: np.ndarray) -> Estimate:
        """Of the best quarter by the ranks `start`, the share among the best `within` by the ranks `end`."""
        best = start <= self.quarter
        return rate(int((end <= within)[best].sum()), int(best.sum()))

    def breakers(self, cut: int) -> np.ndarray:
        """In the best quarter at one end, and in the worse half at the other."""
        low, top = self.ranks(cut)
        return (np.minimum(low, top) <= self.quarter) & (np.maximum(low, top) > self.half)

    @property
    def range_within(self) -> float:
        """The points between a group's best and worst network, on average."""
        return float(np.mean([np.ptp(self.top[self.members(group)]) for group in set(self.groups)]))
