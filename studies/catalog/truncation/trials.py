"""The truncation study's trials: a network for each rule, and a population of small ones."""

import warnings
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import ClassVar

import torch
from torch import nn

import probes
from layerwise.base.seeds import generator
from layerwise.data import Dataset
from layerwise.network.network import FUSED, Network
from layerwise.network.plan import Plan
from layerwise.rules.backprop import BACKPROP
from layerwise.solving.metrics import Score
from layerwise.solving.rbf_readout import RbfReadout
from layerwise.training.own_head import with_readouts
from studies.analysis.outcomes import Outcomes
from studies.catalog.truncation.findings import truncation_findings
from studies.catalog.truncation.records import CutNetworkRecord, RuleRecord, TruncationRecord, middle_of
from studies.catalog.truncation.settings import RAW, TruncationSettings
from studies.runs.findings import Findings
from studies.runs.records import Scored, probed, scored
from studies.study.features import features_by_split
from studies.study.study import Study, StudySettings, Trial, register_study
from studies.study.tuning import FULL_NETWORK, RBF_NETWORK


@register_study
class Truncation(Study[TruncationSettings, TruncationRecord]):
    """Does a network that is cut in the middle still classify well?"""

    name = "truncation"
    revised_after = "CIFAR-10 and Fashion-MNIST, and on CIFAR-10 more than once"
    quick = TruncationSettings(
        fused_cuts=True, population_rules=("obv", "random", BACKPROP), population_spread=2
    )
    full = quick.but(
        train_size=20000,
        validation_size=3000,
        test_size=10000,
        network=RBF_NETWORK.but(widths=(32, 64, 128, 128)).model_dump(),
        tuning=({},),
        population_rules=("obv", "patches", "random", BACKPROP),
        population_widths=(12, 24, 32, 32),
        population_spread=2.5,
        group_size=15,
    )
    earlier_sizes: ClassVar[Mapping[str, StudySettings]] = {
        "quick": TruncationSettings(),
        "full": TruncationSettings(
            extra_seeds=10,
            train_size=8000,
            validation_size=2000,
            test_size=10000,
            network=FULL_NETWORK.but(widths=(18, 32, 72, 72), directions=128, descent={"epochs": 8}),
            tuning=({},),
            population_widths=(8, 12, 16, 24),
            group_size=10,
        ),
    }

    def trials(self) -> Iterator[Trial]:
        settings, n = self.settings, len(self.split(0).train)
        rules = settings.all_rules
        for seed in self.seeds:
            yield Trial(RAW, seed)
            yield from (Trial(rule, seed, settings.plans(rule=rule)) for rule in rules)
        yield from (Trial(rules[0], seed, settings.plans(rule=rules[0])) for seed in settings.extra)
        small = settings.network
        if (widths := settings.population_widths) and len(widths) == len(small.blocks(self.data.shape)):
            small = small.but(widths=widths)
        if small.readout != "linear":
            small = small.but(readout="linear", nodes=None, views=1, training_views=1)
        for member in range(settings.group_size):
            for arm, (rule, share) in settings.groups.items():
                images = max(round(share * n), 2 * len(self.data.classes))
                yield Trial(
                    arm, member, (self._varied(small.but(rule=rule, block_images=images), arm, member),)
                )

    def _varied(self, plan: Plan, arm: str, member: int) -> Plan:
        """Each block's width is drawn by itself, so that a good first half need not bring a good second."""
        if (spread := self.settings.population_spread) == 1:
            return plan
        specs = plan.blocks(self.data.shape)
        draws = 2 * torch.rand(len(specs) + 1, generator=generator(arm, member, "variation")) - 1
        longer, *wider = (spread**draws).tolist()
        return plan.but(
            widths=[max(1, round(spec.width * factor)) for spec, factor in zip(specs, wider, strict=True)],
            descent={"epochs": round(plan.descent.epochs * longer, 2)},
        )

    def run(self, trial: Trial) -> TruncationRecord:
        if trial.arm in self.settings.groups:
            # Every member's readouts are fitted on the same images. The order decides which its blocks see.
            common = self.split(0)
            data = replace(common, train=common.train.shuffled("member", trial.seed))
            return self._whole_and_cut(self.fit(trial, data), data)
        data = self.split(trial.seed)
        if trial.arm == RAW:
            return probed(probes.probe(nn.AdaptiveAvgPool2d(1), data).cuts[0])
        network = self.fit(trial, data)
        with warnings.catch_warnings():
            # The data's own note says so once, and goes into the report.
            warnings.filterwarnings("ignore", "Warning: the network learned or chose from")
            budgeted = probes.probe(network, data, features=self.settings.feature_budget, seed=trial.seed)
        record: RuleRecord = {
            **self._whole_and_cut(network, data),
            "budgeted": list(map(probed, budgeted.cuts)),
        }
        if self.settings.fused_cuts:
            record["linear"] = _linear_readouts(network, data, trial.seed)
        return record

    def _whole_and_cut(self, network: Network, data: Dataset) -> CutNetworkRecord:
        record: CutNetworkRecord = {**self.measure(network, data)}
        if self.settings.fused_cuts:
            cuts = {name: self._cut_after(name, network, data) for name in network.cut_names[:-1]}
            record["kept"] = {name: self._scored(cut, data) for name, cut in cuts.items()}
            record["classifier_flops"] = [_readout_flops(each) for each in (*cuts.values(), network)]
        return record

    def _cut_after(self, name: str, network: Network, data: Dataset) -> Network:
        """With the whole network's kind of readout, so that only the missing blocks make a difference."""
        cut = network.truncate(name, fused=True)
        if network.plan.readout == "linear":
            return cut
        return with_readouts(cut, data, network.plan.but(mirror=network.mirror), self.resources)

    def _scored(self, network: Network, data: Dataset) -> Scored:
        test = Score.of(network.scores(data.test.images, self.resources)[FUSED], data.test.labels)
        return scored(float(network.readout.validation_accuracy), test)

    def findings(self, outcomes: Outcomes[TruncationRecord]) -> Findings:
        return truncation_findings(outcomes, self.settings, self.trials())


def _linear_readouts(network: Network, data: Dataset, seed: int) -> dict[str, Scored]:
    sizes = [size.features for size in network.sizes().values()]
    kept, every = sum(sizes[: middle_of(len(sizes)) + 1]), torch.arange(sum(sizes))
    thinned = torch.randperm(len(every), generator=generator(seed, "thinned"))[:kept]
    features = {s: torch.cat([*cuts.values()], 1) for s, cuts in features_by_split(network, data).items()}

    def read(columns: torch.Tensor) -> Scored:
        chosen = {split: {FUSED: each[:, columns]} for split, each in features.items()}
        ((validation, test),) = probes.fuse_subsets(chosen, data, network.plan.penalties).values()
        return scored(validation.accuracy, test)

    return {"cut": read(every[:kept]), "whole": read(every), "thinned": read(thinned)}


def _readout_flops(network: Network) -> int:
    readout = network.readout
    is_rbf = isinstance(readout, RbfReadout)
    names = ("projection", "nodes", "node_weight") if is_rbf else ("weight",)
    return 2 * sum(getattr(readout, name).numel() for name in names)
