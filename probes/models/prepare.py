"""Turning raw images into what a foreign model expects."""

from collections.abc import Callable, Iterator

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from layerwise.base.errors import UserError
from layerwise.data.dataset import Shape
from layerwise.data.framing import Framing
from layerwise.data.levels import unit_range
from layerwise.data.sizing import LUMA, resampled
from probes.models.calling import call
from probes.models.declared import declared_recipe
from probes.models.processors import Processor, pictures_of
from probes.models.recipe import Recipe

Preprocess = Callable[[Tensor], Tensor]
"""Takes NCHW floats from 0 to 1."""

# Tried in turn on a model that declares no input size and fails on the images' own.
USUAL_SIDES = (224, 32, 28, 64, 96, 128, 256, 299, 384)


class Prepare(nn.Module):
    """Follows a recipe for images of one shape, and then any preprocessing of the user's own."""

    rows: Tensor | None
    columns: Tensor | None
    mean: Tensor
    std: Tensor

    def __init__(self, recipe: Recipe, shape: Shape, dtype: torch.dtype, own: Preprocess | None) -> None:
        super().__init__()
        self.recipe, self.dtype, self.own = recipe, dtype, own
        channels, height, width = shape
        self.channels = recipe.channels or channels
        if channels not in (1, self.channels) and (channels, self.channels) != (3, 1):
            raise UserError(f"the images have {channels} channels, but the model takes {self.channels}.")
        framing = Framing(
            resize=recipe.resize or (height, width), crop=(0, 0), round_margin=recipe.round_margin
        )
        resize = framing.resized(height, width)
        for name, before, after, crop in zip(
            ("rows", "columns"), (height, width), resize, recipe.crop or resize, strict=True
        ):
            self.register_buffer(
                name, _resampling(before, after, framing.margin(after - crop), crop, recipe.mode)
            )
        self.register_buffer("mean", torch.tensor(recipe.mean)[:, None, None])
        self.register_buffer("std", torch.tensor(recipe.std)[:, None, None])

    def forward(self, images: Tensor) -> Tensor:
        values = unit_range(images)
        if values.shape[1] == 3 and self.channels == 1:
            values = (values * values.new_tensor(LUMA)[:, None, None]).sum(1, keepdim=True)
        values = self._resized(values).expand(-1, self.channels, -1, -1)
        values = ((values.flip(1) if self.recipe.reverse_channels else values) - self.mean) / self.std
        return (values if self.own is None else self.own(values)).to(self.dtype).contiguous()

    def _resized(self, values: Tensor) -> Tensor:
        framing, is_traced = self.recipe.framing, torch.compiler.is_compiling() or values.requires_grad
        if framing and not is_traced and (self.rows is not None or self.columns is not None):
            framed = np.stack(
                [np.atleast_3d(np.asarray(framing.applied(picture))) for picture in pictures_of(values)]
            )
            return unit_range(torch.from_numpy(framed).permute(0, 3, 1, 2)).to(values.device)
        # Pillow clips to the range of a byte between its two passes.
        if self.columns is not None:
            values = (values @ self.columns.T).clamp(0, 1) if framing else values @ self.columns.T
        if self.rows is not None:
            values = self.rows @ values
        return values.clamp(0, 1) if self.recipe.mode == "bicubic" else values


def _resampling(before: int, after: int, start: int, crop: int, mode: str) -> Tensor | None:
    """Resize and crop along one axis as a matrix: Pillow's filter, in a form that exports anywhere."""
    if before == after == crop:
        return None
    matrix = resampled(torch.eye(before)[None, None], (after, before), mode)[0, 0]
    return F.pad(matrix, (0, 0, -start, start + crop - after))


def find_prepare(
    model: nn.Module, images: Tensor, own: Preprocess | None = None, recipe: Recipe | None = None
) -> Prepare:
    """By the given `recipe`, or else the first with which the model runs on these images."""
    _, channels, height, width = images.shape
    first_error = None
    for tried in [recipe] if recipe else _recipes(model, own):
        last_step = Processor.of(model) if tried.by_processor else own
        if tried.by_processor and not last_step:
            raise UserError("cannot load the model's image processor. Check the network, and its folder.")
        prepare = Prepare(tried, (channels, height, width), model_dtype(model), last_step)
        try:
            call(model, prepare(images))
        except Exception as error:  # The model's own code, which may raise anything.
            first_error = first_error or error
        else:
            return prepare
    raise UserError(
        f"the model fails on images of shape {(channels, height, width)} with {type(first_error).__name__}: "
        f"{first_error}\nGive the size that it needs (--image-size), or have your function return "
        "(model, preprocess)."
    ) from first_error


def model_dtype(model: nn.Module) -> torch.dtype:
    return next((p.dtype for p in model.parameters() if p.is_floating_point()), torch.float32)


def _recipes(model: nn.Module, own: Preprocess | None) -> Iterator[Recipe]:
    if own is None and (declared := declared_recipe(model)):
        yield declared
        return
    first = next((module for module in model.modules() if isinstance(module, nn.Conv2d)), None)
    channels = first.in_channels if first is not None and first.in_channels in (1, 3) else None
    yield Recipe()
    yield Recipe(channels=channels or 3)
    if own is None:
        yield from (Recipe(channels=channels, resize=(side, side)) for side in USUAL_SIDES)
