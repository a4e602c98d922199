"""The model folder: `model.json` and the safetensors file that it names. See `docs/formats.md`."""

import hashlib
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Self

from pydantic import BaseModel, BeforeValidator, Field, PositiveInt, model_validator
from torch import Tensor

from layerwise.base.errors import UserError
from layerwise.base.files import damaged, pack_tensors, read_document, read_tensors, write_together
from layerwise.compute.precision import Format
from layerwise.data.framing import Framing
from layerwise.data.scale import Scale
from layerwise.network.backbone import BackboneSpec, Candidate
from layerwise.network.block import BlockSpec
from layerwise.network.block_recipe import BlockRecipe
from layerwise.network.plan import Plan, Views

MANIFEST = "model.json"
WEIGHTS = r"^weights-[0-9a-f]{16}\.safetensors$"
# The stored tensors that are not in the `state_dict`.
SEEN, LEDGER, PROGRAM = "seen", "ledger", "program"


class Architecture(BaseModel):
    """All that a network is, but for its tensors. `recipes` has the blocks that are not standard ones."""

    format_version: int = 4
    image_shape: tuple[PositiveInt, PositiveInt, PositiveInt]
    classes: list[str]
    backbone: BackboneSpec | None = None
    candidates: list[Candidate] = []
    blocks: list[BlockSpec]
    filled: list[int]
    recipes: dict[str, BlockRecipe] = {}
    fused: bool
    views: Views
    mirror: bool
    fitted_in: list[Format] = []
    byte_ranges: list[list[float]] = []
    plan: Annotated[
        Plan, BeforeValidator(lambda given: Plan.stored(given) if isinstance(given, dict) else given)
    ]
    held_out: str
    scale: Scale | None = None
    framing: Framing | None = None
    seed: int = 0
    seen_is_whole: bool = True

    @model_validator(mode="after")
    def _has_a_cut(self) -> Self:
        if not (self.blocks or self.backbone):
            raise ValueError("it has no blocks")
        return self


class Manifest(Architecture):
    weights: Annotated[str, Field(pattern=WEIGHTS)]


def model_files(architecture: Architecture, tensors: Mapping[str, Tensor]) -> dict[str, bytes | str]:
    """Weights are named by their content and the manifest goes last, so that an older model
    in the same folder stays whole until the new one is.
    """
    content = pack_tensors(tensors)
    manifest = Manifest(**dict(architecture), weights=_weights_name(content))
    return {manifest.weights: content, MANIFEST: manifest.model_dump_json(indent=1)}


def write_model(folder: Path, files: Mapping[str, bytes | str]) -> None:
    write_together({folder / name: content for name, content in files.items()})
    for path in folder.iterdir():
        if re.match(WEIGHTS, path.name) and path.name not in files:
            path.unlink()


def check_model_folder(folder: Path) -> None:
    if not (folder / MANIFEST).is_file():
        raise UserError(f"{folder} has no {MANIFEST}. Give a folder written by `layerwise fit --out`.")


def read_model(folder: Path) -> tuple[Manifest, dict[str, Tensor]]:
    check_model_folder(folder)
    manifest = read_document(path := folder / MANIFEST, Manifest)
    weights = path.with_name(manifest.weights)
    if not weights.is_file():
        raise damaged(weights, "it is missing")
    if _weights_name(weights.read_bytes()) != manifest.weights:
        raise damaged(weights, "its checksum is wrong")
    return manifest, read_tensors(weights)


def _weights_name(content: bytes) -> str:
    return f"weights-{hashlib.sha256(content).hexdigest()[:16]}.safetensors"
