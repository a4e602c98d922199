"""The images that a model is probed on: how photos are read for it, and whether it can take them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from torch import nn

from layerwise.base.errors import UserError
from layerwise.data import Dataset
from layerwise.data.framing import Framing
from layerwise.data.identity import among
from layerwise.network.network import Network
from probes.cuts.subject import Subject
from probes.models.declared import declared_recipe
from probes.models.prepare import Preprocess

# Pretrained models usually resize to this, so photographs keep as much detail.
PHOTO_SIDE = 256


@dataclass(frozen=True)
class Reading:
    """As `load_data` takes them."""

    image_size: tuple[int, int] | None = None
    framing: Framing | None = None


def reading_for(models: Sequence[tuple[nn.Module, Preprocess | None]]) -> Reading:
    """Photos go straight to the size and crop that the models need, if they agree on those."""
    readings = set()
    for model, own in models:
        if isinstance(model, Network):
            readings.add(Reading(model.image_shape[1:], model.framing))
        else:
            recipe = None if own else declared_recipe(model)
            readings.add(Reading(framing=recipe.framing if recipe else None))
    return readings.pop() if len(readings) == 1 else Reading()


def check_images(subject: Subject, data: Dataset) -> Iterator[str]:
    """Refuses images on a scale that the model cannot take, and warns of what would flatter it."""
    model, recipe = subject.model, subject.prepare.recipe
    if subject.framing and subject.framing != data.framing:
        raise UserError(
            "this Subject was made for photos that were cropped as they were read. Give the model itself."
        )
    if isinstance(model, Network):
        if model.scale and data.scale:
            yield from model.scale.check_takes(data.scale, data.name)
        if model.seen is not None and (learned := int(among(data.test.keys, model.seen).sum())):
            yield (
                f"Warning: the network learned or chose from {learned:,} of the test images, which flatters"
                " accuracy."
            )
    elif (
        data.scale
        and not data.scale.white
        and (recipe.by_pillow or recipe.by_processor or recipe.std != (1,))
    ):
        raise UserError(
            f"the values of {data.name} run {data.scale}, and this model normalises its images itself. Give"
            " them as bytes or as floats from 0 to 1, or give a `preprocess` that leaves them alone."
        )
