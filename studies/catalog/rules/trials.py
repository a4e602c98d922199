"""The rules study's trials. At each budget a rule is tuned, and then trained afresh for each seed."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import torch

from layerwise.base.errors import Diverged, UserError
from layerwise.data import Dataset
from layerwise.network.plan import Plan
from layerwise.rules.shared.rule import schedule_of
from layerwise.training.own_head import with_readouts
from studies.analysis.outcomes import Outcomes
from studies.catalog.rules.budget import TUNED_REACH, Budget, effort, with_effort
from studies.catalog.rules.findings import rules_findings
from studies.catalog.rules.records import RaceRecord, TuningRecord
from studies.catalog.rules.search import Search
from studies.catalog.rules.settings import ONE_VIEW, RulesSettings, arm_of
from studies.catalog.rules.training import Trained
from studies.runs.findings import Findings
from studies.runs.records import Scored, scored, stored_plan
from studies.runs.results import hardware
from studies.study.study import Study, Trial, register_study

# A rule that learns in steps is first timed on about this many images.
FIRST_IMAGES = 1000
WARM_UP_IMAGES = 64


@register_study
class Rules(Study[RulesSettings, RaceRecord | TuningRecord]):
    """Which learning rule is the most accurate for the same training time?"""

    name = "rules"
    quick = RulesSettings()
    full = RulesSettings(
        seeds=5,
        train_size=60_000,
        validation_size=5000,
        test_size=10_000,
        budget=180,
        shares=(1 / 9, 1 / 3, 1),
        tolerance=0.1,
        reruns=2,
        tries=5,
        common=ONE_VIEW.but(cut_directions=512, node_directions=1024),
    )

    def trials(self) -> Iterator[Trial]:
        settings, n = self.settings, len(self.split(0).train)
        if settings.network.widths:
            raise UserError(
                "this study sets each rule's widths to suit its budget. Leave out `network.widths`."
            )
        for rule in settings.all_rules:
            plan = settings.network.but(rule=rule)
            yield _tuning(
                with_effort(plan, FIRST_IMAGES / n) if schedule_of(plan) else plan, settings.budgets[0]
            )

    def follow_ups(self, trial: Trial, record: Any) -> Iterator[Trial]:
        if trial.options["tuning"]:
            plan, budget = Plan.stored(record["plan"]), trial.options["budget"]
            for seed in self.seeds:
                yield Trial(arm_of(plan.rule, budget), seed, (plan,), trial.options | {"tuning": False})
            if larger := [each for each in self.settings.budgets if each > budget]:
                yield _tuning(with_effort(plan, effort(plan) * larger[0] / budget), larger[0])

    def follow_up_count(self, trial: Trial) -> int:
        if not trial.options["tuning"]:
            return 0
        larger = sum(budget > trial.options["budget"] for budget in self.settings.budgets)
        return (1 + larger) * len(self.seeds) + larger

    def run(self, trial: Trial) -> RaceRecord | TuningRecord:
        settings, data, (plan,) = self.settings, self.split(trial.seed), trial.plans
        train = partial(Trained.of, data=data, seed=trial.seed, resources=self.resources)
        budget = Budget(trial.options["budget"], settings.tolerance, train)
        # Another build of torch runs at another speed, as another machine would.
        machine = f"{hardware(self.resources.device)}, torch {torch.__version__}"
        self._warm_up(plan, data)
        if trial.options["tuning"]:
            search = Search(budget, lambda trained: trained.validation_accuracy(data), plan, len(data.train))
            tried = search.run(settings.tries, grows=budget.seconds > settings.budgets[0])
            return {"tried": tried, "plan": stored_plan(search.best), "hardware": machine}
        trained = budget.fill(plan, 1 + settings.reruns, TUNED_REACH)
        common = self.measure(with_readouts(trained.trunk, data, settings.common, self.resources), data)
        return {
            **scored(trained.validation_accuracy(data), trained.score(data.test)),
            "cuts": common["cuts"],
            "plan": stored_plan(trained.plan),
            "common": {key: common[key] for key in Scored.__annotations__},  # type: ignore[typeddict-item, literal-required]
            "training_seconds": trained.seconds,
            "flops": trained.flops(),
            "peak_bytes": trained.peak_bytes,
            "widths": [block.spec.width for block in trained.trunk.blocks],
            "hardware": machine,
        }

    def findings(self, outcomes: Outcomes[RaceRecord | TuningRecord]) -> Findings:
        return rules_findings(outcomes.of_kind(RaceRecord), outcomes.of_kind(TuningRecord), self.settings)

    def _warm_up(self, plan: Plan, data: Dataset) -> None:
        """The first use of an optimiser or a solver imports for seconds, which is no training time."""
        if plan.rule not in _WARM:
            few = max(WARM_UP_IMAGES, 2 * len(data.classes))
            some = replace(data, train=data.train[:few], validation=data.validation[:few])
            with suppress(Diverged):
                Trained.of(with_effort(plan, 0.1), some, 0, self.resources)
            _WARM.add(plan.rule)


_WARM: set[str] = set()


def _tuning(plan: Plan, budget: float) -> Trial:
    options = {"rule": plan.rule, "budget": budget, "tuning": True}
    return Trial(arm_of(plan.rule, budget, tuning=True), 0, (plan,), options)
