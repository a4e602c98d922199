"""The LeNet-5 report's sections on its layers, centres, loss, stages and rejection."""

from typing import Literal

import numpy as np
import torch

from layerwise.lenet.model import LeNet5, centre_book
from studies.analysis.comparisons import Side, compare
from studies.analysis.intervals import over_seeds
from studies.analysis.outcomes import Outcomes, series
from studies.analysis.verdicts import finding
from studies.catalog.lenet5.pictures import centres_picture
from studies.catalog.lenet5.records import LeNetRecord
from studies.catalog.lenet5.rejection import KEPT_SHARE, REJECT_PERCENTS
from studies.catalog.lenet5.settings import (
    DENSE,
    FULL_C3,
    LENET,
    MAP_TRAINED,
    MSE,
    MSE_TRAINED,
    STAGES,
    LeNetSettings,
    centre_kinds,
)
from studies.report.charts import ACCURACY, BANDS, claims_chart
from studies.runs.findings import Figure, Intervals, Lines, Picture, Section, Table


def layers_section(k: int) -> Section:
    table = LeNet5(k, centre_kinds(k)[0]).layer_table()
    rows = [
        [name, "×".join(map(str, shape)), f"{parameters:,}", f"{links:,}"]
        for name, shape, parameters, links in table
    ]
    rows.append(["all", "", f"{sum(row[2] for row in table):,}", f"{sum(row[3] for row in table):,}"])
    return Section(
        title="The network",
        tables=[
            Table(
                caption="Counted from the model.",
                columns=["Layer", "Output", "Parameters", "Connections"],
                rows=rows,
            )
        ],
    )


def choices_section(outcomes: Outcomes[LeNetRecord], settings: LeNetSettings, k: int) -> Section:
    base = centre_kinds(k)[0]
    names = {f"{kind} centres": (f"{base} centres", f"{kind} centres") for kind in centre_kinds(k)[1:]}
    names |= {MSE: ("the MAP loss", "the MSE loss"), FULL_C3: ("the partly connected C3 layer", "a full one")}
    arms = outcomes.finished(list(names))
    claims = {
        arm: compare(
            outcomes, Side(names[arm][0], LENET), Side(names[arm][1], arm), settings.margin, len(arms)
        ).claim
        for arm in arms
    }
    outcomes = outcomes.on_shared_seeds(list(outcomes))
    books = {kind: centre_book(kind, k) for kind in centre_kinds(k)}
    distances = [
        [kind, *(f"{of(torch.pdist(book)):.1f}" for of in (torch.min, torch.mean, torch.max))]
        for kind, book in books.items()
    ]
    accuracies = [
        [
            arm,
            outcomes.accuracy(arm).text(),
            f"{outcomes.mean(arm, 'parameters'):,.0f}",
            ", ".join(f"{r['learning_rate']:g}" for r in outcomes[arm]),
        ]
        for arm in outcomes
    ]
    return Section(
        title="Centres, loss and C3",
        text=[
            f"The reference has {base} centres, the MAP loss and the partial C3. The kinds of centres lie"
            " at different distances from one another, which is part of what is compared."
        ],
        claims=list(claims.values()),
        figures=[
            Figure(
                name="choices",
                caption=f"Widened for {len(arms)} comparisons by Bonferroni's rule.",
                panels=[claims_chart(claims, "LeNet-5 minus the variant (points)")],
            ),
            Figure(
                name="centres",
                caption="Each class's centre as 12×7 entries.",
                panels=[centres_picture(kind, book) for kind, book in books.items()],
            ),
        ],
        tables=[
            Table(
                caption="Distances between centres.",
                columns=["Centres", "Least", "Mean", "Greatest"],
                rows=distances,
            ),
            Table(
                caption="Every arm on clean test images.",
                columns=["Arm", "Accuracy (%)", "Parameters", "Rate chosen by each seed"],
                rows=accuracies,
            ),
        ],
    )


def collapse_section(outcomes: Outcomes[LeNetRecord], settings: LeNetSettings) -> Section:
    start = outcomes.mean(LENET, lambda record: record["centre_distance"])
    kept = {
        arm: over_seeds([100 * r["centre_distance"] / start for r in outcomes[arm]])
        for arm in (MSE_TRAINED, MAP_TRAINED)
    }
    apart = over_seeds(
        [
            100 * (a["centre_distance"] - b["centre_distance"]) / start
            for a, b in outcomes.pairs(MAP_TRAINED, MSE_TRAINED)
        ]
    )
    pictures = [Picture(title=arm, **outcomes[arm][0]["centres"]) for arm in kept]
    return Section(
        title="When the centres are trained",
        text=[
            "MSE is least when all centres meet and the input is ignored. MAP charges for that. Both"
            f" arms use a fixed rate of {settings.trained_centres_rate:g}, and end at"
            f" {outcomes.accuracy(MSE_TRAINED).percent()} (MSE) and"
            f" {outcomes.accuracy(MAP_TRAINED).percent()} (MAP)."
        ],
        claims=[
            finding(
                "MAP keeps trained centres further apart than MSE does.",
                "Mean distance under MAP minus under MSE",
                apart,
                5,
                above="MAP kept trained centres further apart than MSE did",
                below="MAP kept trained centres closer together than MSE did",
                unclear="MAP did not clearly keep trained centres further apart than MSE did",
                figures=(
                    f"{kept[MAP_TRAINED].brief()} of the starting distance against"
                    f" {kept[MSE_TRAINED].brief()}"
                ),
                unit="% of the starting distance",
            )
        ],
        figures=[
            Figure(
                name="collapse",
                caption=(
                    "Intervals are over seeds. The pictures are the first seed's centres after training,"
                    " each sheet stretched to its own range."
                ),
                panels=[
                    Intervals(x_label="Distance between centres (% of the start)", rows=kept),
                    *pictures,
                ],
            )
        ],
    )


def stages_section(outcomes: Outcomes[LeNetRecord], settings: LeNetSettings, k: int) -> Section:
    rival = LENET if centre_kinds(k)[0] == "obv" else "obv centres"
    # The first release probed only the network with its default centres.
    probed = rival if all("cuts" in record for record in outcomes[rival]) else LENET
    names, shared = outcomes.cut_names(probed), outcomes.on_shared_seeds([probed, STAGES])
    lines = [
        series(name, range(len(names)), shared.by_depth(arm), colour=colour)
        for name, arm, colour in (("backprop (reference)", probed, "backprop"), (STAGES, STAGES, "local"))
    ]
    chart = Lines(x_label="Probed at", y_label=ACCURACY, series=lines, x_ticks=dict(enumerate(names)))
    return Section(
        title="Stage by stage toward OBVs",
        text=[
            "C1 with S2, C3 with S4, C5 and F6 each descend toward OBVs in turn, and are frozen. No"
            " gradient crosses a stage's input."
        ],
        claims=[
            compare(
                outcomes,
                Side("end-to-end training", rival),
                Side("training by stages", STAGES),
                settings.margin,
                when="with OBV centres",
            ).claim
        ],
        figures=[Figure(name="stages", caption=f"A ridge probe at each layer. {BANDS}", panels=[chart])],
    )


def rejection_section(outcomes: Outcomes[LeNetRecord]) -> Section:
    arms = outcomes.finished([LENET, MSE, DENSE])
    outcomes = outcomes.on_shared_seeds(arms)
    errors = {arm: np.array([record["errors_after_rejecting"] for record in outcomes[arm]]) for arm in arms}
    lines = [series(arm, REJECT_PERCENTS, [over_seeds(column) for column in errors[arm].T]) for arm in arms]
    kinds = list(outcomes[arms[0]][0]["strangers"])

    def mean(arm: str, kind: str, key: Literal["rejected", "real_rejected", "auroc"]) -> float:
        return float(np.mean([record["strangers"][kind][key] for record in outcomes[arm]]))

    rows = [
        [kind, *(f"{mean(arm, kind, 'rejected'):.0%} ({mean(arm, kind, 'auroc'):.2f})" for arm in arms)]
        for kind in kinds
    ]
    rows.append(["real test images", *(f"{mean(arm, kinds[0], 'real_rejected'):.0%}" for arm in arms)])
    chart = Lines(x_label="Images rejected (%)", y_label="Error on the rest (%)", series=lines)
    return Section(
        title="Rejection",
        text=[
            "A doubtful image has two classes with nearly the same penalty. A non-character has a large"
            " smallest penalty. For the fully connected network, a class's penalty is minus the logarithm"
            " of its probability."
        ],
        figures=[Figure(name="rejection", caption="Bands are 95% intervals over seeds.", panels=[chart])],
        tables=[
            Table(
                caption=(
                    f"Inputs turned away at the threshold that keeps {KEPT_SHARE:.0%} of validation"
                    " images, and the area under the ROC curve. Means over seeds."
                ),
                columns=["Input", *arms],
                rows=rows,
            )
        ],
    )
