import csv
import json
import re
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import tomli_w

import layerwise
from layerwise import Diverged
from studies.catalog import find_study
from studies.runs.findings import Findings
from studies.runs.results import read_results
from studies.study.runner import run_study
from studies.study.study import FocusedSettings, Study, StudySettings, Trial

SIZES = {"seeds": 2, "train_size": 150, "validation_size": 40, "test_size": 40}
TUNED = {
    "network": {"widths": [8, 8], "patches": 6, "directions": 24, "descent": {"epochs": 1}},
    "tuning": [{}],
    "learning_rates": [0.03],
}
SMALL = {
    "truncation": TUNED | {"group_size": 2, "population_shares": [1.0]},
    "obv-midtargets": TUNED | {"severities": 1},
    "granularity": {"width": 4, "pools": [2, 2, 1]},
    "sensitivity": {"seeds": 1, "runs": 32, "width_range": [2, 6], "repeated": 3, "remedied": 4},
    "loss-spikes": {"epochs": 5, "batch_size": 8, "probed_spikes": 1},
    "lenet5": {"descent": {"epochs": 1}, "learning_rates": [0.005], "severities": 1},
}
AWKWARD = ("京A", "café", "a,b", "<b>x</b>", "=1+1", "$x_$", "[red]")


def configure(name, **changes):
    Path("small.toml").write_text(tomli_w.dumps(SIZES | SMALL[name] | changes))
    return "study", name, "--config", "small.toml"


def pages(folder):
    return {path: path.read_bytes() for path in folder.rglob("*.*") if ".layerwise" not in path.parts}


@pytest.mark.parametrize("name", SMALL)
def test_each_study_writes_a_report_that_its_results_alone_rebuild(command, mismatches, name):
    ran = command(*configure(name))
    folder = Path(f"reports/{name}-sample")
    results, written = read_results(folder), pages(folder)
    assert {trial.status for trial in results.trials} == {"done"}
    assert results.findings.answer in ran.out and results.findings.sections and results.findings.limits
    assert len(list(csv.DictReader((folder / "trials.csv").read_text().splitlines()))) == len(results.trials)
    assert len(re.findall(r"\.(?: |$)", results.answer)) <= 2 and not mismatches(folder)
    assert all(made.finding for made in results.findings.all_claims())
    html = (folder / "report.html").read_text()
    assert 'src="data:image' in html and "http" not in html.replace("base64", "\0").split("\0")[0]
    shutil.rmtree(folder)
    folder.mkdir()
    (folder / "results.json").write_bytes(written[folder / "results.json"])
    command("report", folder)
    assert pages(folder) == written


@pytest.mark.parametrize("name", SMALL)
@pytest.mark.parametrize("size", ["quick", "full"])
def test_printed_settings_are_the_defaults_and_lay_out_trials(command, name, size):
    from studies.runs.config import configured

    Path("all.toml").write_text(command("settings", name, "--size", size).out)
    kind = find_study(name)
    assert configured(kind.defaults(size), Path("all.toml")) == kind.defaults(size)
    trials = list(kind(kind.defaults(size), layerwise.load_data()).trials())
    assert len({trial.key for trial in trials}) == len(trials) > 10


def test_an_rbf_network_is_cut_with_an_rbf_readout_of_its_own(garments, tiny):
    kind = find_study("truncation")
    study = kind(kind.quick.but(**SIZES, network=tiny.model_dump(), tuning=[{}]), garments)
    trial = next(trial for trial in study.trials() if trial.arm == "obv")
    data = study.split(trial.seed)
    mirror = study.fit(trial, data).mirror
    shorter = study.measure(layerwise.fit(data, plan=tiny, widths=tiny.widths[:2], mirror=mirror), data)
    record = study.run(trial)
    assert record["kept"]["block2"]["correct"] == shorter["correct"] != shorter["cuts"][1]["correct"]
    assert len({each["correct"] for each in record["linear"].values()}) == 3


def test_the_linear_check_of_a_linear_network_is_that_network(garments):
    kind = find_study("truncation")
    study = kind(kind.quick.but(**SIZES | {"test_size": 300}, **TUNED), garments)
    record = study.run(next(trial for trial in study.trials() if trial.arm == "obv"))
    assert [record["linear"][key]["test_accuracy"] for key in ("cut", "whole")] == pytest.approx(
        [record["kept"]["block1"]["test_accuracy"], record["test_accuracy"]], abs=0.004
    )


def test_the_harder_tests_of_a_code_each_get_a_section(command, stripes):
    np.savez("six.npz", **dict(zip("xy", stripes(120, 6), strict=True)))
    fewer = {"seeds": 1, "rules": ["random"], "codes": ["random"], "headless_m": []}
    harder = {"code_lengths": [2, 3, 16], "label_noise": [0.5], "middle_losses": [0.3]}
    groups = {"flat": [0, 1, 5], "steep": [2, 3, 4]}
    ran = command(
        *configure("obv-midtargets", **fewer, **harder, superclasses=groups),
        "--data",
        "six.npz",
        "--out",
        "r",
    )
    results = read_results(Path("r"))
    assert set(re.findall(r"^\[\d+/(\d+)", ran.err, re.MULTILINE)) == {str(len(results.trials))}
    claims = {section.title: len(section.claims) for section in results.findings.sections}
    counts = [
        next(n for title, n in claims.items() if word in title)
        for word in ("length", "wrong", "backprop", "easier")
    ]
    assert counts == [2, 3, 3, 6]
    plans = {trial.arm: trial.record["plan"] for trial in results.trials}
    assert plans["obv, superclasses early"]["superclasses"] == [0, 0, 1, 1, 1, 0]
    assert (
        plans["a random code of 16 entries"]["m"] == 2
        and "middle_loss" not in plans["backprop, no middle loss"]
    )


def test_awkward_class_names_stay_text(command, stripes):
    images, labels = stripes(210, len(AWKWARD))
    np.savez("plates.npz", x=images, y=np.array(AWKWARD)[labels])
    ran = command(
        *configure("obv-midtargets", seeds=1, codes=["bnv", "bpv"]), "--data", "plates.npz", "--out", "r"
    )
    html, markdown = Path("r/report.html").read_text(), Path("r/report.md").read_text()
    figure = Path("r/figures/confusion-1.svg").read_text()
    for name in AWKWARD:
        assert name in ran.err
        assert name.replace("<", "&lt;").replace(">", "&gt;") in figure
    assert "<b>" not in html and "&lt;b&gt;x&lt;/b&gt;" in html
    assert r"\<b\>x\</b\>" in markdown and r"\$x\_\$" in markdown and r"\[red\]" in markdown
    assert "bpv is bnv under obv" in html and "bpv" not in Path("r/trials.csv").read_text()


def test_without_a_spike_the_report_says_so(command):
    ran = command(*configure("loss-spikes", seeds=1, epochs=3, spike_ratio=1e6), "--margin", 3)
    assert "No spikes appeared" in ran.out
    assert read_results(Path("reports/loss-spikes-sample")).settings["margin"] == 3


class Scripted(Study):
    """What does the runner do?"""

    name = "scripted"

    def __init__(self, data, faults=(), **settings):
        super().__init__(StudySettings(seeds=3).but(**settings), data)
        self.faults, self.ran = dict(faults), []

    def trials(self):
        return [Trial("arm", seed) for seed in self.seeds]

    def run(self, trial):
        self.ran.append(trial.seed)
        if trial.seed in self.faults:
            raise self.faults[trial.seed]
        return {"value": trial.seed}

    def findings(self, outcomes):
        return Findings(answer=f"Values {[record['value'] for record in outcomes['arm']]}.")


def test_a_stopped_study_resumes_after_its_finished_trials(garments, tmp_path):
    with pytest.raises(KeyboardInterrupt):
        run_study(Scripted(garments, {2: KeyboardInterrupt()}), tmp_path)
    again = Scripted(garments)
    assert run_study(again, tmp_path).findings.answer == "Values [0, 1, 2]."
    assert again.ran == [2]


def test_diverged_and_failed_trials_are_shown_and_only_failed_ones_run_again(garments, tmp_path):
    results = run_study(Scripted(garments, {0: Diverged("it ran away"), 1: KeyError("oops")}), tmp_path)
    assert [trial.status for trial in results.trials] == ["diverged", "failed", "done"]
    assert all(
        words in (tmp_path / "report.md").read_text() for words in ("it ran away", "oops", "2 of 3 trials")
    )
    again = Scripted(garments)
    run_study(again, tmp_path)
    assert again.ran == [1]


def test_other_settings_or_data_need_overwrite_which_spares_the_users_files(garments, tmp_path):
    run_study(Scripted(garments), tmp_path)
    (tmp_path / "notes.txt").write_text("mine")
    for other in (Scripted(garments, seeds=2), Scripted(garments.with_test_size(50))):
        with pytest.raises(layerwise.UserError, match="--overwrite"):
            run_study(other, tmp_path)
    assert len(run_study(Scripted(garments, seeds=2), tmp_path, overwrite=True).trials) == 2
    assert (tmp_path / "notes.txt").read_text() == "mine"


def test_a_run_stored_before_a_setting_existed_resumes_while_that_is_off(garments, tmp_path):
    run_study(Scripted(garments), tmp_path)
    later = Scripted(garments)
    later.settings = FocusedSettings(seeds=3)
    assert len(run_study(later, tmp_path).trials) == 3 and not later.ran
    later.settings = FocusedSettings(seeds=3, extra_seeds=1)
    with pytest.raises(layerwise.UserError, match="extra_seeds"):
        run_study(later, tmp_path)


@pytest.mark.parametrize(
    "name, primary, other",
    [
        ("truncation", ["obv"], "backprop"),
        ("obv-midtargets", ["obv", "patches", "random"], "projection"),
        ("granularity", ["equal width", "depth 1 at equal FLOPs", "depth 5 widened"], "no more pooling"),
        ("lenet5", ["LeNet-5", "fully connected"], "full C3"),
    ],
)
def test_extra_seeds_go_to_the_arms_of_the_primary_contrast(garments, name, primary, other):
    kind = find_study(name)
    seeds = Counter(trial.arm for trial in kind(kind.quick.but(seeds=2, extra_seeds=3), garments).trials())
    assert {seeds[arm] for arm in primary} == {5} and seeds[other] == 2


def test_the_report_counts_what_validation_chose(command):
    tuning = [{"whitening": 1e9}, {}]
    command(*configure("obv-midtargets", rules=["projection"], codes=[], headless_m=[], tuning=tuning))
    report = Path("reports/obv-midtargets-sample/report.md").read_text()
    trials = read_results(Path("reports/obv-midtargets-sample")).trials
    damped = sum("whitening" in trial.record["plan"] for trial in trials if trial.arm == "projection")
    assert f"| projection | whitening 1000000000.0: {damped}; whitening 1.0: {2 - damped} |" in report


def test_overwrite_never_replaces_a_file_that_no_run_wrote(garments, tmp_path):
    (tmp_path / "report.md").write_text("mine")
    study = Scripted(garments)
    with pytest.raises(layerwise.UserError, match=r"report\.md is in the way"):
        run_study(study, tmp_path, overwrite=True)
    assert (tmp_path / "report.md").read_text() == "mine" and not study.ran


def test_results_of_a_newer_format_name_both_versions(command, tmp_path):
    (tmp_path / "results.json").write_text(json.dumps({"format_version": 7}))
    assert "version 7, and this Layerwise reads up to version 2" in command("report", tmp_path, status=2).err
