"""Training LeNet-5, end to end or stage by stage."""

from collections.abc import Callable
from typing import Any, Literal

import torch
from torch import Tensor, nn

from layerwise.base.seeds import generator, seeded
from layerwise.base.settings import Settings
from layerwise.compute.rounding import unrounded
from layerwise.data.loading import as_dataset
from layerwise.data.sizing import conform
from layerwise.lenet.model import Centres, LeNet5
from layerwise.network.plan import Descent
from layerwise.rules.shared.descent import augment, descend
from layerwise.rules.shared.losses import code_loss, squared_distances
from layerwise.solving.codes import obv

# The constant j of the MAP loss: a penalty above it counts as rubbish.
RUBBISH = 10.0
STAGES = (("C1", "S2"), ("C3", "S4"), ("C5",))


class LeNetPlan(Settings):
    """`docs/settings.md` explains each field."""

    centres: Centres = "picture"
    train_centres: bool = False
    full_c3: bool = False
    loss: Literal["map", "mse"] = "map"
    stagewise: bool = False
    descent: Descent = Descent(epochs=20, learning_rate=0.004, shift=1)


def lenet_images(images: Tensor) -> Tensor:
    """Grey, and 28×28 unless they are 32×32 already."""
    return conform(images, (1, 32, 32) if images.shape[2:] == (32, 32) else (1, 28, 28))


def fit_lenet5(data: Any, seed: int = 0, *, plan: LeNetPlan | None = None, **settings: Any) -> LeNet5:
    """Train on `data`, which is anything that `load_data` takes. `settings` change fields of `plan`."""
    plan = (plan or LeNetPlan()).but(**settings)
    data = as_dataset(data, seed=seed)
    images, labels, k = lenet_images(data.train.images[:]), data.train.labels, len(data.classes)
    source = generator(seed, "descent")

    def train(learner: nn.Module, penalties: Callable[[Tensor], Tensor]) -> None:
        def loss(rows: Tensor) -> Tensor:
            batch = augment(images[rows], plan.descent, source)
            return code_loss(penalties(batch), labels[rows], plan.loss, RUBBISH).mean()

        descend(learner, loss, len(images), plan.descent, source)

    with seeded(seed, "LeNet-5"), unrounded():
        model = LeNet5(k, plan.centres, plan.train_centres, plan.full_c3)
        if plan.stagewise:
            _train_stages(model, obv(k), train)
        else:
            train(model, model)
    return model.eval()


def _train_stages(
    model: LeNet5, book: Tensor, train: Callable[[nn.Module, Callable[[Tensor], Tensor]], None]
) -> None:
    """Each stage descends toward the OBVs through a head that is thrown away; F6 then goes to the centres."""
    frozen = nn.Sequential()
    sizes = {name: torch.Size(shape).numel() for name, shape, *_ in model.layer_table()}

    def fit_stage(stage: nn.Module, penalties: Callable[[Tensor], Tensor]) -> None:
        def through(images: Tensor) -> Tensor:
            with torch.no_grad():
                states = frozen(model.retina(images))
            return penalties(stage(states))

        train(stage, through)

    for names in STAGES:
        layers = [model.get_submodule(name) for name in names]
        head = nn.Linear(sizes[names[-1]], book.shape[1])
        fit_stage(
            nn.Sequential(*layers, nn.Flatten(), head), lambda outputs: squared_distances(outputs, book)
        )
        frozen.extend(layers)
    fit_stage(nn.Sequential(model.F6, model.output), lambda penalties: penalties)
