"""`load`: a network from its folder."""

import os
from pathlib import Path

import torch
from torch import Tensor

from layerwise.base.errors import UserError
from layerwise.base.files import damaged
from layerwise.network.conv_block import Block
from layerwise.network.network import Network
from layerwise.network.storage import MANIFEST, SEEN, Manifest, read_model
from layerwise.solving.rbf_readout import RbfReadout
from layerwise.solving.readout import Readout


def load(folder: str | os.PathLike[str]) -> Network:
    """Open a folder written by `Network.save` or `layerwise fit`. Nothing in it is run or unpickled.

    If it has blocks of your own kind, import the file that defines them first.
    """
    manifest, tensors = read_model(Path(folder))
    try:
        network = _blank(manifest, tensors)
        network.seen, network.scale, network.framing = (
            tensors.pop(SEEN, None),
            manifest.scale,
            manifest.framing,
        )
        network.load_state_dict(tensors, assign=True)
    except UserError:
        raise
    except (RuntimeError, ValueError, TypeError):
        changed = ", or the plugin that defines its blocks has changed" * bool(manifest.recipes)
        raise damaged(Path(folder, MANIFEST), f"it does not describe {manifest.weights}{changed}") from None
    for block in network.blocks:
        if isinstance(block, Block):
            block.weight.data = block.weight.data.contiguous(memory_format=torch.channels_last)
    return network.eval()


def _blank(manifest: Manifest, tensors: dict[str, Tensor]) -> Network:
    # Built without memory, so that sizes in a damaged manifest allocate nothing.
    no_memory = torch.device("meta")
    with no_memory:
        network = Network(manifest.image_shape, manifest.classes, manifest.plan, manifest.held_out)
    network.views, network.mirror = manifest.views, manifest.mirror
    network.fitted_in = manifest.fitted_in
    for depth, (spec, filled) in enumerate(zip(manifest.blocks, manifest.filled, strict=True), 1):
        if recipe := manifest.recipes.get(name := f"block{depth}"):
            network.append(recipe.make(_within(tensors, name)))
        else:
            with no_memory:
                network.append(Block(spec))
        network.blocks[-1].filled = filled
    k, features = len(manifest.classes), 0
    for name, size in network.sizes().items():
        with no_memory:
            network.readouts[name] = Readout.blank(size.features, k)
            if (nodes := tensors.get(f"fusions.{name}.nodes")) is not None:
                network.fusions[name] = RbfReadout.blank_with(features + size.features, k, *nodes.shape)
            elif features and manifest.fused:
                network.fusions[name] = Readout.blank(features + size.features, k)
        features += size.features
    return network


def _within(tensors: dict[str, Tensor], module: str) -> dict[str, Tensor]:
    return {key.removeprefix(f"{module}."): t for key, t in tensors.items() if key.startswith(f"{module}.")}
