"""A Hugging Face model's own processor. It is run on test pictures, to find the recipe that it follows.

A recipe can be stored and exported. A processor that follows none is called on every image instead.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from typing import Any, get_args

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from layerwise.base.errors import UserError
from layerwise.data.framing import Filter, Framing
from probes.models.hugging_face import REVISION, SOURCE, quiet_transformers
from probes.models.recipe import Recipe

# One tall and shrunk, one wide and enlarged. Odd margins show how a crop rounds.
TEST_SIZES = ((397, 311), (46, 71), (53, 38))
# In steps of 1/255. A processor that does not resize with Pillow rounds a little differently.
SAME_WITHIN = 2.5


@dataclass(frozen=True)
class Processor:
    """Takes floats (n, channels, height, width) from 0 to 1, and gives what the model expects."""

    inner: Any
    channels: int

    @classmethod
    def of(cls, model: nn.Module) -> Processor | None:
        config: Any = model.config
        if not (source := getattr(model, SOURCE, config.name_or_path)):
            return None
        with quiet_transformers() as transformers:
            try:
                inner = transformers.AutoImageProcessor.from_pretrained(
                    source,
                    revision=getattr(model, REVISION, None),
                    use_fast=False,
                    trust_remote_code=False,
                )
            except OSError, ValueError, ImportError:
                return None
        return cls(inner, getattr(config, "num_channels", 3))

    def __call__(self, images: Tensor) -> Tensor:
        if torch.compiler.is_compiling():
            raise UserError(
                "this model's processor has a step that cannot be exported. Name a function that returns"
                " (model, preprocess), with that step written in torch, and probe that."
            )
        return torch.stack([self.prepared(picture) for picture in pictures_of(images)])

    def prepared(self, picture: Image.Image) -> Tensor:
        given = np.asarray(picture)[:, :, None] if picture.mode == "L" else picture
        return self.inner([given], return_tensors="pt", **_layout(given))["pixel_values"][0].float()

    def recipe(self) -> Recipe | None:
        """The one that gives the processor's own output on the test pictures, if there is one."""
        source, mode = np.random.default_rng(0), "L" if self.channels == 1 else "RGB"
        noise = (source.integers(256, size=(*size, 3), dtype=np.uint8) for size in TEST_SIZES)
        pictures = [Image.fromarray(values).convert(mode) for values in noise]
        black, white, red = (
            self.prepared(Image.new(mode, (64, 64), colour)).flatten(1).median(1).values.double()
            for colour in ("black", "white", "red")
        )
        std, outputs = 1 / (white - black), list(map(self.prepared, pictures))
        mean, reverses = -black * std, self.channels == 3 and float((red - black)[0] * std[0]) < 0.5
        if outputs[0].ndim != 3 or len({output.shape for output in outputs}) > 1:
            return None
        levels = [255 * (output.permute(1, 2, 0) * std + mean) for output in outputs]
        wanted = [(each.flip(2) if reverses else each).squeeze(2).numpy() for each in levels]
        _, height, width = outputs[0].shape
        for framing in _framings((height, width)):
            tried = (np.asarray(framing.applied(picture)) for picture in pictures[::-1])
            if all(np.abs(a - b).max() <= SAME_WITHIN for a, b in zip(tried, wanted[::-1], strict=True)):
                colours = {
                    name: values.round(decimals=6).tolist() for name, values in (("mean", mean), ("std", std))
                }
                settings = {"channels": self.channels, "reverse_channels": reverses, "by_pillow": True}
                return Recipe().but(**framing.model_dump(), **colours, **settings)
        return None


def pictures_of(images: Tensor) -> Iterator[Image.Image]:
    """From floats (n, 1 or 3, height, width) from 0 to 1."""
    levels = (255 * images.detach().cpu()).round().clamp(0, 255).byte()
    return map(Image.fromarray, levels.permute(0, 2, 3, 1).squeeze(3).contiguous().numpy())


def _layout(given: object) -> dict[str, str]:
    return {"input_data_format": "channels_last"} if isinstance(given, np.ndarray) else {}


def _framings(crop: tuple[int, int]) -> Iterator[Framing]:
    sides = range(min(crop), max(crop) * 3 // 2 + 33)
    sizes = [crop, *(size for side in sides for size in (side, (side, side)))]
    for size, mode, round_margin in product(sizes, get_args(Filter), (False, True)):
        yield Framing(resize=size, crop=crop, mode=mode, round_margin=round_margin)
