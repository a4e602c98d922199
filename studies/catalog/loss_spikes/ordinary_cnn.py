"""A plain CNN with BatchNorm, trained by SGD at a constant rate and watched closely."""

import copy
from collections import OrderedDict
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from layerwise.base.errors import Diverged
from layerwise.base.seeds import generator, seeded
from layerwise.data import Split
from layerwise.data.levels import unit_range


class OrdinaryCNN(nn.Sequential):
    def __init__(
        self, channels: int, widths: Sequence[int], k: int, seed: int, batch_norm: bool = True
    ) -> None:
        layers: OrderedDict[str, nn.Module] = OrderedDict()
        with seeded(seed, "ordinary CNN"):
            for depth, width in enumerate(widths, 1):
                convolution = nn.Conv2d(channels, width, 3, padding=1, bias=False)
                if not batch_norm:  # A drawn bias would give the later layers other first weights.
                    convolution.bias = nn.Parameter(torch.zeros(width))
                norm = nn.BatchNorm2d(width) if batch_norm else nn.Identity()
                pool = nn.MaxPool2d(2, ceil_mode=True)
                layers[f"block{depth}"] = nn.Sequential(convolution, norm, nn.ReLU(), pool)
                channels = width
            layers["head"] = nn.Sequential(nn.AdaptiveAvgPool2d(2), nn.Flatten(), nn.Linear(4 * channels, k))
        super().__init__(layers)
        self.cut_names = list(layers)[:-1]

    def forward(self, images: Tensor) -> Tensor:
        return super().forward(unit_range(images).contiguous(memory_format=torch.channels_last))

    @torch.no_grad()
    def scores(self, images: Tensor) -> Tensor:
        return torch.cat([self(batch) for batch in images.split(64)])

    def loss_on(self, split: Split) -> float:
        return float(F.cross_entropy(self.scores(split.images[:]), split.labels))

    @torch.no_grad()
    def with_fresh_statistics(self, images: Tensor) -> OrdinaryCNN:
        """A copy whose BatchNorm statistics are those of these images under the present weights."""
        fresh = copy.deepcopy(self).train()
        for module in fresh.modules():
            if isinstance(module, nn.BatchNorm2d):
                module.momentum = 1.0
        fresh(images)
        return fresh.eval()


def snapshots(
    model: OrdinaryCNN, train: Split, batches: Sequence[int], epochs: int, rate: float, every: int, seed: int
) -> Iterator[tuple[float, bool, OrdinaryCNN]]:
    """Train. After `every` images and at each epoch's end, give the epoch, whether it ended, and a copy.

    `batches` are the sizes of an epoch's batches.
    """
    optimiser = torch.optim.SGD(model.parameters(), rate, momentum=0.9, weight_decay=5e-4)
    source, total = generator(seed, "batches"), sum(batches)
    for epoch in range(epochs):
        seen = 0
        for rows in torch.randperm(len(train), generator=source)[:total].split(list(batches)):
            loss = F.cross_entropy(model.train()(train.images[rows]), train.labels[rows])
            if not loss.isfinite():
                raise Diverged(
                    f"the loss diverged in epoch {epoch + 1}. Lower `learning_rate` from {rate:g}."
                )
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            seen += len(rows)
            # The end of the epoch stands in for a reading that would fall just before it.
            if seen == total or (seen % every < len(rows) and total - seen >= every / 2):
                yield epoch + seen / total, seen == total, copy.deepcopy(model).eval()
