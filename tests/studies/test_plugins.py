from pathlib import Path

import pytest

import layerwise
from layerwise.rules.shared.rule import RULES
from studies.runs.results import read_results

EXAMPLE = Path(__file__).parents[2] / "examples" / "own_ideas.py"
pytestmark = pytest.mark.usefixtures("forget_plugins")


def test_a_users_rule_and_code_join_the_built_in_comparison(command, npz):
    Path("small.toml").write_text("tuning = [{}]\nheadless_m = []\ncodes = []\nnetwork.widths = [4]")
    command(
        "study",
        "obv-midtargets",
        "--plugin",
        EXAMPLE,
        "--data",
        npz,
        "--config",
        "small.toml",
        "--seeds",
        1,
        "--out",
        "r",
    )
    report = Path("r/report.md").read_text()
    assert "| pca |" in report and "OBV targets minus thermometer targets" in report


def test_a_users_study_gets_a_report(command, npz):
    command("study", "pca-against-obv", "--plugin", EXAMPLE, "--data", npz, "--seeds", 2, "--out", "r")
    results = read_results(Path("r"))
    assert (
        len(results.trials) == 4
        and results.findings.claims[0].statement == "OBV targets beat principal components."
    )


def test_a_model_of_a_users_rule_opens_without_the_plugin(command, npz):
    command("fit", "--plugin", EXAMPLE, "--rule", "pca", "--data", npz, "--widths", 4, "--out", "m")
    del RULES["pca"]
    assert layerwise.load("m").plan.rule == "pca"


def test_a_broken_plugin_is_named(command):
    Path("broken.py").write_text("import absent_module")
    assert (
        "broken.py failed with ModuleNotFoundError"
        in command("codes", "--classes", 2, "--plugin", "broken.py", status=2).err
    )
