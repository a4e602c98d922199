"""What the LeNet-5 study concludes about convolution."""

from studies.analysis.comparisons import Comparison, Side, compare
from studies.analysis.outcomes import Outcomes, Where, where_possible
from studies.catalog.lenet5.records import LeNetRecord
from studies.catalog.lenet5.sections import (
    choices_section,
    collapse_section,
    layers_section,
    rejection_section,
    stages_section,
)
from studies.catalog.lenet5.settings import DENSE, DENSE_PERMUTED, LENET, LENET_PERMUTED, LeNetSettings
from studies.report.charts import LINES, accuracy_dots
from studies.runs.findings import Claim, Figure, Findings, Section, counted, listed
from studies.study.damage import WARPS
from studies.study.robustness import DamageRecord, damage_figure, right_under, right_when_damaged


def lenet_findings(outcomes: Outcomes[LeNetRecord], settings: LeNetSettings, k: int) -> Findings:
    """`k` is the number of classes."""
    on_warps = outcomes.of_kind(DamageRecord)

    def on(where: Where[DamageRecord], when: str, family: int = 1) -> Comparison:
        sides = Side(LENET, LENET, where), Side(f"the {DENSE} network", DENSE, where)
        return compare(on_warps, *sides, settings.margin, family, when)

    warped, clean = (
        on(right_when_damaged, "averaged over all warps"),
        on(None, "on clean images", len(WARPS) + 1),
    )
    by_kind = {kind: on(right_under(kind), f"under the strongest {kind}", len(WARPS) + 1) for kind in WARPS}
    opening = {
        1: "makes a network more",
        0: "does not clearly make a network more",
        -1: "makes a network less",
    }
    against = [kind for kind, each in by_kind.items() if each.difference.side * warped.difference.side < 0]
    rows = {
        f"{name}, {kind}": score
        for kind, each in {"clean": clean, "warped": warped}.items()
        for name, score in ((LENET, each.first), (DENSE.capitalize(), each.second))
    }
    damage = damage_figure(
        on_warps, [LENET, DENSE, LENET_PERMUTED, DENSE_PERMUTED], WARPS, settings.severities
    )
    fitted = {arm: outcomes.mean(arm, lambda record: record["training_accuracy"]) for arm in (LENET, DENSE)}
    return Findings(
        answer=(
            f"Convolution with subsampling {opening[warped.difference.side]} accurate on shifted, scaled and"
            f" distorted images: LeNet-5 scores {warped.first.brief()} on them, and a fully connected network"
            f" of its size {warped.second.brief()} ({warped.difference.points()}). On clean images they score"
            f" {clean.first.brief()} and {clean.second.brief()}"
            + (f", and under the strongest {listed(against)} the order reverses." if against else ".")
        ),
        terms=(
            f"No network here saw warped images in training, which lasted {settings.descent.epochs} epochs."
            " The other three choices are compared further down. LeNet-5 ends in 84 units, and picks the"
            " class whose fixed centre is nearest to them. The MSE loss pulls them to the right centre; the"
            " MAP (maximum a posteriori) loss also pushes them from the others. C3, the second convolution,"
            " is sparse: most of its filters read only some of the maps before it."
        ),
        claims=[warped.claim],
        figure=Figure(name="convolution", caption=LINES, panels=[accuracy_dots(rows, [LENET, DENSE] * 2)]),
        sections=where_possible(
            lambda: Section(
                title="Each kind of warp",
                claims=[each.claim for each in (clean, *by_kind.values())],
                figures=[damage],
            ),
            lambda: layers_section(k),
            lambda: choices_section(outcomes, settings, k),
            lambda: collapse_section(outcomes, settings),
            lambda: _permuted(outcomes, settings),
            lambda: stages_section(outcomes, settings, k),
            lambda: rejection_section(outcomes),
        ),
        limits=[
            (
                f"Each network had {settings.descent.epochs} epochs of AdamW, and validation chose"
                f" among {counted(len(settings.learning_rates), 'learning rate')}. Longer training"
                " could change the order of the arms: on its own training images LeNet-5 scores"
                f" {fitted[LENET]:.1%}, and the {DENSE} network"
                f" {fitted[DENSE]:.1%}."
            ),
            "Convolution here includes subsampling. No arm has one without the other.",
            "Images are made grey, and 28×28 unless they are 32×32.",
            "The picture centres show the digits 0 to 9, which mean nothing for other classes.",
        ],
    )


def _permuted(outcomes: Outcomes[LeNetRecord], settings: LeNetSettings) -> Section:
    on_warps = outcomes.of_kind(DamageRecord)

    def loses(arm: str, permuted: str) -> Claim:
        sides = Side(f"the plain {arm} network", arm), Side("the one with permuted pixels", permuted)
        return compare(outcomes, *sides, settings.margin, 2, "on clean images").claim

    sides = (
        Side(LENET, LENET, right_when_damaged),
        Side("its permuted copy", LENET_PERMUTED, right_when_damaged),
    )
    warped = compare(on_warps, *sides, settings.margin)

    return Section(
        title="Control: permuted pixels",
        text=[
            "One fixed permutation of all images' pixels destroys their layout. A fully connected network"
            " has no notion of layout, so only chance should move it.",
            "LeNet-5 also has more layers than that network. Permuting keeps them. On warped images, LeNet-5"
            f" scores {warped.first.brief()} as it is, and {warped.second.brief()} permuted"
            f" ({warped.difference.points()}).",
        ],
        claims=[loses(LENET, LENET_PERMUTED), loses(DENSE, DENSE_PERMUTED)],
    )
