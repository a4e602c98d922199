"""How a block of any kind is made again from stored data, without running code from that data."""

import inspect
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from pydantic import BaseModel, JsonValue, NonNegativeInt
from torch import Tensor

from layerwise.base.errors import UserError
from layerwise.base.seeds import generator, seeded
from layerwise.data.dataset import Shape
from layerwise.network.block import BLOCK_KINDS, BaseBlock, BlockSpec, TensorLike


class Argument(BaseModel):
    """One argument of a block's constructor: a spec, the shape and type of a tensor, or a plain value."""

    spec: BlockSpec | None = None
    shape: tuple[NonNegativeInt, ...] | None = None
    value: JsonValue = None

    @classmethod
    def of(cls, given: Any) -> Argument:
        if isinstance(given, BlockSpec):
            return cls(spec=given)
        if isinstance(given, TensorLike):
            return cls(shape=given.shape, value=str(given.dtype).removeprefix("torch."))
        return cls(value=list(given) if isinstance(given, tuple) else given)

    def blank(self) -> Any:
        if self.shape is not None:
            return torch.zeros(self.shape, dtype=getattr(torch, str(self.value), None))
        return self.spec or self.value


class BlockRecipe(BaseModel):
    """A block's kind, the name of the file that defines it, and its constructor's arguments."""

    kind: str
    plugin: str
    positional: list[Argument]
    named: dict[str, Argument]

    @classmethod
    def of(cls, block: BaseBlock, shape: Shape) -> BlockRecipe:
        """The recipe of a block whose input has this shape, checked to give that very block again."""
        positional, named = block.made_with
        trial = torch.randn(2, *shape, generator=generator("trial input"))
        try:
            recipe = cls(
                kind=block.kind,
                plugin=_defining_file(type(block)),
                positional=list(map(Argument.of, positional)),
                named={name: Argument.of(value) for name, value in named.items()},
            )
            with torch.no_grad():
                first, second = (
                    (output := each(trial), each.features(output))
                    for each in (block, recipe.make(block.state_dict(), type(block)))
                )
            torch.testing.assert_close(first, second)
        except Exception as error:  # The user's own class.
            raise UserError(
                f"a {block.kind} block cannot be stored, because making it again gives another block"
                f" ({str(error).strip().splitlines()[0]}). Make it from a spec, tensors, numbers and text"
                " only, and keep all that it learns in parameters or buffers."
            ) from error
        return recipe

    def make(self, state: Mapping[str, Tensor], kind: type[BaseBlock] | None = None) -> BaseBlock:
        """The frozen block with this `state_dict`. Its kind must be defined in this process already."""
        if (kind := kind or BLOCK_KINDS.get(self.kind)) is None:
            plugin = self.plugin or "FILE.py"
            raise UserError(
                f"this model has a block of kind {self.kind!r}, whose code is not part of Layerwise. Pass"
                f" --plugin {plugin}, with the path of that file, or in Python import it first."
            )
        with seeded("blank block"):
            block = kind(
                *(argument.blank() for argument in self.positional),
                **{name: argument.blank() for name, argument in self.named.items()},
            )
        block.load_state_dict(state)
        return block.eval().requires_grad_(False)


def _defining_file(kind: type) -> str:
    """Only the name: a stored model says nothing of the machine that made it."""
    return Path(getattr(inspect.getmodule(kind), "__file__", "")).name
