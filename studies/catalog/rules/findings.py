"""What the rules study found, in words."""

from collections.abc import Callable, Iterable

from studies.analysis.comparisons import Side, compare
from studies.analysis.outcomes import Outcomes
from studies.catalog.rules import displays
from studies.catalog.rules.records import RaceRecord, TuningRecord
from studies.catalog.rules.settings import RulesSettings, arm_of
from studies.catalog.rules.standings import Cost, Standings
from studies.report.charts import BANDS
from studies.runs.findings import Claim, Figure, Findings, Section, amount, counted, listed, number

TERMS = (
    "A rule is a way to learn a network's layers. All but backprop send no gradient from one block of layers"
    " to another. Each rule has its own kind of network and its own head, the classifier on top."
)
LIMITS = (
    "Budgets are wall time on one machine, so another machine, or a busy one, gives other numbers.",
    "Most of these rules were published with far longer training, and reach more with it.",
    "The backprop arm trains Layerwise's standard block. A CNN that is designed for backprop learns faster.",
)


def rules_findings(
    outcomes: Outcomes[RaceRecord], tuning: Outcomes[TuningRecord], settings: RulesSettings
) -> Findings:
    own, common = Standings(outcomes, settings), Standings(outcomes, settings, common=True)
    budget = own.budgets(own.subject)[-1]
    caption = f"Test accuracy with each rule's own head, against the time that its training took. {BANDS}"
    sections = [
        *([_losses(own, common, budget)] if own.rivals(budget) else []),
        Section(title="Each rule with its own head", tables=[displays.accuracies(own)]),
        _features(own, common, budget),
        displays.costs(own),
        displays.depths(own, budget),
        displays.tuning(own, tuning),
    ]
    return Findings(
        answer=_answer(own, budget),
        terms=TERMS,
        figure=Figure(name="time", caption=caption, panels=[displays.against_time(own)]),
        sections=sections,
        limits=[*_doubts(own, tuning), *LIMITS],
    )


def _percent(standings: Standings, rule: str, budget: float) -> str:
    return f"{number(standings.accuracy(rule, budget).value)}%"


def _answer(own: Standings, budget: float) -> str:
    subject = own.subject
    opening = f"Given {budget:g} seconds to train, {subject} scores {_percent(own, subject, budget)}"
    if not own.rivals(budget):
        return (
            f"{opening} ({own.accuracy(subject, budget).interval(signed=False)}). No other rule"
            " ran beside it."
        )
    lead = own.lead(rival := own.best_rival(budget), budget)
    standing = {1: "is ahead", 0: "is not clearly ahead or behind", -1: "is behind"}[lead.side]
    slow = _overran(own, (subject, rival), budget)
    return (
        f"{opening}, and the best other rule, {rival}, {_percent(own, rival, budget)}. So"
        f" {subject} {standing}"
        f" ({lead.points()})" + (f", though {listed(slow)} overran that time." if slow else ".")
    )


def _overran(own: Standings, rules: Iterable[str], budget: float) -> list[str]:
    return [
        r for r in rules if own.is_off_budget(r, budget) and own.cost(r, budget, "training_seconds") > budget
    ]


def _losses(own: Standings, common: Standings, budget: float) -> Section:
    subject = own.subject
    text = [
        _accuracy_losses(own, "With each rule's own head"),
        _accuracy_losses(common, "With the same readout on every rule's blocks"),
        _cost_losses(own, budget, "flops", "FLOPs a prediction", amount),
        _cost_losses(
            own, budget, "peak_bytes", "of memory to train", lambda size: f"{size / displays.MIB:,.0f} MiB"
        ),
    ]
    claims = [_claim(own, each) for each in own.budgets(subject) if own.rivals(each)]
    tables = [displays.leads(own, "each rule's own head"), displays.leads(common, "the common readout")]
    return Section(title=f"Where {subject} loses", text=text, claims=claims, tables=tables)


def _accuracy_losses(standings: Standings, how: str) -> str:
    subject, leads, clear = standings.subject, standings.leads, []
    for budget in standings.budgets(subject):
        if winners := [rule for rule in standings.rivals(budget) if leads[rule, budget].side < 0]:
            theirs = listed(f"{rule} ({_percent(standings, rule, budget)})" for rule in winners)
            clear.append(
                f"At {budget:g} s it scores {_percent(standings, subject, budget)}, behind {theirs}."
            )
    unclear = sum(lead.value < 0 and not lead.side for lead in leads.values())
    if not clear and not unclear:
        return f"{how}, no rule scores above {subject} at any budget."
    said = [f"{how}, {subject} loses.", *clear] if clear else [f"{how}, {subject} has no clear loss."]
    if unclear:
        said.append(f"In {unclear} of {len(leads)} comparisons it is behind by what could be chance.")
    return " ".join(said)


def _cost_losses(
    own: Standings, budget: float, kind: Cost, purpose: str, shown: Callable[[float], str]
) -> str:
    ours, costs = (
        own.cost(own.subject, budget, kind),
        {r: own.cost(r, budget, kind) for r in own.rivals(budget)},
    )
    opening = f"At {budget:g} s, {own.subject} needs {shown(ours)} {purpose}"
    if not (cheaper := sorted((rule for rule in costs if costs[rule] < ours), key=costs.__getitem__)):
        return f"{opening}, and no rule needs less."
    return f"{opening}. That is more than {listed(f'{rule} ({shown(costs[rule])})' for rule in cheaper)}."


def _claim(own: Standings, budget: float) -> Claim:
    subject, rival = own.subject, own.best_rival(budget)
    sides = (
        Side(subject, arm_of(subject, budget)),
        Side(f"the best other rule ({rival})", arm_of(rival, budget)),
    )
    return compare(
        own.outcomes, *sides, own.settings.margin, len(own.budgets(subject)), f"at {budget:g} s"
    ).claim


def _features(own: Standings, common: Standings, budget: float) -> Section:
    present = [rule for rule in own.rules if budget in own.budgets(rule)]
    gains = {rule: common.accuracy(rule, budget).value - own.accuracy(rule, budget).value for rule in present}
    most = max(gains, key=lambda rule: abs(gains[rule]))
    text = (
        "To tell features from heads, each rule's blocks were frozen and given one common readout, which is"
        f" {'linear' if own.settings.common.readout == 'linear' else 'of RBF nodes'} and reads"
        " all blocks. Its"
        f" time is not charged. At {budget:g} s it changes {most} the most, from"
        f" {_percent(own, most, budget)}"
        f" to {_percent(common, most, budget)}. A rule in closed form has spent part of its budget on a"
        " readout already, so its blocks had less time than the others'."
    )
    caption = f"Test accuracy with the common readout. {BANDS}"
    return Section(
        title="The same readout for every rule",
        text=[text],
        figures=[Figure(name="common", caption=caption, panels=[displays.against_time(common)])],
        tables=[displays.accuracies(common)],
    )


def _doubts(own: Standings, tuning: Outcomes[TuningRecord]) -> list[str]:
    settings = own.settings
    doubts = [
        f"Each rule tried {counted(settings.tries, 'candidate')} at each budget. Their starting"
        " values have had"
        " unequal care: those of obv, patches and random were tuned for short runs on CIFAR-10.",
        f"The closed-form rules ran at precision {settings.network.chosen_precision}, and the"
        " others in float32.",
    ]
    if settings.network.chosen_precision == "float32":
        doubts[1] = "All rules ran in float32. In int8 or bfloat16, some would be several times as fast."
    if off := [
        f"{rule} took {own.cost(rule, budget, 'training_seconds'):.3g} s for {budget:g}"
        for rule in own.rules
        for budget in own.budgets(rule)
        if own.is_off_budget(rule, budget)
    ]:
        doubts.insert(
            0,
            f"Some runs could not be brought within {settings.tolerance:.0%} of their budget: {listed(off)}.",
        )
    machines = {record["hardware"] for arm in own.outcomes for record in own.outcomes[arm]}
    machines |= {record["hardware"] for arm in tuning for record in tuning[arm]}
    if len(machines) > 1:
        doubts.insert(
            0,
            f"Trials ran on unlike machines, so their budgets were not equal: {'; '.join(sorted(machines))}.",
        )
    return doubts
