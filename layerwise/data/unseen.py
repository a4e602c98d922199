"""The images of a source that a trained model may fairly be scored on."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor

from layerwise.base.errors import UserError
from layerwise.data.arrays import class_name
from layerwise.data.dataset import Split
from layerwise.data.identity import among
from layerwise.data.images import ImageOptions
from layerwise.data.scale import Scale
from layerwise.data.sources import read_source
from layerwise.data.splits import TEST, TRAIN, VALIDATION, RawSplits, assemble

UNCHECKED = (
    "Warning: this model stores no fingerprints of its images, so it cannot be checked whether it learned"
    " these, or on what scale. If it did, the accuracy is too high. Fit it again to have that checked."
)
PARTLY_CHECKED = (
    "Warning: this model's blocks are from a release that stored no fingerprints of its images. If they"
    " learned from any of these, the accuracy is a little too high. Fit it again to have that checked."
)
OTHER_ROUTE = (
    "Warning: either these images or the model's own were read from files, and the others were not. An image"
    " that other code has decoded or resized may not be known again, so check that it learned none of these."
)


@dataclass(frozen=True)
class Unseen:
    """`left_out` counts the images that the model learned or chose from. `source` is all that was read."""

    split: Split
    left_out: int
    notes: list[str]
    source: RawSplits = field(repr=False)


def unseen_images(
    source: Any,
    options: ImageOptions,
    classes: Sequence[str],
    seen: Tensor | None = None,
    scale: Scale | None = None,
    held_out: str = "",
) -> Unseen:
    """The test split, or else the validation split, or else every image; less those whose keys are `seen`.

    Without `seen`, all that can be found again is the whole test split whose fingerprint is `held_out`.
    """
    name, found = read_source(source, options)
    notes = [*found.notes, *(scale.check_takes(found.scale, name) if scale else ())]
    role = next(role for role in (TEST, VALIDATION, TRAIN) if role in found.splits)
    split = found.split(role, names := tuple(map(class_name, classes)), name)
    if role != TEST and seen is None:
        for by_content in (False, True):
            with suppress(UserError):  # Too few classes or images to have been trained on.
                if (data := assemble(name, found, by_content)).test.fingerprint == held_out:
                    said = f"The model was fitted on {name}, so only its held-out images are scored."
                    return Unseen(data.test, len(data.pool), [*notes, said], found)
    if role == VALIDATION and TRAIN in found.splits and seen is not None and among(split.keys, seen).any():
        # The model was fitted here, and its test images were set aside from the training ones.
        split = Split.joined([found.split(TRAIN, names, name), split], options.room)
    if role != TEST:
        notes.append(f"{name} has no test split, so {len(split):,} other images are taken.")
    if seen is None:
        return Unseen(split, 0, notes, found)
    is_seen = among(split.keys, seen)
    if is_seen.all():
        raise UserError(
            f"the model learned or chose from all {len(split):,} of these images, so none is left to score it"
            " on. Give other images, or pass --include-seen for the accuracy on these."
        )
    if left_out := int(is_seen.sum()):
        notes.append(
            "Warning: the test split is not all new. " * (role == TEST)
            + f"The model learned or chose from {left_out:,} of them, so only its held-out images are scored."
        )
        return Unseen(split[(~is_seen).nonzero()[:, 0]], left_out, notes, found)
    # Files that are read as they are have the keys of their arrays.
    is_altered = not found.scale.from_files or bool((split.keys[:, 0] != split.keys[:, 1]).any())
    if scale and len(seen) and scale.from_files != found.scale.from_files and is_altered:
        notes.append(OTHER_ROUTE)
    return Unseen(split, 0, notes, found)
