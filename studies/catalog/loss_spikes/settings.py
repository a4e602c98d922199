"""The loss-spikes study's settings and arms."""

from typing import Annotated

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from layerwise.base.errors import UserError
from layerwise.network.plan import Plan, Sizes
from studies.study.study import Seeds, StudySettings
from studies.study.tuning import SMALL_NETWORK

BASELINE, FORWARD = "baseline", "forward learning"
SLOWER, LARGER, NO_TAIL, FRESH = (
    "lower learning rate",
    "larger batches",
    "no tiny last batch",
    "fresh BatchNorm statistics",
)
CAUSES = {
    SLOWER: "The learning rate",
    LARGER: "The batch size",
    NO_TAIL: "The tiny last batch",
    FRESH: "Stale BatchNorm statistics",
}
NO_NORM = "no BatchNorm"
REMEDIES = {
    SLOWER: "lowering the learning rate",
    LARGER: "enlarging the batches",
    NO_TAIL: "dropping the tiny last batch",
    FRESH: "measuring BatchNorm's statistics afresh before each evaluation",
    NO_NORM: "removing BatchNorm",
}
STATISTICS_IMAGES = 128


class SpikeSettings(StudySettings):
    """`margin` is in spikes for each 100 evaluations, and `accuracy_margin` in points."""

    seeds: Seeds = 5
    train_size: PositiveInt = 2100
    validation_size: PositiveInt = 256
    test_size: PositiveInt = 1000
    margin: NonNegativeFloat = 1.0
    accuracy_margin: NonNegativeFloat = 2.0
    widths: Sizes = (8, 16, 32)
    epochs: PositiveInt = 10
    learning_rate: PositiveFloat = 0.05
    batch_size: Annotated[int, Field(ge=4)] = 32
    last_batch: Annotated[int, Field(ge=2)] = 2
    intervention_factor: Annotated[int, Field(ge=2)] = 4
    spike_ratio: Annotated[float, Field(gt=1)] = 1.3
    spike_window: PositiveInt = 5
    probed_spikes: PositiveInt = 6
    no_batch_norm_arm: bool = False
    network: Plan = SMALL_NETWORK.but(widths=(8, 16, 32))

    @property
    def causes(self) -> dict[str, str]:
        """By arm, the suspect that it removes."""
        return CAUSES | ({NO_NORM: "BatchNorm"} if self.no_batch_norm_arm else {})

    def batch_layout(self, n: int) -> tuple[int, int]:
        """The baseline's batch size, and how many of the n images fill whole batches in every arm."""
        factor, spare = self.intervention_factor, n - self.last_batch
        batch = min(self.batch_size, spare // (2 * factor))
        if batch < 2:
            raise UserError(
                f"loss-spikes needs at least {4 * factor + self.last_batch} training images, and has {n}."
            )
        return batch, spare - spare % (batch * factor)
