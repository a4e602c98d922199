"""Learning in many small steps: how long for, and the batches."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated

import torch
from pydantic import Field, NonNegativeInt, PositiveFloat
from torch import Tensor

from layerwise.base.errors import Diverged
from layerwise.base.settings import Settings
from layerwise.network.plan import Descent
from layerwise.rules.shared.descent import augment, shuffled_batches
from layerwise.rules.shared.lesson import Lesson

BatchSize = Annotated[int, Field(ge=2)]


class Schedule(Settings):
    """The options of a rule that learns in steps. Subclass it to give other defaults, or more options.

    Studies tune `learning_rate`, `shift` and `flip`, and scale `epochs`, which need not be whole, to fill a
    time budget. `shift` moves each image at random by up to that many pixels, and `flip` mirrors half.
    """

    epochs: PositiveFloat = 3.0
    batch_size: BatchSize = 64
    learning_rate: PositiveFloat = 0.001
    shift: NonNegativeInt = 0
    flip: bool = False


@dataclass(frozen=True)
class Batch:
    """Some of a lesson's `maps`, `labels` and class `weights`, when the share `done` of training is over."""

    maps: Tensor
    labels: Tensor
    weights: Tensor
    done: float

    def mean(self, losses: Tensor) -> Tensor:
        """The mean of one loss an image, by class weight. Raises `Diverged` if it is not finite."""
        if not (loss := (losses * self.weights).mean()).isfinite():
            raise Diverged(f"the loss diverged {self.done:.0%} into training. Lower the `learning_rate`.")
        return loss


def training_batches(lesson: Lesson, schedule: Schedule | None = None) -> Iterator[Batch]:
    """Shuffled batches, for as long as `schedule` says. By default that is the lesson's options."""
    schedule, stream = schedule or lesson.options, lesson.stream
    labels, weights = lesson.labels.to(stream.device), lesson.weights.to(stream.device)
    altering, source = Descent(shift=schedule.shift, flip=schedule.flip), lesson.generator("batches")
    steps = math.ceil(schedule.epochs * max(1, len(stream) // schedule.batch_size))
    for step, rows in enumerate(shuffled_batches(len(stream), schedule.batch_size, steps, source)):
        lesson.progress("training", step, steps)
        if schedule.shift or schedule.flip:
            maps = stream.altered(rows, lambda images: augment(images, altering, source))
        else:
            maps = stream[rows]
        yield Batch(maps, labels[rows], weights[rows], step / steps)


def step_at(optimiser: torch.optim.Optimizer, loss: Tensor, factor: float = 1.0) -> None:
    """One step down `loss`, at this `factor` of the rates that the optimiser began with."""
    for group in optimiser.param_groups:
        group["lr"] = factor * group.setdefault("initial_lr", group["lr"])
    loss.backward()
    optimiser.step()
    optimiser.zero_grad()
