"""What the sensitivity study concludes about each setting."""

import math

import numpy as np

from studies.analysis.intervals import halves, over_seeds
from studies.analysis.outcomes import MissingArm, Outcomes, series, where_possible
from studies.analysis.verdicts import finding
from studies.catalog.sensitivity.importance import importance, misses, remainder
from studies.catalog.sensitivity.records import SensitivityRecord
from studies.catalog.sensitivity.remedies import diagnoses_section, remedies_section
from studies.catalog.sensitivity.settings import (
    DEPTH,
    DUMMY,
    GRID,
    IMAGES,
    KERNELS,
    MIN_RUNS,
    PENALTY,
    REPEAT,
    SIZE,
    SensitivitySettings,
    Spans,
    variant_arm,
)
from studies.report.charts import ACCURACY
from studies.runs.findings import Figure, Findings, Intervals, Lines, Section, Series, Table, number
from studies.runs.records import unpack

FEATURES = "number of features"
BINS = 4
FEWEST_REPEATS = 3


def sensitivity_findings(
    outcomes: Outcomes[SensitivityRecord], settings: SensitivitySettings, spans: Spans
) -> Findings:
    runs = [arm for arm in outcomes if "," not in arm]
    records = [record for arm in runs for record in outcomes[arm]]
    if len(records) < MIN_RUNS:
        raise MissingArm("enough runs")
    accuracy = np.array([100 * record["test_accuracy"] for record in records])
    values = {
        name: np.array([record["factors"][name] for record in records])
        for name in [*spans, *settings.choices]
    }
    factors = {name: np.log(v) if name in spans else v for name, v in values.items()}
    shares = importance(factors, accuracy)
    first, second, *_ = ranked = [name for name in shares.ranked() if name != DUMMY]
    ahead = shares.difference(first, second)
    certainty = "clearly ahead of" if ahead.side > 0 else "not clearly ahead of"
    ranges = {name: f"{low:g} to {high:g}" for name, (low, high) in spans.items()}
    ranges |= {name: ", ".join(map(str, levels)) for name, levels in settings.choices.items()}
    chart = Intervals(
        x_label="Share of the variance in test accuracy (%)",
        rows={n: shares.of(n) for n in shares.ranked()},
    )
    return Findings(
        answer=(
            f"Within the ranges tried, the {first} {'matters' if ahead.side > 0 else 'seems to matter'} most:"
            f" {_extremes(values[first], accuracy, first in spans)}. It explains"
            f" {number(shares.shares[first], 0)}% of the variance in accuracy"
            f" ({shares.of(first).interval(0, False)}), {certainty} the {second} at"
            f" {number(shares.shares[second], 0)}%."
        ),
        terms=(
            f"{len(records)} CNNs were trained block by block, with all settings varied at once (a Latin"
            " hypercube for each seed). Kernels are a block's convolution filters. The code is the set of"
            " class targets that blocks are trained toward. Each map is averaged on the pooling grid before"
            " a linear classifier reads it, and the penalty is that classifier's ridge regularisation. The"
            " dummy changes nothing, so it shows what no effect looks like."
        ),
        claims=[
            finding(
                "The number of kernels matters more than their size.",
                "The share of the number minus the share of the size",
                shares.difference(KERNELS, SIZE),
                settings.margin,
                above="The number of kernels mattered more than their size",
                below="The number of kernels mattered less than their size",
                unclear="The number of kernels did not clearly matter more or less than their size",
                figures=(
                    f"{number(shares.shares[KERNELS], 0)}% of the variance against"
                    f" {number(shares.shares[SIZE], 0)}%"
                ),
                unit="percent of the variance",
            )
        ],
        figure=Figure(
            name="ranking",
            caption=(
                "What each setting explains by itself, with 95% jackknife intervals over the runs. The"
                f" first leads the second by {number(ahead.value, 0)} points ({ahead.interval(0)})."
            ),
            panels=[chart],
        ),
        sections=[
            Section(
                title="Each setting's effect",
                text=[
                    f"Accuracy ran from {accuracy.min():.1f} to {accuracy.max():.1f}%. The settings' own"
                    f" effects, added up, explain {shares.explained:.0f}% of its variance."
                    f" {_the_rest(outcomes, runs, factors, accuracy)}",
                    _worst_explained(factors, records, accuracy),
                    _through_features(factors, records, accuracy),
                ],
                figures=[
                    Figure(
                        name="effects",
                        caption=(
                            "Each dot is a network. The line joins the means, in a band of their 95%"
                            " intervals."
                        ),
                        panels=[_effect(name, values[name], accuracy, name in spans) for name in ranked],
                    )
                ],
                tables=[
                    Table(
                        caption="The ranking, and the ranges on which it depends.",
                        columns=["Setting", "Range", "Share of the variance (%)"],
                        rows=[[name, ranges[name], shares.of(name).text()] for name in shares.ranked()],
                    )
                ],
            ),
            diagnoses_section(records),
            *where_possible(lambda: remedies_section(outcomes, runs, settings)),
        ],
        limits=[
            "A wider range makes a setting matter more. The ranking holds for these ranges only.",
            (
                "All runs share one set of test images, so the intervals cover the draw of runs and not"
                " of images. Between two disjoint halves of those images, no share differs by more than"
                f" {_between_halves(factors, records):.1f}% of the variance."
            ),
            (
                "Each run's penalty is fixed by the design. Elsewhere validation picks it, and it matters"
                " less."
            ),
        ],
    )


def _bins(values: np.ndarray, continuous: bool) -> list[np.ndarray]:
    """The runs in each quarter of a setting's range, or at each of its levels."""
    if continuous:
        return np.array_split(np.argsort(values, kind="stable"), BINS)
    return [np.flatnonzero(values == level) for level in np.unique(values)]


def _extremes(values: np.ndarray, accuracy: np.ndarray, continuous: bool) -> str:
    def level(rows: np.ndarray) -> str:
        ends = sorted(values[rows].tolist())
        shown = (f"{end:,}" if isinstance(end, int) else f"{end:.2g}" for end in (ends[0], ends[-1]))
        return " to ".join(dict.fromkeys(shown)) if continuous else str(ends[0])

    worst, best = (
        pick(_bins(values, continuous), key=lambda rows: accuracy[rows].mean()) for pick in (min, max)
    )
    return (
        f"networks score {accuracy[worst].mean():.1f}% on average when it is {level(worst)}, and"
        f" {accuracy[best].mean():.1f}% when it is {level(best)}"
    )


def _the_rest(
    outcomes: Outcomes[SensitivityRecord],
    runs: list[str],
    factors: dict[str, np.ndarray],
    accuracy: np.ndarray,
) -> str:
    def repeat(run: str, seed: int) -> float:
        again = outcomes.by_seed(arm) if (arm := variant_arm(run, REPEAT)) in outcomes else {}
        return 100 * again[seed]["test_accuracy"] if seed in again else math.nan

    repeats = np.array([repeat(run, seed) for run in runs for seed in outcomes.by_seed(run)])
    if (count := np.isfinite(repeats).sum()) < FEWEST_REPEATS:
        return (
            "The rest is interaction between settings, and noise. Repeated runs (the setting “repeated”)"
            " would tell them apart."
        )
    interaction, noise = remainder(factors, accuracy, repeats)
    return (
        f"To split the rest, {count} runs were repeated with the same settings, but another seed and other"
        f" training images. That noise is {number(noise.value)}% of the variance"
        f" ({noise.interval(signed=False)}). The other {number(interaction.value)}%"
        f" ({interaction.interval(signed=False)}) is interaction, where one setting's effect depends on"
        " another. It also holds any curve in an effect that a cubic cannot follow."
    )


def _worst_explained(
    factors: dict[str, np.ndarray], records: list[SensitivityRecord], accuracy: np.ndarray
) -> str:
    """One freak run can make most of the remainder, and of every interval's width."""
    missed = misses(factors, accuracy)
    run = int(np.abs(missed).argmax())
    share = 100 * missed[run] ** 2 / max(missed @ missed, 1e-12)
    levels = records[run]["factors"]
    return (
        f"The worst-explained run makes {share:.0f}% of that rest. It scored {accuracy[run]:.1f}% where the"
        f" settings predict {accuracy[run] - missed[run]:.1f}%. Its readout fitted"
        f" {_features(records[run]):,} features to {levels[IMAGES]:,} images, with a penalty of"
        f" {levels[PENALTY]:.2g}."
    )


def _features(record: SensitivityRecord) -> int:
    return sum(cut["features"] for cut in record["cuts"])


def _through_features(
    factors: dict[str, np.ndarray], records: list[SensitivityRecord], accuracy: np.ndarray
) -> str:
    counts = {FEATURES: np.log([_features(record) for record in records])}
    others = {name: values for name, values in factors.items() if name not in (KERNELS, DEPTH, GRID)}
    explained = importance(others | counts, accuracy).explained
    return (
        "More kernels, more depth and a finer grid all give the readout more features. With that one number"
        f" in place of the three, the settings explain {explained:.0f}%."
    )


def _between_halves(factors: dict[str, np.ndarray], records: list[SensitivityRecord]) -> float:
    right = np.array([unpack(record["correct"]) for record in records])
    first, second = (importance(factors, right[:, half].mean(1)).shares for half in halves(right.shape[1]))
    return max(abs(first[name] - second[name]) for name in factors)


def _effect(name: str, values: np.ndarray, accuracy: np.ndarray, continuous: bool) -> Lines:
    ticks, bins = {}, _bins(values, continuous)
    if continuous:
        x = values.astype(float)
        centres = [math.exp(np.log(x[rows]).mean()) for rows in bins]
    else:
        levels, which = np.unique(values, return_inverse=True)
        x = which.astype(float)
        ticks = {float(index): str(level) for index, level in enumerate(levels)}
        centres = list(ticks)
    dots = Series(name="networks", x=x.tolist(), y=accuracy.tolist(), style="dots", colour="random")
    means = series("mean", centres, [over_seeds(accuracy[rows]) for rows in bins], colour="obv")
    return Lines(
        x_label=name.capitalize(), y_label=ACCURACY, series=[dots, means], x_ticks=ticks, x_log=continuous
    )
