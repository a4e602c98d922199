"""The committed reports, and the pages that quote them."""

import re
import shutil
from datetime import date
from pathlib import Path

import pytest

from studies.publishing import front_page
from studies.runs.results import read_results

ROOT = Path(__file__).parents[1]
REPORTS = ROOT / "reports"
PUBLISHED = sorted(path.parent.name for path in REPORTS.glob("published/*/results.json"))


def files(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def figures(text):
    return set(re.findall(r"\d+(?:\.\d+)?", text))


@pytest.mark.parametrize("name", PUBLISHED)
def test_results_alone_rebuild_each_published_page(command, name):
    Path("copy").mkdir()
    shutil.copy(REPORTS / "published" / name / "results.json", "copy")
    command("report", "copy")
    published, rebuilt = files(REPORTS / "published" / name), files(Path("copy"))
    assert rebuilt.keys() == published.keys()
    # Another version of matplotlib draws the same figure with other bytes.
    for path in (path for path in published if path.suffix != ".svg"):
        first, second = (re.sub(rb"base64,[\w+/=]+", b"", each[path]) for each in (published, rebuilt))
        assert first == second


@pytest.mark.parametrize("name", PUBLISHED)
def test_each_report_is_a_whole_run_that_names_its_commit_date_and_settings(name):
    results = read_results(REPORTS / "published" / name)
    made = results.provenance
    assert re.fullmatch("[0-9a-f]{40}", made.commit) and date.fromisoformat(made.date)
    assert made.command.startswith("layerwise ") and results.settings
    for page in (f"published/{name}/report.md", f"published/{name}/report.html", "README.md"):
        text = (REPORTS / page).read_text("utf-8")
        assert f"on {made.date} at Layerwise commit {made.commit[:10]}." in text
        assert page == "README.md" or all(setting in text for setting in results.settings)
    assert "failed" not in {trial.status for trial in results.trials}
    assert len({trial.seed for trial in results.trials}) >= 5


@pytest.mark.parametrize("name", PUBLISHED)
def test_a_script_with_none_of_our_code_recomputes_each_answer(mismatches, name):
    assert not mismatches(REPORTS / "published" / name)


def test_the_front_page_is_what_the_results_give():
    assert (REPORTS / "README.md").read_text("utf-8") == front_page(REPORTS)


def test_the_readmes_answers_are_those_of_the_reports_that_it_links():
    rows = re.findall(r"^\|.*reports/published/.*", (ROOT / "README.md").read_text("utf-8"), re.M)
    quoted = [pair for row in rows for pair in re.findall(r"\[([^]]+)\]\((reports/published/[\w-]+)", row)]
    assert {folder.rpartition("/")[2] for _, folder in quoted} == set(PUBLISHED)
    for words, folder in quoted:
        lines = (ROOT / folder / "report.md").read_text("utf-8").splitlines()
        assert figures(words) and any(figures(words) <= figures(line) for line in lines), words


@pytest.mark.parametrize("name", PUBLISHED)
def test_each_folder_is_small_and_names_no_machine(name):
    published = files(REPORTS / "published" / name)
    assert sum(map(len, published.values())) < 10e6
    for path, content in published.items():
        assert ".layerwise" not in path.parts
        assert not re.search(rb"[\s\"'=](/(home|root|tmp|Users|work)/|[A-Z]:\\)", content), path
