"""Programs and folders from the first release. Its files in `fixtures/version1` are never regenerated."""

import importlib
import inspect
import json
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import layerwise
import probes
from layerwise.rules.shared.rule import RULES
from studies.catalog import find_study
from studies.runs.results import Results, read_results

RELEASE = Path(__file__).parent / "fixtures" / "version1"
NAMES = {module: names for module, *names in map(str.split, (RELEASE / "names.txt").read_text().splitlines())}
# Inner workings that no page or `__all__` named, and that have no successor with the same arguments.
RETIRED = {
    "layerwise.backprop": {"EndToEnd"},
    "layerwise.fitting": {"BY_DESCENT"},
    "layerwise.readouts": {"Batches", "Classes"},
    "layerwise.training": {"empty_network"},
}
RETIRED_MODULES = ("studies.commands", "studies.probe_outcomes")


@pytest.fixture
def runs(tmp_path):
    shutil.copytree(RELEASE / "runs", tmp_path, dirs_exist_ok=True)


def refuse(*arguments, **named):
    pytest.fail("finished work was done again")


@pytest.mark.parametrize("path", [path for path in NAMES if not path.startswith(RETIRED_MODULES)])
def test_each_released_module_has_its_names(path):
    module = importlib.import_module(path)
    assert {name for name in NAMES[path] if not hasattr(module, name)} == RETIRED.get(path, set())


def test_old_paths_give_the_very_same_objects_in_a_fresh_process():
    program = """
from studies.verdicts import claim
import layerwise, probes
from layerwise.block import *
from layerwise.network import Network
from studies.analysis import verdicts
assert (claim, Block, Network) == (verdicts.claim, layerwise.Block, layerwise.Network)
assert layerwise.ridge.solve is layerwise.solve and probes.storage.load_truncated is probes.load_truncated
assert not hasattr(layerwise, "nothing") and not hasattr(layerwise.ridge, "nothing")
assert all(hasattr(layerwise, name) for name in layerwise.__all__)
"""
    ran = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr


def test_the_released_example_runs_unchanged(command, npz, forget_plugins):
    plugin = "--plugin", RELEASE / "own_ideas.py", "--data", npz
    fitted = command(
        "fit", *plugin, "--rule", "pca", "--code", "thermometer", "--widths", 4, "--out", "m", "--json"
    )
    assert json.loads(fitted.out)["test_accuracy"] > 0.9
    command("study", "pca-against-obv", *plugin, "--seeds", 1, "--out", "r")
    assert [trial.status for trial in read_results(Path("r")).trials] == ["done", "done"]


@pytest.mark.parametrize("folder, flags", [("fit", "--widths 3,3"), ("preset-fit", "--image-size 2")])
def test_a_finished_fit_reports_its_result_and_does_not_train(runs, command, monkeypatch, folder, flags):
    monkeypatch.setattr("studies.commands.fit.fit", refuse)
    record = json.loads(Path(folder, "fit.json").read_text())["record"]
    ran = command("fit", "--data", "clothes.npz", *flags.split(), "--out", folder, "--json")
    assert json.loads(ran.out) == record
    scored = json.loads(command("evaluate", folder, "--data", "clothes.npz", "--json").out)
    assert scored["test_accuracy"] == record["test_accuracy"]


def test_a_finished_study_keeps_its_settings_and_reruns_no_trial(runs, command, monkeypatch, mismatches):
    before = read_results(Path("study"))
    monkeypatch.setattr(find_study("truncation"), "run", refuse)
    arguments = "study", "truncation", "--data", "clothes.npz", "--config", "study.toml", "--out", "study"
    assert "an earlier release began this folder" in command(*arguments).err
    assert read_results(Path("study")).trials == before.trials and not mismatches("study")
    assert "other settings" in command(*arguments, "--size", "full", status=2).err


def test_a_probe_folder_scores_as_it_did(runs, command):
    stored = read_results(Path("probe")).trials[0].record
    ran = command("evaluate", "probe", "--data", "clothes.npz", "--model", "layerwise:LeNet5", "--json")
    scored = json.loads(ran.out)
    assert (scored["name"], scored["test_accuracy"]) == (stored["recommended"], stored["test_accuracy"])


def test_a_fit_resumes_from_released_checkpoints(runs, monkeypatch):
    monkeypatch.setitem(RULES, "obv", layerwise.Rule("obv", refuse, uses_labels=True))
    resumed = layerwise.fit("clothes.npz", widths=(3, 3), checkpoints="checkpoints")
    torch.testing.assert_close(resumed.block2.state_dict(), layerwise.load("fit").block2.state_dict())


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
def test_a_pickled_estimator_predicts_as_it_did_and_goes_on_learning():
    elm, features, expected = pickle.loads((RELEASE / "runs" / "elm.pickle").read_bytes())
    np.testing.assert_allclose(elm.decision_function(features), expected, atol=1e-5)
    with pytest.raises(layerwise.UserError, match="Fit it again"):
        elm.predict_proba(features)
    elm.partial_fit(features, [0] * len(features))
    assert (elm.decision_function(features)[:, 0] > expected[:, 0]).any()


def test_a_truncated_model_takes_a_state_dict_with_the_released_keys(runs):
    small = probes.load_truncated("probe", model="layerwise:LeNet5")
    parts = torch.nn.ModuleDict(
        {name: getattr(small, name) for name in ("model", "prepare", "pool", "readout")}
    )
    small.load_state_dict(parts.state_dict() | {"readout.intercept": torch.full((3,), 7.0)})
    assert small.readout.intercept.tolist() == [7, 7, 7]


def test_a_fit_that_set_its_own_test_images_aside_keeps_those_splits(runs, command, monkeypatch):
    monkeypatch.setattr("studies.commands.fit.fit", refuse)
    record = json.loads(Path("unsplit-fit/fit.json").read_text())["record"]
    ran = command("fit", "--data", "unsplit.npz", "--widths", 3, "--out", "unsplit-fit", "--json")
    scored = json.loads(command("evaluate", "unsplit-fit", "--data", "unsplit.npz", "--json").out)
    assert json.loads(ran.out) == record and scored["test_accuracy"] == record["test_accuracy"]
    assert (scored["scored"], scored["left_out"]) == (18, 72)


def test_signatures_can_be_read_though_they_name_what_is_imported_late():
    """Python evaluates a bare annotation for `inspect.signature`, so these few must stay in quotes."""
    members = [
        each
        for kind in (layerwise.Network, probes.ProbeResult, Results)
        for each in vars(kind).values()
        if inspect.isfunction(each)
    ]
    returned = {inspect.signature(each).return_annotation for each in (find_study, *members)}
    assert {"DataFrame", "dict[str, DataFrame]", "type[Study[Any, Any]]"} <= returned
