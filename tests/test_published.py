import json
import statistics
from pathlib import Path

import pytest

from benchmarks import ablation
from benchmarks.__main__ import JOBS
from benchmarks.presets import SEEDS

ROOT = Path(__file__).parents[1]
PUBLISHED = ROOT / "benchmarks" / "published"


def runs(job):
    return json.loads((PUBLISHED / f"{job}.json").read_text())["runs"]


def accuracy(some):
    return 100 * statistics.mean(run["test_accuracy"] for run in some)


@pytest.mark.parametrize("name", JOBS)
def test_each_benchmark_table_is_what_its_stored_runs_give(name):
    page = ROOT / "docs" / "method.md" if JOBS[name] is ablation else PUBLISHED / "README.md"
    assert JOBS[name].present(runs(name)) in page.read_text("utf-8")


@pytest.mark.parametrize("preset", SEEDS)
def test_the_readme_repeats_the_measured_accuracies(preset):
    found = [runs("presets")[f"{preset}, {data}"] for data in ("mnist", "fashion-mnist", "cifar10")]
    seconds = statistics.mean(run["seconds"] for run in found[-1])
    cells = [f"`{preset}`", *(f"{accuracy(some):.2f}" for some in found), f"{seconds:.0f} s"]
    assert " | ".join(cells) in (ROOT / "README.md").read_text("utf-8")
