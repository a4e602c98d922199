"""The candidates that an arm may choose among on validation images."""

from collections.abc import Iterable, Sequence
from typing import Annotated, Any

from pydantic import Field, PositiveFloat

from layerwise.network.plan import Descent, Plan
from layerwise.rules.shared.rule import RULES, TRAINERS, rescheduled, rule_options, schedule_of
from studies.analysis.outcomes import MissingArm, Outcomes
from studies.report.charts import label
from studies.runs.findings import Section, Table, counted
from studies.runs.records import NetworkRecord
from studies.study.study import FocusedSettings, Trial

# Linear throughout, so that the fused readout differs from a cut's only in what it reads.
SMALL_NETWORK = Plan(
    readout="linear", widths=(16, 32, 64), views=1, directions=128, penalties=(0.003, 0.03, 0.3)
)
FULL_NETWORK = Plan(readout="linear", widths=(32, 64, 128), views=1, penalties=(0.003, 0.03, 0.3, 3)).but(
    descent={"epochs": 6}
)
# The `fast` preset with two thirds of its filters, so that backprop can train it for many seeds.
# In float32, every arm rounds alike on any processor, and as a cut network's readout does.
# Closed-form blocks learn from as many images as those that descend.
RBF_NETWORK = Plan(readout="rbf", widths=(32, 64, 128), precision="float32", block_images=20_000).but(
    descent={"epochs": 8, "shift": 2}
)


class TunedSettings(FocusedSettings):
    """Closed-form rules each try every change in `tuning`; rules that descend try every learning rate."""

    network: Plan = SMALL_NETWORK
    tuning: Annotated[tuple[dict[str, Any], ...], Field(min_length=1)] = (
        {},
        {"floor": 1.5, "whitening": 3.0},
    )
    learning_rates: Annotated[tuple[PositiveFloat, ...], Field(min_length=1)] = (0.03, 0.1)

    def plans(self, **changes: Any) -> tuple[Plan, ...]:
        """The candidates for an arm that makes these `changes` to `network`."""
        plan = self.network.but(**changes)
        if schedule := schedule_of(plan):
            # The rates are AdamW's. A rule with a schedule of its own moves as far from its own rate.
            scale = 1 if schedule is plan.descent else schedule.learning_rate / Descent().learning_rate
            return tuple(rescheduled(plan, learning_rate=scale * rate) for rate in self.learning_rates)
        return tuple(plan.but(**change) for change in self.tuning)

    def tuning_note(self) -> str:
        return (
            f"Each arm that learns in closed form tried {counted(len(self.tuning), 'setting')}, and each that"
            f" learns by gradient {counted(len(self.learning_rates), 'learning rate')} over"
            f" {self.network.descent.epochs} epochs, unless its rule has a schedule of its own. Where there"
            " were several, each seed kept the one that did best on validation images. Wider tuning or longer"
            " training could move any arm."
        )


def tuning_section(trials: Iterable[Trial], outcomes: Outcomes[NetworkRecord]) -> Section:
    """Which of the plans of its `trials` each seed chose, which shows whether a rival was held back."""
    rows = []
    for arm, plans in {trial.arm: trial.plans for trial in trials if len(trial.plans) > 1}.items():
        if arm in outcomes:
            names = _what_differs(plans, plans)
            chosen = _what_differs([Plan.stored(record["plan"]) for record in outcomes[arm]], plans)
            rows.append([label(arm), "; ".join(f"{name}: {chosen.count(name)}" for name in names)])
    if not rows:
        raise MissingArm("a tuned arm")
    return Section(
        title="How the arms were tuned",
        text=[
            "An arm is one of the things compared. One whose seeds all choose one end of its range might do"
            " better beyond it."
        ],
        tables=[
            Table(
                caption="Each candidate, and how many seeds chose it on their validation images.",
                columns=["Arm", "Candidates"],
                rows=rows,
            )
        ],
    )


def _what_differs(plans: Sequence[Plan], candidates: Sequence[Plan]) -> list[str]:
    """Each of the `plans` by the settings in which the `candidates` differ."""

    def flat(plan: Plan) -> dict[str, Any]:
        return (
            plan.model_dump(exclude={"descent", "options"})
            | plan.descent.model_dump()
            | dict(rule_options(plan) or ())
        )

    first, *others = map(flat, candidates)
    varied = [key for key in first if any(values[key] != first[key] for values in others)]
    return [", ".join(f"{key} {_rounded(values[key])}" for key in varied) for values in map(flat, plans)]


def _rounded(value: object) -> object:
    return float(f"{value:.3g}") if isinstance(value, float) else value


def with_own_rules(rules: Iterable[str]) -> list[str]:
    """These rules, and then any that the user's own files have registered."""
    functions = {name: rule.learn for name, rule in RULES.items()} | {n: t.train for n, t in TRAINERS.items()}
    own = [name for name, function in functions.items() if not function.__module__.startswith("layerwise.")]
    return list(dict.fromkeys([*rules, *own]))
