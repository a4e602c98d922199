import re
import statistics
from pathlib import Path

import pytest

import layerwise
from benchmarks import backbones, long_runs, race, sections
from benchmarks.presets import DATA
from layerwise.network.presets import PRESETS

ROOT = Path(__file__).parents[1]
PUBLISHED = ROOT / "benchmarks" / "published"
PROCESSORS = {"AVX2": PUBLISHED, "AMX": PUBLISHED / "amx"}
MEASURED = [
    pytest.param(section, folder, id=f"{section.title} in {folder.name}")
    for folder in PROCESSORS.values()
    for section in sections.SECTIONS
    if section.stored(folder)
]


def accuracy(some):
    return 100 * statistics.mean(run["test_accuracy"] for run in some)


def test_every_stored_result_belongs_to_a_job():
    assert {path.stem for path in PUBLISHED.rglob("*.json")} <= sections.JOBS.keys()


def test_a_first_word_names_all_its_jobs_and_no_others():
    assert sections.jobs_named("best") == [f"best-{data}" for data in DATA]
    assert sections.jobs_named("fast-cifar10") == ["fast-cifar10"]
    assert not sections.jobs_named("fas")


@pytest.mark.parametrize("section, folder", MEASURED)
def test_each_benchmark_table_is_what_its_stored_runs_give(section, folder):
    page = ROOT / "docs" / "method.md" if section is sections.ABLATION else folder / "README.md"
    assert section.module.present(section.runs(folder)) in page.read_text("utf-8")


@pytest.mark.parametrize("preset", PRESETS)
def test_the_readme_repeats_the_measured_accuracies(preset):
    runs = sections.PRESETS.runs(PROCESSORS["AMX"]) | sections.PRESETS.runs(PUBLISHED)
    found = {data: runs.get(f"{data}, {preset}") for data in DATA}
    cells = [f"{accuracy(some):.2f}" if some else "not run" for some in found.values()]
    if timed := found["cifar10"]:
        cells.append(f"{statistics.mean(run['seconds'] for run in timed):,.0f} s")
    assert " | ".join([f"`{preset}`", *cells]) in (ROOT / "README.md").read_text("utf-8")


def test_the_readme_repeats_the_race_against_backprop():
    page = " ".join((ROOT / "README.md").read_text("utf-8").split())
    ours, theirs = (sections.RACE.runs(PUBLISHED)[f"{side}: cifar10, fast"] for side in ("obv", "backprop"))
    rows = re.findall(r"\| (CIFAR-10+, [^|]+) \| (\w+) \| ([\d,]+) \| ([\d.]+)% \| ([\d.]+)%", page)
    assert len(rows) >= 5
    for title, processor, *cells in rows:
        raced = sections.RACE.runs(PROCESSORS[processor]) | sections.FEW.runs(PROCESSORS[processor])
        sides = [raced[f"{side}: {re.sub('[-`]', '', title.lower())}"] for side in ("obv", "backprop")]
        seconds = statistics.mean(run["seconds"] for run in sides[0])
        assert cells == [f"{seconds:,.0f}", *(f"{accuracy(some):.1f}" for some in sides)]
    peaks = (max(run["peak_gib"] for run in some) for some in (theirs, ours))
    assert "needed {:.1f} GiB where `fast` needed {:.1f}".format(*peaks) in page
    assert f"{ours[0]['model_mb']:.0f} MB for CIFAR-10" in page


def test_the_readme_repeats_the_long_runs():
    page, runs = " ".join((ROOT / "README.md").read_text("utf-8").split()), sections.LONG_RUNS.runs(PUBLISHED)
    for data in race.DATA:
        stored = [some for name, some in runs.items() if name.startswith(f"backprop: {data},")]
        cells = [f"{accuracy(some):.1f}% in {some[0]['seconds'] / 60:.0f} minutes" for some in stored]
        assert f"| {cells[0]} | {cells[-1]} |" in page
    sides = (
        runs["backprop: cifar10, 20 minutes"],
        sections.RACE.runs(PUBLISHED)["backprop: cifar10, balanced"],
    )
    ours, raced = (run["epochs"] / run["seconds"] for (run,) in sides)
    assert f"{ours / raced:.1f} times as fast" in page


@pytest.mark.parametrize("model", backbones.BACKBONES.values())
def test_the_readme_repeats_the_backbones(model):
    runs = sections.BACKBONES.runs(PUBLISHED)
    sides = [runs[f"{side}: {model}, 100 a class"] for side in ("Layerwise", *backbones.PEERS)]
    cells = [f"`hf:{model}`", *(f"{accuracy(some):.1f}%" for some in sides)]
    assert " | ".join(cells) in (ROOT / "README.md").read_text("utf-8")
    assert statistics.mean(run["epochs"] for run in sides[-1]) < 1


@pytest.mark.parametrize("data", race.DATA)
def test_long_runs_keep_the_recipe_that_a_published_race_tuned(data):
    runs = sections.RACE.runs(PROCESSORS["AMX"]) | sections.RACE.runs(PUBLISHED)
    assert race.RECIPE | long_runs.RECIPES[data] == runs[f"backprop: {data}, balanced"][0]["recipe"]


def test_backprop_is_tuned_one_setting_at_a_time_on_validation_images():
    def train(test, **recipe):
        assert not test
        misses = abs(recipe["width"] - 24) + abs(recipe["rate"] - 0.4)
        return {"recipe": recipe, "validation_accuracy": -misses}

    assert race.best_recipe(race.tuning_runs(train)) == race.RECIPE | {"width": 24, "rate": 0.4}


@pytest.mark.parametrize("name", PRESETS)
@pytest.mark.parametrize("readout", ["linear", "rbf"])
def test_the_tables_of_presets_are_the_code(name, readout):
    plan = layerwise.Plan(preset=name, readout=readout)
    preset, specs = plan.chosen, plan.blocks((3, 32, 32))
    sizes = sum(spec.features for spec in specs), preset.block_images, preset.directions
    cells = [f"`{name}`", *(", ".join(map(str, each)) for each in (preset.widths, preset.grids))]
    cells += [*(f"{size:,}" for size in sizes), f"{preset.training_views}, {preset.views}"]
    if readout == "rbf":
        cells += [f"{preset.cut_directions:,}, {preset.node_directions:,}", str(preset.solver_tolerance)]
    assert " | ".join(cells) in (ROOT / "docs" / "method.md").read_text("utf-8")


def test_the_bytes_that_workers_exchange_follow_from_their_formulas():
    plan = layerwise.Plan(readout="linear")
    preset, specs, k = plan.chosen, plan.blocks((3, 32, 32)), 10
    p, f, d = specs[2].patch_size, specs[2].features, sum(spec.features for spec in specs)
    sizes = 8 * p**2, 4 * preset.directions**2 * k, 4 * p * specs[2].width, 8 * f * (f + k)
    page = (ROOT / "docs" / "scaling.md").read_text("utf-8")
    for size in (*sizes, 4 * k * preset.block_images):
        assert f"| {size / 1e6:.1f} MB |" in page
    assert f"| {(8 * d * (d + k) + 4 * d * 5000) / 1e6:.0f} MB |" in page
