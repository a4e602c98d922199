"""The rules study's figures and tables."""

from layerwise.network.plan import Plan
from layerwise.rules.shared.rule import find_rule, schedule_of
from studies.analysis.outcomes import Outcomes, series
from studies.catalog.rules.records import TuningRecord
from studies.catalog.rules.settings import arm_of
from studies.catalog.rules.standings import Cost, Standings
from studies.report.charts import ACCURACY, BANDS
from studies.runs.findings import Figure, Lines, Section, Table, amount, number

MILLION, MIB = 1e6, 2**20


def _against(standings: Standings, kind: Cost, unit: float, x_label: str, style: str = "line") -> Lines:
    lines = []
    for rule in standings.rules:
        budgets = standings.budgets(rule)
        x = [standings.cost(rule, budget, kind) / unit for budget in budgets]
        lines.append(series(rule, x, [standings.accuracy(rule, budget) for budget in budgets], style=style))
    is_positive = all(value > 0 for line in lines for value in line.x)
    return Lines(x_label=x_label, y_label=ACCURACY, series=lines, x_log=is_positive)


def against_time(standings: Standings) -> Lines:
    ticks = {budget: f"{budget:g}" for budget in standings.settings.budgets}
    return _against(standings, "training_seconds", 1, "Training time (s)").model_copy(
        update={"x_ticks": ticks}
    )


def _columns(standings: Standings) -> list[str]:
    return [f"{budget:g} s" for budget in standings.settings.budgets]


def accuracies(standings: Standings) -> Table:
    rows = []
    for rule in standings.rules:
        declared, finished = find_rule(rule), standings.budgets(rule)
        reach = "across blocks" if declared.feedback == "gradients" else "within a block"
        uses = ["yes" if declared.uses_labels else "no", reach if declared.uses_gradients else "none"]
        cells = [
            standings.accuracy(rule, b).text() if b in finished else "" for b in standings.settings.budgets
        ]
        rows.append([rule, *cells, *uses * (not standings.common)])
    if standings.common:
        caption, uses = "Test accuracy in % with the common readout, with 95% intervals.", []
    else:
        caption = "Test accuracy in %, with 95% intervals, and what each rule's blocks learn from."
        uses = ["Labels", "Gradients"]
    return Table(caption=caption, columns=["Rule", *_columns(standings), *uses], rows=rows)


def leads(standings: Standings, head: str) -> Table:
    found, budgets = standings.leads, standings.settings.budgets
    rows = [
        [rule, *(found[rule, b].text(signed=True) if (rule, b) in found else "" for b in budgets)]
        for rule in standings.rules[1:]
    ]
    caption = (
        f"{standings.subject} minus each rule, in points, with {head}. The 95% intervals are not widened for"
        " the number of comparisons."
    )
    return Table(caption=caption, columns=["Rule", *_columns(standings)], rows=rows)


def costs(own: Standings) -> Section:
    panels = [
        _against(own, "flops", MILLION, "Million FLOPs a prediction", "points"),
        _against(own, "peak_bytes", MIB, "Peak memory in training (MiB)", "points"),
    ]
    rows = [
        [
            rule,
            f"{budget:g}",
            f"{own.cost(rule, budget, 'training_seconds'):.3g}",
            amount(own.cost(rule, budget, "flops")),
            number(own.cost(rule, budget, "peak_bytes") / MIB, 0),
        ]
        for rule in own.rules
        for budget in own.budgets(rule)
    ]
    columns = ["Rule", "Budget (s)", "Time taken (s)", "FLOPs", "Memory (MiB)"]
    return Section(
        title="What each rule costs",
        text=[
            "FLOPs are those of one prediction, with the rule's own head. Memory is how far training raised"
            " the process's resident memory, and a CUDA GPU's if one was used. So it leaves out torch and the"
            " images, and includes optional caches."
        ],
        figures=[
            Figure(name="costs", caption="Each rule's own head, with one point a budget.", panels=panels)
        ],
        tables=[Table(caption="Means over the seeds.", columns=columns, rows=rows)],
    )


def depths(own: Standings, budget: float) -> Section:
    found = {
        rule: own.outcomes.by_depth(arm_of(rule, budget)) for rule in own.rules if budget in own.budgets(rule)
    }
    deepest = max(map(len, found.values()))
    chart = Lines(
        x_label="Cut after block",
        y_label=ACCURACY,
        series=[series(rule, range(1, len(each) + 1), each) for rule, each in found.items()],
        x_ticks={float(depth): str(depth) for depth in range(1, deepest + 1)},
    )
    rows = [[rule, *(e.text() for e in each), *[""] * (deepest - len(each))] for rule, each in found.items()]
    columns = ["Rule", *(f"block{depth}" for depth in range(1, deepest + 1))]
    return Section(
        title="What each block adds",
        text=[f"A linear readout was fitted on each block alone, after {budget:g} s of training."],
        figures=[Figure(name="depth", caption=BANDS, panels=[chart])],
        tables=[Table(caption="Test accuracy in %, with 95% intervals.", columns=columns, rows=rows)],
    )


def tuning(own: Standings, searches: Outcomes[TuningRecord]) -> Section:
    rows = []
    for rule in own.rules:
        for budget in own.budgets(rule):
            record, (search,) = own.outcomes[arm_of(rule, budget)][0], searches[arm_of(rule, budget, True)]
            tried = "; ".join(
                f"{each['change']} "
                + ("diverged" if (score := each["validation_accuracy"]) is None else number(100 * score))
                + " (too slow)" * (each["training_seconds"] > (1 + own.settings.tolerance) * budget)
                for each in search["tried"]
            )
            widths = ", ".join(map(str, record["widths"]))
            rows.append([rule, f"{budget:g}", widths, _in_words(Plan.stored(record["plan"])), tried])
    return Section(
        title="How the rules were tuned",
        text=[
            "Each rule changed one setting at a time, and kept a change that gained on validation images. It"
            " began from its winner at the budget before. The time was filled by more epochs or, for a rule"
            " in closed form, by wider blocks. Tuning is not charged to the budget."
        ],
        tables=[
            Table(
                caption="What the first seed ran, and each candidate's validation accuracy in %.",
                columns=["Rule", "Budget (s)", "Widths", "Settings", "Candidates"],
                rows=rows,
            )
        ],
    )


def _in_words(plan: Plan) -> str:
    if schedule := schedule_of(plan):
        altered = ", shifts and flips" * bool(schedule.shift)
        return f"epochs {schedule.epochs:g}, rate {schedule.learning_rate:g}{altered}"
    nodes = f" of {plan.nodes:,} nodes" if plan.nodes else ""
    return f"{plan.readout} readout{nodes}, views {plan.chosen.views}, whitening {plan.whitening:.2g}"
