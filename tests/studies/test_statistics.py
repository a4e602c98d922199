import numpy as np
import pytest
import torch
from scipy import stats

from studies.analysis.intervals import mcnemar, over_seeds, paired_points, paired_rates, rank_correlation
from studies.analysis.outcomes import Outcomes
from studies.analysis.verdicts import claim, gap, verdict, verdict_words
from studies.catalog.loss_spikes.spikes import find_spikes
from studies.catalog.sensitivity.importance import importance
from studies.catalog.truncation.population import Population
from studies.runs.findings import Estimate
from studies.runs.records import Outcome, pack


def planted(accuracies, seeds=5, images=20_000):
    source = torch.Generator().manual_seed(0)
    return Outcomes(
        [
            Outcome(
                arm=arm, seed=seed, record={"correct": pack(torch.rand(images, generator=source) < accuracy)}
            )
            for arm, accuracy in accuracies.items()
            for seed in range(seeds)
        ]
    )


@pytest.mark.parametrize(
    "ours, images, expected",
    [
        (0.85, 20_000, "supported"),
        (0.75, 20_000, "contradicted"),
        (0.8, 200_000, "equivalent"),
        (0.8, 100, "inconclusive"),
    ],
)
def test_planted_records_give_each_verdict(ours, images, expected):
    outcomes = planted({"ours": ours, "theirs": 0.8}, images=images)
    assert verdict(outcomes.contrast("ours", "theirs"), margin=1) == expected


@pytest.mark.parametrize(
    "high, words", [(2, "open"), (-0.3, "This run speaks against the claim that depth helps.")]
)
def test_the_wording_leaves_a_claim_open_only_if_the_interval_does(high, words):
    made = claim("Depth helps.", "", Estimate(value=-1, low=-2, high=high), margin=0.5)
    assert made.verdict == "inconclusive" and verdict_words(made, "yes", "no", "same", "open") == words


@pytest.mark.parametrize("low, high", [(0.2, 3), (-3, -0.2), (None, None)])
def test_an_interval_that_crosses_the_margin_is_inconclusive(low, high):
    assert verdict(Estimate(value=0, low=low, high=high), margin=1) == "inconclusive"


def test_the_interval_over_seeds_is_students_and_widens_with_the_family():
    values = [1.0, 2.5, 2.0, 4.0]
    for family in (1, 4):
        expected = stats.ttest_1samp(values, 0).confidence_interval(1 - 0.05 / family)
        assert (over_seeds(values, family).low, over_seeds(values, family).high) == pytest.approx(expected)


@pytest.mark.parametrize("by_seed, by_image", [(0, 0), (0.4, 0), (0, 1.5), (0.3, 1)])
def test_paired_intervals_cover_the_truth_when_seeds_and_images_both_vary(by_seed, by_image):
    source = np.random.default_rng(0)

    def arm():
        return (
            source.normal(0, by_seed, (4, 1)) + source.normal(0, by_image, 300) + source.normal(size=(4, 300))
            > 0
        )

    estimates = [paired_points(arm(), arm()) for _ in range(400)]
    assert np.mean([each.low <= 0 <= each.high for each in estimates]) > 0.92


def test_agreement_by_luck_is_no_certainty():
    assert verdict(paired_points(np.ones((3, 20)), np.ones((3, 20))), margin=1) == "inconclusive"
    assert verdict(paired_rates([1, 1], [0, 0], chances=20), margin=1) == "inconclusive"


def test_mcnemar_counts_only_disagreements():
    first, second = [1] * 9 + [0] + [1] * 50, [0] * 9 + [1] + [1] * 50
    assert mcnemar(first, second) == pytest.approx(22 / 1024)


def test_rank_correlation_matches_scipy_and_grouping_removes_a_confound():
    groups = np.arange(80) % 2
    x, y = np.random.default_rng(0).normal(size=(2, 80)) + 10 * groups
    pooled, within = rank_correlation(x, y), rank_correlation(x, y, groups.astype(str))
    assert pooled.value == pytest.approx(stats.spearmanr(x, y).statistic)
    assert pooled.low > 0.5 and within.low < 0 < within.high


def test_luck_shared_by_two_cuts_is_not_taken_for_a_relation():
    source = torch.Generator().manual_seed(0)
    records = [{"cuts": [{"correct": pack(torch.rand(400, generator=source) < 0.8)}] * 2} for _ in range(60)]
    outcomes = Outcomes([Outcome(arm="same", seed=seed, record=each) for seed, each in enumerate(records)])
    estimate = Population.of(outcomes, ["same"]).pooled(0)
    assert estimate.low < 0 < estimate.high


def test_a_planted_late_bloomer_breaks_the_pattern():
    low = np.arange(12.0)
    networks = Population(["a"] * 12, list(range(12)), low[:, None], np.where(low == 0, 99, low))
    assert networks.breakers(0).nonzero()[0].tolist() == [0]
    assert networks.carried(*networks.ranks(0), networks.half).value == 100
    assert networks.carried(*networks.ranks(0)[::-1], networks.half).value == pytest.approx(200 / 3)


def test_a_gap_between_groups_does_not_pass_for_networks_that_keep_their_rank():
    place, level = np.tile(np.arange(8.0), 2), np.repeat([0, 50], 8)
    networks = Population(["a"] * 8 + ["b"] * 8, list(range(16)), (level + place)[:, None], level - place)
    assert networks.pooled(0).value > 0.5 and networks.range_within == 7
    assert networks.carried(*networks.ranks(0), networks.half).value == 0


def test_the_spike_detector_finds_planted_spikes_and_not_a_lasting_rise():
    losses = 0.5 + 2 * np.exp(-np.arange(120) / 10) + np.random.default_rng(0).normal(0, 0.02, 120)
    losses[90:] *= 2
    assert find_spikes(losses, 1.3, 5) == []
    losses[[30, 55, 105]] *= 1.7
    assert find_spikes(losses, 1.3, 5) == [30, 55, 105]


def test_the_sensitivity_ranking_recovers_planted_shares():
    source = np.random.default_rng(0)
    factors = {
        "idle": source.random(200),
        "bowl": source.uniform(-1, 1, 200),
        "kind": source.choice(["a", "b"], 200),
    }
    # Variances of 9, 4 and 1 out of 14. A straight line would see nothing of the bowl.
    response = (
        3 * factors["bowl"] ** 2 / (4 / 45) ** 0.5 + 4 * (factors["kind"] == "a") + source.normal(size=200)
    )
    found = importance(factors, response)
    assert found.ranked() == ["bowl", "kind", "idle"]
    for name, share in {"bowl": 900 / 14, "kind": 400 / 14, "idle": 0}.items():
        assert found.of(name).low <= share <= found.of(name).high


def test_a_gap_in_words_gives_the_interval_of_its_own_direction():
    assert gap(Estimate(value=-1.7, low=-2.5, high=0.3)) == "1.7 points (95% interval −0.3 to +2.5) below"
    assert gap(Estimate(value=1.7, low=-0.3, high=2.5)) == "1.7 points (95% interval −0.3 to +2.5) above"
