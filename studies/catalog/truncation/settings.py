"""The truncation study's settings and arms."""

from typing import Annotated

from pydantic import Field, NonNegativeFloat, PositiveInt

from layerwise.network.plan import Sizes
from layerwise.rules.backprop import BACKPROP
from studies.study.study import Seeds
from studies.study.tuning import TunedSettings, with_own_rules

RAW = "raw pixels"
Rules = Annotated[tuple[str, ...], Field(min_length=1)]


class TruncationSettings(TunedSettings):
    seeds: Seeds = 5
    margin: NonNegativeFloat = 1.0
    rules: Rules = ("obv", "local", BACKPROP)
    fused_cuts: bool = False
    feature_budget: PositiveInt = 256
    population_rules: Rules = ("obv", "patches", "random")
    population_shares: Annotated[tuple[Annotated[float, Field(gt=0, le=1)], ...], Field(min_length=1)] = (
        0.05,
        1.0,
    )
    population_widths: Sizes | None = (8, 16, 32)
    population_spread: Annotated[float, Field(ge=1, le=8)] = 1.0
    group_size: PositiveInt = 6
    correlation_margin: Annotated[float, Field(ge=0, lt=1)] = 0.2

    @property
    def all_rules(self) -> list[str]:
        """`rules`, and then the user's own. The first gives the primary contrast."""
        return with_own_rules(self.rules)

    @property
    def groups(self) -> dict[str, tuple[str, float]]:
        """The rule and the share of images of each arm of the population."""
        pairs = ((r, share) for r in self.population_rules for share in self.population_shares)
        return {f"{rule}, {100 * share:g}% of images": (rule, share) for rule, share in pairs}
