"""Who is ahead of whom in the rules study."""

from dataclasses import dataclass
from functools import cached_property
from statistics import fmean
from typing import Literal

import numpy as np

from studies.analysis.outcomes import MissingArm, Outcomes
from studies.catalog.rules.records import RaceRecord
from studies.catalog.rules.settings import RulesSettings, arm_of
from studies.runs.findings import Estimate
from studies.runs.records import unpack

Cost = Literal["training_seconds", "flops", "peak_bytes"]


def _by_common(record: RaceRecord) -> np.ndarray:
    return unpack(record["common"]["correct"])


@dataclass(frozen=True)
class Standings:
    """By each rule's own head or, with `common`, by the common readout."""

    outcomes: Outcomes[RaceRecord]
    settings: RulesSettings
    common: bool = False

    @cached_property
    def rules(self) -> list[str]:
        """Those that finished at any budget."""
        if not (rules := [rule for rule in self.settings.all_rules if self.budgets(rule)]):
            raise MissingArm("any rule")
        return rules

    @property
    def subject(self) -> str:
        """The rule that the others are compared with."""
        return self.rules[0]

    def budgets(self, rule: str) -> list[float]:
        return [budget for budget in self.settings.budgets if arm_of(rule, budget) in self.outcomes]

    def rivals(self, budget: float) -> list[str]:
        """The other rules that finished a seed beside the subject at this budget."""

        def seeds(rule: str) -> set[int]:
            return set(self.outcomes.by_seed(arm_of(rule, budget))) if budget in self.budgets(rule) else set()

        return [rule for rule in self.rules[1:] if seeds(rule) & seeds(self.subject)]

    def best_rival(self, budget: float) -> str:
        """Chosen on validation images."""

        def validation(rule: str) -> float:
            records = self.outcomes[arm_of(rule, budget)]
            return fmean((each["common"] if self.common else each)["validation_accuracy"] for each in records)

        return max(self.rivals(budget), key=validation)

    def accuracy(self, rule: str, budget: float) -> Estimate:
        return self.outcomes.accuracy(arm_of(rule, budget), _by_common if self.common else None)

    def lead(self, rival: str, budget: float, family: int = 1) -> Estimate:
        """The subject's accuracy less the rival's."""
        arms = arm_of(self.subject, budget), arm_of(rival, budget)
        return self.outcomes.contrast(*arms, _by_common if self.common else None, family)

    @cached_property
    def leads(self) -> dict[tuple[str, float], Estimate]:
        """Over every rival at every budget, each with its own 95% interval: wider ones would hide losses."""
        pairs = [(rule, budget) for budget in self.budgets(self.subject) for rule in self.rivals(budget)]
        return {pair: self.lead(*pair) for pair in pairs}

    def cost(self, rule: str, budget: float, kind: Cost) -> float:
        return self.outcomes.mean(arm_of(rule, budget), lambda record: record[kind])

    def is_off_budget(self, rule: str, budget: float) -> bool:
        return abs(self.cost(rule, budget, "training_seconds") / budget - 1) > self.settings.tolerance
