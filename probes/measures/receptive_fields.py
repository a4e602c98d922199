"""What a cut's units see: their receptive field, and the image patches that excite them most."""

import torch
from torch import Tensor
from torch.nn import functional as F

from layerwise.base.seeds import generator
from layerwise.data.levels import unit_range
from probes.cuts.borrowing import borrowed
from probes.cuts.finding import Cut
from probes.cuts.hooks import tap
from probes.cuts.subject import Subject

# Max pooling passes a gradient along one path at a time, so it takes many inputs to light the whole field.
NOISE_IMAGES = 32


def receptive_field(subject: Subject, cut: Cut) -> tuple[int, int]:
    """Height and width of the pixels that can change the cut's central position, up to the image's size."""
    source = generator("receptive field")
    noise = torch.rand(NOISE_IMAGES, *subject.cuts[0].shape, generator=source)
    reach = torch.zeros(noise.shape[2:], dtype=torch.bool)
    height, width = cut.layout.size
    with borrowed(subject.model), torch.enable_grad():
        for batch in subject.batches(noise):
            batch = batch.clone().requires_grad_()
            maps = tap(subject.model, subject.prepare(batch), {cut.site: cut.layout.maps})[cut.site]
            centre = maps[:, :, height // 2, width // 2]
            (gradient,) = torch.autograd.grad(centre, batch, torch.randn(centre.shape, generator=source))
            reach |= gradient.abs().sum((0, 1)) > 0
    return _extent(reach.any(1)), _extent(reach.any(0))


def _extent(reached: Tensor) -> int:
    places = reached.nonzero()
    return int(places.max() - places.min()) + 1 if len(places) else 0


def top_patches(subject: Subject, cut: Cut, images: Tensor, filters: int = 8, count: int = 6) -> Tensor:
    """(filters, count, channels, height, width): the fields that excite evenly spaced channels most.

    Each image gives at most one patch to a filter.
    """
    channels = torch.linspace(0, cut.layout.channels - 1, min(filters, cut.layout.channels)).long()

    def peak(tensor: Tensor) -> tuple[Tensor, Tensor]:
        return cut.layout.maps(tensor)[:, channels].flatten(2).max(2)

    with borrowed(subject.model):
        peaks = [
            tap(subject.model, subject.prepare(b), {cut.site: peak})[cut.site]
            for b in subject.batches(images)
        ]
    values, places = (torch.cat(parts) for parts in zip(*peaks, strict=True))
    best = values.T.topk(min(count, len(images))).indices
    places = places.T.gather(1, best)
    tall, wide = (max(1, side) for side in receptive_field(subject, cut))
    height, width = cut.layout.size
    tops = ((places // width + 0.5) * images.shape[2] / height).long()
    lefts = ((places % width + 0.5) * images.shape[3] / width).long()
    padded = F.pad(unit_range(images[best.flatten()]), (wide // 2, wide, tall // 2, tall), value=0.5)
    windows = padded.unfold(2, tall, 1).unfold(3, wide, 1)
    return windows[torch.arange(len(padded)), :, tops.flatten(), lefts.flatten()].unflatten(0, best.shape)
