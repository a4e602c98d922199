import csv
import re
import shutil
import subprocess
from pathlib import Path

import pytest

import layerwise
import probes
import studies
from studies.report.paper import escaped
from studies.runs.findings import Section, Table

STORED = Path(__file__).parents[1] / "fixtures" / "version1" / "study"
SMALL = {"seeds": 2, "network": {"widths": [6, 6]}, "tuning": [{}], "group_size": 1, "learning_rates": [0.03]}
HOSTILE = ["\\input{x}", "50% & $5_#", "[1]", "*", "~^{", "猫 café", "a\n\nb", "^^5cinput", "−1 ± 2×", "<|>"]


def test_a_study_runs_from_python_with_any_rules_and_leaves_nothing_behind(stripes):
    rules = {"rules": ["cwcomp", "forward-forward"], "learning_rates": [0.03, 0.09]}
    results = studies.run("truncation", stripes(), **SMALL | rules)
    assert not list(Path().iterdir()) and len(repr(results)) < 600 and results.answer in repr(results)
    assert set(results.table().status) == {"done"} and "block2.test_accuracy" in results.table()
    assert list(results.claims().value) == [claim.estimate.value for claim in results.findings.all_claims()]
    (tuning,) = (table for name, table in results.tables().items() if "Each candidate" in name)
    rates = re.fullmatch(r"learning_rate 0.01: (\d); learning_rate 0.03: (\d)", tuning.Candidates[0])
    assert sum(map(int, rates.groups())) == 2


def test_with_a_folder_it_writes_the_report_whose_sheet_is_its_table(stripes):
    results = studies.run("truncation", stripes(), out="report", rules=["obv"], **SMALL)
    header, *rows = csv.reader(Path("report/trials.csv").read_text().splitlines())
    assert list(results.table()) == header and len(results.table()) == len(rows)
    assert studies.load("report") == results
    with pytest.raises(layerwise.UserError, match="no setting named 'sedes'"):
        studies.run("truncation", sedes=2)


def test_test_images_that_occur_in_training_are_warned_of_once_and_in_the_report(write_folders, recwarn):
    write_folders(Path("data/train"), each=20)
    write_folders(Path("data/test"), seed=1)
    for name in ("0.png", "3.png"):
        shutil.copy(Path("data/train/a", name), Path("data/test/a", name))
    studies.run("truncation", "data", out="report", rules=["obv"], **SMALL)
    (warning,) = (str(each.message) for each in recwarn if "test images" in str(each.message))
    assert "2 of the test images also occur in training" in warning
    assert warning in Path("report/report.md").read_text()


def test_networks_and_probes_show_in_a_line_and_a_table(network, garments):
    assert re.fullmatch(
        r"<Network: 1×28×28 images; 10 classes; obv blocks of widths 6, 8, 8; rbf .*>", repr(network)
    )
    assert network.table().loc["block2", "flops"] == network.costs()["block2"][0]
    result = probes.probe(network, garments)
    assert len(repr(result)) < 100
    assert result.table().loc["block2", "test_accuracy"] == result["block2"].test_accuracy


@pytest.mark.parametrize("text", HOSTILE)
def test_escaped_text_has_no_active_character(text):
    code = re.sub(r"\\(?!input)([a-zA-Z]+|.)", "", escaped(text))
    assert code.isascii() and not set(code) & set("\\%&$_#^~\n") and code.count("{") == code.count("}")


@pytest.fixture
def paper(command):
    results = studies.load(STORED)
    table = Table(
        caption=" ".join(HOSTILE), columns=["[a]", "b"], rows=[[text, text] for text in HOSTILE] * 5
    )
    sections = [*results.findings.sections, Section(title="Names", tables=[table])]
    results.findings = results.findings.model_copy(update={"sections": sections})
    Path("report").mkdir()
    Path("report/results.json").write_text(results.model_dump_json())
    command("report", "report", "--paper")
    return Path("report/paper")


def test_paper_figures_fit_a_column_and_tables_use_booktabs(paper):
    figures, tables = list(paper.glob("*.pdf")), list(paper.glob("table-*.tex"))
    assert figures and len(tables) == len(studies.load("report").tables())
    for content in map(Path.read_bytes, figures):
        assert re.search(rb"/MediaBox \[ 0 0 237.6", content) and b"/Type3" not in content
    assert all("\\toprule" in text and "\\input" not in text for text in map(Path.read_text, tables))


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_the_paper_compiles(paper):
    ran = subprocess.run(["pdflatex", "-halt-on-error", "all.tex"], cwd=paper, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stdout[-2000:]
