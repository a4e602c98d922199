"""`update`: a network's readouts, solved again for images that have changed."""

import os
from dataclasses import replace
from typing import Any

import torch
from torch import nn

from layerwise.base.copying import copy_of
from layerwise.base.errors import UserError
from layerwise.base.progress import Progress, silent
from layerwise.base.text import warn_of
from layerwise.compute.precision import Precision, number_format
from layerwise.compute.resources import ONE_CPU_PROCESS, Resources
from layerwise.data import Dataset
from layerwise.data.ledger import changes_between, with_earlier_sides
from layerwise.data.limits import room_for_images
from layerwise.data.scale import unstored_divisor
from layerwise.data.sources import is_named, read_source
from layerwise.data.splits import TEST, assemble, repeats
from layerwise.network.backbone import Backbone
from layerwise.network.network import Network
from layerwise.network.stem import Preprocess
from layerwise.solving.rbf_readout import RbfReadout
from layerwise.training.checkpoints import Checkpoints
from layerwise.training.checks import check_readouts
from layerwise.training.features import Features
from layerwise.training.recall import Recall, keeps_features, start_keeping
from layerwise.training.solve import note_images, solve_readouts

NO_LEDGER = (
    "Warning: this model does not list its images, so all of these count as added, and none as removed."
)


def update(
    network: Network,
    data: Any,
    *,
    refit: bool | None = None,
    keep_features: bool | None = None,
    checkpoints: str | os.PathLike[str] | None = None,
    resources: Resources = ONE_CPU_PROCESS,
    progress: Progress = silent,
) -> Network:
    """A copy of `network` whose readouts are solved afresh on `data`. Its stem and blocks stay as they are.

    `data` is anything that `load_data` takes, and holds all the images that the network should now know,
    not only the new ones. Images whose features the network has kept do not pass through it again.
    The copy's `changes` counts what was added, removed and relabelled. `refit` is as the network was fitted
    unless it is given. The other arguments are those of `fit`.
    """
    if not isinstance(data, Dataset):
        data = data_for(network, data, resources=resources, progress=progress)
        warn_of(data.notes)
    else:
        warn_of(_check_takes(network, data))
    return updated_on(network.on_cpu(), data, refit, keep_features, checkpoints, resources, progress)


def updated_on(
    network: Network,
    data: Dataset,
    refit: bool | None,
    keep_features: bool | None,
    checkpoints: str | os.PathLike[str] | None,
    resources: Resources,
    progress: Progress,
) -> Network:
    """As `update`, for `data` that has been checked."""
    has_nodes, is_backbone = isinstance(network.readout, RbfReadout), isinstance(network.stem, Backbone)
    updated = copy_of(network, {id(part): nn.ModuleDict() for part in (network.readouts, network.fusions)})
    updated.classes, updated.plan = (
        data.classes,
        network.plan if refit is None else network.plan.but(refit=refit),
    )
    plan, sizes = updated.plan, [size.features for size in network.sizes().values()]
    solved_as = plan if is_backbone else plan.model_copy(update={"readout": "rbf" if has_nodes else "linear"})
    check_readouts(
        solved_as, data, sizes, 2 * sum(t.nbytes for t in network.state_dict().values()), resources
    )

    keeps = keeps_features(network, data, keep_features)
    needs_kept = keeps or is_backbone or plan.refit or len(network.kept_features()) > 0
    kept = start_keeping(updated, checkpoints if keeps else None, resources) if needs_kept else None
    recall = Recall(updated, kept, resources, progress, as_fitted=True)
    validation_views = {updated.views, *[plan.chosen.training_views] * plan.refit}
    wanted = [
        (data.train, plan.chosen.training_views),
        *((data.validation, views) for views in validation_views),
    ]
    passed = recall.pass_missing(wanted)
    # Not int8 outright, even if the fit was: this may be another machine.
    asked: Precision = "auto" if plan.chosen_precision in ("auto", "int8") else "float32"
    products = number_format(asked, resources.device, len(data.train) ** 2 * plan.chosen.node_directions)
    features = Features(updated, data, recall.quick, [], resources, progress, kept=kept)
    with resources.full_precision(), torch.no_grad():
        solve_readouts(
            features, has_nodes, resources.team.broadcast(products), Checkpoints(None, "", resources.team)
        )
    if not network.is_fused and not is_backbone:
        updated.fusions.clear()

    updated.changes = replace(changes_between(network.ledger, network.classes, data), passed=passed)
    updated.feature_folders *= keeps
    updated.seen_is_whole = network.seen_is_whole and (network.seen is not None or not network.blocks)
    if updated.seen_is_whole:
        updated.held_out = data.test.fingerprint
    note_images(updated, data, network.seen)
    return updated


def data_for(
    network: Network,
    source: Any,
    skip_unreadable: bool = False,
    resources: Resources = ONE_CPU_PROCESS,
    progress: Progress = silent,
) -> Dataset:
    """The `source`, read as the network's own images were. No image that it knows changes its side."""
    room = room_for_images(resources.memory)
    options = network.image_options(skip_unreadable)
    name, found = read_source(source, replace(options, room=room, memory=resources.memory, progress=progress))
    data = assemble(name, found, by_content=not is_named(source))
    if TEST not in found.splits:
        # The first release split by position. While the images are the same, that split can be found again.
        if network.ledger is None and (first := assemble(name, found)).test.fingerprint == network.held_out:
            data = replace(first, by_content=data.by_content)
        else:
            data = with_earlier_sides(data, network.ledger, network.seen, room)
    data = data.resplit(network.seed)
    return replace(data, notes=(*data.notes, *repeats(data), *_check_takes(network, data)))


def _check_takes(network: Network, data: Dataset) -> list[str]:
    """Refuses images that were not prepared as its own were. Returns any doubts."""
    if data.shape != tuple(network.image_shape) or (data.framing and data.framing != network.framing):
        raise UserError(
            f"these images, of shape {data.shape}, were not sized and cropped as the network's own, of shape"
            f" {tuple(network.image_shape)}. Give `update` their folder or arrays, and it will size them."
        )
    doubts = network.scale.check_takes(data.scale, data.name) if network.scale and data.scale else []
    is_unstated = network.scale is None and isinstance(network.stem, Preprocess)
    if (
        is_unstated
        and unstored_divisor(data.train.images, float(network.stem.get_buffer("mean").mean())) != 1
    ):
        raise UserError(
            "this model was fitted on values of another scale, which it does not store. Fit it again."
        )
    return doubts + [NO_LEDGER] * (network.ledger is None)
