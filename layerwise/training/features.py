"""A grown network's features on the training and validation images."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate

import torch
from torch import Tensor

from layerwise.base.progress import Progress, silent
from layerwise.compute.resources import Resources
from layerwise.compute.stream import Stream
from layerwise.data.dataset import Dataset, Split
from layerwise.data.limits import room_for_images
from layerwise.network.backbone import Backbone
from layerwise.network.kept_features import KeptFeatures
from layerwise.network.network import Network
from layerwise.network.quick_pass import QuickPass
from layerwise.solving.selection import one_hot
from layerwise.training.targets import ClassTargets

MIRROR_TRIAL_IMAGES = 512


@dataclass
class Features:
    """All cuts' features side by side, averaged over views.

    `known` has each cut's first view of the leading images, which learning the blocks has left behind.
    Those that are `kept` are not computed again. With `is_refit`, the validation images are training images
    too, and readouts take over what the network's present ones chose.
    """

    network: Network
    data: Dataset
    quick: QuickPass
    known: list[Stream]
    resources: Resources
    progress: Progress = silent
    batch: int | None = None
    kept: KeptFeatures | None = None
    stem_width: int | None = None
    """If set, only this many of the stem's leading features are read."""
    is_refit: bool = False

    def __post_init__(self) -> None:
        self.sizes = [size.features for size in self.network.sizes().values()]
        self.columns = torch.arange(sum(self.sizes))
        if self.stem_width:
            self.columns = torch.cat([self.columns[: self.stem_width], self.columns[self.sizes[0] :]])
            self.sizes[0] = self.stem_width
        self.images = self._stream(self.data.train)

    @property
    def groups(self) -> list[int]:
        """How many features each of a backbone's cuts has, for those that are read."""
        stem = self.network.stem
        sizes = list(stem.spec.groups.values()) if isinstance(stem, Backbone) else []
        return [size for size, end in zip(sizes, accumulate(sizes), strict=True) if end <= self.sizes[0]]

    def choose_views(self) -> None:
        network, plan = self.network, self.network.plan
        network.views = plan.chosen.views
        if max(network.views, plan.chosen.training_views) > 1:
            network.mirror = self._mirror_helps() if plan.mirror is None else plan.mirror
        self.quick = replace(self.quick, mirror=network.mirror)

    def with_validation(self) -> Features:
        """For solving again, on the training and validation images together."""
        both = Split.joined([self.data.train, self.data.validation], room_for_images(self.resources.memory))
        return replace(self, data=replace(self.data, train=both), is_refit=True)

    def of_training(self, start: int, stop: int) -> Iterator[tuple[slice, Tensor]]:
        """This worker's batches of the training images from `start`, a whole number of turns, to `stop`."""
        views = self.network.plan.chosen.training_views
        for rows in self.images.first(stop).batches(start):
            self.progress("readouts", rows.start, len(self.images))
            yield rows, self._recalled(self.data.train, rows, views, partial(self._of_training, rows, views))

    def of_held_out(self, split: Split, views: int) -> Iterator[tuple[slice, Tensor]]:
        """This worker's batches of other images."""
        images = self._stream(split)

        def passed(rows: slice) -> Tensor:
            return self.quick.mean(images[rows], views)

        return (
            (rows, self._recalled(split, rows, views, partial(passed, rows))) for rows in images.batches()
        )

    def collected(self, split: Split, views: int) -> Tensor:
        """(n, d) on every worker."""
        return self._stream(split).collect(self.of_held_out(split, views), sum(self.sizes))

    def _of_training(self, rows: slice, count: int) -> Tensor:
        views, images, known = range(count), self.images, self.known
        reusable = known and all(cut.done == len(cut.steps) and cut.team == images.team for cut in known)
        if reusable and rows.stop <= len(known[0]):
            features = torch.cat([cut[rows] for cut in known], 1)
            features += self.quick.summed(images[rows], views[1:]) if views[1:] else 0
        else:
            features = self.quick.summed(images[rows], views)
        return features.div_(count)

    def _recalled(self, split: Split, rows: slice, views: int, passed: Callable[[], Tensor]) -> Tensor:
        if self.kept is None:
            return passed()
        features = self.kept.recall(split.keys[rows, 1], self.quick.way(views), passed)
        return (features[:, self.columns] if self.stem_width else features).to(self.resources.device)

    def _stream(self, split: Split) -> Stream:
        images = self.network.stream(split.images, self.resources)
        return replace(images, batch=images.batch or self.batch)

    def _mirror_helps(self) -> bool:
        """Whether the last block reads validation images better when their second view is flipped."""
        data, last, some = self.data, self.known[-1], self.data.validation[:MIRROR_TRIAL_IMAGES]
        classes = ClassTargets(
            data.train.labels[: len(last)], len(data.classes), self.network.plan.class_weight
        )
        readout, errors = classes.quick_readout(last, self.network.cut_names[-1]), {}
        for mirror in (False, True):
            self.quick = replace(self.quick, mirror=mirror)
            features = self.collected(some, 2)[:, -self.sizes[-1] :]
            errors[mirror] = (readout(features) - one_hot(some.labels, classes.k)).square().sum()
        return self.resources.team.broadcast(bool(errors[True] < errors[False]))
