"""Forward learning: CNNs trained block by block toward code targets, with closed-form readouts."""

from layerwise.block import Block, BlockSpec
from layerwise.codes import code_book, obv, register_code
from layerwise.data import Dataset, Split, load_data
from layerwise.errors import Diverged, UserError
from layerwise.fitting import fit
from layerwise.moments import Moments
from layerwise.network import Network
from layerwise.patches import PatchSpace, sample_patches
from layerwise.plan import Descent, Plan
from layerwise.readout import Readout
from layerwise.ridge import least_squares, solve
from layerwise.rule import Lesson, Rule, register_rule
from layerwise.storage import load

__all__ = [
    "Block",
    "BlockSpec",
    "Dataset",
    "Descent",
    "Diverged",
    "Lesson",
    "Moments",
    "Network",
    "PatchSpace",
    "Plan",
    "Readout",
    "Rule",
    "Split",
    "UserError",
    "code_book",
    "fit",
    "least_squares",
    "load",
    "load_data",
    "obv",
    "register_code",
    "register_rule",
    "sample_patches",
    "solve",
]
