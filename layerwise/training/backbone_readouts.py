"""Readouts on a backbone. Validation images choose how many of its cuts to fuse, and the kind of readout."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn import functional as F

from layerwise.compute.precision import Format
from layerwise.network.backbone import ON_GRID, BackboneSpec, Candidate
from layerwise.solving.fitter import Part, Validation
from layerwise.solving.rbf_readout import RbfReadout
from layerwise.solving.readout import Readout
from layerwise.solving.selection import sample_weights
from layerwise.training.checkpoints import Checkpoints
from layerwise.training.cut_readouts import add_linear_readouts, gathered, install, installed
from layerwise.training.features import Features
from layerwise.training.rbf_readouts import add_rbf_readouts

# Few candidates, since few validation images choose among them.
GROUP_COUNTS = (1, 2, 4)


def add_backbone_readouts(features: Features, spec: BackboneSpec, number_format: Format) -> None:
    network, team = features.network, features.resources.team
    judge = _Judge(features, features.collected(features.data.validation, network.views))
    names, counts = list(spec.groups), _counts(spec)
    stem_readouts = gathered(features).choose(*(judge.validation(spec.leading(count)) for count in counts))
    candidates = [judge.of(names[:count], each) for count, each in zip(counts, stem_readouts, strict=True)]
    best = team.broadcast(min(range(len(counts)), key=lambda index: candidates[index].validation_loss))
    chosen, narrow = candidates[best], replace(features, stem_width=spec.leading(counts[best]))

    if network.blocks:
        add_linear_readouts(narrow)
        candidates.append(chosen := judge.of(chosen.cuts, network.readout, narrow.columns))
    else:
        install(network, [stem_readouts[best]])

    def add_nodes(features: Features) -> None:
        """In place of the last readout alone: the others stay solved on all their features."""
        linear = installed(network)
        add_rbf_readouts(features, number_format, Checkpoints(None, "", team))
        nodes = network.readout
        install(network, linear)
        network.fusions[network.readout_keys[-1]] = nodes

    if network.plan.readout != "linear":
        linear = installed(network)
        add_nodes(narrow)
        candidates.append(nodes := judge.of(chosen.cuts, network.readout, narrow.columns))
        if team.broadcast(network.plan.readout == "rbf" or nodes.validation_loss < chosen.validation_loss):
            chosen = nodes
        else:
            del network.fusions[network.readout_keys[-1]]
            install(network, linear)
    chosen.chosen, network.candidates = True, candidates

    if network.plan.refit:
        both, output = narrow.with_validation(), network.readout
        add_linear_readouts(both)
        if chosen.readout == "rbf":
            network.fusions[network.readout_keys[-1]] = output
            add_nodes(both)
    _widen(narrow, features.sizes)


def _counts(spec: BackboneSpec) -> list[int]:
    """The last group may be a grid, so all but it is a candidate too."""
    total = len(spec.groups)
    but_grid = total - (ON_GRID in list(spec.groups)[-1])
    return sorted({*(count for count in GROUP_COUNTS if count < total), but_grid, total})


@dataclass(frozen=True)
class _Judge:
    """By the log loss of calibrated probabilities, which few images measure more steadily than accuracy."""

    features: Features
    held_out: Tensor

    def validation(self, width: int) -> Validation:
        labels, plan = self.features.data.validation.labels, self.features.network.plan
        return Validation(self.held_out, labels, plan.class_weight, Part(slice(0, width)))

    def of(self, cuts: list[str], readout: Readout, columns: Tensor | None = None) -> Candidate:
        """`columns` are given for a readout of the whole network."""
        network, labels = self.features.network, self.features.data.validation.labels
        scores = readout(self.held_out[:, slice(len(readout.centre)) if columns is None else columns])
        losses = F.cross_entropy(scores / readout.temperature, labels, reduction="none")
        return Candidate(
            cuts=cuts,
            readout="rbf" if isinstance(readout, RbfReadout) else "linear",
            with_blocks=columns is not None and bool(network.blocks),
            validation_accuracy=float(readout.validation_accuracy),
            validation_loss=float((losses * sample_weights(labels, network.plan.class_weight)).mean()),
        )


def _widen(narrow: Features, sizes: list[int]) -> None:
    """Give the stem's other features weight zero. It goes on giving them, for an update to choose afresh."""
    network, width = narrow.network, narrow.sizes[0]

    def padded(values: Tensor, axis: int) -> Tensor:
        used, rest = values.movedim(axis, 0).tensor_split([width])
        return torch.cat([used, used.new_zeros(sizes[0] - width, *used.shape[1:]), rest]).movedim(0, axis)

    for readout in (network.cut_readouts[0], *network.fusions.values()):
        assert isinstance(readout, Readout)
        readout.centre, readout.weight = padded(readout.centre, 0), padded(readout.weight, 0)
        if isinstance(readout, RbfReadout):
            readout.projection = padded(readout.projection, 1).contiguous()
