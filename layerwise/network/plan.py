"""What to train: the settings of a fit, and the architecture that they give for an image size."""

import math
from collections.abc import Mapping
from dataclasses import fields, replace
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import (
    Field,
    JsonValue,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from layerwise.base.errors import UserError
from layerwise.base.settings import Settings
from layerwise.compute.precision import Precision
from layerwise.data.dataset import Shape
from layerwise.network.block import BaseBlock, BlockSize, BlockSpec
from layerwise.network.conv_block import Block
from layerwise.network.presets import (
    LINEAR_PRESETS,
    MANY_CLASSES,
    ON_BACKBONE,
    PRESETS,
    WIDENING_FOR_MANY,
    Preset,
    PresetName,
    ReadoutKind,
)
from layerwise.network.views import MAX_VIEWS
from layerwise.solving.selection import ClassWeight

Sizes = Annotated[tuple[PositiveInt, ...], Field(min_length=1)]
Penalties = Annotated[tuple[PositiveFloat, ...], Field(min_length=1)]
Views = Annotated[int, Field(ge=1, le=MAX_VIEWS)]


# A larger image is strided down to about this side by the first block.
WORKING_SIDE = 32
# Each split of the classes costs `obv` an eigendecomposition, so with many classes a block draws this many.
MAX_SPLITS = 64
CANDIDATES_PER_FILTER = 6


class Descent(Settings):
    """Gradient training, for `local`, `backprop` and LeNet-5: AdamW on a one-cycle schedule."""

    ALWAYS_IN_KEY = frozenset({"epochs", "batch_size", "learning_rate", "weight_decay", "shift", "flip"})

    epochs: Annotated[PositiveInt | PositiveFloat, Field(union_mode="left_to_right")] = 3
    batch_size: Annotated[int, Field(ge=2)] = 64
    learning_rate: PositiveFloat = 0.03
    weight_decay: NonNegativeFloat = 0.02
    shift: NonNegativeInt = 0
    flip: bool = False


class Plan(Settings):
    """`docs/settings.md` explains each field. Those left as None come from the preset or the images."""

    ALWAYS_IN_KEY = frozenset({
        "rule", "code", "m", "permute_classes", "residual", "shuffle_targets", "preset", "widths", "kernels",
        "strides", "pools", "grids", "floor", "block_images", "patches", "directions", "whitening",
        "penalties", "class_weight", "views", "training_views", "mirror", "loss", "head", "descent",
        "options",
    })  # fmt: skip
    BEFORE_IT_EXISTED: ClassVar[dict[str, Any]] = {"readout": "linear"}

    rule: str = "obv"
    code: str = "obv"
    m: PositiveInt = 1
    code_length: PositiveInt | None = None
    superclasses: tuple[NonNegativeInt, ...] | None = None
    superclass_blocks: PositiveInt = 1
    permute_classes: bool = False
    residual: bool = True
    shuffle_targets: bool = False
    single_classes: bool | None = None
    max_splits: Annotated[int, Field(ge=1, le=512)] = MAX_SPLITS
    shortlist: PositiveInt = CANDIDATES_PER_FILTER

    preset: PresetName = "fast"
    widening: Annotated[float, Field(gt=0, le=16)] | None = None
    widths: Sizes | None = None
    kernels: Sizes | None = None
    strides: Sizes | None = None
    pools: Sizes | None = None
    grids: Sizes | None = None
    floor: PositiveFloat = 0.3

    block_images: Annotated[int, Field(ge=2)] | None = None
    patches: PositiveInt = 16
    directions: PositiveInt | None = None
    whitening: PositiveFloat = 1.0
    channel_share: Annotated[float, Field(gt=0, le=1)] | None = None

    readout: ReadoutKind | Literal["auto"] = "rbf"
    refit: bool = False
    nodes: Annotated[int, Field(ge=2)] | None = None
    gamma: Annotated[float, Field(ge=0.1, le=8)] = 2.0
    cut_directions: PositiveInt | None = None
    node_directions: PositiveInt | None = None
    solver_tolerance: Annotated[float, Field(ge=1e-4, lt=1)] | None = None
    precision: Precision | None = None

    penalties: Penalties = (0.001, 0.01, 0.1, 1.0)
    class_weight: ClassWeight = "none"
    views: Views | None = None
    training_views: Views | None = None
    mirror: bool | None = None

    loss: Literal["map", "mse"] = "map"
    head: bool = True
    middle_loss: NonNegativeFloat = 0.0
    descent: Descent = Descent()

    options: dict[str, JsonValue] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _lists_agree(self) -> Self:
        depth = len(self.chosen.widths)
        for name in ("kernels", "strides", "pools", "grids"):
            if (sizes := getattr(self, name)) and len(sizes) != depth:
                raise ValueError(f"{name} has {len(sizes)} entries for {depth} blocks. Give one a block.")
        if any(kernel % 2 == 0 for kernel in self.kernels or ()):
            raise ValueError(f"kernels must be odd, to have a centre, but are {list(self.kernels or ())}.")
        if self.nodes and self.readout == "linear":
            raise ValueError("a linear readout has no nodes. Leave out --nodes, or use --readout rbf.")
        return self

    @classmethod
    def stored(cls, values: Mapping[str, Any]) -> Self:
        """The plan that a file's `values` stand for, whichever release wrote them."""
        return cls.model_validate({**cls.BEFORE_IT_EXISTED, **values})

    def for_classes(self, k: int) -> Self:
        """This plan with its preset suited to k classes."""
        widens = self.readout == "rbf" and self.widening is None and k >= MANY_CLASSES
        return self.but(widening=WIDENING_FOR_MANY) if widens else self

    def on_backbone(self) -> Self:
        """This plan with what it leaves open suited to a pretrained stem. Only `widths` grows any blocks."""
        if not self.widths and (self.rule, self.code) != ("obv", "obv"):
            raise UserError(
                "a backbone gets no blocks for --rule or --code to learn, unless you give --widths."
            )
        if not self.widths and max(self.views or 1, self.training_views or 1) > 1:
            raise UserError("a backbone sees one view of each image. Leave out `views` and `training_views`.")
        if self.precision not in (None, "auto", "float32"):
            raise UserError("a backbone runs in float32. Leave out --precision.")
        suited = dict(ON_BACKBONE)
        if depth := len(self.widths or ()):
            suited |= dict.fromkeys(("kernels", "strides", "pools"), (1,) * depth) | {"grids": (2,) * depth}
        return self.but(**{name: value for name, value in suited.items() if getattr(self, name) is None})

    @property
    def chosen_precision(self) -> Precision:
        """Left alone, a linear fit keeps to float32, so that its numbers are those of any machine."""
        return self.precision or ("auto" if self.readout == "rbf" else "float32")

    @property
    def chosen(self) -> Preset:
        """The preset with this plan's own values in place. Other widths also get the plainest layout."""
        preset = (LINEAR_PRESETS if self.readout == "linear" else PRESETS)[self.preset].widened(
            self.widening or 1
        )
        if self.widths:
            grids = tuple(max(2, 4 - depth) for depth in range(len(self.widths)))
            preset = replace(preset, pools=(2,) * len(self.widths), grids=grids)
        own = {field.name: getattr(self, field.name) for field in fields(preset)}
        return replace(preset, **{name: value for name, value in own.items() if value is not None})

    def blocks(self, shape: Shape, kind: type[BaseBlock] = Block) -> list[BlockSpec]:
        """The architecture for images of this shape: (channels, height, width)."""
        return [spec for spec, _ in self.layout(shape, kind)]

    def layout(self, shape: Shape, kind: type[BaseBlock] = Block) -> list[tuple[BlockSpec, BlockSize]]:
        """Each block's spec, and its size if it is of this kind. A preset drops blocks that do not fit."""
        image, layout = shape, []
        widths = self.chosen.widths
        for depth in range(len(widths)):
            spec = self.block(depth, shape)
            if depth and max(shape[1:]) < spec.stride * spec.pool:
                if self.widths is None:
                    break
                raise UserError(
                    f"{len(widths)} blocks are too many for {image[1]}×{image[2]} images, which are down to "
                    f"{shape[1]}×{shape[2]} after block {depth}. Give at most {depth} widths (--widths), "
                    "or set `pools` to 1 for some blocks."
                )
            layout.append((spec, size := kind.planned_size(spec, shape)))
            shape = size.output_shape
        return layout

    def block(self, depth: int, shape: Shape) -> BlockSpec:
        """The spec of the block at `depth`, counting from zero, for an input of this shape."""
        width = self.chosen.widths[depth]

        def given(sizes: tuple[int, ...] | None, default: int) -> int:
            return sizes[depth] if sizes else default

        side = math.sqrt(shape[1] * shape[2])
        stride = given(self.strides, 1 if depth else max(1, round(side / WORKING_SIDE)))
        kernel = given(self.kernels, 3 if depth else 2 * stride + 3)
        spec = BlockSpec(
            channels=shape[0], width=width, kernel=kernel, stride=stride, pool=self.chosen.pools[depth]
        )
        grid = self.chosen.grids[depth]
        _, height, across = spec.output_shape(shape)
        return spec.but(grid=(min(grid, height), min(grid, across)), floor=self.floor)


# The defaults of a fit on a backbone. Its features are many and alike, so they take stronger penalties.
# Its blocks learn from few images, so each gives more patches.
BACKBONE_PLAN = Plan(readout="auto", penalties=(0.01, 0.1, 1.0, 10.0, 100.0), patches=128)
