"""A network's linear readouts: solved on training images, and chosen on validation images."""

from collections.abc import Sequence
from itertools import accumulate, repeat
from typing import cast

import torch
from torch import Tensor

from layerwise.base.progress import Progress
from layerwise.compute.resources import Resources
from layerwise.compute.stream import Stream
from layerwise.data.dataset import Dataset
from layerwise.network.network import Network
from layerwise.network.quick_block import quick_block
from layerwise.network.quick_pass import QuickPass
from layerwise.solving.fitter import Part, RidgeFitter, Validation
from layerwise.solving.moments import Moments
from layerwise.solving.readout import Readout
from layerwise.training.features import Features
from layerwise.training.targets import ClassTargets


def add_linear_readouts(features: Features) -> None:
    """Every cut's readout and every fused one, from one pass over all the training images."""
    fitter = gathered(features)
    held_out = features.collected(features.data.validation, features.network.views)
    install(features.network, fitter.choose(*validations(features, held_out, features.sizes)))


def gathered(features: Features) -> RidgeFitter:
    data, plan, n = features.data, features.network.plan, len(features.data.train)
    fitter = RidgeFitter(plan.penalties, Moments(expected=n), features.resources.team, groups=features.groups)
    targets = ClassTargets(data.train.labels, len(data.classes), plan.class_weight)
    targets.gather(fitter, features.of_training(0, n))
    features.known.clear()
    return fitter


def cut_spans(depth: int) -> list[slice]:
    """The cuts that each readout reads: every cut alone, then from the first to each later one."""
    return [slice(cut, cut + 1) for cut in range(depth)] + [slice(0, end) for end in range(2, depth + 1)]


def validations(features: Features, held_out: Tensor, sizes: Sequence[int]) -> list[Validation]:
    """One for each of the `cut_spans`, where `held_out` has cuts of these `sizes` side by side."""
    edges, labels = [0, *accumulate(sizes)], features.data.validation.labels
    columns = (slice(edges[span.start], edges[span.stop]) for span in cut_spans(len(sizes)))
    network = features.network
    chosen = installed(network) if features.is_refit else repeat(None)
    return [
        Validation(held_out, labels, network.plan.class_weight, Part(each), earlier)
        for each, earlier in zip(columns, chosen, strict=False)
    ]


def install(network: Network, readouts: Sequence[Readout]) -> None:
    """Give the network these readouts, one for each of the `cut_spans`."""
    keys = network.readout_keys
    network.readouts.update(dict(zip(keys, readouts, strict=False)))
    network.fusions.update(dict(zip(keys[1:], readouts[len(keys) :], strict=True)))


def installed(network: Network) -> list[Readout]:
    """Its readouts, one for each of the `cut_spans`."""
    fused = (network.fusions[key] for key in network.readout_keys[1:])
    return cast(list[Readout], [*network.cut_readouts, *fused])


@torch.no_grad()
def add_readouts(
    network: Network, data: Dataset, known: list[Stream], resources: Resources, progress: Progress
) -> None:
    """Linear readouts for blocks that were grown by hand. `known` is as in `Features`."""
    quick = QuickPass(network.stem, list(map(quick_block, network.blocks)), False)
    (features := Features(network, data, quick, known, resources, progress)).choose_views()
    add_linear_readouts(features)
