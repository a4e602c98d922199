"""How a page lists claims: each as what was found, and those that found nothing in one line."""

from collections.abc import Sequence
from dataclasses import dataclass

from studies.analysis.verdicts import mid_sentence
from studies.runs.findings import Claim

FOLDED = {"equivalent": "No difference beyond the margin", "inconclusive": "No clear difference"}
# For a claim that brings no words of its own, such as one stored by an earlier release.
LEADS = {
    "contradicted": "This run found the opposite of the claim that",
    "equivalent": "This run found no effect beyond the margin for the claim that",
    "inconclusive": "This run does not establish the claim that",
}


@dataclass(frozen=True)
class Line:
    """`words` stand for one claim, or for several that are folded together."""

    words: str
    claims: Sequence[Claim]


def found(made: Claim) -> str:
    if made.finding or made.verdict == "supported":
        return made.finding or made.statement
    return f"{LEADS[made.verdict]} {mid_sentence(made.statement)}"


def lines(claims: Sequence[Claim], leading: int = 0) -> list[Line]:
    """The `leading` claims always have a line each. So has a correlation, which is no difference."""
    null = [made for made in claims[leading:] if made.unit and not (made.estimate.side or made.stands_alone)]
    groups = {words: [made for made in null if made.verdict == kind] for kind, words in FOLDED.items()}
    folds = [Line(f"{words} in {len(some)} comparisons.", some) for words, some in groups.items() if some[1:]]
    folded = {id(made) for fold in folds for made in fold.claims}
    return [*(Line(found(made), [made]) for made in claims if id(made) not in folded), *folds]
