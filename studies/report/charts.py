"""Figures and tables that several studies draw from their arms."""

from collections.abc import Mapping, Sequence

from layerwise.rules.backprop import BACKPROP
from studies.analysis.outcomes import AnyOutcomes, series
from studies.runs.findings import Claim, Dots, Estimate, Intervals, Lines, Table, counted

ACCURACY = "Test accuracy (%)"
BANDS = "Bands are 95% intervals over seeds and test images."
LINES = (
    "Lines are 95% intervals of each accuracy. A difference is known more closely than they suggest, since"
    " both sides are scored on the same images."
)
MAX_SHOWN = 32
"""How many classes a heatmap can show and stay legible."""


def label(arm: str) -> str:
    """An `arm` as the page names it. Backprop is marked as a reference wherever it appears."""
    if arm.startswith("bnv,"):
        return arm.replace("bnv", "one-hot", 1)
    return arm.replace(BACKPROP, f"{BACKPROP} (reference)", 1) if arm.startswith(BACKPROP) else arm


def arm_style(arm: str) -> dict[str, str]:
    """An arm such as "obv, no residual" is a dashed line in its rule's colour."""
    owner, _, variant = arm.partition(",")
    return {"colour": owner, "style": "dashed" if variant else "line"}


def depth_chart(
    outcomes: AnyOutcomes,
    arms: Sequence[str],
    title: str = "",
    fused: bool = False,
    levels: Mapping[str, float] = {},
) -> Lines:
    """Test accuracy at each cut, with a line for each of the `arms` that finished.

    `fused` adds the readout over all cuts as one step more. `levels` are named horizontal lines, in percent.
    """
    arms, outcomes = outcomes.finished(arms), outcomes.on_shared_seeds(arms)
    depth = max(len(outcomes.cut_names(arm)) for arm in arms)
    ticks = {float(n): str(n) for n in range(1, depth + 1)} | ({depth + 1.0: "whole"} if fused else {})
    lines = []
    for arm in arms:
        estimates = outcomes.by_depth(arm)
        x = [*range(1, len(estimates) + 1), *[depth + 1] * fused]
        lines.append(series(label(arm), x, estimates + [outcomes.accuracy(arm)] * fused, **arm_style(arm)))
    return Lines(
        title=title,
        x_label="Cut after block",
        y_label=ACCURACY,
        series=lines,
        x_ticks=ticks,
        levels=dict(levels),
    )


def depth_table(outcomes: AnyOutcomes, arms: Sequence[str]) -> Table:
    """Test accuracy at each cut and fused, with a row for each of the `arms` that finished."""
    arms, outcomes = outcomes.finished(arms), outcomes.on_shared_seeds(arms)
    names = max(map(outcomes.cut_names, arms), key=len)
    rows = []
    for arm in arms:
        cells = [estimate.text() for estimate in outcomes.by_depth(arm)]
        rows.append([label(arm), *cells, *[""] * (len(names) - len(cells)), outcomes.accuracy(arm).text()])
    caption = f"{accuracy_caption(outcomes, arms)} Each block is read alone by a linear classifier."
    return Table(caption=caption, columns=["Arm", *names, "whole network"], rows=rows)


def accuracy_caption(outcomes: AnyOutcomes, arms: Sequence[str]) -> str:
    seeds = min(len(outcomes[arm]) for arm in arms)
    return f"Test accuracy in % over {counted(seeds, 'seed')}, with 95% intervals."


def accuracy_dots(rows: Mapping[str, Estimate], owners: Sequence[str] = ()) -> Dots:
    """A dot for each accuracy. `owners` name, row by row, the rule or code whose colour it takes."""
    return Dots(x_label=ACCURACY, rows=dict(rows), colours=dict(zip(rows, owners, strict=False)))


def claims_chart(claims: Mapping[str, Claim], x_label: str, title: str = "") -> Intervals:
    """The interval of each of the `claims`, in a row named by its key, against the first one's margin."""
    margin = next((made.margin for made in claims.values()), None)
    rows = {name: made.estimate for name, made in claims.items()}
    return Intervals(title=title, x_label=x_label, rows=rows, margin=margin)
