"""The report's section on whether the better network is also better when cut."""

from collections.abc import Callable
from functools import partial

import numpy as np

from layerwise.rules.backprop import BACKPROP
from studies.analysis.outcomes import MissingArm, Outcomes
from studies.analysis.verdicts import finding
from studies.catalog.truncation.population import Population
from studies.catalog.truncation.records import middle_of
from studies.catalog.truncation.settings import TruncationSettings
from studies.report.charts import label
from studies.runs.findings import Claim, Estimate, Figure, Lines, Section, Series, Table, capitalised, number
from studies.runs.records import NetworkRecord

FORWARD, END_TO_END = "trained block by block", "trained by backprop"


def population_section(outcomes: Outcomes[NetworkRecord], settings: TruncationSettings) -> Section:
    arms: dict[str, list[str]] = {}
    for arm, (rule, _) in settings.groups.items():
        if arm in outcomes:
            arms.setdefault(END_TO_END if rule == BACKPROP else FORWARD, []).append(arm)
    if not arms:
        raise MissingArm("the population")
    populations = {kind: Population.of(outcomes, some, whole=True) for kind, some in arms.items()}
    names = outcomes.cut_names(next(iter(arms.values()))[0])
    middle = middle_of(len(names))
    correlations: dict[str, Callable[[int], Estimate]] = {}
    claims: list[Claim] = []
    for kind, networks in populations.items():
        alone, judge = Population.of(outcomes, arms[kind]), partial(_keeps_rank, settings.correlation_margin)
        correlations |= {
            f"{kind}, within groups": networks.within,
            f"{kind}, all groups together": networks.pooled,
            f"{kind}, single blocks within groups": alone.within,
        }
        ends = f"{networks.top.min():.1f}% to {networks.top.max():.1f}%"
        claims += [
            judge(
                f"within groups of networks {kind}",
                networks.within(middle),
                f"a group's uncut networks spanned {networks.range_within:.1f} points on average",
            ),
            judge(f"among networks {kind}", networks.pooled(middle), f"uncut networks scored from {ends}"),
            judge(
                f"for single blocks, within groups of networks {kind}",
                alone.within(middle),
                f"a group's last blocks spanned {alone.range_within:.1f} points on average",
                "the middle block with the last",
            ),
        ]
    return Section(
        title="Is the better network also better when cut?",
        text=[
            _who_they_are(populations, settings),
            "Each cut is scored on one half of the test images, and the whole network on the other, so that"
            " shared luck cannot pass for a relation. A rank correlation is 1 if the order is the same at"
            " both, and 0 if it is unrelated. Where groups differ much, that alone gives a high"
            " correlation among all networks, so the one within groups comes first.",
            "A whole network also reads the blocks before the cut, so some relation is built in. The check on"
            " that compares, within groups, the middle block alone with the last block alone. Each interval"
            " here has its own 5% risk.",
        ],
        claims=claims,
        figures=[
            Figure(
                name="population",
                caption=(
                    "Each point is a network. A ringed one is in its group's best quarter on one axis, and in"
                    " its worse half on the other."
                ),
                panels=[_scatter(kind, networks, middle) for kind, networks in populations.items()],
            )
        ],
        tables=[
            Table(
                caption=(
                    "Rank correlation of each cut with the whole network, or of each single block with the"
                    " last, with 95% intervals. The last column compares the two halves of the images. Where"
                    " it is low, the networks are too alike to rank."
                ),
                columns=["Networks", *names[:-1], "Itself"],
                rows=[
                    [name, *(of(n).text(2) for n in range(len(names)))] for name, of in correlations.items()
                ],
            ),
            _rates(populations, middle),
            _movers(populations, middle),
        ],
    )


def _who_they_are(populations: dict[str, Population], settings: TruncationSettings) -> str:
    counts = " and ".join(f"{len(networks.top)} {kind}" for kind, networks in populations.items())
    spread = settings.population_spread
    within = (
        "by seed, in each block's width, and in the epochs of any gradient descent, each by a factor of up to"
        f" {spread:g} either way"
        if spread > 1
        else "by seed alone"
    )
    return (
        f"These are other, smaller networks with linear classifiers: {counts}. A group has one rule, and one"
        " share of the training images for its blocks to learn from. Within a group, the networks differ"
        f" {within}. All their classifiers are fitted on the same images."
    )


def _keeps_rank(
    margin: float, among: str, correlation: Estimate, spread: str, sides: str = "the cut with the whole"
) -> Claim:
    opening = capitalised(among)
    return finding(
        f"{opening}, the better one is also better when cut in the middle.",
        f"Rank correlation of {sides}, {among}",
        correlation,
        margin,
        above=f"{opening}, the better one tended to be better when cut in the middle too",
        below=f"{opening}, the better one tended to be worse when cut in the middle",
        unclear=f"{opening}, the better one was not clearly better when cut in the middle",
        figures=f"a rank correlation of {number(correlation.value, 2)}, where {spread}",
        unit="",
        digits=2,
    )


def _scatter(kind: str, networks: Population, cut: int) -> Lines:
    def points(name: str, chosen: np.ndarray, **looks: str) -> Series:
        return Series.model_validate(
            {"name": name, "x": networks.low[chosen, cut], "y": networks.top[chosen], **looks}
        )

    rules = np.array([group.partition(",")[0] for group in networks.groups])
    dots = [
        points(label(rule), rules == rule, style="points", colour=rule)
        for rule in dict.fromkeys(rules.tolist())
    ]
    if networks.breakers(cut).any():
        dots.append(points("breaks the pattern", networks.breakers(cut), style="rings"))
    return Lines(
        title=capitalised(kind),
        x_label="Cut in the middle (% right)",
        y_label="Whole network (% right)",
        series=dots,
    )


def _rates(populations: dict[str, Population], cut: int) -> Table:
    rows = []
    for kind, networks in populations.items():
        low, top = networks.ranks(cut)
        rates = ((low, top, networks.half), (top, low, networks.half), (low, top, networks.quarter))
        best = low <= networks.quarter
        chances = (100 * (within / networks.group_sizes)[best].mean() for *_, within in rates)
        rows.append([kind, str(best.sum()), *(networks.carried(*each).text(0) for each in rates)])
        rows.append(["by chance", "", *(f"{chance:.0f}" for chance in chances)])
    return Table(
        caption="What becomes of each group's best quarter, in %.",
        columns=[
            "Networks",
            "Count",
            "Best when cut: in the better half when whole",
            "Best when whole: in the better half when cut",
            "In the best quarter at both",
        ],
        rows=rows,
    )


def _movers(populations: dict[str, Population], cut: int) -> Table:
    rows = []
    for networks in populations.values():
        (low, top), breaks = networks.ranks(cut), networks.breakers(cut)
        for n in np.lexsort((-abs(low - top), ~breaks))[: max(3, breaks.sum())]:
            ranks = (f"{rank} of {networks.group_sizes[n]}" for rank in (low[n], top[n]))
            rows.append(
                [label(networks.groups[n]), str(networks.seeds[n]), *ranks, "yes" if breaks[n] else "no"]
            )
    return Table(
        caption="The networks that break the pattern, and those whose rank in their group moves most.",
        columns=["Group", "Seed", "Rank when cut", "Rank when whole", "Breaks the pattern"],
        rows=rows,
    )
