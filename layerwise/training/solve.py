"""All of a frozen network's readouts, for a fit and for an update alike."""

from dataclasses import replace

import torch

from layerwise.compute.precision import Format
from layerwise.data.dataset import Dataset
from layerwise.data.ledger import ledger_of
from layerwise.network.backbone import Backbone
from layerwise.network.network import Network
from layerwise.training.backbone_readouts import add_backbone_readouts
from layerwise.training.checkpoints import Checkpoints
from layerwise.training.cut_readouts import add_linear_readouts
from layerwise.training.features import Features
from layerwise.training.rbf_readouts import add_rbf_readouts


def solve_readouts(features: Features, has_nodes: bool, number_format: Format, stored: Checkpoints) -> None:
    """On a backbone, the plan and the validation images settle the kind of readout, whatever `has_nodes`."""

    def add(features: Features, stored: Checkpoints) -> None:
        if has_nodes:
            add_rbf_readouts(features, number_format, stored)
        else:
            add_linear_readouts(features)

    network = features.network
    if isinstance(network.stem, Backbone):
        add_backbone_readouts(features, network.stem.spec, number_format)
    else:
        add(features, stored)
        if network.plan.refit:
            add(features.with_validation(), replace(stored, key=f"{stored.key}r"))
    if features.kept is not None:
        features.kept.flush()


def note_images(network: Network, data: Dataset, seen_before: torch.Tensor | None = None) -> None:
    """Have the network remember `data`, beside the images that it has `seen_before`."""
    network.seen = data.seen if seen_before is None else torch.cat([seen_before, data.seen]).unique()
    network.ledger = ledger_of(data)
