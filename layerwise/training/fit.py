"""`fit`: from images and a plan to a network."""

import os
from collections import deque
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

from layerwise.base.errors import UserError
from layerwise.base.files import checksum
from layerwise.base.progress import Progress, silent
from layerwise.base.seeds import digest
from layerwise.compute.resources import ONE_CPU_PROCESS, Resources
from layerwise.compute.stream import Cache, Stream
from layerwise.compute.team import ALONE
from layerwise.data import Dataset
from layerwise.data.loading import as_dataset
from layerwise.data.scale import scale_of
from layerwise.network.backbone import Backbone
from layerwise.network.network import Network
from layerwise.network.plan import BACKBONE_PLAN, Plan
from layerwise.network.quick_pass import QuickPass
from layerwise.network.stem import Preprocess, Stem
from layerwise.rules.shared.rule import suited
from layerwise.training.activations import Activations
from layerwise.training.checkpoints import Checkpoints
from layerwise.training.checks import block_images, check_plan, fit_format, lowered_batch
from layerwise.training.features import Features
from layerwise.training.loop import grow
from layerwise.training.on_backbone import check_on_backbone, grow_on_stem, stem_and_data
from layerwise.training.recall import Recall, keeps_features, start_keeping
from layerwise.training.solve import note_images, solve_readouts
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
    backbone: Any = None,
    cut: str | None = None,
    keep_features: bool | None = None,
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

    A `backbone` is a pretrained model to build on, up to its `cut`: a name such as "hf:microsoft/resnet-50",
    a torch module, or (module, preprocess). `keep_features` says whether the images' features are kept on
    disk for `update`. By default they are on a backbone, and otherwise up to 512 MiB.
    """
    names_readout = "readout" in settings or (plan is not None and "readout" in plan.model_fields_set)
    plan = plan or (Plan() if backbone is None else BACKBONE_PLAN)
    plan = plan.but(**settings, **({"rule": rule} if rule else {}))
    run = _Run(seed, keep_features, None if checkpoints is None else Path(checkpoints), resources, progress)
    if backbone is not None:
        return run.on_backbone(plan.on_backbone(), *stem_and_data(backbone, cut, data, seed, resources))
    if cut is not None:
        raise UserError("--cut says where a backbone ends. Give --backbone too, or leave it out.")
    data = as_dataset(data, seed=seed, memory=resources.memory)

    # The first release split by position and had only linear readouts. A fit that it began ends that way.
    has_work = resources.team.broadcast(checkpoints is not None and any(Path(checkpoints).glob("block1-*")))
    if has_work and (not names_readout or plan.readout == "linear"):
        linear = plan.model_copy(update={"readout": "linear"})
        earlier = data.by_position() if data.by_position else data
        if run.stored(linear, earlier).are_of_first_release():
            plan, data = linear, earlier
    return run.on_pixels(plan.for_classes(len(data.classes)), data)


@dataclass(frozen=True)
class _Run:
    seed: int
    keep_features: bool | None
    folder: Path | None
    resources: Resources
    progress: Progress

    def stored(self, plan: Plan, data: Dataset, *stem: object) -> Checkpoints:
        key = (
            ""
            if self.folder is None
            else digest(METHOD_VERSION, plan.key(), self.seed, data.fingerprint, *stem)
        )
        return Checkpoints(self.folder, key, self.resources.team)

    def on_pixels(self, plan: Plan, data: Dataset) -> Network:
        resources, progress = self.resources, self.progress
        plan = suited(plan, data.shape, len(data.classes))
        cache, n = Cache(check_plan(plan, data, resources)), block_images(plan, data)
        stored = self.stored(plan, data)
        number_format = resources.team.broadcast(fit_format(plan, data, resources))
        network = self._empty(plan, stem := Preprocess.centred_on(data.train.images), data)
        targets = ClassTargets(data.train.labels[:n], len(data.classes), plan.class_weight)
        teacher = Teacher(plan, data.shape, targets, self.seed, stored, progress)
        team = resources.team if teacher.rule.shares_work else ALONE
        batch = None if number_format == "float32" else lowered_batch(plan, data)
        images = Stream(data.train.images, (stem,), n, resources.device, team, batch=batch)
        with resources.full_precision(), torch.no_grad():
            grown = grow(network, teacher, Activations(images, cache, teacher.depth, number_format), targets)
            network.fitted_in = [block.format for block in grown.quick]
            network.byte_ranges = [block.ranges for block in grown.quick]
            quick = QuickPass(stem, grown.quick, mirror=False)
            features = Features(network, data, quick, list(grown.features), resources, progress, batch)
            del grown  # Its cached maps make way for the readouts.
            features.choose_views()
            keeps = keeps_features(network, data, self.keep_features)
            if keeps or plan.refit:
                features.kept = start_keeping(network, None, resources)
            solve_readouts(features, plan.readout == "rbf", number_format, stored)
        network.feature_folders *= keeps
        return network.cpu()

    def on_backbone(self, plan: Plan, stem: Backbone, data: Dataset) -> Network:
        resources, progress = self.resources, self.progress
        plan = suited(plan, stem.spec.maps, len(data.classes))
        cache = Cache(check_on_backbone(plan, stem, data, resources))
        stored = self.stored(plan, data, checksum(stem.buffers()), stem.spec.cut)
        network, known = self._empty(plan, stem, data, stem.seen), []
        with resources.full_precision(), torch.no_grad():
            if plan.widths:
                known = grow_on_stem(network, data, cache, stored, resources, progress)
            network.fitted_in = ["float32" for _ in network.blocks]
            network.views, network.mirror = plan.chosen.views, bool(plan.mirror)
            recall = Recall(network, start_keeping(network, self.folder, resources), resources, progress)
            features = Features(network, data, recall.quick, known, resources, kept=recall.kept)
            deque(features.of_training(0, len(known[0])) if known else (), maxlen=0)  # Now they are kept.
            known.clear()
            recall.pass_missing([(data.train, plan.chosen.training_views), (data.validation, network.views)])
            solve_readouts(replace(features, progress=progress), True, "float32", stored)
        network.feature_folders *= keeps_features(network, data, self.keep_features)
        return network.cpu()

    def _empty(self, plan: Plan, stem: Stem, data: Dataset, seen: torch.Tensor | None = None) -> Network:
        network = Network(data.shape, data.classes, plan, data.test.fingerprint, stem)
        network.seed, network.framing = self.seed, data.framing
        network.scale = scale_of(data.train.images, data.scale)
        note_images(network, data, seen)
        return network.convolve_on(self.resources.device)
