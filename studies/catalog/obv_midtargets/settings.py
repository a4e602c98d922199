"""The obv-midtargets study's settings and arms."""

from typing import Annotated

from pydantic import Field, PositiveFloat, PositiveInt

from layerwise.rules.shared.rule import RULES
from studies.study.tuning import TunedSettings, with_own_rules

OBV, SHUFFLED, NO_RESIDUAL, HEADLESS = "obv", "shuffled targets", "obv, no residual", "headless local"
ONE_HOT = f"bnv, as {OBV}'s target"
RANDOM_CODE = f"random code, as {OBV}'s target"
# Up to this many entries of a code, a longer shortlist of filters gives obv nothing more to pick.
ENTRIES_A_SHORTLIST = 16
SPOKEN = {OBV: "OBV targets", "bnv": "one-hot targets", "random": "a random code"}


class MidtargetSettings(TunedSettings):
    rules: tuple[str, ...] = ("patches", "random", "projection")
    codes: tuple[str, ...] = ("bnv", "bpv", "nov", "random")
    projection_codes: bool = False
    headless_codes: tuple[str, ...] = ("bnv",)
    headless_m: tuple[PositiveInt, ...] = (1,)
    code_lengths: tuple[Annotated[int, Field(ge=1, le=128)], ...] = ()
    growing_shortlist: bool = False
    label_noise: tuple[Annotated[float, Field(gt=0, lt=1)], ...] = ()
    middle_losses: tuple[PositiveFloat, ...] = ()
    superclasses: dict[str, tuple[str | int, ...]] = Field(default_factory=dict)
    degraded_images: PositiveInt = 400
    severities: PositiveInt = 3
    solved_percent: float = 90.0

    @property
    def all_rules(self) -> list[str]:
        """Obv, then `rules`, and then the user's own."""
        return with_own_rules([OBV, *self.rules])

    @property
    def label_free(self) -> list[str]:
        return [rule for rule in self.all_rules if rule in RULES and not RULES[rule].uses_labels] or [
            SHUFFLED
        ]
