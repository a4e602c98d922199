"""The report's section on underfit and overfit runs, and on whether the advice for each one works."""

from collections import Counter
from typing import Literal

import numpy as np

from layerwise.training.diagnosis import RULE, TOLERATED
from studies.analysis.comparisons import Side, compare
from studies.analysis.intervals import paired_points, percent_right
from studies.analysis.outcomes import MissingArm, Outcomes
from studies.catalog.sensitivity.records import DiagnosisRecord, SensitivityRecord
from studies.catalog.sensitivity.settings import MORE_IMAGES, MORE_KERNELS, SensitivitySettings, variant_arm
from studies.runs.findings import Claim, Figure, Lines, Section, Series, Table
from studies.runs.records import Outcome

UNDERFIT, BOTH, OVERFIT = "only underfit", "underfit and overfit at once", "only overfit"
ADVISED = {UNDERFIT: 1, BOTH: 1, OVERFIT: -1}
"""The sign that the advice predicts, for more kernels less more images."""
AS_IT_WAS = "as it was"


def diagnoses_section(records: list[SensitivityRecord]) -> Section:
    found = [record["diagnosis"] for record in records]

    def errors(kind: str, key: Literal["training_error", "validation_error"]) -> list[float | None]:
        return [100 * each[key] for each in found if each["kind"] == kind]

    kinds = [kind for kind in ("underfit", "overfit", "good fit") if errors(kind, "training_error")]
    dots = [
        Series(name=k, x=errors(k, "training_error"), y=errors(k, "validation_error"), style="points")
        for k in kinds
    ]
    counts = Counter((each["kind"], each["setting"] or "none") for each in found)
    return Section(
        title="Underfit or overfit?",
        text=[f"Layerwise diagnoses each network that it fits. {RULE} trials.csv has each run's diagnosis."],
        figures=[
            Figure(
                name="diagnosis",
                caption="Each point is a network.",
                panels=[Lines(x_label="Training error (%)", y_label="Validation error (%)", series=dots)],
            )
        ],
        tables=[
            Table(
                caption="The setting that the diagnosis says to change first.",
                columns=["Diagnosis", "Setting", "Runs"],
                rows=[[kind, setting, str(count)] for (kind, setting), count in counts.most_common()],
            )
        ],
    )


def remedies_section(
    outcomes: Outcomes[SensitivityRecord], runs: list[str], settings: SensitivitySettings
) -> Section:
    """`runs` are the arms of the design itself."""
    if not (by_fault := _by_fault(outcomes, runs)):
        raise MissingArm("a remedy")
    sides = Side("twice the kernels", MORE_KERNELS), Side("twice the images", MORE_IMAGES)
    claims = {
        fault: compare(
            some, *sides, settings.accuracy_margin, len(by_fault), f"in runs that were {fault}"
        ).claim
        for fault, some in by_fault.items()
    }
    return Section(
        title="Should underfitting be mended first?",
        text=[
            "The usual advice is to enlarge a network that underfits, and to add data for one that overfits."
            " Where it does both, the advice is to enlarge it first. To test that, runs of each kind were"
            " trained again with twice the kernels, and again with twice the images. An underfit run counts"
            f" as overfit too if its validation error is more than {100 * TOLERATED:.0f} points above its"
            " training error.",
            f"{_on_the_advice(claims)} The advice to change the grid or the penalty first, in the table"
            " above, was not tested: both remedies keep the run's own grid and penalty.",
        ],
        claims=list(claims.values()),
        tables=[
            Table(
                caption=(
                    "Mean test accuracy in %, and each remedy's gain in points with its 95% interval."
                    " Doubling the kernels costs more arithmetic than doubling the images, and other sizes of"
                    " step could change the order."
                ),
                columns=["Runs that were", "Count", "As they were", "Twice the kernels", "Twice the images"],
                rows=[_gains(fault, some) for fault, some in by_fault.items()],
            )
        ],
    )


def _fault(found: DiagnosisRecord) -> str | None:
    if found["kind"] == "underfit":
        return BOTH if found["validation_error"] - found["training_error"] > TOLERATED else UNDERFIT
    return OVERFIT if found["kind"] == "overfit" else None


def _by_fault(
    outcomes: Outcomes[SensitivityRecord], runs: list[str]
) -> dict[str, Outcomes[SensitivityRecord]]:
    """For each fault, three arms in which every run with both remedies stands for a seed."""
    found: dict[str, list[Outcome]] = {fault: [] for fault in ADVISED}
    for run in runs:
        arms = {
            AS_IT_WAS: run,
            **{remedy: variant_arm(run, remedy) for remedy in (MORE_KERNELS, MORE_IMAGES)},
        }
        by_seed = {name: outcomes.by_seed(arm) if arm in outcomes else {} for name, arm in arms.items()}
        for seed, record in by_seed[AS_IT_WAS].items():
            if (fault := _fault(record["diagnosis"])) and all(seed in each for each in by_seed.values()):
                number = len(found[fault])
                found[fault] += [Outcome(arm=n, seed=number, record=dict(by_seed[n][seed])) for n in arms]
    # One run has no spread, and so says nothing of runs of its kind.
    return {fault: Outcomes(some) for fault, some in found.items() if len({each.seed for each in some}) > 1}


def _on_the_advice(claims: dict[str, Claim]) -> str:
    def fared(fault: str, made: Claim) -> str:
        if made.verdict == "equivalent":
            return "made no difference beyond the margin"
        return {1: "held", -1: "was wrong", 0: "was not clearly right or wrong"}[
            made.estimate.side * ADVISED[fault]
        ]

    faults: dict[str, list[str]] = {}
    for fault, made in claims.items():
        faults.setdefault(fared(fault, made), []).append(fault)
    sentences = [
        f"The advice {words} for runs that were {', and for those that were '.join(some)}."
        for words, some in faults.items()
    ]
    if untested := [fault for fault in ADVISED if fault not in claims]:
        sentences.append(f"Fewer than two runs were {' or '.join(untested)}, so that is untested.")
    return " ".join(sentences)


def _gains(fault: str, some: Outcomes[SensitivityRecord]) -> list[str]:
    before = np.array(some.right_answers(AS_IT_WAS))
    cells = [fault, str(len(before)), f"{percent_right(before).value:.1f}"]
    for remedy in (MORE_KERNELS, MORE_IMAGES):
        cells.append(paired_points(some.right_answers(remedy), before).text(signed=True))
    return cells
