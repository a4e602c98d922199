"""`fit`: from images and a plan to a network."""

import os
from pathlib import Path
from typing import Any

import torch

from layerwise.base.progress import Progress, silent
from layerwise.base.seeds import digest
from layerwise.base.text import warn_of
from layerwise.compute.resources import ONE_CPU_PROCESS, Resources
from layerwise.compute.stream import Cache, Stream
from layerwise.compute.team import ALONE
from layerwise.data import Dataset, load_data
from layerwise.data.scale import scale_of
from layerwise.network.network import Network
from layerwise.network.plan import Plan
from layerwise.network.quick_pass import QuickPass
from layerwise.network.stem import Preprocess
from layerwise.training.activations import Activations
from layerwise.training.checkpoints import Checkpoints
from layerwise.training.checks import block_images, check_plan, fit_format, lowered_batch
from layerwise.training.cut_readouts import add_linear_readouts
from layerwise.training.features import Features
from layerwise.training.loop import grow
from layerwise.training.rbf_readouts import add_rbf_readouts
from layerwise.training.targets import ClassTargets
from layerwise.training.teacher import Teacher

# Raised whenever the same settings would give other numbers, so that stored work is not reused.
METHOD_VERSION = 1


def fit(
    data: Any,
    rule: str | None = None,
    seed: int = 0,
    *,
    plan: Plan | None = None,
    checkpoints: str | os.PathLike[str] | None = None,
    resources: Resources = ONE_CPU_PROCESS,
    progress: Progress = silent,
    **settings: Any,
) -> Network:
    """Train a network on `data`, which is anything that `load_data` takes. Its test split plays no part.

    `rule` and `settings` change fields of `plan`, as in `fit(data, widths=(32, 64))`. `seed` decides the
    validation split and every random draw. With a `checkpoints` folder, work is stored as it finishes
    and the same call picks up from there. `resources` gives the device, the memory budget and the workers,
    and `progress` is called with what is being done, the steps finished and the steps in all.
    """
    names_readout = "readout" in settings or (plan is not None and "readout" in plan.model_fields_set)
    plan = (plan or Plan()).but(**settings, **({"rule": rule} if rule else {}))
    if not isinstance(data, Dataset):
        data = load_data(data, seed=seed, memory=resources.memory)
        warn_of(data.notes)

    def stored_for(plan: Plan, data: Dataset) -> Checkpoints:
        key = "" if checkpoints is None else digest(METHOD_VERSION, plan.key(), seed, data.fingerprint)
        return Checkpoints(None if checkpoints is None else Path(checkpoints), key, resources.team)

    # The first release split by position and had only linear readouts. A fit that it began ends that way.
    has_work = resources.team.broadcast(checkpoints is not None and any(Path(checkpoints).glob("block1-*")))
    if has_work and (not names_readout or plan.readout == "linear"):
        linear = plan.model_copy(update={"readout": "linear"})
        earlier = data.by_position() if data.by_position else data
        if stored_for(linear, earlier).are_of_first_release():
            plan, data = linear, earlier
    plan = plan.for_classes(len(data.classes))
    cache, n, stored = (
        Cache(check_plan(plan, data, resources)),
        block_images(plan, data),
        stored_for(plan, data),
    )
    number_format = resources.team.broadcast(fit_format(plan, data, resources))

    stem = Preprocess.centred_on(data.train.images)
    network = Network(data.shape, data.classes, plan, data.test.fingerprint, stem).convolve_on(
        resources.device
    )
    network.seen, network.scale, network.framing = (
        data.seen,
        scale_of(data.train.images, data.scale),
        data.framing,
    )
    targets = ClassTargets(data.train.labels[:n], len(data.classes), plan.class_weight)
    teacher = Teacher(plan, data.shape, targets, seed, stored, progress)
    team = resources.team if teacher.rule.shares_work else ALONE
    batch = None if number_format == "float32" else lowered_batch(plan, data)
    images = Stream(data.train.images, (stem,), n, resources.device, team, batch=batch)
    with resources.full_precision(), torch.no_grad():
        grown = grow(network, teacher, Activations(images, cache, teacher.depth, number_format), targets)
        network.fitted_in = [block.format for block in grown.quick]
        quick = QuickPass(stem, grown.quick, mirror=False)
        features = Features(network, data, quick, list(grown.features), resources, progress, batch)
        del grown  # Its cached maps make way for the readouts.
        features.choose_views()
        if plan.readout == "rbf":
            add_rbf_readouts(features, seed, number_format, stored)
        else:
            add_linear_readouts(features)
    return network.cpu()
