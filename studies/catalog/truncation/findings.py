"""What the truncation study concludes about the cut in the middle."""

from collections.abc import Iterable
from functools import partial

from studies.analysis.comparisons import Comparison, Side, compare
from studies.analysis.outcomes import Outcomes, series, where_possible
from studies.catalog.truncation.population_findings import population_section
from studies.catalog.truncation.records import RuleRecord, TruncationRecord, middle_of, right_when_cut
from studies.catalog.truncation.sections import (
    against_backprop_section,
    blocks_alone_section,
    budget_section,
    classifier_section,
    linear_costs,
    where_to_cut_section,
)
from studies.catalog.truncation.settings import TruncationSettings
from studies.report.charts import ACCURACY, BANDS, arm_style
from studies.runs.findings import Figure, Findings, Lines, amount, counted, number
from studies.runs.records import NetworkRecord
from studies.study.study import Trial
from studies.study.tuning import tuning_section

NOTICEABLE_SHARE = 0.02
WAYS = {
    "obv": "obv solves one block at a time toward a ±1 code for each class, with no gradients",
    "local": "local uses gradients within one block at a time",
    "backprop": "backprop trains all blocks together",
}


def truncation_findings(
    outcomes: Outcomes[TruncationRecord], settings: TruncationSettings, trials: Iterable[Trial]
) -> Findings:
    networks, by_rule = outcomes.of_kind(NetworkRecord), outcomes.of_kind(RuleRecord)
    rule = settings.all_rules[0]
    depth = len(outcomes.cut_names(rule))
    if depth == 1:
        return Findings(answer="A network of one block has no middle to cut. Give more widths.")
    middle, others = middle_of(depth), [other for other in settings.all_rules[1:] if other in outcomes]

    def cost(arm: str, family: int) -> Comparison:
        cut = Side("the cut one", arm, partial(right_when_cut, middle))
        return compare(by_rule, Side("the whole network", arm), cut, settings.margin, family, f"under {arm}")

    primary, elsewhere = cost(rule, 1), {other: cost(other, len(others)) for other in others}
    linear = linear_costs(by_rule, settings)
    but = _exceptions(primary, linear.get("whole"), elsewhere, settings.network.readout)
    saving = f"keeps {middle + 1} of the {depth} convolutional blocks, and {_savings(by_rule, rule, middle)}."
    return Findings(
        answer=f"{_answer(primary, rule)} {but or f'It {saving}'}",
        terms=f"The cut network {saving} {_terms(settings)}" if but else _terms(settings),
        claims=[each.claim for each in (primary, *elsewhere.values())],
        figure=_headline(by_rule, rule, middle),
        sections=where_possible(
            lambda: where_to_cut_section(by_rule, settings),
            lambda: classifier_section(by_rule, settings, linear),
            lambda: population_section(networks, settings),
            lambda: against_backprop_section(by_rule, settings),
            lambda: blocks_alone_section(outcomes, settings),
            lambda: budget_section(by_rule, settings),
            lambda: tuning_section(trials, networks),
        ),
        limits=[
            f"The networks are small: {depth} blocks, and {amount(outcomes.mean(rule, 'flops', -1))}FLOPs an"
            " image.",
            settings.tuning_note(),
            "A later block also has a coarser map. The granularity study tells the two apart.",
            "FLOPs count each block as one dense convolution, at two a multiply-add. They leave out the"
            " classifiers unless said. Time saved can differ, since some blocks run in a cheaper, factored"
            " form.",
        ],
    )


def _answer(cost: Comparison, rule: str) -> str:
    trained = "with no gradients" if rule == "obv" else f"by {rule}"
    cutting = f"In a network trained {trained}, a cut in the middle"
    change, lost = _change(cost), cost.difference
    if (side := _side_that_matters(cost)) > 0:
        interval = lost.interval(signed=False)
        return f"{cutting} costs {number(lost.value)} points of accuracy ({interval}): {change}."
    slight = f"changes accuracy by less than {counted(cost.claim.margin, 'point')}"
    verdict = "raises accuracy" if side else slight if lost.side else "has no clear cost"
    return f"{cutting} {verdict}: {change} ({(-lost).points()})."


def _side_that_matters(cost: Comparison) -> int:
    """Zero too for a clear difference that is within the margin."""
    return 0 if cost.claim.verdict == "equivalent" else cost.difference.side


def _change(cost: Comparison) -> str:
    return f"{cost.first.brief()} becomes {cost.second.brief()}"


def _exceptions(
    primary: Comparison, linear: Comparison | None, by_rule: dict[str, Comparison], readout: str
) -> str:
    """The sentence, if any, that keeps the answer from passing for a rule that its own checks break."""
    against = -1 if _side_that_matters(primary) > 0 else 1
    cases = []
    if linear and _side_that_matters(linear) == against:
        instead = " in place of its RBF one" * (readout == "rbf")
        cases.append(f"with a linear classifier{instead} ({_change(linear)})")
    if rules := [rule for rule, cost in by_rule.items() if _side_that_matters(cost) == against]:
        rule = max(rules, key=lambda rule: abs(by_rule[rule].difference.value))
        cases.append(f"when the blocks are trained by {rule} ({_change(by_rule[rule])})")
    effect = "does cost" if against > 0 else "raises"
    return f"But it {effect} accuracy {', and '.join(cases)}." if cases else ""


def _terms(settings: TruncationSettings) -> str:
    kind = "linear" if settings.network.readout == "linear" else "kernel (RBF)"
    cut = (
        "A cut network drops its later blocks, and gets a new classifier of that kind on the blocks that"
        " remain."
        if settings.fused_cuts
        else "A cut network drops its later blocks, and a linear classifier reads the last that remains."
    )
    ways = [WAYS[rule] for rule in settings.all_rules if rule in WAYS]
    return (
        f"The whole network ends in a {kind} classifier that reads all its blocks at once. {cut} Unless"
        f" another rule is named, the blocks were trained by the {settings.all_rules[0]} rule."
        + (f" Of the rules here, {'; '.join(ways)}." if ways else "")
    )


def _savings(outcomes: Outcomes[RuleRecord], rule: str, middle: int) -> str:
    cut, whole = (outcomes.mean(rule, "flops", index) for index in (middle, -1))
    words = f"saves {1 - cut / whole:.0%} of their arithmetic"
    if classifiers := outcomes[rule][0].get("classifier_flops"):
        in_all = 1 - (cut + classifiers[middle]) / (whole + classifiers[-1])
        if abs(in_all - (1 - cut / whole)) >= NOTICEABLE_SHARE:
            return f"{words}, or {in_all:.0%} with the classifier counted"
    return words


def _headline(outcomes: Outcomes[RuleRecord], rule: str, middle: int) -> Figure:
    flops = [cut["flops"] for cut in outcomes[rule][0]["cuts"]]
    scores = [outcomes.accuracy(rule, partial(right_when_cut, index)) for index in range(len(flops))]
    notes = {middle: f"cut: {scores[middle].brief()}", len(flops) - 1: f"whole: {scores[-1].brief()}"}
    line = series(rule, [100 * each / flops[-1] for each in flops], scores, notes=notes, **arm_style(rule))
    return Figure(
        name="accuracy-by-cut",
        caption=f"Each point is the network cut after one of its {len(flops)} blocks. {BANDS}",
        panels=[
            Lines(
                x_label="Share of the blocks' arithmetic kept (% of FLOPs)", y_label=ACCURACY, series=[line]
            )
        ],
    )
