"""The truncation report's sections: where to cut, the backprop reference, single blocks and the controls."""

from functools import partial
from statistics import fmean

import numpy as np

import probes
from layerwise.rules.backprop import BACKPROP
from studies.analysis.comparisons import Side, compare
from studies.analysis.outcomes import Outcomes, series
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
    judge = partial(compare, outcomes, margin=settings.margin, family=len(rules) + settings.fused_cuts)
    sides = [(Side("the whole network", rules[0]), rules[0])] * settings.fused_cuts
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
    own = ", ".join(f"{cut['features']:,}" for cut in outcomes[rules[0]][0]["cuts"])
    reduced = ", of which it reads only the leading directions" * (settings.network.readout == "rbf")
    middle = readings[1 + middle_of(len(shown) - 1)]  # The input comes first.
    sides = (
        Side("the last block alone", rules[0], readings[-1]),
        Side("the middle block alone", rules[0], middle),
    )
    return Section(
        title="Controls: equal feature counts and shuffled labels",
        text=[
            f"The blocks give a classifier {own} features{reduced}. Their number alone can change accuracy,"
            f" so here each block gives at most {settings.feature_budget:,}, drawn at random. With shuffled"
            " labels, a classifier should score no better than guessing."
        ],
        claims=[compare(outcomes, *sides, settings.margin, when=f"under {rules[0]} at equal features").claim],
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
