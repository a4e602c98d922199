"""The obv-midtargets report's sections on the code's columns, and its pictures."""

from collections.abc import Sequence

import numpy as np

from layerwise.solving.codes import code_book
from studies.analysis.intervals import over_seeds
from studies.analysis.outcomes import Outcomes
from studies.catalog.obv_midtargets.code_arms import CodeArm
from studies.catalog.obv_midtargets.code_views import book_panels
from studies.catalog.obv_midtargets.records import MidtargetRecord
from studies.catalog.obv_midtargets.settings import OBV, MidtargetSettings
from studies.report.charts import MAX_SHOWN, label
from studies.runs.findings import Figure, Heatmap, Picture, Section, Table


def columns_section(
    outcomes: Outcomes[MidtargetRecord], settings: MidtargetSettings, classes: Sequence[str]
) -> Section:
    seed, first = next(iter(outcomes.by_seed(OBV).items()))
    depths, enough = [*outcomes.cut_names(OBV), "whole network"], settings.solved_percent
    tables = 100 * np.array([record["side_accuracy"] for record in outcomes[OBV]])
    rows = []
    for number, (side, by_depth) in enumerate(zip(first["sides"], tables[0].T, strict=True), 1):
        solved = next(
            (depth for depth, value in zip(depths, by_depth, strict=True) if value >= enough), "never"
        )
        names = ", ".join(classes[index] for index in side[:8]) + ", …" * (len(side) > 8)
        rows.append([str(number), solved, names])
    heatmap = Heatmap(
        x_label="Readout",
        y_label="Column",
        scale_label="Balanced accuracy (%)",
        rows=[row[0] for row in rows],
        columns=depths,
        values=tables[0].T.round(1).tolist(),
        limits=(min(99, float(tables[0].min()) // 1), 100),
        digits=0,
    )
    solved_counts = [over_seeds((tables[:, depth] >= enough).sum(1)).value for depth in range(len(depths))]
    return Section(
        title="Each code column is a binary problem",
        text=[
            f"Each column of the OBV code splits the classes in two. It counts as solved at {enough:g}%"
            f" balanced accuracy. Of {len(rows)} columns, the mean number solved over the seeds is "
            + ", ".join(f"{count:.1f} at {depth}" for count, depth in zip(solved_counts, depths, strict=True))
            + "."
        ],
        figures=[
            Figure(
                name="columns",
                caption=f"Each column's two-way accuracy, for seed {seed}.",
                panels=[heatmap],
            )
        ],
        tables=[
            Table(
                caption=f"The splits of seed {seed}.",
                columns=["Column", "First solved", "Classes on the smaller side"],
                rows=rows,
            )
        ],
    )


def pictures_section(
    outcomes: Outcomes[MidtargetRecord],
    settings: MidtargetSettings,
    classes: Sequence[str],
    code_arms: Sequence[CodeArm],
) -> Section:
    k = len(classes)
    codes = dict.fromkeys(arm.changes["code"] for arm in code_arms)
    books = [panel for code in codes for panel in book_panels(code, code_book(code, k))]
    firsts = {rule: outcomes[rule][0] for rule in outcomes.finished(settings.all_rules)}
    filters = [Picture(title=label(rule), **r["filters"]) for rule, r in firsts.items() if "filters" in r]
    counts = np.sum([record["confusion"] for record in outcomes[OBV]], 0)
    confusion = Heatmap(
        x_label="Predicted class",
        y_label="True class",
        scale_label="Share of the true class (%)",
        rows=list(classes[:MAX_SHOWN]),
        columns=list(classes[:MAX_SHOWN]),
        values=(100 * counts / counts.sum(1, keepdims=True).clip(1))[:, :MAX_SHOWN].round(1).tolist(),
        limits=(0, 100),
        digits=0,
    )
    shown = f" Only the first {MAX_SHOWN} classes are shown." * (k > MAX_SHOWN)
    return Section(
        title="Pictures",
        figures=[
            Figure(
                name="filters",
                caption="The first block's filters under each rule, for seed 0.",
                panels=list(filters),
            ),
            Figure(
                name="confusion",
                caption=f"The OBV network's predictions on the test images, over all seeds.{shown}",
                panels=[confusion],
            ),
            Figure(
                name="code-books",
                caption=f"Each code book, and the cosines between its rows.{shown}",
                panels=list(books),
            ),
        ],
    )
