"""The loss-spikes study's trials: a CNN that invites spikes, each remedy, and forward learning."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import ClassVar

import torch
from torch.nn import functional as F

import probes
from layerwise.base.errors import Diverged
from layerwise.data import Dataset
from layerwise.solving.metrics import Score
from layerwise.solving.moments import Moments
from layerwise.solving.ridge import solve
from layerwise.solving.selection import one_hot
from layerwise.training.fit import fit
from studies.analysis.outcomes import Outcomes
from studies.catalog.loss_spikes.findings import spike_findings
from studies.catalog.loss_spikes.ordinary_cnn import OrdinaryCNN, snapshots
from studies.catalog.loss_spikes.records import CurveRecord, DescentRecord
from studies.catalog.loss_spikes.settings import (
    BASELINE,
    FORWARD,
    FRESH,
    LARGER,
    NO_NORM,
    NO_TAIL,
    SLOWER,
    STATISTICS_IMAGES,
    SpikeSettings,
)
from studies.catalog.loss_spikes.spikes import find_spikes, last_calm
from studies.runs.findings import Findings
from studies.study.study import Study, StudySettings, Trial, register_study


@register_study
class LossSpikes(Study[SpikeSettings, CurveRecord]):
    """Why does a CNN's held-out loss sometimes jump for one evaluation and then recover?"""

    name = "loss-spikes"
    revised_after = "CIFAR-10"
    quick = SpikeSettings(no_batch_norm_arm=True)
    full = quick.but(seeds=14, train_size=4100, test_size=2000, probed_spikes=4)
    earlier_sizes: ClassVar[Mapping[str, StudySettings]] = {
        "quick": SpikeSettings(),
        "full": full.but(no_batch_norm_arm=False),
    }

    def trials(self) -> Iterator[Trial]:
        self.settings.batch_layout(len(self.split(0).train))
        for seed in self.seeds:
            yield from (Trial(arm, seed) for arm in (BASELINE, *self.settings.causes))
            yield Trial(FORWARD, seed, (self.settings.network,))

    def run(self, trial: Trial) -> CurveRecord:
        data, settings, arm = self.split(trial.seed), self.settings, trial.arm
        batch, whole = settings.batch_layout(len(data.train))
        factor = settings.intervention_factor
        size = batch * (factor if arm == LARGER else 1)
        batches = [size] * (whole // size) + [settings.last_batch] * (arm != NO_TAIL)
        data = replace(data, train=data.train[: whole + settings.last_batch])
        if arm == FORWARD:
            return self._curve(*_forward_losses(trial, data, batches))
        model = OrdinaryCNN(data.shape[0], settings.widths, len(data.classes), trial.seed, arm != NO_NORM)
        rate = settings.learning_rate / (factor if arm == SLOWER else 1)
        epochs, ends, models = zip(
            *snapshots(model, data.train, batches, settings.epochs, rate, batch * factor, trial.seed),
            strict=True,
        )
        if arm == FRESH:
            models = tuple(
                each.with_fresh_statistics(data.train.images[:STATISTICS_IMAGES]) for each in models
            )
        losses = [each.loss_on(data.validation) for each in models]
        curve = self._curve(list(epochs), losses)
        record: DescentRecord = {
            **curve,
            "test_accuracy": Score.of(models[-1].scores(data.test.images), data.test.labels).accuracy,
            # Momentum carries the last batch's step on, so the peak can come one evaluation late.
            "at_epoch_end": sum(ends[spike] or ends[spike - 1] for spike in curve["spikes"]),
            "epoch_ends": sum(ends[settings.spike_window : -settings.spike_window]),
        }
        if arm == BASELINE:
            tallest = sorted(record["spikes"], key=lambda spike: -losses[spike])[: settings.probed_spikes]
            pairs = [(last_calm(losses, spike, settings.spike_window), spike) for spike in sorted(tallest)]
            record["autopsies"] = [[_accuracies(models[moment], data) for moment in pair] for pair in pairs]
        return record

    def _curve(self, epochs: list[float], losses: list[float]) -> CurveRecord:
        if not all(map(math.isfinite, losses)):
            raise Diverged("the held-out loss became infinite. Lower `learning_rate`.")
        spikes = find_spikes(losses, self.settings.spike_ratio, self.settings.spike_window)
        judged = max(0, len(losses) - 2 * self.settings.spike_window)
        rate = 100 * len(spikes) / max(1, judged)
        return {
            "epochs": epochs,
            "losses": losses,
            "spikes": spikes,
            "evaluations": judged,
            "spike_rate": rate,
            "last_loss": losses[-1],
        }

    def findings(self, outcomes: Outcomes[CurveRecord]) -> Findings:
        batch, _ = self.settings.batch_layout(len(self.split(0).train))
        return spike_findings(outcomes, self.settings, batch)


def _accuracies(model: OrdinaryCNN, data: Dataset) -> dict[str, float]:
    result = probes.probe(model, data, control=False, features=256, penalties=(0.01, 0.1, 1))
    head = Score.of(model.scores(data.test.images[:]), data.test.labels).accuracy
    return {**{cut.name: cut.test_accuracy for cut in result.cuts[1:]}, "head": head}


@torch.no_grad()
def _forward_losses(trial: Trial, data: Dataset, batches: list[int]) -> tuple[list[float], list[float]]:
    network = fit(data, plan=trial.plans[0], seed=trial.seed, keep_features=False)
    last = network.truncate(network.cut_names[-1]).readout
    *_, held_out = network.features(data.validation.images[:])
    moments, epochs, losses = Moments(), [], []
    for rows in torch.arange(len(data.train)).split(batches):
        *_, features = network.features(data.train.images[rows])
        moments.update(features, one_hot(data.train.labels[rows], len(data.classes)))
        (readout,) = solve(moments, [float(last.penalty)])
        epochs.append(moments.samples / len(data.train))
        losses.append(float(F.cross_entropy(readout(held_out) / last.temperature, data.validation.labels)))
    return epochs, losses
