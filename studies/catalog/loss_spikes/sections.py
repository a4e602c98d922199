"""The loss-spikes report's sections: the interventions, the damage at a spike, and forward learning."""

from typing import Literal

import numpy as np

from studies.analysis.intervals import over_seeds
from studies.analysis.outcomes import Outcomes
from studies.analysis.verdicts import finding
from studies.catalog.loss_spikes.curves import LOSS, loss_trace, spike_rings
from studies.catalog.loss_spikes.records import CurveRecord, DescentRecord
from studies.catalog.loss_spikes.settings import BASELINE, FORWARD, NO_NORM, STATISTICS_IMAGES, SpikeSettings
from studies.catalog.loss_spikes.spikes import find_spikes
from studies.runs.findings import Figure, Intervals, Lines, Section, Series, Table, capitalised, counted

THRESHOLD_FACTORS = (0.5, 1, 2, 4)


def interventions_section(outcomes: Outcomes[DescentRecord], settings: SpikeSettings) -> Section:
    arms, factor = outcomes.finished([BASELINE, *settings.causes]), settings.intervention_factor
    outcomes = outcomes.on_shared_seeds(arms)

    def total(arm: str, key: Literal["evaluations", "at_epoch_end", "epoch_ends"]) -> int:
        return sum(record[key] for record in outcomes[arm])

    def mean_peak(arm: str) -> str:
        peaks = [record["losses"][spike] for record in outcomes[arm] for spike in record["spikes"]]
        return f"{np.mean(peaks):.2f}" if peaks else "none"

    def across_seeds(arm: str, key: Literal["last_loss", "test_accuracy"], scale: int, digits: int) -> str:
        return over_seeds([scale * record[key] for record in outcomes[arm]]).text(digits)

    rows = [
        [
            arm,
            f"{sum(len(r['spikes']) for r in outcomes[arm])} of {total(arm, 'evaluations')}",
            f"{total(arm, 'at_epoch_end')} of {total(arm, 'epoch_ends')}",
            mean_peak(arm),
            across_seeds(arm, "last_loss", 1, 2),
            across_seeds(arm, "test_accuracy", 100, 1),
        ]
        for arm in arms
    ]
    panels = [
        Lines(
            title=arm[0].upper() + arm[1:],
            x_label="Epoch",
            y_label=LOSS,
            series=[loss_trace(arm, outcomes[arm][0]), *spike_rings(outcomes[arm][0])],
            y_log=True,
        )
        for arm in arms[1:]
    ]
    return Section(
        title="The interventions",
        text=[
            "Each arm changes one thing, from the same first weights and order of images: a rate"
            f" {factor} times lower; batches {factor} times larger; the last batch dropped; or"
            f" BatchNorm's statistics measured again on {STATISTICS_IMAGES} training images before each"
            " evaluation, which leaves the weights exactly as in the baseline."
            + " The arm with no BatchNorm has biases in its place, and the same learning rate."
            * (NO_NORM in arms)
        ],
        figures=[
            Figure(
                name="arms",
                caption="The first seed of each arm. Mind the different scales.",
                panels=list(panels),
            )
        ],
        tables=[
            Table(
                caption="Totals over the seeds, and means with 95% intervals.",
                columns=[
                    "Arm",
                    "Evaluations that spiked",
                    "Epoch ends with a spike at or just after",
                    "Mean loss at a spike",
                    "Last loss",
                    "Last test accuracy (%)",
                ],
                rows=rows,
            ),
            _thresholds(outcomes, settings, arms),
        ],
    )


def _thresholds(outcomes: Outcomes[CurveRecord], settings: SpikeSettings, arms: list[str]) -> Table:
    ratios = [1 + (settings.spike_ratio - 1) * factor for factor in THRESHOLD_FACTORS]

    def count(arm: str, ratio: float) -> str:
        found = (find_spikes(r["losses"], ratio, settings.spike_window) for r in outcomes[arm])
        return str(sum(map(len, found)))

    return Table(
        caption="Spikes over all seeds, had the threshold been another multiple of the median loss.",
        columns=["Arm", *(f"{ratio:.3g}" for ratio in ratios)],
        rows=[[arm, *(count(arm, ratio) for ratio in ratios)] for arm in arms],
    )


def autopsies_section(outcomes: Outcomes[DescentRecord], settings: SpikeSettings) -> Section:
    title = "Were the features damaged, or only the head?"
    autopsies = [record["autopsies"] for record in outcomes[BASELINE] if record["autopsies"]]
    if not autopsies:
        return Section(title=title, text=["There was no spike to examine."])
    parts = list(autopsies[0][0][0])
    drops = {
        part: [100 * np.mean([calm[part] - spike[part] for calm, spike in seed]) for seed in autopsies]
        for part in parts
    }
    names = {
        part: "the network's own head" if part == "head" else f"new classifier on {part}" for part in parts
    }
    claims = {}
    for part in parts:
        calm, spiked = (
            100 * np.mean([np.mean([pair[n][part] for pair in seed]) for seed in autopsies]) for n in (0, 1)
        )
        subject = capitalised(f"{'a ' * (part != 'head')}{names[part]}")
        claims[part] = finding(
            "A spike costs the network accuracy."
            if part == "head"
            else f"A spike damages the features of {part}.",
            f"{subject}, before the spike minus at it",
            over_seeds(drops[part], family=len(parts)),
            settings.accuracy_margin,
            above=f"{subject} lost accuracy at a spike",
            below=f"{subject} gained accuracy at a spike",
            unclear=f"{subject} did not clearly change at a spike",
            figures=f"{calm:.1f}% before it, and {spiked:.1f}% at it",
        )
    hurt = [part for part in parts[:-1] if claims[part].verdict == "supported"]
    intact = all(claims[part].verdict == "equivalent" for part in parts[:-1])
    verdict = (
        f"Damage shows from {hurt[0]} on."
        if hurt
        else "At every depth, any damage to the features is within the margin."
        if intact
        else "No depth shows damage clearly beyond the margin."
    )
    chart = Intervals(
        x_label="Test accuracy lost at a spike (points)",
        rows={names[p]: claims[p].estimate for p in parts},
        margin=settings.accuracy_margin,
    )
    return Section(
        title=title,
        text=[
            f"{verdict} At {sum(map(len, autopsies))} spikes (each seed's tallest, up to"
            f" {settings.probed_spikes}), and at a typical evaluation just before each, a linear"
            " classifier was solved afresh on every block. What it wins back was not lost from the"
            " features."
        ],
        claims=list(claims.values()),
        figures=[
            Figure(
                name="autopsy",
                caption=f"Intervals are over seeds, widened for {len(parts)} comparisons.",
                panels=[chart],
            )
        ],
    )


def forward_section(outcomes: Outcomes[CurveRecord], settings: SpikeSettings) -> Section:
    records = outcomes[FORWARD]
    curves = [
        Series(name=f"seed {seed}", x=r["epochs"], y=r["losses"], style="trace")
        for seed, r in list(outcomes.by_seed(FORWARD).items())[:5]
    ]
    return Section(
        title="Forward learning",
        text=[
            f"Here the blocks are learned first by the {settings.network.rule} rule, and frozen. The"
            " same batches, the tiny one included, then stream once into a closed-form readout, which is"
            " solved after each. A batch counts by its size, and there is no step to overshoot. The same"
            f" detector finds {counted(sum(len(r['spikes']) for r in records), 'spike')} in"
            f" {sum(r['evaluations'] for r in records)} evaluations."
        ],
        figures=[
            Figure(
                name="forward",
                caption=(
                    "The readout's loss as images arrive. A broad hump can come where they are about as"
                    " many as the features."
                ),
                panels=[Lines(x_label="Epoch", y_label=LOSS, series=curves, y_log=True)],
            )
        ],
    )
