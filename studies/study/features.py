"""The very features that a network's readouts see, for a study's own further readouts."""

import torch
from torch import Tensor

from layerwise.compute.disk import Images
from layerwise.compute.stream import batch_size
from layerwise.data import Dataset
from layerwise.network.network import Network


@torch.no_grad()
def features_by_split(network: Network, data: Dataset) -> dict[str, dict[str, Tensor]]:
    """By split and then by cut, as `probes.fuse_subsets` takes them."""

    def at_cuts(images: Images) -> dict[str, Tensor]:
        batches = zip(*(network.features(batch) for batch in images.split(batch_size(images))), strict=True)
        return dict(zip(network.cut_names, map(torch.cat, batches), strict=True))

    return {split: at_cuts(getattr(data, split).images) for split in ("train", "validation", "test")}
