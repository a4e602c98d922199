"""What reports say of planted outcomes."""

from pathlib import Path

import numpy as np
import pytest
import torch

import layerwise
from probes import ProbePlan
from studies.analysis.comparisons import Side, compare
from studies.analysis.outcomes import Outcomes
from studies.analysis.verdicts import claim
from studies.catalog import find_study
from studies.catalog.granularity.plans import arm_plans
from studies.catalog.loss_spikes.findings import batch_size_claim, cause_claim, step_for_step
from studies.catalog.loss_spikes.settings import SpikeSettings
from studies.catalog.loss_spikes.spikes import find_spikes
from studies.catalog.obv_midtargets.further_arms import with_wrong_labels
from studies.catalog.obv_midtargets.further_findings import superclass_answer
from studies.catalog.obv_midtargets.superclasses import CIFAR_100, group_numbers, regrouped_at_random
from studies.catalog.sensitivity.importance import misses, remainder
from studies.catalog.sensitivity.remedies import remedies_section
from studies.report.charts import depth_table
from studies.report.folding import lines
from studies.report.probe_findings import probe_findings
from studies.runs.findings import Estimate
from studies.runs.records import Outcome, pack
from studies.runs.results import read_results
from studies.study.damage import DEGRADATIONS

IMAGES = 2000


def scored(accuracy, validation=None):
    return {
        "validation_accuracy": accuracy if validation is None else validation,
        "test_accuracy": accuracy,
        "test_interval": [0, 1],
        "balanced_accuracy": accuracy,
        "correct": pack(torch.arange(IMAGES) < round(accuracy * IMAGES)),
    }


def network(whole, *blocks):
    cuts = [
        {"name": f"block{n}", **scored(each), "flops": 100 * n, "parameters": n, "features": 8}
        for n, each in enumerate(blocks, 1)
    ]
    return {**scored(whole), "cuts": cuts, "plan": {}}


def planted(records, seeds=3):
    return Outcomes(
        [Outcome(arm=arm, seed=n, record=each) for arm, each in records.items() for n in range(seeds)]
    )


def study(name, data, **settings):
    kind = find_study(name)
    return kind(kind.quick.but(tuning=[{}], learning_rates=[0.03], **settings), data)


@pytest.mark.parametrize(
    "ours, margin, words",
    [
        (0.8, 1, "Cats scored higher than dogs: 80.0% against 70.0%."),
        (0.6, 1, "Cats scored lower than dogs: 60.0% against 70.0%."),
        (0.8, 10, "Cats scored higher than dogs, perhaps by less than the margin: 80.0% against 70.0%."),
        (0.6, 20, "Cats scored lower than dogs, by less than the margin: 60.0% against 70.0%."),
        (0.701, 0.1, "There was no clear difference between cats and dogs: 70.1% against 70.0%."),
    ],
)
def test_a_comparison_is_worded_as_what_was_found(ours, margin, words):
    outcomes = planted({"a": scored(ours), "b": scored(0.7)})
    assert compare(outcomes, Side("cats", "a"), Side("dogs", "b"), margin).claim.finding == words


def test_numbers_that_a_reader_would_subtract_come_from_the_same_seeds():
    seeds = {"a": {2: 0.1, 1: 0.9, 0: 0.7}, "b": {0: 0.6, 1: 0.8}}
    outcomes = Outcomes(
        [Outcome(arm=arm, seed=seed, record=network(x, x)) for arm in seeds for seed, x in seeds[arm].items()]
    )
    found = compare(outcomes, Side("a", "a"), Side("b", "b"), 1)
    assert (found.first.value, found.second.value, found.difference.value) == pytest.approx((80, 70, 10))
    assert found.difference.low > 5  # Paired seed by seed, whatever the order in which they finished.
    assert [row[-1][:4] for row in depth_table(outcomes, ["a", "b"]).rows] == ["80.0", "70.0"]


def test_rows_that_found_nothing_fold_and_no_line_states_a_refuted_claim():
    ends = [(-3, 3), (-2, 3), (-3, -1), (-1, 3), (-0.1, 0.1), (1, 2)]
    claims = [claim("It helps.", "a minus b", Estimate(value=a, low=a, high=b), 0.5) for a, b in ends]
    assert [(line.words, len(line.claims)) for line in lines(claims, leading=1)] == [
        ("This run does not establish the claim that it helps.", 1),
        ("This run found the opposite of the claim that it helps.", 1),
        ("This run found no effect beyond the margin for the claim that it helps.", 1),
        ("It helps.", 1),
        ("No clear difference in 2 comparisons.", 2),
    ]


@pytest.mark.parametrize("fused_cuts, cut", [(True, "77.0%"), (False, "75.0%")])
def test_a_cut_is_judged_against_the_whole_network_and_not_its_last_block(garments, fused_cuts, cut):
    record = network(0.8, 0.6, 0.75, 0.72, 0.7)
    record["budgeted"] = [{**each, "control_accuracy": 0.1} for each in record["cuts"][:1] + record["cuts"]]
    if fused_cuts:
        record["kept"] = {"block1": scored(0.6), "block2": scored(0.77), "block3": scored(0.79)}
    found = study("truncation", garments, rules=["obv"], fused_cuts=fused_cuts).findings(
        planted({"obv": record})
    )
    assert (
        found.answer.startswith("In a network trained with no gradients, a cut in the middle costs")
        and f"80.0% becomes {cut}" in found.answer
    )
    assert "saves 50%" in found.answer


@pytest.mark.parametrize("cut", [0.77, 0.83])
def test_a_clear_change_within_the_margin_is_neither_a_cost_nor_a_gain(garments, cut):
    record = network(0.8, 0.6, 0.7) | {"kept": {"block1": scored(cut)}}
    record["budgeted"] = [{**each, "control_accuracy": 0.1} for each in record["cuts"][:1] + record["cuts"]]
    found = study("truncation", garments, rules=["obv", "local"], fused_cuts=True, margin=10).findings(
        planted({"obv": record, "local": record})
    )
    assert all(made.estimate.side for made in found.claims)
    assert "changes accuracy by less than 10 points" in found.answer and "But" not in found.answer
    assert f"80.0% becomes {cut:.1%} ({'+' if cut > 0.8 else '−'}3.0 points" in found.answer


def test_keeping_a_network_whole_comes_with_the_validation_scores_that_decided_it():
    stored = read_results(Path(__file__).parents[1] / "fixtures" / "version1" / "runs" / "probe")
    found = probe_findings(stored.trials, ProbePlan(), stored.data.classes)
    assert found.answer.startswith("Keep it whole: the best earlier cut, after S4, scores 100.0%")
    assert found.terms.endswith("the whole network scored 83.3% and the best earlier cut 77.8%.")
    stored.trials[0].record["recommended"] = "S4"
    assert "whole network" not in probe_findings(stored.trials, ProbePlan(), stored.data.classes).terms


def test_negating_an_estimate_swaps_its_ends():
    assert -Estimate(value=2, low=1, high=4, level=0.9) == Estimate(value=-2, low=-4, high=-1, level=0.9)
    assert -Estimate(value=2) == Estimate(value=-2)


@pytest.mark.parametrize(
    "low, high, shown",
    [(-0.34, -0.02, "−0.34 to −0.02"), (0.004, 0.3, "+0.004 to +0.300"), (-0.02, 0.3, "+0.0 to +0.3")],
)
def test_an_interval_seems_to_reach_zero_only_if_it_does(low, high, shown):
    assert Estimate(value=(low + high) / 2, low=low, high=high).ends() == shown


@pytest.mark.parametrize(
    "value, low, high, shown",
    [
        (0.14, 0.06, 0.22, "+0.14 points, 95% interval +0.06 to +0.22"),
        (-0.03, -0.09, 0.03, "−0.03 points, 95% interval −0.09 to +0.03"),
        (1.84, 1.21, 2.44, "+1.8 points, 95% interval +1.2 to +2.4"),
        (100, 97, 100, "+100.0 points, 95% interval +97.0 to +100.0"),
        (0.14, None, None, "+0.1 points, 95% interval unbounded"),
    ],
)
def test_a_difference_is_not_rounded_onto_an_end_of_its_interval(value, low, high, shown):
    assert Estimate(value=value, low=low, high=high).points() == shown


@pytest.mark.parametrize(
    "ours, linear, local, backprop, ending",
    [
        (0.8, 0.8, 0.8, 0.8, "saves 50% of their arithmetic."),
        (0.7, 0.7, 0.8, 0.6, "saves 50% of their arithmetic."),
        (
            0.8,
            0.7,
            0.8,
            0.8,
            "But it does cost accuracy with a linear classifier in place of its RBF one"
            " (80.0% becomes 70.0%).",
        ),
        (0.8, 0.7, 0.75, 0.6, "70.0%), and when the blocks are trained by backprop (80.0% becomes 60.0%)."),
        (0.7, 0.7, 0.9, 0.6, "raises accuracy when the blocks are trained by local (80.0% becomes 90.0%)."),
    ],
)
def test_a_check_that_goes_against_the_cuts_cost_is_in_the_answer(
    garments, ours, linear, local, backprop, ending
):
    def record(cut):
        made = network(0.8, 0.6, 0.7)
        return made | {
            "budgeted": [{**each, "control_accuracy": 0.1} for each in made["cuts"][:1] + made["cuts"]],
            "kept": {"block1": scored(cut)},
            "linear": {"whole": scored(0.8), "thinned": scored(0.8), "cut": scored(linear)},
        }

    records = {"obv": record(ours), "local": record(local), "backprop": record(backprop)}
    kind = find_study("truncation")
    found = kind(kind.full.but(train_size=100, validation_size=50), garments).findings(planted(records))
    assert found.answer.endswith(ending)
    assert f"{found.answer} {found.terms}".count("saves 50%") == 1


def test_the_population_varies_each_blocks_width_by_itself_and_includes_backprop(garments):
    members = [trial for trial in study("truncation", garments).trials() if "% of images" in trial.arm]
    widths = np.log([trial.plans[0].widths for trial in members])
    assert (np.ptp(widths, 0) > np.log(3)).all() and abs(np.corrcoef(widths.T)[0, -1]) < 0.5
    assert len({trial.plans[0].descent.epochs for trial in members if "backprop" in trial.arm}) > 5


def midtargets(garments, one_hot=0.8, shuffled=0.7):
    def record(whole, **strongest):
        damaged = {
            kind: [scored(0.8)["correct"], scored(strongest.get(kind, 0.5))["correct"]]
            for kind in DEGRADATIONS
        }
        columns = {"sides": [[0]], "side_accuracy": [[1.0], [1.0]], "confusion": np.eye(10).tolist()}
        return {**network(whole, 0.5), "damaged": damaged, **columns}

    records = {
        "obv": record(0.8, blur=0.6, occlusion=0.4),
        "patches": record(0.7),
        "shuffled targets": record(shuffled),
        "bnv, as obv's target": record(one_hot),
        "random code, as obv's target": record(0.8),
    }
    return study("obv-midtargets", garments, severities=1).findings(planted(records))


def test_a_gain_from_labels_is_not_credited_to_the_code(garments):
    tied, beaten = midtargets(garments).answer, midtargets(garments, one_hot=0.83).answer
    assert tied.startswith("Labels as middle targets help") and "OBVs are not clearly better" in tied
    assert "not the best code: it scores 83.0% with one-hot targets and 80.0% with a random code" in beaten
    assert "but with shuffled labels as targets it scores 80.0%" in midtargets(garments, shuffled=0.8).answer


def test_obv_s_shortlist_grows_with_the_code_and_nothing_else_changes(garments):
    def shortlists(**changes):
        trials = study("obv-midtargets", garments, code_lengths=(8, 32, 64), **changes).trials()
        return {trial.arm: plan.shortlist for trial in trials for plan in trial.plans if plan.shortlist != 6}

    assert shortlists() == {"a random code of 32 entries": 12, "a random code of 64 entries": 24}
    assert shortlists(growing_shortlist=False) == {}


def test_opposite_effects_of_two_degradations_are_not_averaged_away(garments):
    verdicts = {made.contrast: made.verdict for made in midtargets(garments).all_claims()}
    ours = "Under the strongest {}, OBV targets minus one-hot targets".format
    assert (verdicts[ours("blur")], verdicts[ours("occlusion")]) == ("supported", "contradicted")


def test_granularity_is_judged_at_equal_arithmetic_with_both_depths_chosen_on_validation(garments):
    def record(whole, *blocks, flops=100):
        made = network(whole, *blocks)
        made["cuts"] = [cut | {"flops": flops, "shapley": 0.1} for cut in made["cuts"]]
        return made

    records = {
        "depth 1 at equal FLOPs": record(0.63, 0.63),
        "depth 2 at equal FLOPs": record(0.68, 0.5, 0.6),
        "equal width": record(0.7, 0.4, 0.5, 0.55) | {"validation_accuracy": 0.6},
        "depth 1 widened": record(0.8, 0.8, flops=300),
    }
    kind = find_study("granularity")
    with pytest.MonkeyPatch.context() as patch:
        for name in ("layer_counts", "subsets", "anatomy"):  # They read what is not planted.
            patch.setattr(
                f"studies.catalog.granularity.findings.{name}_section", lambda outcomes, *_: outcomes[""]
            )
        found = kind(kind.quick.but(pools=[2, 2, 1]), garments).findings(planted(records))
    assert "helps: a network of 2 blocks, all read together, scores 68.0%" in found.answer
    assert "with 1 block, scores 63.0%" in found.answer and "takes 3.0 times the arithmetic" in found.answer


def test_a_single_depth_may_spend_the_same_arithmetic_on_a_wide_last_block():
    plans = arm_plans(find_study("granularity").full, (3, 32, 32))
    assert plans["depth 2 at equal FLOPs"].widths == (39, 39)
    assert plans["depth 2, widest last, at equal FLOPs"].widths == (16, 117)


def curve(losses, evaluations_an_epoch=1000):
    return {
        "losses": losses,
        "epochs": [n / evaluations_an_epoch for n in range(1, len(losses) + 1)],
        "spikes": find_spikes(losses, 1.3, 5),
        "evaluations": len(losses) - 10,
    }


def test_step_for_step_does_not_blame_larger_batches_for_meeting_more_epoch_ends():
    at_ends = curve([1.0 if n % 32 else 3.0 for n in range(1, 321)], 32)
    found = step_for_step(planted({"baseline": at_ends, "larger batches": at_ends}), SpikeSettings())
    assert found.before == found.after == 0


def test_a_change_that_stops_the_learning_is_no_remedy_for_spikes():
    spiky = curve([3.0 if step % 10 == 7 else 1.0 for step in range(400)]) | {"test_accuracy": 0.6}
    for accuracy, verdict in {0.55: "supported", 0.1: "inconclusive"}.items():
        flat = curve([2.3] * 400) | {"test_accuracy": accuracy}
        outcomes = planted({"baseline": spiky, "no BatchNorm": flat}, 8)
        assert cause_claim(outcomes, find_study("loss-spikes").quick, "no BatchNorm").verdict == verdict


@pytest.mark.parametrize("stretched, is_supported", [(True, False), (False, True)])
def test_the_batch_size_is_blamed_only_if_it_also_holds_step_for_step(stretched, is_supported):
    spiky = [3.0 if step % 10 == 7 else 1.0 for step in range(400)]
    larger = np.repeat(spiky[:100], 4).tolist() if stretched else [1.0] * 400
    made = batch_size_claim(
        planted({"baseline": curve(spiky), "larger batches": curve(larger)}, 8), SpikeSettings()
    )
    assert (made.verdict == "supported") == made.finding.startswith("Larger batches removed") == is_supported


def test_repeats_split_the_remainder_into_planted_interaction_and_noise():
    source, found = np.random.default_rng(0), []
    for _ in range(40):
        a, b = source.choice([-1, 1], (2, 60))
        # Variances of 4 for the main effect, 4 for the interaction and 1 for the noise.
        response, repeats = 2 * a + 2 * a * b + source.normal(size=(2, 60))
        repeats[30:] = np.nan
        found.append(remainder({"a": a, "b": b}, response, repeats))
    for estimates, planted in zip(zip(*found, strict=True), (400 / 9, 100 / 9), strict=True):
        assert np.mean([each.value for each in estimates]) == pytest.approx(planted, rel=0.1)
        assert sum(each.low < planted < each.high for each in estimates) >= 34


def test_the_run_that_main_effects_miss_most_is_the_planted_freak():
    a, b = np.tile([-1, 1], 20), np.repeat([-1, 1], 20)
    response = 3.0 * a + b
    response[7] -= 40
    missed = misses({"a": a, "b": b}, response)
    # Each of the 40 runs draws the fit of three terms toward itself by 3/40.
    assert np.abs(missed).argmax() == 7 and missed[7] == pytest.approx(-37)


def test_the_advice_is_called_wrong_where_the_other_remedy_gains_more():
    records = {}
    for run, (kind, training, kernels, images) in {
        "run 1": ("underfit", 0.4, 0.6, 0.52),
        "run 2": ("underfit", 0.2, 0.52, 0.6),
        "run 3": ("overfit", 0.0, 0.52, 0.6),
    }.items():
        records[run] = scored(0.5) | {
            "diagnosis": {"kind": kind, "training_error": training, "validation_error": 0.41}
        }
        records |= {f"{run}, twice the kernels": scored(kernels), f"{run}, twice the images": scored(images)}
    section = remedies_section(planted(records), ["run 1", "run 2", "run 3"], find_study("sensitivity").quick)
    assert section.text[1].startswith(
        "The advice held for runs that were only underfit, and for those that were only overfit."
        " The advice was wrong for runs that were underfit and overfit at once."
    )
    assert [row[3][:5] for row in section.tables[0].rows] == ["+10.0", "+2.0 ", "+2.0 "]


def test_wrong_labels_are_that_share_and_spare_the_test_images(garments):
    noisy = with_wrong_labels(garments, 0.4, seed=0)
    for name, share in {"train": 0.4, "validation": 0.4, "test": 0}.items():
        assert (getattr(noisy, name).labels != getattr(garments, name).labels).double().mean() == share


@pytest.mark.parametrize(
    "plain, control, effect",
    [
        (0.7, 0.7, "help"),
        (0.7, 0.8, "help, but not clearly more than random groups"),
        (0.8, 0.7, "give no clear gain"),
        (0.9, 0.7, "do harm"),
    ],
)
def test_superclasses_help_only_if_they_beat_plain_training_and_random_groups(plain, control, effect):
    outcomes = planted({"ours": scored(0.8), "plain": scored(plain), "control": scored(control)})
    against = [compare(outcomes, Side("", "ours"), Side("", arm), 0.5) for arm in ("plain", "control")]
    assert superclass_answer("Here", "none", *against) == (
        f"Here, superclasses {effect}. The network scores 80.0% with them, {plain:.1%} with none,"
        f" and {control:.1%} with random groups."
    )


def test_cifar_100_has_twenty_groups_of_five_and_other_data_has_none():
    classes = sorted(" ".join(CIFAR_100).split())
    groups = group_numbers({}, classes)
    assert np.bincount(groups).tolist() == np.bincount(regrouped_at_random(groups, 0)).tolist() == [5] * 20
    assert groups[classes.index("otter")] == groups[classes.index("whale")] != groups[classes.index("shark")]
    assert regrouped_at_random(groups, 0) != groups and not group_numbers({}, ["cat", "dog"])


@pytest.mark.parametrize(
    "groups, words",
    [
        ({"x": ["a"], "y": ["b", "d"]}, "lacks: d"),
        ({"x": ["a"], "y": ["b"]}, "leaves out: c"),
        ({"x": ["a", "c"], "y": ["b", "c"]}, "repeats: c"),
        ({"x": ["a", "b", "c"]}, "two or more"),
    ],
)
def test_superclasses_must_hold_each_class_once(groups, words):
    with pytest.raises(layerwise.UserError, match=words):
        group_numbers(groups, ["a", "b", "c"])
