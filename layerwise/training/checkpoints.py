"""Finished work on disk, so that a stopped fit resumes."""

from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

from layerwise.base.errors import UserError
from layerwise.base.files import checksum, damaged, pack_tensors, read_tensors, write_atomically
from layerwise.compute.team import Team
from layerwise.data.dataset import Shape
from layerwise.network.block import BaseBlock, BlockSpec
from layerwise.network.block_recipe import BlockRecipe
from layerwise.network.conv_block import Block

# No key of a `state_dict` starts with a dot.
RECIPE, FILLED, CHECKSUM = ".recipe", ".filled", ".checksum"


@dataclass(frozen=True)
class Checkpoints:
    """The files of one fit in `folder`, if there is one. `key` stands for all that the fit depends on.

    Only the leader reads and writes. All workers go on with its copy, so that they cannot drift apart.
    """

    folder: Path | None
    key: str
    team: Team

    def read(self, name: str) -> dict[str, Tensor] | None:
        path = self._path(name)
        return self.team.broadcast(read_checkpoint(path) if path and path.is_file() else None)

    def write(self, name: str, tensors: dict[str, Tensor]) -> None:
        if path := self._path(name):
            write_atomically(path, pack_tensors({**tensors, CHECKSUM: torch.tensor(_checksum(tensors))}))

    def discard(self, *prefixes: str) -> None:
        """Remove work that has served, by the start of its name."""
        for path in filter(None, (self._path(f"{prefix}*") for prefix in prefixes)):
            for file in path.parent.glob(path.name):
                file.unlink()

    def are_of_first_release(self) -> bool:
        return (tensors := self.read("block1")) is not None and RECIPE not in tensors

    def stored_block(self, depth: int, spec: BlockSpec) -> BaseBlock | None:
        if (tensors := self.read(name := f"block{depth + 1}")) is None:
            return None
        try:
            return _unpacked(tensors, spec)
        except UserError:
            raise
        except KeyError, RuntimeError, ValueError, TypeError:
            raise damaged(self._path(name) or Path(name), "it does not hold this rule's block") from None

    def store_block(self, depth: int, block: BaseBlock, shape: Shape) -> BaseBlock:
        """Store a block whose input has this shape. Returns the block to go on with."""
        if self.folder is None and self.team.size == 1:
            return block
        tensors = self.team.broadcast(_packed(block, shape))
        self.write(f"block{depth + 1}", tensors)
        return _unpacked(tensors, block.spec)

    def _path(self, name: str) -> Path | None:
        return self.folder / f"{name}-{self.key}.safetensors" if self.folder and self.team.leads else None


def read_checkpoint(path: Path) -> dict[str, Tensor]:
    tensors = read_tensors(path)
    if CHECKSUM in tensors:
        if tensors.pop(CHECKSUM).tolist() != _checksum(tensors):
            raise damaged(path, "its checksum is wrong")
    elif path.name.startswith("block") and RECIPE not in tensors and "filters" not in tensors:
        raise damaged(path, "it holds no block")
    return tensors


def _checksum(tensors: dict[str, Tensor]) -> int:
    return checksum(tensor for _, tensor in sorted(tensors.items()))


def _packed(block: BaseBlock, shape: Shape) -> dict[str, Tensor]:
    filled = torch.tensor(block.filled)
    recipe = bytearray(BlockRecipe.of(block, shape).model_dump_json().encode())
    return {**block.state_dict(), RECIPE: torch.frombuffer(recipe, dtype=torch.uint8), FILLED: filled}


def _unpacked(tensors: dict[str, Tensor], spec: BlockSpec) -> BaseBlock:
    if RECIPE not in tensors:  # Format version 1 had only standard blocks.
        return Block(spec, tensors["filters"], tensors["bias"], int(tensors["filled"]))
    recipe = BlockRecipe.model_validate_json(tensors[RECIPE].numpy().tobytes())
    block = recipe.make({name: tensor for name, tensor in tensors.items() if name not in (RECIPE, FILLED)})
    block.filled = int(tensors[FILLED])
    return block
