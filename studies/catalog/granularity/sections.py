"""The granularity report's sections: layer counts, confounds, subsets and each depth's anatomy."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Literal

import numpy as np

from layerwise.network.plan import Plan
from studies.analysis.comparisons import Side, compare
from studies.analysis.intervals import over_seeds, percent_right
from studies.analysis.outcomes import Outcomes, series
from studies.catalog.granularity.records import GranularityRecord
from studies.catalog.granularity.settings import (
    DEEP,
    LARGE,
    STACK,
    UNPOOLED,
    GranularitySettings,
)
from studies.report.charts import ACCURACY, BANDS, MAX_SHOWN, depth_chart
from studies.runs.findings import Estimate, Figure, Heatmap, Lines, Picture, Section, Table, amount
from studies.runs.records import unpack


def layer_counts_section(
    outcomes: Outcomes[GranularityRecord], settings: GranularitySettings, plans: Mapping[str, Plan]
) -> Section:
    matched = outcomes.finished(settings.at_equal_flops)
    outcomes = outcomes.on_shared_seeds(matched)
    names = outcomes.cut_names(DEEP)
    prefixes = [
        percent_right([unpack(r["subsets"]["+".join(names[:depth])]["correct"]) for r in outcomes[DEEP]])
        for depth in settings.depths
    ]

    def panel(title: str, narrow: list[Estimate], where: int | None) -> Lines:
        best = best_shapes(outcomes, matched, where)
        wide = series("equal FLOPs", list(best), [outcomes.accuracy(arm, where) for arm in best.values()])
        lines = [series(DEEP, settings.depths, narrow, colour="obv"), wide]
        return Lines(
            title=title,
            x_label="Blocks",
            y_label=ACCURACY,
            series=lines,
            x_ticks={float(d): str(d) for d in settings.depths},
        )

    rows = [
        [
            str(len(outcomes.cut_names(arm))),
            ", ".join(map(str, plans[arm].widths or ())),
            amount(outcomes.mean(arm, "flops", -1)),
            f"{outcomes.mean(arm, 'features', -1):,.0f}",
            f"{sum(cut['features'] for cut in outcomes[arm][0]['cuts']):,}",
            outcomes.accuracy(arm, -1).text(),
            outcomes.accuracy(arm).text(),
        ]
        for arm in matched
    ]
    return Section(
        title="Layer count",
        text=[
            "Blocks are frozen as they are learned, so at equal width a shallower network is exactly the"
            " start of a deeper one. At equal FLOPs the shallower ones are wider, and so give their"
            " readouts more features."
        ],
        figures=[
            Figure(
                name="layer-count",
                caption=BANDS,
                panels=[
                    panel("Last block alone", outcomes.by_depth(DEEP), -1),
                    panel("All blocks combined", prefixes, None),
                ],
            )
        ],
        tables=[
            Table(
                caption="The networks of about equal FLOPs, with test accuracy in %.",
                columns=[
                    "Blocks",
                    "Filters",
                    "FLOPs",
                    "Features of the last",
                    "Of all",
                    "Last block alone",
                    "All combined",
                ],
                rows=rows,
            )
        ],
    )


def confounds_section(outcomes: Outcomes[GranularityRecord], settings: GranularitySettings) -> Section:
    judge = partial(compare, outcomes, margin=settings.margin, family=2)
    claims = [
        judge(
            Side(STACK, STACK, -1), Side(LARGE, LARGE, -1), when="with about the same receptive field"
        ).claim,
        judge(
            Side("block 4", UNPOOLED, -1), Side("block 1", UNPOOLED, 0), when="with no pooling between"
        ).claim,
    ]
    rows, outcomes = [], outcomes.on_shared_seeds([STACK, LARGE, UNPOOLED])
    for name, arm, cut in (
        (STACK, STACK, -1),
        (LARGE, LARGE, -1),
        ("block 1", UNPOOLED, 0),
        ("block 4, no more pooling", UNPOOLED, -1),
    ):
        entry = outcomes[arm][0]["cuts"][cut]
        rows.append(
            [
                name,
                sides_text(entry["field"]),
                sides_text(entry["resolution"]),
                str(entry["features"]),
                amount(entry["flops"]),
                outcomes.accuracy(arm, cut).text(),
            ]
        )
    return Section(
        title="Depth, apart from what comes with it",
        text=[
            "A deeper cut usually also has a larger receptive field and a coarser map. These arms hold"
            " one of them fixed. They do not hold FLOPs fixed."
        ],
        claims=claims,
        figures=[
            Figure(
                name="confounds",
                caption=BANDS,
                panels=[depth_chart(outcomes, [UNPOOLED], "Blocks at one resolution")],
            )
        ],
        tables=[
            Table(
                caption="Test accuracy in %.",
                columns=["Arm", "Receptive field", "Map", "Features", "FLOPs", "Accuracy"],
                rows=rows,
            )
        ],
    )


def subsets_section(outcomes: Outcomes[GranularityRecord]) -> Section:
    records = outcomes[DEEP]
    validation = {
        key: np.mean([r["subsets"][key]["validation_accuracy"] for r in records])
        for key in records[0]["subsets"]
    }
    rows = [
        [
            key.replace("block", "").replace("+", " + "),
            f"{100 * validation[key]:.1f}",
            percent_right([unpack(r["subsets"][key]["correct"]) for r in records]).text(),
        ]
        for key in sorted(validation, key=lambda key: -validation[key])
    ]
    caption = "Accuracy in %, best on validation first. Each row reads those blocks of the deepest network."
    return Section(
        title="Every subset of depths",
        tables=[Table(caption=caption, columns=["Depths", "Validation", "Test"], rows=rows)],
    )


def anatomy_section(
    outcomes: Outcomes[GranularityRecord], settings: GranularitySettings, classes: Sequence[str]
) -> Section:
    records, names = outcomes[DEEP], [str(depth) for depth in settings.depths]

    def across_seeds(index: int, key: Literal["effective_rank", "class_separation"], digits: int) -> str:
        return over_seeds([record["cuts"][index][key] for record in records]).text(digits)

    rows = [
        [
            names[n],
            sides_text(cut["field"]),
            sides_text(cut["resolution"]),
            across_seeds(n, "effective_rank", 1),
            across_seeds(n, "class_separation", 2),
        ]
        for n, cut in enumerate(records[0]["cuts"])
    ]
    heatmap = partial(Heatmap, x_label="Depth", columns=names)
    likeness = np.mean([record["cka"] for record in records], 0)
    firsts = 100 * np.mean([record["first_right"] for record in records], 0).T
    patches = [
        Picture(title=f"Depth {n}", png=cut["png"])
        for n, cut in enumerate(records[0]["cuts"], 1)
        if "png" in cut
    ]
    return Section(
        title="What each depth holds",
        text=[
            "Effective rank counts the directions that the features really use. Class separation is the"
            " share of their variance that lies between the class means. CKA is 1 for the same features"
            " up to rotation, and 0 for unrelated ones."
        ],
        figures=[
            Figure(
                name="anatomy",
                caption=(
                    "Means over the seeds. An image counts for the shallowest depth whose own readout"
                    " gets it right."
                ),
                panels=[
                    heatmap(
                        title="Likeness of the depths",
                        y_label="Depth",
                        scale_label="CKA",
                        rows=names,
                        values=likeness.tolist(),
                        limits=(0, 1),
                        digits=2,
                    ),
                    heatmap(
                        title="Where a class is first right",
                        y_label="Class",
                        scale_label="Share of the class (%)",
                        rows=list(classes[:MAX_SHOWN]),
                        values=firsts[:MAX_SHOWN].tolist(),
                        limits=(0, 100),
                        digits=0,
                    ),
                ],
            ),
            Figure(
                name="patches",
                caption="Each column is a filter, with the image patches that excite it most.",
                panels=list(patches),
            ),
        ],
        tables=[
            Table(
                caption="With 95% intervals over seeds.",
                columns=["Depth", "Receptive field", "Map", "Effective rank", "Class separation"],
                rows=rows,
            )
        ],
    )


def best_shapes(outcomes: Outcomes[GranularityRecord], arms: list[str], where: int | None) -> dict[int, str]:
    """For each number of blocks, the arm that validates best when it is read `where`."""
    ranked = sorted(arms, key=lambda arm: outcomes.mean(arm, "validation_accuracy", where))
    return dict(sorted({len(outcomes.cut_names(arm)): arm for arm in ranked}.items()))


def sides_text(sides: list[int]) -> str:
    return "×".join(map(str, sides))
