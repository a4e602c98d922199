"""Forward learning: CNNs trained block by block toward code targets, with closed-form readouts."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from layerwise.base.released import keep_released_paths, submodule

if TYPE_CHECKING:
    from layerwise.base.errors import Diverged, UserError
    from layerwise.base.settings import Settings
    from layerwise.compute.resources import Resources
    from layerwise.data import Dataset, Split, load_data
    from layerwise.elm.estimators import ELMClassifier, ELMRegressor
    from layerwise.lenet.fit import LeNetPlan, fit_lenet5
    from layerwise.lenet.model import LeNet5
    from layerwise.network.block import BaseBlock, BlockSpec
    from layerwise.network.conv_block import Block
    from layerwise.network.exporting import export
    from layerwise.network.loading import load
    from layerwise.network.network import Network
    from layerwise.network.plan import Descent, Plan
    from layerwise.network.stem import Stem
    from layerwise.rules.shared.lesson import Lesson
    from layerwise.rules.shared.patch_space import PatchSpace, sample_patches
    from layerwise.rules.shared.rule import Rule, Trainer, register_rule, register_trainer
    from layerwise.rules.shared.schedule import Schedule, training_batches
    from layerwise.solving.codes import code_book, obv, register_code
    from layerwise.solving.metrics import Score
    from layerwise.solving.moments import Moments
    from layerwise.solving.readout import Readout
    from layerwise.solving.ridge import least_squares, solve
    from layerwise.training.diagnosis import diagnose
    from layerwise.training.fit import fit
    from layerwise.training.own_head import fit_own_head
    from layerwise.training.suspects import suspect_labels
    from layerwise.training.updating import update

__version__ = "0.2.0"
__all__ = [
    "BaseBlock",
    "Block",
    "BlockSpec",
    "Dataset",
    "Descent",
    "Diverged",
    "ELMClassifier",
    "ELMRegressor",
    "LeNet5",
    "LeNetPlan",
    "Lesson",
    "Moments",
    "Network",
    "PatchSpace",
    "Plan",
    "Readout",
    "Resources",
    "Rule",
    "Schedule",
    "Score",
    "Settings",
    "Split",
    "Stem",
    "Trainer",
    "UserError",
    "code_book",
    "diagnose",
    "export",
    "fit",
    "fit_lenet5",
    "fit_own_head",
    "least_squares",
    "load",
    "load_data",
    "obv",
    "register_code",
    "register_rule",
    "register_trainer",
    "sample_patches",
    "solve",
    "suspect_labels",
    "training_batches",
    "update",
]

# Each name is imported on first use, so that `python -m layerwise --help` waits for no torch.
_HOMES = {
    "base.errors": "Diverged UserError",
    "base.settings": "Settings",
    "compute.resources": "Resources",
    "data": "Dataset Split load_data",
    "elm.estimators": "ELMClassifier ELMRegressor",
    "lenet.fit": "LeNetPlan fit_lenet5",
    "lenet.model": "LeNet5",
    "network.block": "BlockSpec BaseBlock",
    "network.conv_block": "Block",
    "network.exporting": "export",
    "network.loading": "load",
    "network.network": "Network",
    "network.plan": "Descent Plan",
    "network.stem": "Stem",
    "rules.shared.lesson": "Lesson",
    "rules.shared.patch_space": "PatchSpace sample_patches",
    "rules.shared.rule": "Rule register_rule Trainer register_trainer",
    "rules.shared.schedule": "Schedule training_batches",
    "solving.codes": "code_book obv register_code",
    "solving.metrics": "Score",
    "solving.moments": "Moments",
    "solving.readout": "Readout",
    "solving.ridge": "least_squares solve",
    "training.diagnosis": "diagnose",
    "training.fit": "fit",
    "training.own_head": "fit_own_head",
    "training.suspects": "suspect_labels",
    "training.updating": "update",
}


def __getattr__(name: str) -> Any:
    for home, names in _HOMES.items():
        if name in names.split():
            import_module("layerwise.rules")  # A built-in rule may define a kind of block that a model needs.
            return getattr(import_module(f"layerwise.{home}"), name)
    return submodule(__name__, name)


def __dir__() -> list[str]:
    return [*globals(), *__all__]


keep_released_paths()
