"""Whether a model's features depend on the image alone."""

from collections.abc import Iterator, Sequence
from functools import partial

import torch
from torch import Tensor, nn

from layerwise.base.seeds import seeded
from probes.cuts.finding import Cut
from probes.cuts.hooks import tap

SAMPLED_VALUES = 4096
# Relative differences below these are rounding, in full and in half precision.
ROUNDING, HALF_ROUNDING = 0.01, 0.1


def unsteadiness(model: nn.Module, inputs: Tensor, cuts: Sequence[Cut]) -> Iterator[str]:
    """A warning if the first of these three images gets other features next time, or in another batch."""
    takers = {cut.site: partial(_of_first_image, cut) for cut in cuts}
    with seeded("steadiness"):  # One stream for all passes, which leaves the user's own alone.
        first, again, regrouped = (
            tap(model, batch.clone(), takers, complete=False)
            for batch in (inputs[:2], inputs[:2], torch.stack([inputs[0], inputs[2].flip(-1) / 2]))
        )
    tolerance = HALF_ROUNDING if inputs.element_size() < 4 else ROUNDING
    for other, fault, remedy in (
        (again, "change from pass to pass", "Turn off what is random in it, such as masking or dropout."),
        (regrouped, "depend on the other images in their batch", "Give its BatchNorm running statistics."),
    ):
        for cut in (cut for cut in cuts if cut.site in first and cut.site in other):
            a, b = first[cut.site], other[cut.site]
            if a.shape != b.shape or (a - b).norm() > tolerance * a.norm():
                yield (
                    f"Warning: from cut {cut.name!r} on, the model's features {fault}, so accuracies there"
                    f" are not to be trusted. {remedy}"
                )
                return


def drops_batch_axis(model: nn.Module, inputs: Tensor, cuts: Sequence[Cut]) -> bool:
    """Whether it needs two images at a time, as a model that calls `squeeze()` does."""
    try:
        with seeded("one image"):
            ranks = tap(model, inputs[:1].clone(), dict.fromkeys((cut.site for cut in cuts), Tensor.dim))
    except Exception:  # The model's own code.
        return True
    return any(ranks[cut.site] != len(cut.shape) + 1 for cut in cuts)


def _of_first_image(cut: Cut, tensor: Tensor) -> Tensor:
    values = tensor.select(cut.layout.batch_axis, 0).flatten()
    return values[:: len(values) // SAMPLED_VALUES | 1].float().cpu().clone()
