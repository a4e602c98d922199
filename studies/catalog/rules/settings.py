"""The rules study's settings."""

from typing import Annotated

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from layerwise.network.plan import Plan
from studies.study.study import Seeds, StudySettings
from studies.study.tuning import with_own_rules

BUILT_IN = (
    "obv",
    "local",
    "forward-forward",
    "cwcomp",
    "softhebb",
    "dfa",
    "projection",
    "patches",
    "random",
    "backprop",
)
ONE_VIEW = Plan(views=1, training_views=1, precision="float32")
Share = Annotated[float, Field(gt=0, le=1)]


class RulesSettings(StudySettings):
    """`docs/rules.md` explains each field."""

    seeds: Seeds = 3
    train_size: PositiveInt = 600
    validation_size: PositiveInt = 300
    test_size: PositiveInt = 1000
    margin: NonNegativeFloat = 1.0
    rules: Annotated[tuple[str, ...], Field(min_length=1)] = BUILT_IN
    budget: PositiveFloat = 2.0
    shares: Annotated[tuple[Share, ...], Field(min_length=1)] = (0.25, 0.5, 1.0)
    tolerance: Annotated[float, Field(gt=0, lt=1)] = 0.25
    reruns: NonNegativeInt = 0
    tries: PositiveInt = 2
    network: Plan = ONE_VIEW.but(widening=0.5)
    common: Plan = ONE_VIEW.but(cut_directions=192, node_directions=384)

    @property
    def all_rules(self) -> list[str]:
        """`rules`, and then the user's own. The first is compared with each of the others."""
        return with_own_rules(self.rules)

    @property
    def budgets(self) -> list[float]:
        """In seconds, rising."""
        return sorted({float(f"{share * self.budget:.3g}") for share in self.shares})


def arm_of(rule: str, budget: float, tuning: bool = False) -> str:
    return f"{rule}, {budget:g} s" + ", tuning" * tuning
