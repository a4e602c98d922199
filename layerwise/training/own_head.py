"""A rule with the classifier that its authors gave it, in place of our readouts."""

from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from layerwise.base.errors import UserError
from layerwise.base.progress import Progress, silent
from layerwise.compute.disk import Images
from layerwise.compute.resources import ONE_CPU_PROCESS, Resources
from layerwise.compute.stream import Cache, Stream
from layerwise.compute.team import ALONE
from layerwise.data import Dataset
from layerwise.data.loading import as_dataset
from layerwise.data.scale import scale_of
from layerwise.network.network import Network
from layerwise.network.plan import Plan
from layerwise.network.stem import Preprocess
from layerwise.rules.shared.lesson import Head
from layerwise.rules.shared.rule import Trainer, find_rule, suited
from layerwise.training.activations import Activations
from layerwise.training.checkpoints import Checkpoints
from layerwise.training.checks import block_images, check_plan, fit_format
from layerwise.training.features import Features
from layerwise.training.loop import grow
from layerwise.training.solve import note_images, solve_readouts
from layerwise.training.targets import ClassTargets
from layerwise.training.teacher import Teacher


@dataclass(frozen=True)
class OwnHeadModel:
    """A rule's own `head` on its `trunk`, which is a network with no readouts. It cannot be saved."""

    trunk: Network
    head: Head
    resources: Resources = ONE_CPU_PROCESS

    @torch.no_grad()
    def __call__(self, images: Images) -> Tensor:
        """Class scores (n, k) of any number of images."""
        stream = self.trunk.stream(images, self.resources).then(self.trunk.stem)
        with self.resources.full_precision():
            return torch.cat([self.head(*self.seen_by_head(maps)).cpu() for _, maps in stream])

    def seen_by_head(self, maps: Tensor) -> tuple[list[Tensor], list[Tensor]]:
        """Each block's output and features, from the stem's output."""
        outputs = [maps := block(maps) for block in self.trunk.blocks]
        return outputs, [block.features(each) for block, each in zip(self.trunk.blocks, outputs, strict=True)]


def fit_own_head(
    data: Any,
    rule: str | None = None,
    seed: int = 0,
    *,
    plan: Plan | None = None,
    resources: Resources = ONE_CPU_PROCESS,
    progress: Progress = silent,
    **settings: Any,
) -> OwnHeadModel:
    """Train a rule's blocks and its own head, on one worker. The arguments are those of `fit`.

    The blocks are the very ones that `fit` would learn.
    """
    plan = (plan or Plan()).but(**settings, **({"rule": rule} if rule else {}))
    if not (declared := find_rule(plan.rule)).has_head:
        raise UserError(
            f"rule {plan.rule!r} has no head of its own. Use `fit`, which solves a readout for it."
        )
    data = as_dataset(data, seed=seed, memory=resources.memory)
    resources, k = replace(resources, team=ALONE), len(data.classes)
    plan = suited(plan.for_classes(k), data.shape, k)
    cache, n = Cache(check_plan(plan, data, resources)), block_images(plan, data)
    trunk = Network(data.shape, data.classes, plan, stem=Preprocess.centred_on(data.train.images))
    trunk.seed, targets = seed, ClassTargets(data.train.labels[:n], k, plan.class_weight)
    heads: list[Head] = []
    teacher = Teacher(
        plan, data.shape, targets, seed, Checkpoints(None, "", ALONE), progress, heads.append, cache
    )
    images = Stream(data.train.images, (trunk.convolve_on(resources.device).stem,), n, resources.device)
    # No readout follows, so images pass a frozen block only if the next one has to learn from them.
    passing = Cache(0) if isinstance(declared, Trainer) else cache
    with resources.full_precision(), torch.no_grad():
        grow(trunk, teacher, Activations(images, passing, teacher.depth, keeps_features=False), targets)
    if not heads:
        raise UserError(f"rule {plan.rule!r} declares a head, but never passed one to `lesson.keep_head`.")
    return OwnHeadModel(trunk, heads[-1], resources)


@torch.no_grad()
def with_readouts(
    trunk: Network, data: Dataset, plan: Plan, resources: Resources = ONE_CPU_PROCESS
) -> Network:
    """A network of the `trunk`'s stem and blocks, with readouts of `data` solved afresh as `plan` says."""
    # A trunk that is on a device must stay there, beside its own head.
    trunk = trunk.on_cpu()
    network = Network(data.shape, data.classes, plan, data.test.fingerprint, trunk.stem)
    network.seed, network.framing = trunk.seed, data.framing
    network.scale = scale_of(data.train.images, data.scale)
    network.views, network.mirror = plan.chosen.views, bool(plan.mirror)
    note_images(network, data)
    for block in trunk.blocks:
        network.append(block)
    with resources.full_precision():
        features = Features(network, data, network.quick_pass(resources.device), [], resources)
        unstored = Checkpoints(None, "", resources.team)
        solve_readouts(features, plan.readout == "rbf", fit_format(plan, data, resources), unstored)
    return network
