from pathlib import Path

import pytest

from studies import publishing
from studies.analysis.verdicts import claim
from studies.report.overview import disagreements, overview
from studies.runs.findings import Estimate, Findings
from studies.runs.results import read_results

STORED = Path(__file__).parents[1] / "fixtures" / "version1" / "study"


def planted(data, **intervals):
    results = read_results(STORED)
    claims = [
        claim(name, name, Estimate(value=(low + high) / 2, low=low, high=high), 0.5)
        for name, (low, high) in intervals.items()
    ]
    changes = {
        "data": results.data.model_copy(update={"name": data}),
        "findings": Findings(answer=f"So it is on {data}.", claims=claims),
    }
    return results.model_copy(update=changes)


def test_data_sets_disagree_where_intervals_part_and_not_where_only_verdicts_do():
    first = planted("a|b", same=(1, 3), opposite=(1, 2), larger=(1, 2), borderline=(0.6, 2), alone=(1, 2))
    second = planted("c", same=(2, 4), opposite=(-3, -1), larger=(5, 6), borderline=(0.4, 2))
    found = {pair.statement: pair.is_clear for pair in disagreements([first, second])}
    assert found == {"opposite": True, "larger": True, "borderline": False}
    page = overview({"one": first, "two": second})
    assert "| opposite | +1.5 points" in page and "| −2.0 points" in page
    assert r"| Comparison | a\|b | c |" in page and "borderline" not in page and "(two/report.md)" in page
    assert "Nowhere clearly" in overview({"one": first, "two": planted("c", same=(2, 4))})


def test_publishing_keeps_what_finished_and_no_users_run_replaces_it(command, monkeypatch, npz):
    Path("small.toml").write_text("seeds = 1\nepochs = 1\nwidths = [4]")
    study = f"study loss-spikes --data {npz.name} --config small.toml"
    monkeypatch.setattr(publishing, "COMMANDS", {"broken": "study nothing", "small": study})
    with pytest.raises(SystemExit, match="broken did not finish"):
        publishing.main()
    folder = Path("reports/published/small")
    results, before = read_results(folder), (folder / "results.json").read_bytes()
    assert results.provenance.command == f"layerwise {study}"
    assert results.findings.answer in Path("reports/README.md").read_text("utf-8")
    assert "in the way" in command(*study.split(), "--out", folder, "--overwrite", status=2).err
    assert (folder / "results.json").read_bytes() == before and not (folder / ".layerwise").exists()
