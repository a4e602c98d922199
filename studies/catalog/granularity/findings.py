"""What the granularity study concludes about combining depths."""

from collections.abc import Mapping, Sequence

from layerwise.network.plan import Plan
from studies.analysis.comparisons import Comparison, Side, compare
from studies.analysis.intervals import over_seeds
from studies.analysis.outcomes import MissingArm, Outcomes, series, where_possible
from studies.catalog.granularity.records import GranularityRecord
from studies.catalog.granularity.sections import (
    anatomy_section,
    best_shapes,
    confounds_section,
    layer_counts_section,
    subsets_section,
)
from studies.catalog.granularity.settings import DEEP, GranularitySettings, widened_arm
from studies.report.charts import ACCURACY, BANDS
from studies.runs.findings import Figure, Findings, Intervals, Lines, Section, counted

Networks = Outcomes[GranularityRecord]
# Widths are whole numbers and have a cap, so costs never match exactly.
FLOPS_TOLERANCE = 1.25


def granularity_findings(
    outcomes: Networks, settings: GranularitySettings, plans: Mapping[str, Plan], classes: Sequence[str]
) -> Findings:
    matched = outcomes.finished(settings.at_equal_flops)
    if not (deep := [arm for arm in matched if _depth(outcomes, arm) > 1]):
        raise MissingArm("a network of several blocks")
    fused = max(deep, key=lambda arm: outcomes.mean(arm, "validation_accuracy"))
    single = max(matched, key=lambda arm: outcomes.mean(arm, "validation_accuracy", -1))
    sides = Side("combined depths", fused), Side("the best single depth", single, -1)
    primary = compare(outcomes, *sides, settings.margin, when="at equal arithmetic")
    dearer = outcomes.mean(fused, "flops", -1) / outcomes.mean(single, "flops", -1)
    controls = where_possible(lambda: _at_equal_features(outcomes, settings))
    answer = _answer(primary, _depth(outcomes, fused), _depth(outcomes, single))
    if not 1 / FLOPS_TOLERANCE < dearer < FLOPS_TOLERANCE:
        answer += f" But the costs could not be matched: the first takes {dearer:.1f} times the arithmetic."
    elif controls and controls[0][0].difference.side < 0 <= primary.difference.side:
        answer += (
            " With equal numbers of features instead, one wide block beats all"
            f" {len(settings.depths)} depths combined, but takes {controls[0][1]:.1f} times the arithmetic."
        )
    return Findings(
        answer=answer,
        terms=(
            f"The networks have 1 to {len(settings.depths)} convolutional blocks, learned one at a time by"
            f" the {settings.network.rule} rule. Shallower ones are wider, so that all take about the same"
            " arithmetic. A linear classifier reads either the last block alone, which is a single depth, or"
            " all blocks side by side, which combines fine detail with coarse structure. For each of the two,"
            " the number of blocks was chosen on validation images"
            + (", and so was whether later blocks are wider." if settings.widening_depths else ".")
        ),
        claims=[primary.claim],
        figure=_headline(outcomes, matched, fused, single),
        sections=where_possible(
            lambda: layer_counts_section(outcomes, settings, plans),
            lambda: _controls_section(outcomes, settings),
            lambda: confounds_section(outcomes, settings),
            lambda: subsets_section(outcomes),
            lambda: anatomy_section(outcomes, settings, classes),
        ),
        limits=[
            f"The deepest network has {settings.width} filters a block. Wider ones may rank the depths"
            " differently.",
            "No arm was tuned beyond its classifier's penalty.",
            "FLOPs count the convolutions, and not the classifiers.",
            "Receptive fields are measured on the image, and so stop at its size.",
        ],
    )


def _depth(outcomes: Networks, arm: str) -> int:
    return len(outcomes.cut_names(arm))


def _answer(primary: Comparison, fused: int, single: int) -> str:
    verdict = {1: "helps", 0: "brings no clear gain", -1: "does harm"}[primary.difference.side]
    return (
        f"For the same arithmetic, combining depths {verdict}: a network of {fused} blocks, all read"
        f" together, scores {primary.first.brief()}, and the best one that is read at its last block alone,"
        f" with {counted(single, 'block')}, scores {primary.second.brief()} ({primary.difference.points()})."
    )


def _headline(outcomes: Networks, matched: list[str], fused: str, single: str) -> Figure:
    shared, lines = outcomes.on_shared_seeds(matched), []
    for name, where, best in (("all blocks combined", None, fused), ("last block alone", -1, single)):
        by_depth = best_shapes(outcomes, matched, where) | {_depth(outcomes, best): best}
        depths, arms = list(by_depth), list(by_depth.values())
        scores, index = [shared.accuracy(arm, where) for arm in arms], arms.index(best)
        lines.append(series(name, depths, scores, notes={index: scores[index].brief()}))
    ticks = {float(depth): str(depth) for depth in depths}
    return Figure(
        name="equal-arithmetic",
        caption=f"The labelled points were the best on validation images. {BANDS}",
        panels=[Lines(x_label="Blocks, at equal arithmetic", y_label=ACCURACY, series=lines, x_ticks=ticks)],
    )


def _widened(outcomes: Networks, settings: GranularitySettings) -> list[str]:
    return outcomes.finished([widened_arm(depth) for depth in settings.depths])


def _at_equal_features(outcomes: Networks, settings: GranularitySettings) -> tuple[Comparison, float]:
    """The comparison, and how many times as much the widened network costs."""
    rival = max(_widened(outcomes, settings), key=lambda arm: outcomes.mean(arm, "validation_accuracy", -1))
    sides = Side("all depths combined", DEEP), Side("the best single depth", rival, -1)
    made = compare(outcomes, *sides, settings.margin, family=2, when="with equal numbers of features")
    return made, outcomes.mean(rival, "flops", -1) / outcomes.mean(DEEP, "flops", -1)


def _controls_section(outcomes: Networks, settings: GranularitySettings) -> Section:
    (by_features, dearer), singles = _at_equal_features(outcomes, settings), _widened(outcomes, settings)
    best = max(outcomes.cut_names(DEEP), key=lambda cut: outcomes.mean(DEEP, "validation_accuracy", cut))
    sides = Side("all depths combined", DEEP), Side("its best depth alone", DEEP, best)
    within = compare(outcomes, *sides, settings.margin, family=2, when="within one network")
    shared = outcomes.on_shared_seeds([DEEP, *singles])
    widened = series(
        "one depth, widened to as many features",
        [_depth(outcomes, arm) for arm in singles],
        [shared.accuracy(arm, -1) for arm in singles],
    )
    together = Lines(
        title="One depth against all combined",
        x_label="Depth read",
        y_label=ACCURACY,
        series=[series("one depth alone", settings.depths, shared.by_depth(DEEP), colour="obv"), widened],
        x_ticks={float(depth): str(depth) for depth in settings.depths},
        levels={"all depths combined": shared.accuracy(DEEP).value},
    )
    shares = {
        f"depth {index + 1}": over_seeds([100 * record["cuts"][index]["shapley"] for record in shared[DEEP]])
        for index in range(len(settings.depths))
    }
    shapley = Intervals(
        title="Each depth's share", x_label="Share of the accuracy above guessing (points)", rows=shares
    )
    caption = (
        f"{BANDS} A depth's share is its Shapley value: its mean gain over all orders of adding depths. That"
        " interval is over seeds."
    )
    return Section(
        title="Control: equal numbers of features",
        text=[
            "Combining depths also gives the classifier more features, and that alone can help. So here one"
            f" block of the {len(settings.depths)}-block network is widened until it gives as many as all"
            f" blocks together. The best such network on validation images takes {dearer:.1f} times the"
            " arithmetic."
        ],
        claims=[by_features.claim, within.claim],
        figures=[Figure(name="fusion", caption=caption, panels=[together, shapley])],
    )
