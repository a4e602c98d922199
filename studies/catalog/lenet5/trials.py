"""The LeNet-5 study's trials: the network, its variants and its fully connected rival."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

import probes
from layerwise.base.seeds import generator
from layerwise.data import Split
from layerwise.lenet.fit import LeNetPlan, fit_lenet5, lenet_images
from layerwise.lenet.model import Centres, LeNet5, centre_book
from layerwise.network.plan import Descent
from layerwise.solving.metrics import Score
from studies.analysis.outcomes import Outcomes
from studies.catalog.lenet5.dense import fit_dense
from studies.catalog.lenet5.findings import lenet_findings
from studies.catalog.lenet5.pictures import centres_picture
from studies.catalog.lenet5.records import LeNetRecord
from studies.catalog.lenet5.rejection import errors_after_rejecting, non_characters, turned_away
from studies.catalog.lenet5.settings import (
    DENSE,
    DENSE_PERMUTED,
    FULL_C3,
    LENET,
    LENET_PERMUTED,
    MAP_TRAINED,
    MSE,
    MSE_TRAINED,
    STAGES,
    LeNetSettings,
    centre_kinds,
)
from studies.runs.findings import Findings
from studies.runs.records import best_of, probed, scored
from studies.study.damage import WARPS
from studies.study.robustness import score_damaged
from studies.study.study import Study, StudySettings, Trial, register_study


@register_study
class LeNet(Study[LeNetSettings, LeNetRecord]):
    """What do LeNet-5's design choices buy: convolution, its centres, its loss and its sparse C3?"""

    name = "lenet5"
    revised_after = "MNIST"
    quick = LeNetSettings()
    full = LeNetSettings(
        seeds=10,
        train_size=10000,
        validation_size=3000,
        test_size=10000,
        descent=Descent(epochs=6, batch_size=48),
        learning_rates=(0.00125, 0.005, 0.02, 0.08),
    )
    earlier_sizes: ClassVar[Mapping[str, StudySettings]] = {
        "full": full.but(seeds=5, extra_seeds=10, learning_rates=(0.005, 0.02))
    }

    @property
    def centres(self) -> list[Centres]:
        return centre_kinds(len(self.data.classes))

    def trials(self) -> Iterator[Trial]:
        centre_book("obv", len(self.data.classes))
        arms: dict[str, dict[str, Any]] = {
            LENET: {},
            **{f"{kind} centres": {"centres": kind} for kind in self.centres[1:]},
            MSE: {"loss": "mse"},
            MSE_TRAINED: {"loss": "mse", "train_centres": True},
            MAP_TRAINED: {"train_centres": True},
            FULL_C3: {"full_c3": True},
            STAGES: {"stagewise": True, "centres": "obv"},
            **{arm: {} for arm in (DENSE, LENET_PERMUTED, DENSE_PERMUTED)},
        }
        pairs = self.settings.seeded(arms, (LENET, DENSE))
        return (Trial(arm, seed, options=arms[arm]) for seed, arm in pairs)

    def run(self, trial: Trial) -> LeNetRecord:
        settings, plain = self.settings, self.split(trial.seed)
        splits = (
            Split(lenet_images(s.images[:]), s.labels) for s in (plain.train, plain.validation, plain.test)
        )
        plain = replace(plain, train=next(splits), validation=next(splits), test=next(splits))
        order = torch.randperm(plain.train.images[:1].numel(), generator=generator("pixel order"))

        def seen(images: Tensor) -> Tensor:
            return (
                images.flatten(1)[:, order].view(images.shape) if trial.arm.endswith("permuted") else images
            )

        def train(rate: float) -> nn.Module:
            data = replace(plain, train=Split(seen(plain.train.images[:]), plain.train.labels))
            descent = settings.descent.but(learning_rate=rate)
            if trial.options.get("train_centres"):  # Decay would draw them together under any loss.
                descent = descent.but(weight_decay=0)
            if trial.arm.startswith(DENSE):
                return fit_dense(data, descent, trial.seed)
            return fit_lenet5(
                data, trial.seed, plan=LeNetPlan(centres=self.centres[0], descent=descent), **trial.options
            )

        @torch.no_grad()
        def penalties(model: nn.Module, images: Tensor) -> Tensor:
            return torch.cat([model(batch) for batch in seen(images).split(256)])

        def score(model: nn.Module, split: Split) -> Score:
            return Score.of(-penalties(model, split.images[:]), split.labels)

        # Validation would pick a rate too low for the centres to move, and so hide what the loss does.
        rates = (
            [settings.trained_centres_rate] if trial.options.get("train_centres") else settings.learning_rates
        )
        rate, model = best_of(rates, train, lambda model: score(model, plain.validation).accuracy)
        of_model = partial(penalties, model)
        record: LeNetRecord = {
            **scored(score(model, plain.validation).accuracy, score(model, plain.test)),
            "learning_rate": rate,
            "parameters": sum(p.numel() for p in model.parameters()),
            "training_accuracy": score(model, plain.train[: len(plain.test)]).accuracy,
        }
        if trial.arm in (LENET, DENSE, LENET_PERMUTED, DENSE_PERMUTED):
            record["damaged"] = score_damaged(
                lambda images: of_model(images).argmin(1), plain.test, WARPS, settings.severities
            )["damaged"]
        if trial.arm in (LENET, MSE, DENSE):
            validation, test = (of_model(split.images[:]) for split in (plain.validation, plain.test))
            judge = partial(turned_away, validation.amin(1), test.amin(1))
            record["errors_after_rejecting"] = errors_after_rejecting(test, plain.test.labels)
            record["strangers"] = {
                kind: judge(of_model(x).amin(1)) for kind, x in non_characters(plain.test.images[:]).items()
            }
        if isinstance(model, LeNet5):
            record["centre_distance"] = float(torch.pdist(model.output.centres.detach()).mean())
            record["centres"] = {"png": centres_picture("", model.output.centres.detach()).png}
            if trial.arm in (LENET, STAGES, "obv centres"):
                record["cuts"] = [probed(cut) for cut in probes.probe(model, plain, control=False).cuts]
        return record

    def findings(self, outcomes: Outcomes[LeNetRecord]) -> Findings:
        return lenet_findings(outcomes, self.settings, len(self.data.classes))
