"""The findings of `layerwise probe`: where to cut, what that saves, and what it costs."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from statistics import fmean
from typing import Literal

from probes import ProbePlan
from studies.analysis.comparisons import Comparison, Side, compare
from studies.analysis.intervals import mcnemar
from studies.analysis.outcomes import Outcomes, series
from studies.report.charts import ACCURACY, BANDS
from studies.runs.findings import (
    Claim,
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
from studies.runs.probe_records import ModelRecord
from studies.runs.records import Outcome

UNTRAINED = "random weights"
CLASSIFIERS = {"ridge": "ridge regression", "knn": "k-nearest neighbours", "logistic": "logistic regression"}
LISTED_CLASSES = 100
Models = Outcomes[ModelRecord]
"""Each model is an arm. Its cuts go by index here, and the raw input is cut 0."""
Measure = Literal[
    "validation_accuracy",
    "balanced_accuracy",
    "top5_accuracy",
    "control_accuracy",
    "flops",
    "latency_ms",
    "parameters",
    "features",
]


def probe_findings(outcomes: Sequence[Outcome], plan: ProbePlan, classes: Sequence[str]) -> Findings:
    """The report on the first model among `outcomes`, which has one entry for each model and seed.

    `plan` is how they were probed, and `classes` has each class's name.
    """
    models: Models = Outcomes(outcomes)
    (main, *others), margin = models, 100 * plan.tolerance
    answer, claims = _answer(models, main, margin)
    sections = [_every_cut(models, model, len(classes)) for model in models]
    sections[1:1] = [_comparison(models, main, other, margin) for other in others]
    sections.append(_by_class(models, main, classes))
    return Findings(
        answer=answer,
        terms=(
            "Cutting a network drops every layer after some point. Each cut is scored by a new classifier"
            f" ({CLASSIFIERS[plan.classifier]}), called a probe, that is fitted to its frozen, pooled"
            f" features. The recommended cut is the earliest within {counted(margin, 'point')} of the best on"
            " validation images; the accuracies shown are on test images, with 95% intervals."
            + _why_whole(models, main)
        ),
        claims=claims,
        figure=_figure(models, main),
        sections=sections,
        limits=_limits(plan, len(models[main])),
    )


def _answer(models: Models, main: str, margin: float) -> tuple[str, list[Claim]]:
    names, mean = models.cut_names(main), partial(_mean, models, main)
    chosen, last = _recommended(models, main), len(names) - 1

    def best(cuts: Sequence[int]) -> int:
        return max(cuts, key=lambda cut: mean("validation_accuracy", cut))

    def saved(key: Measure) -> float:
        return 1 - mean(key, chosen) / mean(key, last) if mean(key, last) else 0

    def against_last(name: str, cut: int) -> Comparison:
        return _paired(models, Side(name, main, cut), Side("the deepest cut", main, last), margin)

    if last == 1:
        return f"The one cut probed, {names[last]}, scores {models.accuracy(main, last).percent()}.", []
    if chosen == last:
        made = against_last("the best earlier cut", earlier := best(range(1, last)))
        answer = (
            f"Keep it whole: the best earlier cut, after {names[earlier]}, scores {made.first.brief()}"
            f" against {made.second.brief()} for the whole network ({made.difference.points()})."
        )
    else:
        made = against_last("the recommended cut", chosen)
        answer = (
            f"Cutting it after {names[chosen]} saves {saved('flops'):.0%} of its arithmetic, and scores"
            f" {made.first.brief()} against {made.second.brief()} for the deepest cut"
            f" ({made.difference.points()})."
        )
    claims = [made.claim]
    cheap = [cut for cut in _deep_cuts(models, main) if mean("flops", cut) <= mean("flops", last) / 2]
    if cheap and chosen not in cheap:
        halved = against_last("the best cut within half the arithmetic", best(cheap))
        answer += f" With at most half the arithmetic, the best cut scores {halved.first.brief()}."
        claims.append(halved.claim)
    return answer, claims


def _why_whole(models: Models, main: str) -> str:
    """The scores behind "keep it whole", since on test images an earlier cut may look good enough."""
    *earlier, whole = (100 * _mean(models, main, "validation_accuracy", n) for n in _deep_cuts(models, main))
    if not earlier or _recommended(models, main) <= len(earlier):
        return ""
    return (
        f" On validation images, the whole network scored {whole:.1f}% and the best earlier cut"
        f" {max(earlier):.1f}%."
    )


def _mean(models: Models, model: str, key: Measure, cut: int) -> float:
    # An exact sum, so that a cost which all seeds share is reported to its last digit.
    return fmean(value for record in models[model] if (value := record["cuts"][cut][key]) is not None)


def _recommended(models: Models, model: str) -> int:
    return models.cut_names(model).index(models[model][0]["recommended"])


def _deep_cuts(models: Models, model: str) -> range:
    return range(1, len(models.cut_names(model)))


def _has_control(models: Models, model: str) -> bool:
    return models[model][0]["cuts"][0]["control_accuracy"] is not None


def _limits(plan: ProbePlan, seeds: int) -> list[str]:
    limits = [
        "The intervals cover the draw of test images, and not that of training images (--seeds adds it)."
        if seeds == 1
        else f"The intervals cover the test images and {seeds} draws of training and validation images from"
        " one pool. They hold for these weights, and not for the model trained again.",
        "A probe measures what is easy to read from frozen features. Fine-tuning can reach more, and so can"
        " more training images.",
        "Times are for one batch size, with preprocessing and without the probe. They are for this machine's"
        " CPU, unless the model's own code puts it on a GPU.",
        "Cuts can differ in how many features they give; --features gives them all the same number."
        if plan.features is None
        else f"Each cut gave at most {plan.features:,} features, drawn at random.",
    ]
    if plan.bfloat16:
        limits.append("Features were computed in bfloat16, and times in the model's own precision.")
    return limits


def _paired(models: Models, first: Side, second: Side, margin: float) -> Comparison:
    made = compare(models, first, second, margin)
    a, b = (models.right_answers(side.arm, side.where) for side in (first, second))
    cuts = (models.cut_names(side.arm)[side.where] for side in (first, second) if isinstance(side.where, int))
    test = f"; McNemar's p = {mcnemar(a[0], b[0]):.2g}" if len(a) == 1 else ""
    contrast = f"{made.claim.contrast} ({' and '.join(cuts)}{test})"
    return replace(made, claim=made.claim.model_copy(update={"contrast": contrast}))


def _figure(models: Models, main: str) -> Figure:
    mean, chosen = partial(_mean, models, main), _recommended(models, main)

    def panel(key: Measure, label: str, unit: float) -> Lines:
        def line(model: str) -> Series:
            costs = [_mean(models, model, key, cut) / unit for cut in _deep_cuts(models, model)]
            return series(model, costs, [models.accuracy(model, cut) for cut in _deep_cuts(models, model)])

        lines = list(map(line, models))
        if _has_control(models, main):
            controls = [100 * mean("control_accuracy", cut) for cut in _deep_cuts(models, main)]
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
            name="recommended cut",
            x=[mean(key, chosen) / unit],
            y=[models.accuracy(main, chosen).value],
            style="rings",
            notes={0: models.accuracy(main, chosen).brief()},
        )
        levels = {"raw pixels": models.accuracy(main, 0).value}
        return Lines(x_label=label, y_label=ACCURACY, series=[*lines, ring], levels=levels)

    unit, name = (1e9, "GFLOPs") if mean("flops", -1) > 1e9 else (1e6, "MFLOPs")
    bands = BANDS if len(models[main]) > 1 else "Bands are 95% intervals over the test images."
    return Figure(
        name="accuracy-by-cost",
        caption=f"Each point is a cut. {bands}",
        panels=[
            panel("flops", f"Arithmetic up to the cut ({name} an image)", unit),
            panel("latency_ms", "Time up to the cut (ms an image)", 1),
        ],
    )


def _every_cut(models: Models, model: str, k: int) -> Section:
    names, mean = models.cut_names(model), partial(_mean, models, model)
    shares: dict[str, Measure] = {"Balanced": "balanced_accuracy"}
    shares |= {"Top-5": "top5_accuracy"} if k > 5 else {}
    shares |= {"Shuffled": "control_accuracy"} if _has_control(models, model) else {}

    def row(cut: int) -> dict[str, str]:
        return {
            "Cut": names[cut],
            "Validation": f"{100 * mean('validation_accuracy', cut):.1f}",
            "Test": models.accuracy(model, cut).text(),
            **{column: f"{100 * mean(key, cut):.1f}" for column, key in shares.items()},
            "FLOPs": amount(mean("flops", cut)),
            "ms": f"{mean('latency_ms', cut):.3g}",
            "Parameters": amount(mean("parameters", cut)),
            "Features": f"{mean('features', cut):,.0f}",
        }

    rows = list(map(row, range(len(names))))
    steps = ", ".join(f"{key} {value}" for key, value in models[model][0]["preprocessing"].items())
    return Section(
        title=f"Every cut of {model}",
        text=[f"Images were scaled to 0…1, then prepared with: {steps}."] if steps else [],
        tables=[
            Table(
                caption="Accuracy in %. Shuffled is the control: the same probe, fitted to shuffled labels.",
                columns=list(rows[0]),
                rows=[list(cells.values()) for cells in rows],
            )
        ],
    )


def _comparison(models: Models, main: str, other: str, margin: float) -> Section:
    ours, theirs = models.cut_names(main), models.cut_names(other)
    a, b = _recommended(models, main), _recommended(models, other)
    sides = Side(f"the cut of {main}", main, a), Side(f"that of {other}", other, b)
    made = _paired(models, *sides, margin).claim
    if not (cka := models[other][0].get("cka")):
        return Section(title="What training added", claims=[made])
    rows = []
    for cut, likeness in zip(_deep_cuts(models, main), cka, strict=True):
        twin = 1 + likeness.index(max(likeness))
        ahead = models.between((main, cut), (other, twin))
        rows.append([ours[cut], theirs[twin], f"{max(likeness):.2f}", ahead.text(signed=True)])
    heatmap = Heatmap(
        x_label=other,
        y_label=main,
        scale_label="CKA",
        rows=ours[1:],
        columns=theirs[1:],
        values=cka,
        limits=(0, 1),
        digits=2,
    )
    caption = "Linear CKA on validation images: 1 for the same features up to rotation, 0 for unrelated ones."
    return Section(
        title=f"Against {other}",
        claims=[made],
        figures=[Figure(name="cka", caption=caption, panels=[heatmap])],
        tables=[
            Table(
                caption=(
                    "Each cut beside the other model's most similar one. These intervals are not corrected."
                ),
                columns=[main, other, "CKA", "First minus second (points)"],
                rows=rows,
            )
        ],
    )


def _by_class(models: Models, main: str, classes: Sequence[str]) -> Section:
    names, chosen = models.cut_names(main), _recommended(models, main)
    shown = list(dict.fromkeys([chosen, len(names) - 1]))

    def recalls(cut: int, index: int) -> list[float]:
        by_seed = (record["cuts"][cut]["class_accuracies"][index] for record in models[main])
        return [each for each in by_seed if each is not None]

    def recall(cut: int, index: int) -> float:
        return 100 * fmean(recalls(cut, index))

    present = [index for index in range(len(classes)) if recalls(chosen, index)]
    worst = sorted(present, key=partial(recall, chosen))[:LISTED_CLASSES]
    rows = [[classes[index], *(f"{recall(cut, index):.1f}" for cut in shown)] for index in worst]
    caption = "Test accuracy in %, hardest class first. results.json has every class at every cut."
    return Section(
        title="By class",
        tables=[Table(caption=caption, columns=["Class", *(names[cut] for cut in shown)], rows=rows)],
    )
