"""The truncation report's sections: where to cut, the backprop reference, single blocks and the controls."""

from functools import partial
from statistics import fmean

import numpy as np

import probes
from layerwise.rules.backprop import BACKPROP
from studies.analysis.comparisons import Comparison, Side, compare
from studies.analysis.outcomes import MissingArm, Outcomes, series
from studies.catalog.truncation.records import (
    RuleRecord,
    TruncationRecord,
    as_used,
    middle_of,
    right_when_cut,
)
from studies.catalog.truncation.settings import RAW, TruncationSettings
from studies.report.charts import (
    ACCURACY,
    BANDS,
    accuracy_caption,
    arm_style,
    depth_chart,
    depth_table,
    label,
)
from studies.runs.findings import Figure, Lines, Section, Table, counted
from studies.runs.records import unpack


def where_to_cut_section(outcomes: Outcomes[RuleRecord], settings: TruncationSettings) -> Section:
    rules, outcomes = outcomes.finished(settings.all_rules), outcomes.on_shared_seeds(settings.all_rules)
    lines, accuracies, choices = [], [], []
    for rule in rules:
        names = outcomes.cut_names(rule)
        scores = [outcomes.accuracy(rule, partial(right_when_cut, index)) for index in range(len(names))]
        flops = [cut["flops"] / 1e6 for cut in outcomes[rule][0]["cuts"]]
        lines.append(series(label(rule), flops, scores, **arm_style(rule)))
        accuracies.append([label(rule), *(score.text() for score in scores)])
        choices.append(_earliest_good_cut(outcomes, rule, settings.margin))
    names = outcomes.cut_names(rules[0])
    chart = Lines(x_label="Arithmetic up to the cut (MFLOPs an image)", y_label=ACCURACY, series=lines)
    return Section(
        title="Where to cut",
        figures=[
            Figure(name="rules", caption=f"Each line ends at the whole network. {BANDS}", panels=[chart])
        ],
        tables=[
            Table(
                caption=accuracy_caption(outcomes, rules),
                columns=["Rule", *(f"Cut after {name}" for name in names[:-1]), "Whole network"],
                rows=accuracies,
            ),
            Table(
                caption=(
                    f"The earliest cut within {counted(settings.margin, 'point')} of the best, chosen on"
                    " validation images."
                ),
                columns=["Rule", "Cut after", "Whole minus cut (points)", "FLOPs saved", "Parameters saved"],
                rows=choices,
            ),
        ],
    )


def _earliest_good_cut(outcomes: Outcomes[RuleRecord], rule: str, margin: float) -> list[str]:
    names = outcomes.cut_names(rule)
    validation = {
        name: 100 * fmean(as_used(record)[index]["validation_accuracy"] for record in outcomes[rule])
        for index, name in enumerate(names)
    }
    early = probes.earliest_within(validation, margin)
    if early == names[-1]:
        return [label(rule), "keep it whole", "", "", ""]
    cost = outcomes.between((rule, None), (rule, partial(right_when_cut, names.index(early))))
    flops = 1 - outcomes.mean(rule, "flops", early) / outcomes.mean(rule, "flops", -1)
    parameters = 1 - outcomes.mean(rule, "parameters", early) / outcomes.mean(rule, "parameters", -1)
    return [label(rule), early, cost.text(signed=True), f"{flops:.0%}", f"{parameters:.0%}"]


def against_backprop_section(outcomes: Outcomes[RuleRecord], settings: TruncationSettings) -> Section:
    forward = outcomes.finished([rule for rule in settings.all_rules if rule != BACKPROP])
    cut = partial(right_when_cut, middle_of(len(outcomes.cut_names(forward[0]))))
    judge = partial(compare, outcomes, margin=settings.margin, family=2 * len(forward))
    return Section(
        title="Block by block, against backprop",
        text=[
            "Backprop shapes an early block only to serve the last one. Learning block by block asks each"
            " block to classify. Here both train the same architecture, which was not designed for backprop."
        ],
        claims=[
            judge(Side(rule, rule, where), Side(BACKPROP, BACKPROP, where), when=when).claim
            for when, where in (("cut in the middle", cut), ("as whole networks", None))
            for rule in forward
        ],
    )


def blocks_alone_section(outcomes: Outcomes[TruncationRecord], settings: TruncationSettings) -> Section:
    rules = outcomes.finished(settings.all_rules)
    middle = middle_of(len(outcomes.cut_names(rules[0])))
    # Against an RBF readout, a single block would also lose by its kind of classifier.
    has_like_whole = settings.fused_cuts and settings.network.readout == "linear"
    judge = partial(compare, outcomes, margin=settings.margin, family=len(rules) + has_like_whole)
    sides = [(Side("the whole network", rules[0]), rules[0])] * has_like_whole
    sides += [(Side("the last block alone", rule, -1), rule) for rule in rules]
    levels = {RAW: outcomes.accuracy(RAW).value} if RAW in outcomes else {}
    return Section(
        title="Each block alone",
        text=[
            "Here a linear classifier reads a single block. That shows what the block holds, and is the"
            " smallest model that a cut can give. The last block alone is not the whole network, which also"
            " reads the blocks before it."
            + "".join(f" On raw pixels the same classifier scores {level:.1f}%." for level in levels.values())
        ],
        claims=[
            judge(first, Side("the middle block alone", rule, middle), when=f"under {rule}").claim
            for first, rule in sides
        ],
        figures=[
            Figure(name="blocks-alone", caption=BANDS, panels=[depth_chart(outcomes, rules, levels=levels)])
        ],
        tables=[depth_table(outcomes, rules)],
    )


def linear_costs(outcomes: Outcomes[RuleRecord], settings: TruncationSettings) -> dict[str, Comparison]:
    """What the cut costs with linear classifiers, against the "whole" network and the "thinned" one."""
    rule = settings.all_rules[0]
    if "linear" not in outcomes[rule][0]:
        return {}
    checks = {"whole": "with linear classifiers"} if settings.network.readout != "linear" else {}
    checks["thinned"] = "with linear classifiers on equal numbers of features"
    cut = Side("the cut one", rule, partial(_right_when_linear, "cut"))
    judge = partial(compare, outcomes, margin=settings.margin, family=len(checks))
    return {
        key: judge(Side("the whole network", rule, partial(_right_when_linear, key)), cut, when=when)
        for key, when in checks.items()
    }


def classifier_section(
    outcomes: Outcomes[RuleRecord], settings: TruncationSettings, checks: dict[str, Comparison]
) -> Section:
    if not checks:
        raise MissingArm("a linear classifier of the cut network")
    sizes = [cut["features"] for cut in outcomes[settings.all_rules[0]][0]["cuts"]]
    kept = sum(sizes[: middle_of(len(sizes)) + 1])
    return Section(
        title="Is it the blocks, or the classifier?",
        text=[
            f"The whole network gives its classifier {sum(sizes):,} features, and the cut one {kept:,}. Their"
            f" number alone can change accuracy, so one check gives the whole network only {kept:,}, drawn at"
            " random."
            + (
                " An RBF classifier also reads only the leading directions of its features, which may hold"
                " the whole network back more. A linear one reads them all."
            )
            * ("whole" in checks)
        ],
        claims=[check.claim for check in checks.values()],
    )


def _right_when_linear(key: str, record: RuleRecord) -> np.ndarray:
    return unpack(record["linear"][key]["correct"])


def budget_section(outcomes: Outcomes[RuleRecord], settings: TruncationSettings) -> Section:
    rules, outcomes = outcomes.finished(settings.all_rules), outcomes.on_shared_seeds(settings.all_rules)
    shown = outcomes[rules[0]][0]["budgeted"]
    readings = [partial(_right_on_a_budget, index) for index in range(len(shown))]
    rows = [[label(rule), *(outcomes.accuracy(rule, each).text() for each in readings)] for rule in rules]
    controls = np.array(
        [[cut["control_accuracy"] for cut in r["budgeted"]] for rule in rules for r in outcomes[rule]]
    ).mean(0)
    rows += [
        ["shuffled labels", *(f"{100 * each:.1f}" for each in controls)],
        ["features", *(str(cut["features"]) for cut in shown)],
    ]
    return Section(
        title="Controls: equal feature counts and shuffled labels",
        text=[
            "Here each block's map is averaged on the coarsest grid that gives"
            f" {settings.feature_budget:,} features, and any more are dropped at random. So a block with more"
            " channels gets a coarser grid. With shuffled labels, a classifier should score no better than"
            " guessing."
        ],
        tables=[
            Table(
                caption=accuracy_caption(outcomes, rules),
                columns=["Rule", *(cut["name"] for cut in shown)],
                rows=rows,
            )
        ],
    )


def _right_on_a_budget(index: int, record: RuleRecord) -> np.ndarray:
    return unpack(record["budgeted"][index]["correct"])
