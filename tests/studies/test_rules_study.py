"""The rules study, on a clock that the tests control."""

import json
from dataclasses import dataclass, replace
from itertools import takewhile
from pathlib import Path

import pytest
import torch

import layerwise
import studies
from layerwise import Diverged, Plan
from layerwise.rules.shared.rule import rescheduled, schedule_of
from studies.analysis.outcomes import Outcomes
from studies.catalog import find_study
from studies.catalog.rules.budget import Budget, effort, with_effort
from studies.catalog.rules.findings import rules_findings
from studies.catalog.rules.memory import MemoryWatch
from studies.catalog.rules.search import Search
from studies.catalog.rules.settings import RulesSettings, arm_of
from studies.catalog.rules.training import Trained
from studies.runs.findings import Findings
from studies.runs.records import Outcome, pack
from studies.study.runner import run_study

EXAMPLE = Path(__file__).parents[2] / "examples" / "own_rule.py"


@dataclass
class Run:
    plan: Plan
    seconds: float


def timed(seconds):
    return lambda plan: Run(plan, seconds(plan))


@pytest.mark.parametrize(
    "rule, seconds",
    [
        ("dfa", lambda plan: 0.5 + 40 * effort(plan)),
        ("local", lambda plan: 12 + 3 * effort(plan)),
        ("obv", lambda plan: 5 + 10 * plan.widening + 30 * plan.widening**2),
        ("obv", lambda plan: 1 + 2 * plan.widening),
    ],
)
@pytest.mark.parametrize("start", [0.02, 3])
def test_a_budget_is_filled_from_either_side(rule, seconds, start):
    assert 18 <= Budget(20, 0.1, timed(seconds)).fill(with_effort(Plan(rule=rule), start)).seconds <= 22


def test_two_runs_that_noise_made_alike_do_not_send_the_next_far_over():
    efforts, times = [], iter([16, 16.01, 20])
    Budget(20, 0.1, timed(lambda plan: efforts.append(effort(plan)) or next(times))).fill(Plan(rule="dfa"))
    assert len(efforts) == 3 and efforts[2] < 2 * efforts[0]


def test_a_budget_out_of_reach_gives_the_shortest_run():
    assert 30 < Budget(20, 0.1, timed(lambda plan: 30 + effort(plan))).fill(Plan(rule="dfa")).seconds < 30.1


@pytest.mark.parametrize("rule", ["patches", "dfa"])
@pytest.mark.parametrize("fixed, ratio", [(26, 1 / 1.5), (5, 1.5)])
def test_a_tuned_plan_is_not_resized_past_its_reach_when_a_fixed_cost_sets_the_time(rule, fixed, ratio):
    tuned = with_effort(Plan(rule=rule), 1)
    run = Budget(20, 0.1, timed(lambda plan: fixed + effort(plan))).fill(tuned, 3, reach=1.5)
    assert effort(run.plan) == pytest.approx(ratio, rel=0.01)


@pytest.mark.parametrize("rule", ["obv", "local", "softhebb"])
def test_every_kind_of_rule_gets_as_many_candidates(rule):
    search = Search(Budget(1, 0.1, timed(effort)), lambda run: 0.5, Plan(rule=rule, views=1))
    assert len({each["change"] for each in search.run(5, grows=False)}) == 5


def test_a_search_finds_a_planted_rate_past_one_that_diverges():
    def train(plan):
        if schedule_of(plan).learning_rate > 0.05:
            raise Diverged("too fast")
        return Run(plan, effort(plan))

    start = rescheduled(Plan(rule="dfa"), learning_rate=0.09, epochs=1)
    search = Search(
        Budget(1, 0.1, train), lambda run: 1 - abs(schedule_of(run.plan).learning_rate - 0.01), start
    )
    assert search.run(8, grows=False)[0]["validation_accuracy"] is None
    assert schedule_of(search.best).learning_rate == 0.01


def test_a_better_candidate_that_overruns_does_not_win():
    slow = timed(lambda plan: effort(plan) + 5 * (plan.views > 1))
    search = Search(Budget(1, 0.1, slow), lambda run: run.plan.views / 10, Plan(views=1))
    search.run(3, grows=False)
    assert search.best.views == 1


def test_a_readout_too_slow_at_any_width_gives_up_nodes_and_gets_them_back_with_more_time():
    images = 40_000

    def search(seconds, start, grows):
        train = timed(lambda plan: 25 * (plan.nodes or images) / images + 60 * effort(plan))

        def accuracy(run):
            return (run.plan.readout == "rbf") * min(run.plan.widening, 0.4) + 0.1 * (run.plan.nodes is None)

        found = Search(Budget(seconds, 0.1, train), accuracy, start, images)
        assert len(found.run(5, grows)) == 5
        return found.best

    short = search(20, Plan(widening=0.5, views=1), grows=False)
    assert short.nodes == 4000 and short.widening == pytest.approx(0.44, abs=0.04)
    assert search(60, short, grows=True).nodes is None


def planted(scores, seconds=None, hardware=None):
    """Findings from each rule's accuracy with its own head and with the common readout, at one budget."""

    def scored(accuracy):
        return {"validation_accuracy": accuracy, "correct": pack(torch.arange(2000) < 2000 * accuracy)}

    races, searches = [], []
    for rule, (own, common) in scores.items():
        shared = {"plan": {"rule": rule}, "hardware": (hardware or {}).get(rule, "one")}
        record = {
            **scored(own),
            **shared,
            "common": scored(common),
            "cuts": [{"name": "block1", **scored(0.4)}],
        }
        record |= {
            "training_seconds": (seconds or {}).get(rule, 3),
            "flops": 9 - len(rule),
            "peak_bytes": 1,
            "widths": [1],
        }
        races += [Outcome(arm=arm_of(rule, 3), seed=seed, record=record) for seed in range(3)]
        searches.append(Outcome(arm=arm_of(rule, 3, True), seed=0, record={"tried": [], **shared}))
    return rules_findings(
        Outcomes(races), Outcomes(searches), RulesSettings(rules=tuple(scores), budget=3, shares=(1,))
    )


def test_the_report_says_where_obv_loses_and_only_there():
    found = planted({"obv": (0.7, 0.7), "dfa": (0.5, 0.8), "cwcomp": (0.6, 0.6)})
    own, common, flops, memory = found.sections[0].text
    assert "obv scores 70.0%, and the best other rule, cwcomp, 60.0%. So obv is ahead (+10.0" in found.answer
    assert "no rule scores above obv" in own and common.endswith("scores 70.0%, behind dfa (80.0%).")
    assert "more than cwcomp" in flops and "no rule needs less" in memory
    assert not [limit for limit in found.limits if "unlike machines" in limit or "brought within" in limit]


def test_the_report_owns_up_to_unequal_budgets():
    found = planted({"obv": (0.6, 0.6), "dfa": (0.7, 0.7)}, {"dfa": 9}, {"dfa": "another"})
    assert "obv is behind" in found.answer and "though dfa overran" in found.answer
    assert "unlike machines" in found.limits[0] and "dfa took 9 s for 3" in found.limits[1]
    assert "No other rule" in planted({"obv": (0.6, 0.6)}).answer


def test_progress_counts_every_budgets_trials_from_the_start(garments, monkeypatch, tmp_path):
    kind, totals = find_study("rules"), set()
    study = kind(kind.full.but(rules=["obv", "dfa"], seeds=2), garments)
    monkeypatch.setattr(study, "run", lambda trial: {"plan": trial.plans[0].model_dump(mode="json")})
    monkeypatch.setattr(study, "findings", lambda outcomes: Findings(answer="None."))
    results = run_study(study, tmp_path, progress=lambda doing, done, total: totals.add(total))
    assert totals == {len(results.trials)} == {2 * 3 * (1 + 2)}


def test_a_seed_that_overruns_at_any_effort_stays_near_its_tuned_plan(npz, monkeypatch):
    train, kind = Trained.of, find_study("rules")

    def slow(plan, *arguments, **named):
        return replace(train(plan, *arguments, **named), seconds=100 + effort(plan))

    monkeypatch.setattr(Trained, "of", slow)
    study = kind(kind.quick.but(rules=["dfa"], reruns=2), layerwise.load_data(npz))
    tuned = with_effort(Plan(rule="dfa", widening=0.1), 1)
    scored_run = next(study.follow_ups(next(study.trials()), {"plan": tuned.model_dump(mode="json")}))
    assert effort(Plan.stored(study.run(scored_run)["plan"])) == pytest.approx(1 / 1.5, rel=0.01)


def test_a_plugin_joins_and_the_study_resumes(command, npz, monkeypatch, forget_plugins):
    train, calls = Trained.of, []

    def by_effort(plan, *arguments, **named):
        calls.append((named.get("seed"), plan.rule))
        return replace(
            train(plan, *arguments, **named), seconds=effort(plan) * (1 if schedule_of(plan) else 20)
        )

    monkeypatch.setattr(Trained, "of", by_effort)
    Path("small.toml").write_text("seeds = 2\ntries = 1\nshares = [0.5, 1]\n[network]\nwidening = 0.1")
    words = "study", "rules", "--data", npz, "--rules", "obv, dfa", "--budget", "2", "--plugin", EXAMPLE
    command(*words, "--config", "small.toml", "--out", "report")
    results = studies.load("report")
    trials = results.table().query("not `options.tuning`")
    assert set(trials["options.rule"]) > {"obv", "dfa"} and len(trials) == 3 * 2 * 2
    assert ((trials.training_seconds / trials["options.budget"] - 1).abs() <= 0.25).all()
    assert (trials["common.test_accuracy"] > 0.8).all() and (trials.flops > 0).all()
    assert all(t.record["hardware"].endswith(f"torch {torch.__version__}") for t in results.trials)
    assert "test_accuracy" not in json.dumps([t.record for t in results.trials if t.options["tuning"]])
    # The last round takes every rule at one seed before any at the next, so a slow spell favours none.
    assert {rule for seed, rule in takewhile(lambda call: call[0] == 1, calls[::-1])} == set(
        trials["options.rule"]
    )
    calls.clear()
    command(*words, "--config", "small.toml", "--out", "report")
    assert not calls and studies.load("report").findings == results.findings


@pytest.mark.parametrize(
    "words, cause",
    [
        (["--rules", "obv,softheb"], "Did you mean 'softhebb'"),
        (["--rules", ""], "'rules' cannot take"),
        (["--budget", "0"], "'budget' cannot take"),
        (["--budget", "nan"], "'budget' cannot take"),
    ],
)
def test_bad_flags_are_refused_before_any_training(command, words, cause):
    assert cause in command("study", "rules", *words, status=2).err and not Path("reports").exists()


def test_the_memory_watch_sees_what_is_held_at_the_end():
    with MemoryWatch() as memory:
        held = torch.ones(2**25)
    assert memory.rise >= 0.9 * held.nbytes


def test_the_example_rule_passes_its_checks(forget_plugins, stripes):
    from layerwise.base.plugins import import_file
    from layerwise.rules.shared.rule import rule_names
    from layerwise.testing import check_rule

    before = rule_names()
    import_file(EXAMPLE)
    (name,) = set(rule_names()) - set(before)
    assert check_rule(name, layerwise.load_data(stripes(120))) and len(EXAMPLE.read_text().splitlines()) < 80
