"""One Markdown page of the answers of several reports."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations

from studies.report.pages import markdown_page
from studies.runs.findings import Claim, Estimate
from studies.runs.results import Results


@dataclass(frozen=True)
class Disagreement:
    """One claim on two data sets."""

    by_data: dict[str, Claim]

    @property
    def statement(self) -> str:
        return next(iter(self.by_data.values())).statement

    @property
    def contrast(self) -> str:
        return next(iter(self.by_data.values())).contrast

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(self.by_data)

    @property
    def is_clear(self) -> bool:
        """Otherwise only the verdicts differ, which chance alone can bring about."""
        first, second = (claim.estimate for claim in self.by_data.values())
        return _below(first, second) or _below(second, first)


def overview(reports: Mapping[str, Results]) -> str:
    """`reports` is keyed by each one's folder, as seen from the page."""
    questions: dict[str, dict[str, Results]] = defaultdict(dict)
    for folder, results in reports.items():
        questions[results.question][folder] = results
    found = {question: disagreements(list(group.values())) for question, group in questions.items()}
    return markdown_page("overview.md.jinja", questions=questions, disagreements=found, seeds=_seeds)


def disagreements(reports: Sequence[Results]) -> list[Disagreement]:
    """The claims whose verdicts differ between two reports, or whose intervals do not meet."""
    found = []
    for first, second in combinations(reports, 2):
        theirs = {claim.statement: claim for claim in second.findings.all_claims()}
        for ours in first.findings.all_claims():
            if other := theirs.get(ours.statement):
                pair = Disagreement({first.data.name: ours, second.data.name: other})
                if pair.is_clear or ours.verdict != other.verdict:
                    found.append(pair)
    return found


def _below(first: Estimate, second: Estimate) -> bool:
    return first.high is not None and second.low is not None and first.high < second.low


def _seeds(results: Results) -> str:
    least = results.settings.get("seeds") or max(Counter(trial.arm for trial in results.trials).values())
    extra = results.settings.get("extra_seeds", 0)
    return f"{least} seeds" + f", and {least + extra} for the primary contrast" * bool(extra)
