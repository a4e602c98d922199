"""The findings of `layerwise probe`: where to cut, what that saves, and what it costs."""

from collections.abc import Sequence

from probes import ProbePlan, ProbeResult
from studies.findings import (
    Claim,
    Estimate,
    Figure,
    Findings,
    Heatmap,
    Lines,
    Section,
    Series,
    Table,
    amount,
    counted,
)
from studies.measure import Record, probed, scored, unpack
from studies.outcomes import Outcome, series
from studies.statistics import mcnemar, paired_points
from studies.verdicts import claim, gap

UNTRAINED = "random weights"
CLASSIFIERS = {"ridge": "ridge regression", "knn": "k-nearest neighbours", "logistic": "logistic regression"}
LISTED_CLASSES = 100


def probe_record(result: ProbeResult, latencies: Sequence[float]) -> Record:
    cuts = [
        probed(cut)
        | {
            "shape": list(cut.shape),
            "top5_accuracy": cut.test.top5_accuracy,
            "class_accuracies": cut.test.class_accuracies,
            "latency_ms": 1000 * seconds,
        }
        for cut, seconds in zip(result.cuts, [0, *latencies], strict=True)
    ]
    chosen = result.recommended
    return scored(chosen.validation_accuracy, chosen.test) | {
        "recommended": chosen.name,
        "cuts": cuts,
        "preprocessing": result.subject.prepare.recipe.model_dump(mode="json", exclude_defaults=True),
    }


def probe_findings(outcomes: Sequence[Outcome], plan: ProbePlan, classes: Sequence[str]) -> Findings:
    main, *others = outcomes
    chosen, last, margin = _recommended(main), main.record["cuts"][-1], 100 * plan.tolerance
    answer, claims = f"Cut after {chosen['name']}, which scores {_accuracy(chosen).percent()}. ", []
    if chosen is last:
        answer = (
            f"Keep it whole: no earlier cut comes within the margin of {last['name']} on validation images. "
            f"That cut scores {_accuracy(last).percent()}."
        )
        if len(main.record["cuts"]) == 2:
            answer = f"The one cut probed, {last['name']}, scores {_accuracy(last).percent()}."
    else:
        flops, latency = (1 - chosen[key] / last[key] if last[key] else 0 for key in ("flops", "latency_ms"))
        answer += (
            f"That is {gap(_difference(chosen, last))} the deepest cut, {last['name']}, "
            f"and saves {flops:.0%} of its FLOPs and {latency:.0%} of its measured time."
        )
        claims = [
            _paired("Cutting there costs accuracy.", last, chosen, last["name"], chosen["name"], margin)
        ]
    sections = [_every_cut(outcome, len(classes)) for outcome in outcomes]
    sections[1:1] = [_comparison(main, other, margin) for other in others]
    sections.append(_by_class(chosen, last, classes))
    return Findings(
        answer=answer,
        terms=(
            f"A probe is a classifier ({CLASSIFIERS[plan.classifier]}) fitted to a cut's frozen, pooled"
            f" features. The cut named is the earliest within {counted(margin, 'point')} of the best on"
            " validation images; the accuracies shown are on test images, with 95% intervals."
        ),
        claims=claims,
        figure=_figure(outcomes),
        sections=sections,
        limits=[
            "The intervals cover the draw of test images. They do not cover another draw of training images.",
            "A probe measures what is easy to read from frozen features. Fine-tuning can reach more.",
            "Times are for this machine's CPU at one batch size, with preprocessing and without the probe.",
            (
                "Cuts differ in how many features they give; --features gives them all the same number."
                if plan.features is None
                else f"Each cut gave at most {plan.features:,} features, drawn at random."
            ),
        ],
    )


def _recommended(outcome: Outcome) -> Record:
    return next(cut for cut in outcome.record["cuts"] if cut["name"] == outcome.record["recommended"])


def _accuracy(cut: Record) -> Estimate:
    low, high = cut["test_interval"]
    return Estimate(value=100 * cut["test_accuracy"], low=100 * low, high=100 * high)


def _difference(first: Record, second: Record) -> Estimate:
    return paired_points(unpack(first["correct"]), unpack(second["correct"]))


def _paired(statement: str, first: Record, second: Record, a: str, b: str, margin: float) -> Claim:
    p = mcnemar(unpack(first["correct"]), unpack(second["correct"]))
    contrast = f"{a} minus {b}, on the same test images (McNemar's p = {p:.2g})"
    return claim(statement, contrast, _difference(first, second), margin)


def _figure(outcomes: Sequence[Outcome]) -> Figure:
    main = outcomes[0]
    raw, *cuts = main.record["cuts"]

    def panel(key: str, label: str, unit: float) -> Lines:
        def line(outcome: Outcome) -> Series:
            deep = outcome.record["cuts"][1:]
            return series(outcome.arm, [cut[key] / unit for cut in deep], list(map(_accuracy, deep)))

        chosen, lines = _recommended(main), list(map(line, outcomes))
        if raw["control_accuracy"] is not None:
            controls = [100 * cut["control_accuracy"] for cut in cuts]
            lines.append(
                Series(
                    name="shuffled labels",
                    x=lines[0].x,
                    y=controls,
                    style="dashed",
                    colour="shuffled targets",
                )
            )
        ring = Series(
            name="recommended cut", x=[chosen[key] / unit], y=[100 * chosen["test_accuracy"]], style="rings"
        )
        levels = {"raw pixels": 100 * raw["test_accuracy"]}
        return Lines(x_label=label, y_label="Test accuracy (%)", series=[*lines, ring], levels=levels)

    unit, name = (1e9, "GFLOPs") if cuts[-1]["flops"] > 1e9 else (1e6, "MFLOPs")
    return Figure(
        name="accuracy-by-cost",
        caption="Each point is a cut. Bands are 95% intervals over the test images.",
        panels=[
            panel("flops", f"Arithmetic up to the cut ({name} an image)", unit),
            panel("latency_ms", "Time up to the cut (ms an image)", 1),
        ],
    )


def _every_cut(outcome: Outcome, k: int) -> Section:
    def row(cut: Record) -> dict[str, str]:
        cells = {
            "Cut": cut["name"],
            "Validation": f"{100 * cut['validation_accuracy']:.1f}",
            "Test": _accuracy(cut).text(),
            "Balanced": f"{100 * cut['balanced_accuracy']:.1f}",
        }
        cells |= {"Top-5": f"{100 * cut['top5_accuracy']:.1f}"} if k > 5 else {}
        cells |= (
            {} if cut["control_accuracy"] is None else {"Shuffled": f"{100 * cut['control_accuracy']:.1f}"}
        )
        costs = {
            "FLOPs": amount(cut["flops"]),
            "ms": f"{cut['latency_ms']:.3g}",
            "Parameters": amount(cut["parameters"]),
        }
        return cells | costs | {"Features": f"{cut['features']:,}"}

    rows = list(map(row, outcome.record["cuts"]))
    steps = ", ".join(f"{key} {value}" for key, value in outcome.record["preprocessing"].items())
    return Section(
        title=f"Every cut of {outcome.arm}",
        text=[f"Images were scaled to 0…1, then prepared with: {steps}."] if steps else [],
        tables=[
            Table(
                caption="Accuracy in %. Shuffled is the control: the same probe, fitted to shuffled labels.",
                columns=list(rows[0]),
                rows=[list(cells.values()) for cells in rows],
            )
        ],
    )


def _comparison(main: Outcome, other: Outcome, margin: float) -> Section:
    ours, theirs = main.record["cuts"][1:], other.record["cuts"][1:]
    a, b = _recommended(main), _recommended(other)
    statement = f"{main.arm} is more accurate than {other.arm}, each at its recommended cut."
    made = _paired(statement, a, b, f"The first at {a['name']}", f"the second at {b['name']}", margin)
    if "cka" not in other.record:
        return Section(title="What training added", claims=[made])
    rows = []
    for cut, likeness in zip(ours, other.record["cka"], strict=True):
        twin = theirs[likeness.index(max(likeness))]
        difference = _difference(cut, twin).text(signed=True)
        rows.append([cut["name"], twin["name"], f"{max(likeness):.2f}", difference])
    heatmap = Heatmap(
        x_label=other.arm,
        y_label=main.arm,
        scale_label="CKA",
        rows=[cut["name"] for cut in ours],
        columns=[cut["name"] for cut in theirs],
        values=other.record["cka"],
        limits=(0, 1),
        digits=2,
    )
    caption = "Linear CKA on validation images: 1 for the same features up to rotation, 0 for unrelated ones."
    return Section(
        title=f"Against {other.arm}",
        claims=[made],
        figures=[Figure(name="cka", caption=caption, panels=[heatmap])],
        tables=[
            Table(
                caption=(
                    "Each cut beside the other model's most similar one. These intervals are not corrected."
                ),
                columns=[main.arm, other.arm, "CKA", "First minus second (points)"],
                rows=rows,
            )
        ],
    )


def _by_class(chosen: Record, last: Record, classes: Sequence[str]) -> Section:
    shown = [chosen] if chosen is last else [chosen, last]
    present = [index for index, recall in enumerate(chosen["class_accuracies"]) if recall is not None]
    worst = sorted(present, key=chosen["class_accuracies"].__getitem__)[:LISTED_CLASSES]
    rows = [
        [classes[index], *(f"{100 * cut['class_accuracies'][index]:.1f}" for cut in shown)] for index in worst
    ]
    caption = "Test accuracy in %, hardest class first. results.json has every class at every cut."
    return Section(
        title="By class",
        tables=[Table(caption=caption, columns=["Class", *(c["name"] for c in shown)], rows=rows)],
    )
