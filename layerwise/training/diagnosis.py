"""Whether a network underfits or overfits, and the setting to change first."""

from dataclasses import dataclass
from typing import Literal

from layerwise.compute.resources import ONE_CPU_PROCESS, Resources
from layerwise.data.dataset import Dataset
from layerwise.network.network import FUSED, Network
from layerwise.solving.metrics import Score
from layerwise.solving.rbf_readout import RbfReadout
from layerwise.training.recall import Recall

# An error or a gap below this is not worth acting on.
TOLERATED = 0.02
# A penalty this large shrinks standardised features by half.
STRONG_PENALTY = 1.0
TRAINING_IMAGES = 2000

RBF_ADVICE = (
    "RBF nodes sit on the training images, so that gap is usual. First add training images (--train-size), or"
    " else kernels and views (--preset)."
)
RULE = (
    f"Underfit: the training error is above {TOLERATED:.0%} and at least a third of the validation error."
    f" Otherwise overfit: the validation error is more than {100 * TOLERATED:.0f} points above the training"
    " error."
)


@dataclass(frozen=True)
class Diagnosis:
    kind: Literal["underfit", "overfit", "good fit"]
    training_error: float
    validation_error: float
    setting: str | None
    advice: str

    def __str__(self) -> str:
        errors = f"training error {self.training_error:.1%}, validation error {self.validation_error:.1%}"
        return f"{self.kind.capitalize()} ({errors}). {self.advice}"


def diagnose(network: Network, data: Dataset, resources: Resources = ONE_CPU_PROCESS) -> Diagnosis:
    """Compare the network's error on some of `data.train` with its error on the validation images."""
    some = data.train[:TRAINING_IMAGES]
    training = 1 - Score.of(Recall.of(network, resources).scores(some)[FUSED], some.labels).accuracy
    return diagnose_errors(training, 1 - float(network.readout.validation_accuracy), network)


def diagnose_errors(training: float, validation: float, network: Network) -> Diagnosis:
    """Underfit comes first: more data cannot mend what the network fails to fit even in training."""
    penalty, offered = float(network.readout.penalty), network.plan.penalties
    if isinstance(network.readout, RbfReadout):
        penalty = 0  # `penalties` are the linear readouts'.
    if training > TOLERATED and training >= validation / 3:
        if penalty >= STRONG_PENALTY and penalty == min(offered):
            setting, advice = "penalties", f"First offer smaller `penalties` than {penalty:g}."
        elif network.stem.cut_name:
            setting, advice = "backbone", "First try a later --cut, or a larger --backbone."
        elif all(block.spec.grid == (1, 1) for block in network.blocks):
            setting, advice = "grids", "First raise `grids`, so that the readout sees where features are."
        else:
            setting, advice = "widths", "First add kernels (--widths)."
        return Diagnosis("underfit", training, validation, setting, advice)
    if validation - training > TOLERATED:
        if network.stem.cut_name:
            setting, advice = "train_size", "That gap is usual on a backbone. First add training images."
        elif isinstance(network.readout, RbfReadout):
            setting, advice = "train_size", RBF_ADVICE
        elif penalty < STRONG_PENALTY and penalty == max(offered):
            setting, advice = "penalties", f"First offer larger `penalties` than {penalty:g}."
        else:
            setting, advice = "train_size", "First add training images (--train-size)."
        return Diagnosis("overfit", training, validation, setting, advice)
    return Diagnosis("good fit", training, validation, None, "No setting stands out as the one to change.")
