"""The one path to a readout, for networks, probes and ELMs: gather, solve, and choose on validation data.

A kind of readout is a `Fitter` that says what it gathers and how it solves.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Generic, Self, TypeGuard

import torch
from torch import Tensor

from layerwise.compute.team import ALONE, Team
from layerwise.solving.moments import Moments, Rows
from layerwise.solving.readout import BaseReadout, Readout
from layerwise.solving.ridge import solve, solve_leading
from layerwise.solving.selection import ClassWeight, Scorer, choose


@dataclass(frozen=True)
class Part:
    """Which of the gathered features a readout reads, and which of the targets it predicts."""

    features: slice | Tensor = field(default_factory=lambda: slice(None))
    targets: slice = field(default_factory=lambda: slice(None))


@dataclass(frozen=True)
class Validation:
    """Held-out `features` (n, d), with all the gathered columns, and `labels` (n), to choose a readout by.

    Once they have joined the training samples they can choose nothing, and the readout `chosen` before does.
    """

    features: Tensor
    labels: Tensor
    class_weight: ClassWeight = "none"
    part: Part = Part()
    chosen: BaseReadout | None = None

    def pick(self, candidates: Sequence[Scorer]) -> Scorer:
        if self.chosen is None:
            return choose(candidates, self.features[:, self.part.features], self.labels, self.class_weight)
        penalty = self.chosen.penalty
        same = min(candidates, key=lambda candidate: float((candidate.penalty - penalty).abs()))
        same.temperature.copy_(self.chosen.temperature)
        same.validation_accuracy.copy_(self.chosen.validation_accuracy)
        return same


class Fitter(ABC, Generic[Scorer]):
    """Gathers training samples, and makes frozen readouts of them."""

    @abstractmethod
    def gather(self, features: Tensor, targets: Tensor, weights: Tensor | None = None) -> Self:
        """Add a batch: features (n, d), targets (n, k), and a weight for each sample if any."""

    @abstractmethod
    def solve(self, parts: Sequence[Part]) -> Iterable[Sequence[Scorer]]:
        """For each part, the candidate readouts, such as one for each penalty."""

    def choose(self, *validations: Validation) -> list[Scorer]:
        """For each validation, the most accurate candidate, calibrated on it too."""
        solved = self.solve([validation.part for validation in validations])
        return [each.pick(candidates) for candidates, each in zip(solved, validations, strict=True)]

    def readout(self) -> Scorer:
        """The readout of a fitter that has only one candidate, and so needs no validation."""
        ((only,),) = self.solve([Part()])
        return only


@dataclass
class RidgeFitter(Fitter[Readout]):
    """Linear readouts from streamed moments, with a candidate for each penalty.

    Each worker of `team` gathers its own samples. Readouts are float32 unless `in_float64` is set.
    `groups` are as in `solve_leading`, for the parts that start at the first feature.
    """

    penalties: Sequence[float]
    moments: Moments = field(default_factory=Moments)
    team: Team = ALONE
    min_variance: float | None = 0
    in_float64: bool = False
    groups: Sequence[int] = ()

    def gather(self, features: Tensor, targets: Tensor, weights: Tensor | None = None) -> Self:
        self.moments.update(features, targets, weights)
        return self

    def solve(self, parts: Sequence[Part]) -> Iterator[list[Readout]]:
        self.moments, self.team = self.team.merge(self.moments), ALONE
        # One factorisation serves all the parts that start at the first feature.
        columns = [part.features for part in parts]
        ends = list(dict.fromkeys(each.stop for each in columns if _leads(each)))
        leading = (
            solve_leading(self.moments, self.penalties, ends, self.min_variance, self.groups) if ends else []
        )
        for part in parts:
            if _leads(part.features):
                solved = leading[ends.index(part.features.stop)]
            else:
                solved = solve(self.moments.select(part.features), self.penalties, self.min_variance)
            yield solved if self.in_float64 else [readout.outputs(part.targets) for readout in solved]


def _leads(columns: slice | Tensor) -> TypeGuard[slice]:
    return isinstance(columns, slice) and not columns.start and columns.step is None


class WholeBatchFitter(Fitter[Scorer]):
    """For kinds of readout that need all their samples at once."""

    def __init__(self) -> None:
        self._gathered: list[Rows] = []

    @abstractmethod
    def candidates(self, rows: Rows) -> Sequence[Scorer]:
        """The readouts of these samples that validation may choose among."""

    def gather(self, features: Tensor, targets: Tensor, weights: Tensor | None = None) -> Self:
        self._gathered.append(
            Rows(features, targets, torch.ones(len(features)) if weights is None else weights)
        )
        return self

    def solve(self, parts: Sequence[Part]) -> Iterator[Sequence[Scorer]]:
        rows = Rows.joined(self._gathered)
        for part in parts:
            yield self.candidates(
                Rows(rows.features[:, part.features], rows.targets[:, part.targets], rows.weights)
            )
