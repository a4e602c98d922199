"""The obv-midtargets study's trials: obv, its rivals, its controls and other codes."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any, ClassVar

from layerwise.network.conv_block import Block
from layerwise.network.network import FUSED
from layerwise.network.plan import Plan
from layerwise.rules.backprop import BACKPROP
from layerwise.rules.shared.lesson import blocks_book
from layerwise.solving.metrics import Score
from studies.analysis.outcomes import Outcomes
from studies.catalog.obv_midtargets.code_arms import CodeArm, lay_out_code_arms
from studies.catalog.obv_midtargets.code_views import column_sides, filters_picture, side_accuracy
from studies.catalog.obv_midtargets.findings import midtarget_findings
from studies.catalog.obv_midtargets.further_arms import (
    PLAIN_BACKPROP,
    WRONG_LABELS,
    FurtherArms,
    with_wrong_labels,
)
from studies.catalog.obv_midtargets.records import MidtargetRecord
from studies.catalog.obv_midtargets.settings import (
    ENTRIES_A_SHORTLIST,
    NO_RESIDUAL,
    OBV,
    ONE_HOT,
    SHUFFLED,
    MidtargetSettings,
)
from studies.report.charts import MAX_SHOWN
from studies.runs.findings import Findings
from studies.runs.records import NetworkRecord, fit_tuned
from studies.study.damage import DEGRADATIONS
from studies.study.robustness import score_damaged
from studies.study.study import Study, StudySettings, Trial, register_study
from studies.study.tuning import FULL_NETWORK, RBF_NETWORK


@register_study
class ObvMidtargets(Study[MidtargetSettings, NetworkRecord]):
    """Can an orthogonal bipolar vector (OBV) serve as a CNN's intermediate target?"""

    name = "obv-midtargets"
    revised_after = "CIFAR-10, MNIST and Fashion-MNIST"
    quick = MidtargetSettings(seeds=4, growing_shortlist=True)
    full = MidtargetSettings(
        seeds=5,
        train_size=20000,
        validation_size=3000,
        test_size=10000,
        # The preset's splits of each class from the rest would add a one-hot code to every other.
        # With fewer splits than a code has, a block would pass over whole classes of a one-hot code.
        network=RBF_NETWORK.but(single_classes=False, max_splits=128),
        # Patches does best with far more damping than obv's default, so the range must reach past it.
        tuning=({}, {"whitening": 10.0}, {"whitening": 30.0}),
        headless_codes=("bnv", "random"),
        code_lengths=(4, 8, 32, 64),
        growing_shortlist=True,
        label_noise=(0.4,),
        middle_losses=(0.1, 1.0),
        degraded_images=1500,
    )
    earlier_sizes: ClassVar[Mapping[str, StudySettings]] = {
        "quick": MidtargetSettings(seeds=4),
        "full": MidtargetSettings(
            seeds=5,
            extra_seeds=7,
            train_size=6000,
            validation_size=2000,
            test_size=10000,
            network=FULL_NETWORK.but(widths=(16, 32, 48), directions=128, descent={"epochs": 3}),
            tuning=({}, {"whitening": 10.0}, {"whitening": 30.0}),
            learning_rates=(0.01, 0.03),
            projection_codes=True,
            headless_codes=("bnv", "nov"),
            headless_m=(1, 2),
            degraded_images=1500,
        ),
    }

    @cached_property
    def code_arms(self) -> list[CodeArm]:
        return lay_out_code_arms(self.settings, self.data)

    @property
    def further_arms(self) -> FurtherArms:
        return FurtherArms(self.settings, self.data)

    @property
    def main_arms(self) -> dict[str, dict[str, Any]]:
        """Each one's changes to the network. These are the arms that also meet degraded images."""
        arms: dict[str, dict[str, Any]] = {rule: {"rule": rule} for rule in self.settings.all_rules}
        arms |= {
            SHUFFLED: {"rule": OBV, "shuffle_targets": True},
            NO_RESIDUAL: {"rule": OBV, "residual": False},
        }
        return arms | {arm.name: arm.changes for arm in self.code_arms if arm.twin is None}

    def trials(self) -> Iterator[Trial]:
        for trial in self._trials():
            yield replace(trial, plans=tuple(map(self._with_room_for_its_code, trial.plans)))

    def _with_room_for_its_code(self, plan: Plan) -> Plan:
        """Many splits fill a shortlist of one length with near copies, which would count against the code."""
        if plan.rule != OBV or not self.settings.growing_shortlist:
            return plan
        entries = min(blocks_book(plan, len(self.data.classes), 0).shape[1], plan.max_splits)
        return plan.but(shortlist=plan.shortlist * math.ceil(entries / ENTRIES_A_SHORTLIST))

    def _trials(self) -> Iterator[Trial]:
        arms, further = self.main_arms, self.further_arms
        primary = [arm for arm in dict.fromkeys([OBV, *self.settings.label_free, ONE_HOT]) if arm in arms]
        for seed, arm in self.settings.seeded(arms, primary):
            yield Trial(arm, seed, self.settings.plans(permute_classes=True, **arms[arm]))
        for seed in self.seeds:
            yield from further.trials(seed)

    def follow_ups(self, trial: Trial, record: NetworkRecord) -> Iterator[Trial]:
        if trial.arm == PLAIN_BACKPROP:
            yield from self.further_arms.middle_losses(trial.seed, Plan.stored(record["plan"]))

    def follow_up_count(self, trial: Trial) -> int:
        if trial.arm != PLAIN_BACKPROP:
            return 0
        return len(list(self.further_arms.middle_losses(trial.seed, trial.plans[0])))

    def run(self, trial: Trial) -> NetworkRecord:
        data, settings = self.split(trial.seed), self.settings
        if share := trial.options.get(WRONG_LABELS):
            data = with_wrong_labels(data, share, trial.seed)
        if trial.arm.startswith(f"{BACKPROP}, "):  # These are scored at their last block.
            return self.measure(fit_tuned(trial.plans, data, trial.seed, self.resources, cut=-1), data)
        network = self.fit(trial, data)
        if trial.arm not in self.main_arms:
            return self.measure(network, data)
        some = data.with_test_size(settings.degraded_images).test
        record: MidtargetRecord = {
            **self.measure(network, data),
            **score_damaged(
                lambda x: network.scores(x)[FUSED].argmax(1), some, DEGRADATIONS, settings.severities
            ),
        }
        if (
            trial.seed == 0
            and trial.arm in settings.all_rules
            and isinstance(first := network.blocks[0], Block)
        ):
            record["filters"] = {"png": filters_picture("", first).png}
        if trial.arm == OBV:
            scores = network.scores(data.test.images)
            sides = column_sides(blocks_book(network.plan, len(data.classes), trial.seed))
            record["sides"] = [side.nonzero()[:, 0].tolist() for side in sides]
            record["side_accuracy"] = [
                side_accuracy(s, data.test.labels, sides).tolist() for s in scores.values()
            ]
            record["confusion"] = Score.of(scores[FUSED], data.test.labels).confusion[:MAX_SHOWN].tolist()
        return record

    def findings(self, outcomes: Outcomes[NetworkRecord]) -> Findings:
        trials = list(self.trials())
        if PLAIN_BACKPROP in outcomes:
            trials += self.follow_ups(Trial(PLAIN_BACKPROP, 0), outcomes[PLAIN_BACKPROP][0])
        return midtarget_findings(outcomes, self.further_arms, self.code_arms, trials)
