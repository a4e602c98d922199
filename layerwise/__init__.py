"""Forward learning: CNNs trained block by block toward code targets, with closed-form readouts."""

from typing import TYPE_CHECKING, Any

from layerwise.block import Block, BlockSpec
from layerwise.codes import code_book, obv, register_code
from layerwise.data import Dataset, Split, load_data
from layerwise.diagnosis import diagnose
from layerwise.errors import Diverged, UserError
from layerwise.exporting import export
from layerwise.fitting import fit
from layerwise.lenet import LeNet5
from layerwise.lenet_training import LeNetPlan, fit_lenet5
from layerwise.moments import Moments
from layerwise.network import Network
from layerwise.patches import PatchSpace, sample_patches
from layerwise.plan import Descent, Plan
from layerwise.readout import Readout
from layerwise.resources import Resources
from layerwise.ridge import least_squares, solve
from layerwise.rule import Lesson, Rule, register_rule
from layerwise.storage import load

if TYPE_CHECKING:
    from layerwise.elm import ELMClassifier, ELMRegressor

__all__ = [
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
    "Split",
    "UserError",
    "code_book",
    "diagnose",
    "export",
    "fit",
    "fit_lenet5",
    "least_squares",
    "load",
    "load_data",
    "obv",
    "register_code",
    "register_rule",
    "sample_patches",
    "solve",
]


def __getattr__(name: str) -> Any:
    # scikit-learn takes a second to import, and only the estimators need it.
    if name in ("ELMClassifier", "ELMRegressor"):
        from layerwise import elm

        return getattr(elm, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
