"""Two accuracies side by side, and the sentence that says what their difference shows."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from studies.analysis.intervals import paired_points, percent_right
from studies.analysis.outcomes import AnyOutcomes, Where
from studies.analysis.verdicts import finding
from studies.runs.findings import Claim, Estimate, capitalised


@dataclass(frozen=True)
class Side:
    """What is scored: an `arm` and, as for `Outcomes.accuracy`, `where` in its record.

    `name` is what a sentence calls it, such as "the whole network".
    """

    name: str
    arm: str
    where: Where[Any] = None


@dataclass(frozen=True)
class Comparison:
    """Two accuracies in percent, from the same seeds and images, and the claim that the first is higher."""

    first: Estimate
    second: Estimate
    claim: Claim

    @property
    def difference(self) -> Estimate:
        return self.claim.estimate


def compare(
    outcomes: AnyOutcomes, first: Side, second: Side, margin: float, family: int = 1, when: str = ""
) -> Comparison:
    """`margin` is in points, and `family` is the number of comparisons that share one 5% risk.

    `when` opens the sentences, as in "under blur".
    """
    shared = outcomes.paired(first.arm, second.arm)
    a, b = (np.array(shared.right_answers(side.arm, side.where)) for side in (first, second))
    ours, theirs = percent_right(a), percent_right(b)

    def said(words: str) -> str:
        return capitalised(f"{when}, {words}" if when else words)

    made = finding(
        said(f"{first.name} beat {second.name}."),
        said(f"{first.name} minus {second.name}"),
        paired_points(a, b, family),
        margin,
        above=said(f"{first.name} scored higher than {second.name}"),
        below=said(f"{first.name} scored lower than {second.name}"),
        unclear=said(f"there was no clear difference between {first.name} and {second.name}"),
        figures=f"{ours.brief()} against {theirs.brief()}",
    )
    return Comparison(ours, theirs, made)
