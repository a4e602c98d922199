"""Fitting on a pretrained stem, which each image passes once."""

from collections.abc import Iterator
from dataclasses import replace
from importlib.metadata import entry_points
from typing import Any

import torch
from torch import Tensor

from layerwise.base.errors import UserError
from layerwise.base.progress import Progress
from layerwise.compute.disk import gather
from layerwise.compute.resources import Resources
from layerwise.compute.stream import LARGEST_HALF, Cache, Stream
from layerwise.compute.team import ALONE
from layerwise.data import Dataset
from layerwise.data.limits import check_fits_disk, room_for_images
from layerwise.data.loading import as_dataset
from layerwise.network.backbone import Backbone
from layerwise.network.network import Network
from layerwise.network.plan import Plan
from layerwise.rules.shared.lesson import blocks_book
from layerwise.rules.shared.rule import find_rule, rule_options, suited
from layerwise.solving.moments import check_finite
from layerwise.training.activations import Activations
from layerwise.training.checkpoints import Checkpoints
from layerwise.training.checks import CACHE_BYTES, block_images, check_readouts
from layerwise.training.loop import grow
from layerwise.training.targets import ClassTargets
from layerwise.training.teacher import Teacher


def stem_and_data(
    backbone: Any, cut: str | None, data: Any, seed: int, resources: Resources
) -> tuple[Backbone, Dataset]:
    if not isinstance(backbone, Backbone):
        if not (makers := entry_points(group="layerwise", name="backbone")):
            raise UserError(
                "Layerwise is not installed. Install it, or make the stem with `probes.backbone`."
            )
        return makers["backbone"].load()(backbone, data, cut, seed=seed, resources=resources)
    if cut is not None:
        raise UserError("this backbone is cut already. Give `cut` to `probes.backbone`.")
    size, framing = (backbone.shape[1], backbone.shape[2]), backbone.spec.framing
    data = as_dataset(data, seed=seed, image_size=size, framing=framing, memory=resources.memory)
    if (data.shape, data.framing) != (backbone.shape, backbone.spec.framing):
        raise UserError("this backbone was made for images that were sized otherwise. Make one for these.")
    return backbone, data


def check_on_backbone(plan: Plan, stem: Backbone, data: Dataset, resources: Resources) -> int:
    """As `check_plan`."""
    sizes, whitening = [stem.size().features], 0
    if plan.widths:
        rule_options(plan := suited(plan, stem.spec.maps, len(data.classes)))
        blocks_book(plan, len(data.classes), 0)
        layout = plan.layout(stem.spec.maps, find_rule(plan.rule).block)
        sizes += [size.features for _, size in layout]
        whitening = 28 * max(spec.patch_size for spec, _ in layout) ** 2
        maps = block_images(plan, data), *stem.spec.maps
        check_fits_disk("the maps that blocks learn from", maps, 2, room_for_images(resources.memory))
    images = len(data.train) + len(data.validation) + len(data.test)
    check_fits_disk("the features of these images", (images, sum(sizes)), 4, 0)
    weights = sum(weight.nbytes for weight in stem.buffers())
    # Stems are solved for linearly first, whatever the kind of readout.
    check_readouts(plan, data, sizes, 2 * weights, resources)
    spare = check_readouts(
        plan.model_copy(update={"readout": "linear"}), data, sizes, 2 * weights + whitening, resources
    )
    return spare if resources.memory else min(spare, CACHE_BYTES)


def grow_on_stem(
    network: Network,
    data: Dataset,
    cache: Cache,
    stored: Checkpoints,
    resources: Resources,
    progress: Progress,
) -> list[Stream]:
    """Learn the plan's blocks, the first of them aimed at what the stem's own readout gets wrong.

    Returns each cut's features of the images that they learned from.
    """
    plan, stem, n = network.plan, network.stem, block_images(network.plan, data)
    images = network.stream(data.train.images, replace(resources, team=ALONE)).first(n)
    features = torch.empty(n, stem.size().features)

    def passed() -> Iterator[Tensor]:
        for rows, batch in images:
            progress("passing images", rows.start, n)
            check_finite(output := stem(batch), "the backbone's output", rows.start)
            features[rows] = stem.features(output).cpu()
            yield stem.maps(output).clamp(-LARGEST_HALF, LARGEST_HALF).half().cpu()

    maps = Stream(gather(passed(), room_for_images(resources.memory)), (), n, resources.device)
    of_stem = Stream(features, (), n, resources.device)
    targets = ClassTargets(data.train.labels[:n], len(data.classes), plan.class_weight)
    teacher = Teacher(
        plan, stem.size().output_shape, targets, network.seed, stored, progress, on_backbone=True
    )
    residual = (
        targets.residual(targets.quick_readout(of_stem, "the backbone"), of_stem) if plan.residual else None
    )
    return [
        of_stem,
        *grow(network, teacher, Activations(maps, cache, teacher.depth), targets, residual).features,
    ]
