"""A finished network's features and scores, with no second pass for an image whose features are kept."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import torch
from torch import Tensor

from layerwise.base.progress import Progress, silent
from layerwise.compute.resources import Resources
from layerwise.compute.stream import Stream, batch_size
from layerwise.data.dataset import Dataset, Split
from layerwise.network.backbone import Backbone
from layerwise.network.kept_features import KeptFeatures, ScratchFolder
from layerwise.network.network import Network

# Our own blocks are quick to pass again, so larger features than this are kept only when asked for.
MOST_BYTES = 2**29


def keeps_features(network: Network, data: Dataset, asked: bool | None) -> bool:
    images = len(data.train) + len(data.validation) + len(data.test)
    size = 4 * images * sum(size.features for size in network.sizes().values())
    return (isinstance(network.stem, Backbone) or size <= MOST_BYTES) if asked is None else asked


def start_keeping(
    network: Network, folder: str | os.PathLike[str] | None, resources: Resources
) -> KeptFeatures:
    """New features go to `folder`, or else to a temporary one."""
    place = Path(folder).absolute() if folder is not None and resources.team.leads else ScratchFolder()
    network.feature_folders = (*network.feature_folders, place)
    return network.kept_features()


@dataclass
class Recall:
    network: Network
    kept: KeptFeatures | None
    resources: Resources
    progress: Progress = silent
    as_fitted: bool = False
    """Whether images pass in the precision of the fit, as training images must, or in float32."""

    def __post_init__(self) -> None:
        self.quick = self.network.quick_pass(self.resources.device, self.as_fitted)

    @classmethod
    def of(
        cls, network: Network, resources: Resources, progress: Progress = silent, as_fitted: bool = False
    ) -> Recall:
        """It goes on keeping features if the network has kept any."""
        has_any = resources.team.broadcast(bool(network.feature_folders) and len(network.kept_features()) > 0)
        return cls(
            network,
            start_keeping(network, None, resources) if has_any else None,
            resources,
            progress,
            as_fitted,
        )

    @torch.no_grad()
    def pass_missing(self, wanted: Sequence[tuple[Split, int]]) -> int:
        """Keep the features of each split, over so many views. Returns how many images that took."""
        if self.kept is None:
            return sum(len(split) for split, _ in wanted)
        missing = []
        for split, views in wanted:
            # Each worker passes the images that it will be dealt.
            batches = self.network.stream(split.images, self.resources).batches()
            rows = torch.cat([torch.arange(0), *(torch.arange(some.start, some.stop) for some in batches)])
            missing.append((split, views, rows[~self.kept.has(split.keys[rows, 1], self.quick.way(views))]))
        done, total = 0, sum(len(rows) for *_, rows in missing)
        with self.resources.full_precision():
            for split, views, rows in missing:
                images = self.network.stream(split.images, self.resources)
                for some in (
                    rows.split(images.batch or batch_size(split.images, images.device)) if len(rows) else ()
                ):
                    self.progress("passing images", done, total)
                    self.kept.recall(
                        split.keys[some, 1], self.quick.way(views), partial(self._passed, images, some, views)
                    )
                    done += len(some)
        self.kept.flush()
        return total

    def features(self, split: Split, views: int) -> Iterator[tuple[slice, Tensor]]:
        """This worker's batches, with all cuts' features side by side."""
        self.pass_missing([(split, views)])
        images = self.network.stream(split.images, self.resources)
        for rows in images.batches():
            passed = partial(self._passed, images, rows, views)
            if self.kept is None:
                self.progress("passing images", rows.start, len(images))
                yield rows, passed()
            else:
                yield rows, self.kept.recall(split.keys[rows, 1], self.quick.way(views), passed)

    @torch.no_grad()
    def scores(self, split: Split) -> dict[str, Tensor]:
        """As `Network.scores`."""
        network = self.network
        if self.kept is None:
            return network.scores(split.images, self.resources, self.progress)
        with self.resources.full_precision():
            stream = network.stream(split.images, self.resources)
            return network.scores_of(self.features(split, network.views), stream)

    def _passed(self, images: Stream, rows: slice | Tensor, views: int) -> Tensor:
        return self.quick.mean(images[rows], views)
