"""The sensitivity study's trials: one Latin hypercube of networks a seed."""

from collections.abc import Iterator, Mapping
from typing import Any, ClassVar

from scipy.stats import qmc

from layerwise.base.errors import UserError
from layerwise.base.seeds import derive_seed
from layerwise.training.diagnosis import diagnose
from studies.analysis.outcomes import Outcomes
from studies.catalog.sensitivity.findings import sensitivity_findings
from studies.catalog.sensitivity.records import SensitivityRecord
from studies.catalog.sensitivity.settings import (
    CODE,
    DEPTH,
    GRID,
    IMAGES,
    KERNELS,
    MORE_IMAGES,
    MORE_KERNELS,
    PENALTY,
    REPEAT,
    SIZE,
    SensitivitySettings,
    Spans,
    variant_arm,
)
from studies.runs.findings import Findings
from studies.study.study import Study, StudySettings, Trial, register_study


@register_study
class Sensitivity(Study[SensitivitySettings, SensitivityRecord]):
    """Which setting matters most: kernels, kernel size, depth, pooling grid, penalty, code or data size?"""

    name = "sensitivity"
    revised_after = "CIFAR-10"
    quick = SensitivitySettings(repeated=6, remedied=10)
    full = quick.but(
        seeds=5,
        train_size=16000,
        validation_size=5000,
        test_size=5000,
        repeated=20,
        remedied=40,
        network={"block_images": 32000},  # So that twice the images reach the blocks too.
    )
    earlier_sizes: ClassVar[Mapping[str, StudySettings]] = {
        "quick": SensitivitySettings(),
        "full": SensitivitySettings(seeds=5, train_size=16000, test_size=5000),
    }

    @property
    def spans(self) -> Spans:
        return self.settings.spans(len(self.split(0).train), len(self.data.classes))

    def trials(self) -> Iterator[Trial]:
        spans, choices = self.spans, self.settings.choices
        if backwards := [name for name, (low, high) in spans.items() if low > high]:
            raise UserError(f"the range of the {backwards[0]} runs backwards. Give the smaller end first.")
        available = len(self.data.capped(0, None, self.settings.validation_size).train)
        for seed in self.seeds:
            cube = qmc.LatinHypercube(len(spans) + len(choices), seed=derive_seed(seed, "design"))
            for run, point in enumerate(cube.random(self.settings.runs).tolist()):
                place = dict(zip([*spans, *choices], point, strict=True))
                values: dict[str, Any] = {
                    name: low * (high / low) ** place[name] for name, (low, high) in spans.items()
                }
                values |= {name: round(values[name]) for name in (KERNELS, IMAGES)}
                values |= {name: levels[int(place[name] * len(levels))] for name, levels in choices.items()}
                arms = {(arm := f"run {run + 1}"): values}
                if run < self.settings.repeated:
                    arms[variant_arm(arm, REPEAT)] = values
                if run < self.settings.remedied and 2 * values[IMAGES] <= available:
                    arms[variant_arm(arm, MORE_KERNELS)] = values | {KERNELS: 2 * values[KERNELS]}
                    arms[variant_arm(arm, MORE_IMAGES)] = values | {IMAGES: 2 * values[IMAGES]}
                yield from (self._trial(name, seed, levels) for name, levels in arms.items())

    def _trial(self, arm: str, seed: int, values: dict[str, Any]) -> Trial:
        each = {"widths": values[KERNELS], "kernels": values[SIZE], "grids": values[GRID]}
        layout = {key: [value] * values[DEPTH] for key, value in each.items()}
        plan = self.settings.network.but(
            **layout, code=values[CODE], penalties=[values[PENALTY]], permute_classes=True
        )
        return Trial(arm, seed, (plan,), values)

    def run(self, trial: Trial) -> SensitivityRecord:
        # Runs and repeats are independent draws, each with its own split. A remedy keeps that of its run.
        run, _, change = trial.arm.partition(", ")
        seed = derive_seed(trial.arm if change == REPEAT else run, trial.seed)
        data = self.data.capped(seed, trial.options[IMAGES], self.settings.validation_size)
        network = self.fit(trial, data, seed)
        record, found = self.measure(network, data), diagnose(network, data)
        return {
            **record,
            "factors": trial.options,
            "diagnosis": {
                "kind": found.kind,
                "training_error": found.training_error,
                "validation_error": found.validation_error,
                "setting": found.setting,
                "advice": found.advice,
            },
        }

    def findings(self, outcomes: Outcomes[SensitivityRecord]) -> Findings:
        return sensitivity_findings(outcomes, self.settings, self.spans)
