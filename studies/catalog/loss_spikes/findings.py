"""What the loss-spikes study concludes about the causes of spikes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from statistics import fmean
from typing import Self

from studies.analysis.intervals import over_seeds, paired_rates
from studies.analysis.outcomes import Outcomes, where_possible
from studies.analysis.verdicts import finding
from studies.catalog.loss_spikes.curves import LOSS, loss_trace, spike_rings
from studies.catalog.loss_spikes.records import CurveRecord, DescentRecord
from studies.catalog.loss_spikes.sections import autopsies_section, forward_section, interventions_section
from studies.catalog.loss_spikes.settings import BASELINE, FRESH, LARGER, NO_NORM, REMEDIES, SpikeSettings
from studies.catalog.loss_spikes.spikes import find_spikes
from studies.runs.findings import Claim, Dots, Estimate, Figure, Findings, Lines, capitalised, number

Curves = Outcomes[CurveRecord]
UNIT = "per 100 evaluations"
# A network that learns little has few spikes, whatever causes them.
LEAST_ACCURACY_KEPT = 0.8


@dataclass(frozen=True)
class Relief:
    """Spikes in 100 evaluations `before` and `after` a change, and how many it `removed`."""

    before: float
    after: float
    removed: Estimate

    @classmethod
    def of(cls, counts: Sequence[Sequence[int]], evaluations: int, family: int) -> Self:
        """`counts` has the spikes before and after, for each seed."""
        (before, after), chances = zip(*counts, strict=True), max(1, evaluations)
        rates = (100 * fmean(each) / chances for each in (before, after))
        return cls(next(rates), next(rates), paired_rates(before, after, chances, family))

    def __str__(self) -> str:
        return f"from {self.before:.1f} to {self.after:.1f}"


def spike_findings(outcomes: Curves, settings: SpikeSettings, batch: int) -> Findings:
    """`batch` is the baseline's batch size."""
    descended, baseline = outcomes.of_kind(DescentRecord), outcomes[BASELINE]
    count = sum(len(record["spikes"]) for record in baseline)
    judged = where_possible(*(partial(_judged, descended, settings, arm) for arm in settings.causes))
    claims = dict(judged) if count else {}
    supported = [arm for arm, made in claims.items() if made.verdict == "supported"]
    # Removing BatchNorm changes the network, so it is the check on a remedy that does not.
    gentle = [arm for arm in supported if arm != NO_NORM]
    best = max(gentle or supported or claims, key=lambda arm: claims[arm].estimate.value, default=FRESH)
    if claims:
        answer = _answer(descended, settings, best, claims)
    else:
        answer = (
            f"{count or 'No'} spikes appeared in {sum(r['evaluations'] for r in baseline):,} evaluations"
            " of the baseline, so this run cannot name a cause."
        )
    return Findings(
        answer=answer,
        terms=(
            f"A spike is a peak above {settings.spike_ratio:g} times the median loss of the"
            f" {settings.spike_window} evaluations on each side, so a run's first and last"
            f" {settings.spike_window} are not judged. The baseline is an ordinary CNN with"
            " BatchNorm, trained by backprop and set up with every suspect present: SGD at a constant rate of"
            f" {settings.learning_rate:g}, batches of {batch}, and a last batch of {settings.last_batch}. At"
            " evaluation, BatchNorm uses running averages that lag behind the weights."
        ),
        claims=sorted(claims.values(), key=lambda made: made is not claims[best]),
        figure=_headline(outcomes, settings, best),
        sections=where_possible(
            lambda: interventions_section(descended, settings),
            lambda: autopsies_section(descended, settings),
            lambda: forward_section(outcomes, settings),
        ),
        limits=[
            "The baseline invites spikes on purpose. It says nothing of how common they are in a tuned run.",
            "Causes can act together, so the effects of the changes need not add up.",
            "A spike is measured against its neighbours, so an arm whose loss stays high needs a taller jump."
            " Fewer spikes need not mean a better network: an arm that keeps under"
            f" {LEAST_ACCURACY_KEPT:.0%} of the baseline's accuracy is not judged.",
        ],
    )


def image_for_image(outcomes: Curves, settings: SpikeSettings, arm: str) -> Relief:
    pairs = outcomes.pairs(BASELINE, arm)
    counts = [[len(record["spikes"]) for record in pair] for pair in pairs]
    return Relief.of(counts, pairs[0][0]["evaluations"], len(settings.causes))


def step_for_step(outcomes: Curves, settings: SpikeSettings) -> Relief:
    """Larger batches take fewer steps between evaluations, which alone can smooth a curve.

    In equal steps they also meet more tiny last batches, so the places after those count in neither curve.
    """
    factor, window, counts = settings.intervention_factor, settings.spike_window, []
    for baseline, larger in outcomes.pairs(BASELINE, LARGER):
        length = len(larger["losses"]) // factor
        curves = (baseline, slice(length)), (larger, slice(factor - 1, None, factor))
        ends = {at for each, part in curves for at, epoch in enumerate(each["epochs"][part]) if not epoch % 1}
        judged = set(range(window, length - window)) - ends - {at + 1 for at in ends}
        spikes = (find_spikes(each["losses"][part], settings.spike_ratio, window) for each, part in curves)
        counts.append([len(judged.intersection(each)) for each in spikes])
    return Relief.of(counts, len(judged), len(settings.causes))


def batch_size_claim(outcomes: Curves, settings: SpikeSettings) -> Claim:
    """It must hold after equal numbers of images and of steps alike, so the weaker of the two decides."""
    ways = {"images": image_for_image(outcomes, settings, LARGER), "steps": step_for_step(outcomes, settings)}
    weaker = min(ways, key=lambda way: -math.inf if (low := ways[way].removed.low) is None else low)
    disagree = ways["images"].removed.value * ways["steps"].removed.value < 0
    made = finding(
        "The batch size causes spikes.",
        f"Spikes at baseline minus spikes with {LARGER}, after equal numbers of {weaker}",
        ways[weaker].removed,
        settings.margin,
        above="Larger batches removed spikes",
        below=f"Larger batches added spikes when compared after equal numbers of {weaker}",
        unclear="Larger batches did not clearly remove spikes"
        + ", and two ways of counting disagree" * disagree,
        figures=(
            f"{ways['images']} {UNIT} after equal numbers of images, and {ways['steps']} after equal steps,"
            " away from the ends of epochs"
        ),
        unit=UNIT,
    )
    return made.model_copy(update={"stands_alone": True})


def _accuracies(outcomes: Outcomes[DescentRecord], arm: str) -> list[float]:
    """The baseline's and the arm's at the end. A network that learns nothing has no spikes either."""
    sides = zip(*outcomes.pairs(BASELINE, arm), strict=True)
    return [100 * fmean(record["test_accuracy"] for record in side) for side in sides]


def _judged(outcomes: Outcomes[DescentRecord], settings: SpikeSettings, arm: str) -> tuple[str, Claim]:
    return arm, cause_claim(outcomes, settings, arm)


def _has_failed_to_learn(before: float, after: float) -> bool:
    return after < LEAST_ACCURACY_KEPT * before


def cause_claim(outcomes: Outcomes[DescentRecord], settings: SpikeSettings, arm: str) -> Claim:
    """That the suspect which this `arm` removes causes spikes."""
    before, after = _accuracies(outcomes, arm)
    made = batch_size_claim(outcomes, settings) if arm == LARGER else _removal_claim(outcomes, settings, arm)
    if not _has_failed_to_learn(before, after):
        return made
    words = (
        f"{capitalised(REMEDIES[arm])} took accuracy from {before:.1f}% to {after:.1f}%, so its count of"
        " spikes shows no cause."
    )
    return made.model_copy(update={"verdict": "inconclusive", "finding": words, "stands_alone": True})


def _removal_claim(outcomes: Outcomes[DescentRecord], settings: SpikeSettings, arm: str) -> Claim:
    relief, remedy = image_for_image(outcomes, settings, arm), capitalised(REMEDIES[arm])
    before, after = _accuracies(outcomes, arm)
    return finding(
        f"{settings.causes[arm]} cause{'s' * (arm != FRESH)} spikes.",
        f"Spikes at baseline minus spikes with {arm}",
        relief.removed,
        settings.margin,
        above=f"{remedy} removed spikes",
        below=f"{remedy} added spikes",
        unclear=f"{remedy} made no clear difference",
        figures=f"{relief} {UNIT}, with accuracy going from {before:.1f}% to {after:.1f}%",
        unit=UNIT,
    )


def _answer(
    outcomes: Outcomes[DescentRecord], settings: SpikeSettings, best: str, claims: dict[str, Claim]
) -> str:
    relief, made = image_for_image(outcomes, settings, best), claims[best]
    before, after = _accuracies(outcomes, best)
    if made.verdict != "supported":
        return (
            f"This run cannot name a cause: the network spikes {relief.before:.1f} times in 100 evaluations"
            f" and ends at {before:.1f}% accuracy, and no single change clearly removes more than"
            f" {settings.margin:g} of those."
        )
    cause = settings.causes[best]
    answer = (
        f"{cause} cause{'s' * (best != FRESH)} {'most' if relief.after < relief.before / 2 else 'some'} of"
        f" the spikes in a CNN set up to invite them: {REMEDIES[best]} takes the spikes {relief} in 100"
        " evaluations"
        f" ({number(relief.removed.value)} fewer, {relief.removed.interval(signed=False)}), and the final"
        f" accuracy from {before:.1f}% to {after:.1f}%."
    )
    if NO_NORM in claims and best != NO_NORM and not _has_failed_to_learn(*_accuracies(outcomes, NO_NORM)):
        rate, accuracy = image_for_image(outcomes, settings, NO_NORM).after, _accuracies(outcomes, NO_NORM)[1]
        has_fewer = claims[NO_NORM].estimate.side > 0
        answer += (
            f" {'With' if has_fewer else 'Yet with'} no BatchNorm at all there are {rate:.1f} in 100"
            f"{'' if has_fewer else ', which is not clearly fewer'}, at a final accuracy of {accuracy:.1f}%."
        )
    return answer


def _headline(outcomes: Curves, settings: SpikeSettings, best: str) -> Figure:
    arms = outcomes.finished([BASELINE, *settings.causes])
    shared = outcomes.on_shared_seeds(arms)
    traces = [loss_trace(arm, shared[arm][0]) for arm in outcomes.finished([BASELINE, best])]
    curve = Lines(
        title="One training run",
        x_label="Epoch",
        y_label=LOSS,
        series=[*traces, *spike_rings(shared[BASELINE][0])],
        y_log=True,
    )
    rates = {
        capitalised(arm): _not_below_zero(over_seeds([r["spike_rate"] for r in shared[arm]])) for arm in arms
    }
    return Figure(
        name="spikes",
        caption=(
            "Each arm changes one thing, and all are evaluated after equal numbers of images. Lines are 95%"
            " intervals over seeds. Larger batches also take fewer steps, which their finding below allows"
            " for."
        ),
        panels=[curve, Dots(title="All runs", x_label=f"Spikes {UNIT}", rows=rates)],
    )


def _not_below_zero(rate: Estimate) -> Estimate:
    return rate.model_copy(update={"low": rate.low and max(rate.low, 0)})
