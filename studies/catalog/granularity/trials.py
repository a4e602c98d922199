"""The granularity study's trials: networks of several depths, and the anatomy of the deepest."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import ClassVar

import torch

import probes
from layerwise.data import Dataset
from layerwise.network.network import Network
from layerwise.network.plan import Plan
from studies.analysis.outcomes import Outcomes
from studies.catalog.granularity.findings import granularity_findings
from studies.catalog.granularity.plans import arm_plans
from studies.catalog.granularity.records import DepthRecord, GranularityRecord
from studies.catalog.granularity.settings import DEEP, GranularitySettings, widened_arm
from studies.runs.findings import Findings, Picture
from studies.runs.records import scored
from studies.study.features import features_by_split
from studies.study.study import Study, StudySettings, Trial, register_study

GEOMETRY_IMAGES = 500


@register_study
class Granularity(Study[GranularitySettings, GranularityRecord]):
    """Does a CNN classify better from several depths combined than from a single one?"""

    name = "granularity"
    revised_after = "CIFAR-10"
    quick = GranularitySettings(widening_depths=(2, 3))
    full = quick.but(
        seeds=8,
        train_size=20000,
        validation_size=3000,
        test_size=10000,
        width=32,
        network={"penalties": (0.0003, 0.003, 0.03, 0.3)},
    )
    earlier_sizes: ClassVar[Mapping[str, StudySettings]] = {
        "quick": GranularitySettings(),
        "full": GranularitySettings(
            seeds=5, extra_seeds=5, train_size=8000, validation_size=2000, test_size=10000
        ),
    }

    @cached_property
    def plans(self) -> dict[str, Plan]:
        return arm_plans(self.settings, self.data.shape)

    def trials(self) -> Iterator[Trial]:
        primary = [*self.settings.at_equal_flops, *map(widened_arm, self.settings.depths)]
        pairs = self.settings.seeded(self.plans, primary)
        return (Trial(arm, seed, (self.plans[arm],)) for seed, arm in pairs)

    def run(self, trial: Trial) -> GranularityRecord:
        data = self.split(trial.seed)
        network = self.fit(trial, data)
        subject = probes.Subject.of(network, data.train.images)
        measured, cuts = self.measure(network, data), []
        for cut, block in zip(subject.pick(), measured["cuts"], strict=True):
            entry: DepthRecord = {
                **block,
                "field": list(probes.receptive_field(subject, cut)),
                "resolution": list(cut.layout.size),
            }
            if trial.arm == DEEP and trial.seed == 0:
                entry["png"] = Picture.of(
                    "", probes.top_patches(subject, cut, data.validation.images[:]).transpose(0, 1)
                ).png
            cuts.append(entry)
        record: GranularityRecord = {**measured, "cuts": cuts}
        return _with_anatomy(network, data, record) if trial.arm == DEEP else record

    def findings(self, outcomes: Outcomes[GranularityRecord]) -> Findings:
        return granularity_findings(outcomes, self.settings, self.plans, self.data.classes)


@torch.no_grad()
def _with_anatomy(network: Network, data: Dataset, record: GranularityRecord) -> GranularityRecord:
    """Add the geometry and fusion of the very features that the network's readouts see."""
    features = features_by_split(network, data)
    subsets = probes.fuse_subsets(features, data, network.plan.penalties)
    guessing = float(data.test.labels.bincount().max()) / len(data.test)
    shares = probes.shapley({subset: test.accuracy for subset, (_, test) in subsets.items()}, guessing)
    views = [part[:GEOMETRY_IMAGES] for part in features["validation"].values()]
    cuts: list[DepthRecord] = [
        {
            **cut,
            "shapley": shares[cut["name"]],
            "effective_rank": probes.effective_rank(view),
            "class_separation": probes.class_separation(view, data.validation.labels[:GEOMETRY_IMAGES]),
        }
        for cut, view in zip(record["cuts"], views, strict=True)
    ]
    correct = torch.stack([subsets[name,][1].correct for name in network.cut_names])
    return {
        **record,
        "cuts": cuts,
        "cka": probes.cka_matrix(views, views).tolist(),
        "first_right": probes.first_right(correct, data.test.labels, len(data.classes)).tolist(),
        "subsets": {"+".join(subset): scored(v.accuracy, test) for subset, (v, test) in subsets.items()},
    }
