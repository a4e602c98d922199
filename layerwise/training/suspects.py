"""Training images whose label may be wrong: a readout fitted without them gives them another class."""

from dataclasses import dataclass
from itertools import chain

import torch
from torch import Tensor

from layerwise.base.progress import Progress, silent
from layerwise.base.seeds import generator
from layerwise.compute.resources import ONE_CPU_PROCESS, Resources
from layerwise.compute.rounding import unrounded
from layerwise.compute.stream import regrouped
from layerwise.data.dataset import Split
from layerwise.network.network import Network
from layerwise.solving.directions import Directions
from layerwise.solving.moments import CHUNK, Moments, Rows
from layerwise.solving.readout import Readout
from layerwise.solving.ridge import leave_one_out, left_out_outputs
from layerwise.solving.selection import fitted_temperature, one_hot
from layerwise.training.recall import Recall

DIRECTIONS = 1024
PENALTIES = (0.001, 0.01, 0.1, 0.3, 1.0, 3.0, 10.0, 30.0, 100.0)


@dataclass(frozen=True)
class Suspects:
    """`rows` of a split, most suspect first. Each has a `likelier` class, and two probabilities."""

    rows: Tensor
    likelier: Tensor
    of_likelier: Tensor
    of_label: Tensor


@torch.no_grad()
@unrounded()
def suspect_labels(
    network: Network, split: Split, resources: Resources = ONE_CPU_PROCESS, progress: Progress = silent
) -> Suspects:
    """By leave-one-out predictions of a ridge readout on the `split`, from the network's features."""
    order = split.order("suspects")
    labels, recall = split.labels[order], Recall.of(network.on_cpu(), resources, progress, as_fitted=True)
    features = _reduced(recall, split[order]).double()
    rows = Rows(features, one_hot(labels, int(labels.max()) + 1).double(), torch.ones(len(labels)).double())
    penalty = PENALTIES[int(leave_one_out(rows, PENALTIES, None).argmin())]
    scores = left_out_outputs(Moments().update(rows.features, rows.targets), rows, penalty, None)
    probabilities = (scores / fitted_temperature(scores, labels)).softmax(1)
    (best, likelier), own = probabilities.max(1), probabilities.gather(1, labels[:, None])[:, 0]
    # Without it, the only image of a class cannot be given to that class.
    doubted = ((likelier != labels) & (labels.bincount()[labels] > 1)).nonzero()[:, 0]
    doubted = doubted[(best / own.clamp_min(1e-300))[doubted].argsort(descending=True, stable=True)]
    return Suspects(order[doubted], likelier[doubted], best[doubted], own[doubted])


def _reduced(recall: Recall, split: Split) -> Tensor:
    """Along their leading directions, which are found without the labels."""
    network = recall.network
    width = sum(size.features for size in network.sizes().values())
    columns = torch.arange(width)
    if isinstance(readout := network.readout, Readout):
        columns = columns[-len(readout.weight) :][readout.weight.any(1)]
    batches = regrouped(recall.features(split, network.plan.chosen.training_views))
    groups = (batch.cpu()[:, columns] for _, batch in batches)
    sample: list[Tensor] = []
    for group in groups:
        sample.append(group)
        if sum(map(len, sample)) >= CHUNK:
            break
    directions = Directions.leading(torch.cat(sample), DIRECTIONS, generator("suspects"))
    return torch.cat([directions(group) for group in chain(sample, groups)])
