"""The gradient loop shared by `local`, `backprop` and LeNet-5."""

import math
from collections.abc import Callable, Iterator
from itertools import chain, count, islice

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from layerwise.base.errors import Diverged
from layerwise.base.progress import Progress, silent
from layerwise.network.plan import Descent

WARM_UP = 0.15


def descend(
    model: nn.Module,
    loss: Callable[[Tensor], Tensor],
    n: int,
    descent: Descent,
    source: torch.Generator,
    progress: Progress = silent,
) -> None:
    """Lower `loss(rows)` over shuffled batches of n samples by changing the model's free parameters."""
    free = [parameter for parameter in model.parameters() if parameter.requires_grad]
    optimiser = torch.optim.AdamW(free, descent.learning_rate, weight_decay=descent.weight_decay)
    batches = max(1, n // descent.batch_size)
    steps = math.ceil(descent.epochs * batches)
    rise = math.ceil(WARM_UP * steps)
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimiser, lambda step: min((step + 1) / rise, (steps - step) / max(1, steps - rise))
    )
    model.train()
    with torch.enable_grad():
        for step, rows in enumerate(shuffled_batches(n, descent.batch_size, steps, source)):
            progress("training", step, steps)
            value = loss(rows)
            if not value.isfinite():
                raise Diverged(
                    f"the loss diverged in epoch {step // batches + 1}. "
                    f"Lower `learning_rate` from {descent.learning_rate:g}."
                )
            value.backward()
            optimiser.step()
            optimiser.zero_grad()
            schedule.step()
    model.eval()


def shuffled_batches(n: int, size: int, steps: int, source: torch.Generator) -> Iterator[Tensor]:
    """The rows of each step. They are near equal in number: a tiny last batch would upset its statistics."""
    epochs = (torch.randperm(n, generator=source).tensor_split(max(1, n // size)) for _ in count())
    return islice(chain.from_iterable(epochs), steps)


def augment(images: Tensor, descent: Descent, source: torch.Generator) -> Tensor:
    """Mirror and shift each image at random, as far as `descent` asks."""
    n, _, height, width = images.shape
    if descent.flip:
        images = torch.where(torch.rand(n, 1, 1, 1, generator=source) < 0.5, images.flip(-1), images)
    if descent.shift:
        windows = (
            F.pad(images, (descent.shift,) * 4, mode="replicate").unfold(2, height, 1).unfold(3, width, 1)
        )
        down, across = torch.randint(2 * descent.shift + 1, (2, n), generator=source)
        images = windows[torch.arange(n), :, down, across]
    return images
