"""What to train: the settings of a fit, and the architecture that they give for an image size."""

import math
from typing import Annotated, Literal, Self

from pydantic import (
    Field,
    JsonValue,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from layerwise.block import BlockSpec, Shape
from layerwise.errors import UserError
from layerwise.selection import ClassWeight
from layerwise.settings import Settings

Sizes = Annotated[tuple[PositiveInt, ...], Field(min_length=1)]
Penalties = Annotated[tuple[PositiveFloat, ...], Field(min_length=1)]
Preset = Literal["fast", "balanced", "best"]

PRESET_WIDTHS: dict[Preset, tuple[int, ...]] = {
    "fast": (48, 96, 192),
    "balanced": (96, 192, 384),
    "best": (160, 384, 640),
}
# A larger image is strided down to about this side by the first block.
WORKING_SIDE = 32


class Descent(Settings):
    """Gradient training, for `local`, `backprop` and LeNet-5: AdamW on a one-cycle schedule."""

    epochs: PositiveInt = 6
    batch_size: Annotated[int, Field(ge=2)] = 64
    learning_rate: PositiveFloat = 0.03
    weight_decay: NonNegativeFloat = 0.02
    shift: NonNegativeInt = 0
    flip: bool = False


class Plan(Settings):
    """`docs/settings.md` explains each field. Those left as None are chosen to suit the images."""

    rule: str = "obv"
    code: str = "obv"
    m: PositiveInt = 1
    permute_classes: bool = False
    residual: bool = True
    shuffle_targets: bool = False

    preset: Preset = "fast"
    widths: Sizes | None = None
    kernels: Sizes | None = None
    strides: Sizes | None = None
    pools: Sizes | None = None
    grids: Sizes | None = None
    floor: PositiveFloat = 0.1

    block_images: Annotated[int, Field(ge=2)] | None = None
    patches: PositiveInt = 40
    directions: PositiveInt = 400
    whitening: PositiveFloat = 1.0

    penalties: Penalties = (0.0003, 0.003, 0.03, 0.3, 3.0)
    class_weight: ClassWeight = "none"

    loss: Literal["map", "mse"] = "map"
    head: bool = True
    descent: Descent = Descent()

    options: dict[str, JsonValue] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _lists_agree(self) -> Self:
        depth = len(self.widths or PRESET_WIDTHS[self.preset])
        for name in ("kernels", "strides", "pools", "grids"):
            if (sizes := getattr(self, name)) and len(sizes) != depth:
                raise ValueError(f"{name} has {len(sizes)} entries for {depth} blocks. Give one a block.")
        if any(kernel % 2 == 0 for kernel in self.kernels or ()):
            raise ValueError(f"kernels must be odd, to have a centre, but are {list(self.kernels or ())}.")
        return self

    def blocks(self, shape: Shape) -> list[BlockSpec]:
        """The architecture for images of this shape. A preset drops the blocks that do not fit."""
        image, specs = shape, []
        widths = self.widths or PRESET_WIDTHS[self.preset]
        for depth, width in enumerate(widths):
            spec = self._block(depth, width, shape)
            if depth and max(shape[1:]) < spec.stride * spec.pool:
                if self.widths is None:
                    break
                raise UserError(
                    f"{len(widths)} blocks are too many for {image[1]}×{image[2]} images, which are down to "
                    f"{shape[1]}×{shape[2]} after block {depth}. Give at most {depth} widths (--widths), "
                    "or set `pools` to 1 for some blocks."
                )
            specs.append(spec)
            shape = spec.output_shape(shape)
        return specs

    def _block(self, depth: int, width: int, shape: Shape) -> BlockSpec:
        def given(sizes: tuple[int, ...] | None, default: int) -> int:
            return sizes[depth] if sizes else default

        side = math.sqrt(shape[1] * shape[2])
        stride = given(self.strides, 1 if depth else max(1, round(side / WORKING_SIDE)))
        kernel = given(self.kernels, 3 if depth else 2 * stride + 3)
        spec = BlockSpec(
            channels=shape[0], width=width, kernel=kernel, stride=stride, pool=given(self.pools, 2)
        )
        grid = given(self.grids, max(2, 4 - depth))
        _, height, across = spec.output_shape(shape)
        return spec.but(grid=(min(grid, height), min(grid, across)), floor=self.floor)
