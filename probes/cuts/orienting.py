"""Checking each cut's axes against the model itself, where its shape leaves them open.

One quarter of the input is changed at a time. Along the true axes, the response lies in that same quarter.
"""

import math
from collections.abc import Mapping, Sequence
from functools import partial
from itertools import product

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from layerwise.base.seeds import generator
from probes.cuts.axes import ChannelAxis, Layout, possible_layouts
from probes.cuts.hooks import Site, tap
from probes.cuts.trace import Call, trace

Choices = dict[ChannelAxis, Layout]

# The share of a position's response that comes from its own quarter. By chance it is a quarter.
LOCAL, CLEARLY_MORE = 0.3, 0.04
# What a layer itself takes for channels.
LAYERS: dict[ChannelAxis, tuple[type[nn.Module], ...]] = {
    "first": (nn.Conv1d, nn.Conv2d, nn.ConvTranspose2d, nn.BatchNorm1d, nn.BatchNorm2d),
    "last": (nn.Linear, nn.LayerNorm, nn.RNNBase, nn.Embedding),
}


def orient(
    model: nn.Module, inputs: Tensor, calls: Sequence[Call], batch_axes: Mapping[Site, int]
) -> dict[Site, Choices]:
    """Each call's one true layout, or else those that it could have, with the usual one first."""
    aspect, resized = inputs.shape[-2] / inputs.shape[-1], _resized_shapes(model, inputs[:2])
    found = {
        call.site: possible_layouts(call.shape or (), batch_axes[call.site], aspect, resized.get(call.site))
        for call in calls
    }
    open_sites = {
        site: choices
        for site, choices in found.items()
        if len(choices) > 1 or any(layout.extra_tokens for layout in choices.values())
    }
    responses = _responses(model, inputs, open_sites)
    settled: dict[tuple[int, ...] | None, ChannelAxis] = {}
    extras_from: dict[tuple[tuple[int, int], int], int] = {}
    for call in calls:
        choices, locality = found[call.site], {}
        for axis, layout in choices.items() if call.site in responses else ():
            patches = math.prod(layout.size)
            places = (0, patches, patches // 2) if layout.extra_tokens else (0,)
            scores = [_locality(layout, at, responses[call.site][axis]) for at in places]
            locality[axis] = max(scores)
            # The earliest cut with these tokens is the sharpest.
            if max(scores) > LOCAL:
                extras_from.setdefault((layout.size, layout.extra_tokens), places[scores.index(max(scores))])
        layer = model.get_submodule(call.site[0])
        if chosen := _true_axis(choices, locality, aspect, layer) or settled.get(call.shape):
            settled[call.shape], choices = chosen, {chosen: choices[chosen]} if chosen in choices else choices
        found[call.site] = {
            axis: layout.model_copy(
                update={"extra_from": extras_from.get((layout.size, layout.extra_tokens), 0)}
            )
            for axis, layout in choices.items()
        }
    return found


def _true_axis(
    choices: Choices, locality: dict[ChannelAxis, float], aspect: float, layer: nn.Module
) -> ChannelAxis | None:
    (usual, layout), *others = choices.items()
    if not others:
        return usual
    if locality and max(locality.values()) > max(LOCAL, min(locality.values()) + CLEARLY_MORE):
        return max(locality, key=locality.__getitem__)
    misfits = [abs(math.log(each.size[0] / each.size[1] / aspect)) for each in choices.values()]
    is_map = abs(layout.channel_axis - others[0][1].channel_axis) > 1 + (layout.batch_axis == 1)
    if 1 in (layout.channels, others[0][1].channels) and not is_map:
        return max(choices, key=lambda axis: choices[axis].channels)
    if is_map and (misfits[1] - misfits[0] > 0.15 or layout.size == (1, 1)):
        return usual
    return next((axis for axis, kinds in LAYERS.items() if isinstance(layer, kinds)), None)


def _resized_shapes(model: nn.Module, inputs: Tensor) -> dict[Site, tuple[int, ...] | None]:
    try:
        other = F.interpolate(inputs.float(), scale_factor=0.5 if min(inputs.shape[2:]) >= 128 else 2)
        return {call.site: call.shape for call in trace(model, other.to(inputs.dtype))}
    except Exception:  # Many models take one size only, and say so in their own way.
        return {}


def _responses(
    model: nn.Module, inputs: Tensor, sites: Mapping[Site, Choices]
) -> dict[Site, dict[ChannelAxis, Tensor]]:
    """For each way of reading a site, (4, positions): the squared change that each quarter brings about."""
    if not sites or inputs.ndim != 4:
        return {}
    low, high = (float(end) for end in inputs.aminmax())
    plain, other = low + (high - low) * torch.rand(2, *inputs.shape[1:], generator=generator("quarters"))
    height, width = inputs.shape[2:]
    halves = []
    for rows in (slice(height // 2), slice(height // 2, None)):
        batch = plain.repeat(3, 1, 1, 1)
        for image, columns in zip(batch[1:], (slice(width // 2), slice(width // 2, None)), strict=True):
            image[:, rows, columns] = other[:, rows, columns]
        takers = {site: partial(_changes, choices) for site, choices in sites.items()}
        halves.append(tap(model, batch.to(inputs.dtype), takers, complete=False))
    top, bottom = halves
    return {
        site: {axis: torch.cat([top[site][axis], bottom[site][axis]]) for axis in sites[site]}
        for site in top.keys() & bottom.keys()
    }


def _changes(choices: Choices, tensor: Tensor) -> dict[ChannelAxis, Tensor]:
    views = {axis: layout.positions(tensor) for axis, layout in choices.items()}
    return {
        axis: torch.stack([(changed - view[0]).square_().sum(0) for changed in view[1:]]).cpu()
        for axis, view in views.items()
    }


def _locality(layout: Layout, extra_from: int, changes: Tensor) -> float:
    height, width = layout.size
    if min(height, width) < 2 or changes.shape[1] != height * width + layout.extra_tokens:
        return 0
    patches = torch.cat([changes[:, :extra_from], changes[:, extra_from + layout.extra_tokens :]], 1)
    shares = (patches / patches.sum(0)).nan_to_num(0.25).view(4, height, width)
    rows, columns = ((slice(side // 2), slice((side + 1) // 2, None)) for side in (height, width))
    return (
        sum(float(share[cells].mean()) for share, cells in zip(shares, product(rows, columns), strict=True))
        / 4
    )
