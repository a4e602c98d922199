"""`load`: a network from its folder."""

import os
from pathlib import Path

import torch
from torch import Tensor

from layerwise.base.errors import UserError
from layerwise.base.files import damaged
from layerwise.network.backbone import Backbone
from layerwise.network.conv_block import Block
from layerwise.network.kept_features import IN_MODEL_FOLDER
from layerwise.network.network import STORED_AS_THEY_ARE, Network
from layerwise.network.program import Program
from layerwise.network.storage import LEDGER, MANIFEST, PROGRAM, SEEN, Manifest, read_model
from layerwise.solving.rbf_readout import RbfReadout
from layerwise.solving.readout import Readout


def load(folder: str | os.PathLike[str]) -> Network:
    """Open a folder written by `Network.save` or `layerwise fit`. Nothing in it is run or unpickled.

    If it has blocks of your own kind, import the file that defines them first.
    """
    manifest, tensors = read_model(Path(folder))
    try:
        network = _blank(manifest, tensors)
        network.seen, network.ledger = tensors.pop(SEEN, None), tensors.pop(LEDGER, None)
        network.load_state_dict(tensors, assign=True)
    except UserError:
        raise
    except RuntimeError, ValueError, TypeError, KeyError:
        changed = ", or the plugin that defines its blocks has changed" * bool(manifest.recipes)
        raise damaged(Path(folder, MANIFEST), f"it does not describe {manifest.weights}{changed}") from None
    for block in network.blocks:
        if isinstance(block, Block):
            block.weight.data = block.weight.data.contiguous(memory_format=torch.channels_last)
    network.feature_folders = (Path(folder, IN_MODEL_FOLDER).absolute(),)
    return network.eval()


def _blank(manifest: Manifest, tensors: dict[str, Tensor]) -> Network:
    # Built without memory, so that sizes in a damaged manifest allocate nothing.
    no_memory = torch.device("meta")
    stem = None
    if manifest.backbone:
        weights = _within(tensors, "preprocess.program")
        text = tensors.pop(PROGRAM).numpy().tobytes()
        program = Program.parsed(text, [weights[str(number)] for number in range(len(weights))])
        stem = Backbone(manifest.image_shape, manifest.backbone, program)
    with no_memory:
        network = Network(manifest.image_shape, manifest.classes, manifest.plan, manifest.held_out, stem)
    for name in STORED_AS_THEY_ARE:
        setattr(network, name, getattr(manifest, name))
    network.fitted_in = manifest.fitted_in
    for depth, (spec, filled) in enumerate(zip(manifest.blocks, manifest.filled, strict=True), 1):
        if recipe := manifest.recipes.get(name := f"block{depth}"):
            network.append(recipe.make(_within(tensors, name)))
        else:
            with no_memory:
                network.append(Block(spec))
        network.blocks[-1].filled = filled
    k, features = len(manifest.classes), 0
    for name, size in zip(network.readout_keys, network.sizes().values(), strict=True):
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
