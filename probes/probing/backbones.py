"""Any model that can be probed, made into the stem of a Layerwise network."""

import math
import re
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from layerwise.base.copying import copy_of
from layerwise.base.errors import UserError
from layerwise.base.text import warn_of
from layerwise.compute.resources import ONE_CPU_PROCESS, Resources
from layerwise.data import Dataset, load_data
from layerwise.data.levels import unit_range
from layerwise.network.backbone import ON_GRID, Backbone, BackboneSpec
from layerwise.network.network import FUSED, Network
from probes.cuts.axes import ChannelAxis
from probes.cuts.borrowing import borrowed
from probes.cuts.finding import INPUT, Cut
from probes.cuts.hooks import Site, tap
from probes.cuts.pooling import MAX_FEATURES, Pool, PoolSpec, plan_pool
from probes.cuts.recording import IMAGES, record
from probes.cuts.subject import Subject
from probes.models.hugging_face import REVISION
from probes.models.loading import LoadedModel, load_model
from probes.models.prepare import model_dtype
from probes.probing.images import PHOTO_SIDE, check_images, reading_for

# A readout may fuse the last cuts, up to this many of them and of their features.
MOST_CUTS, MOST_FEATURES = 6, 10_240


def backbone(
    model: Any,
    data: Any,
    cut: str | None = None,
    *,
    seed: int = 0,
    channel_axis: ChannelAxis | None = None,
    resources: Resources = ONE_CPU_PROCESS,
) -> tuple[Backbone, Dataset]:
    """`model` up to `cut`, or else up to its last, and `data` as read for it. `layerwise.fit` takes both.

    `model` is a name that `load_model` takes, a torch module, or (module, preprocess). It is left as it was.
    """
    if isinstance(model, str):
        model = load_model(model)
    elif not isinstance(model, LoadedModel):
        module, preprocess = model if isinstance(model, tuple) else (model, None)
        if not isinstance(module, nn.Module):
            raise UserError(f"a {type(module).__name__} cannot be a backbone. Give a name or a torch module.")
        model = LoadedModel(type(module).__name__, module, preprocess)
    if not isinstance(data, Dataset):
        reading = reading_for([(model.model, model.preprocess)])
        data = load_data(data, seed=seed, memory=resources.memory, photo_side=PHOTO_SIDE, **vars(reading))
        warn_of(data.notes)
    stem, notes = recorded_backbone(model, data, cut, channel_axis, resources)
    warn_of(notes)
    return stem, data


def recorded_backbone(
    loaded: LoadedModel,
    data: Dataset,
    cut: str | None,
    channel_axis: ChannelAxis | None,
    resources: Resources,
) -> tuple[Backbone, list[str]]:
    """The stem, and what checking the model found."""
    if cut == INPUT:
        raise UserError("the input has no network in it. Name one of the model's cuts, or leave out --cut.")
    if model_dtype(loaded.model) != torch.float32:
        loaded = replace(loaded, model=copy_of(loaded.model).float())
    model, images = loaded.model, data.train.images
    subject = Subject.of(model, images, loaded.preprocess, framing=data.framing, resources=resources)
    notes = [*subject.notes, *check_images(subject, data)]
    if not subject.is_steady and cut is None:
        raise UserError(next(note for note in notes if "not to be trusted" in note).removeprefix("Warning: "))
    last = (subject.cut(cut) if cut else _last_cut(subject)).with_channels(channel_axis)
    groups = _groups(subject, last)

    def rows(images: Tensor) -> Tensor:
        inputs = subject.prepare(images)
        if subject.needs_two:
            inputs = torch.cat([inputs, inputs[:1]])
        parts: dict[str, Tensor] = {}

        def take(site: Site, tensor: Tensor) -> Tensor:
            parts.update({name: pool(tensor) for name, (at, pool) in groups.items() if at == site})
            return tensor

        taken = tap(model, inputs, {at: lambda tensor, at=at: take(at, tensor) for at, _ in groups.values()})  # type: ignore[misc]
        whole = torch.cat(
            [*(parts[name] for name in groups), last.layout.maps(taken[last.site]).flatten(1)], 1
        )
        return whole.narrow(0, 0, len(images))

    with borrowed(model), resources.full_precision():
        program = record(rows, unit_range(images[torch.arange(IMAGES) % len(images)]).contiguous())
    spec = BackboneSpec(
        model=loaded.name,
        revision=getattr(model, REVISION, None),
        # Those names are taken by the network's own cuts.
        cut=f"backbone.{last.name}" if re.fullmatch(rf"block\d+|{FUSED}", last.name) else last.name,
        groups={name: pool.spec.features for name, (_, pool) in groups.items()},
        maps=(last.layout.channels, *last.layout.size),
        flops=last.flops,
        parameters=last.parameters,
        batch_size=2 ** int(math.log2(min(32, subject.batch_size))),
        framing=data.framing,
    )
    stem = Backbone(data.shape, spec, program)
    stem.seen = model.seen if isinstance(model, Network) else None
    return stem, notes


def _last_cut(subject: Subject) -> Cut:
    """The end of the last block, with any normalising that follows it, as in a ViT."""
    block = subject.pick()[-1]
    alike = (cut for cut in subject.cuts if (cut.flops, cut.shape) == (block.flops, block.shape))
    return max([block, *alike], key=lambda cut: cut.parameters)


def _groups(subject: Subject, last: Cut) -> dict[str, tuple[Site, Pool]]:
    """Each cut's mean and class token, deep to shallow. Then the deepest map on a grid."""
    before = subject.cuts[1 : [cut.site for cut in subject.cuts].index(last.site)]
    cuts = [
        last,
        *(cut for cut in before[::-1] if cut.is_default and not cut.choices and cut.flops < last.flops),
    ]
    on_grid = {}
    if spatial := next((cut for cut in cuts[:MOST_CUTS] if cut.layout.size != (1, 1)), None):
        spec = plan_pool(spatial.layout, "grid")
        if spec.grid and spec.grid != (1, 1):
            on_grid[spatial.name + ON_GRID + "{}×{} grid".format(*spec.grid)] = spatial.site, Pool(spec)
    groups, room = {}, MOST_FEATURES - sum(pool.spec.features for _, pool in on_grid.values())
    for cut in cuts[:MOST_CUTS]:
        spec = PoolSpec(
            layout=cut.layout, grid=(1, 1), class_token=cut.layout.extra_tokens > 0, keep=MAX_FEATURES
        )
        if (room := room - spec.features) >= 0:
            groups[cut.name] = cut.site, Pool(spec)
    return groups | on_grid
