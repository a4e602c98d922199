import re
from pathlib import Path

import pytest

import layerwise
import probes
from studies.config import configured

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def examples(language):
    pattern = rf"```{language}\n(.*?)```"
    return [
        pytest.param(code, id=page.name)
        for page in PAGES
        for code in re.findall(pattern, page.read_text("utf-8"), re.S)
    ]


@pytest.mark.parametrize("code", examples("python"))
def test_python_examples_run_and_show_or_save_something(code, capsys):
    exec(code, {})
    assert capsys.readouterr().out or Path("small/model.json").is_file()


@pytest.mark.parametrize("text", examples("toml"))
def test_settings_examples_are_read(text):
    Path("example.toml").write_text(text)
    assert configured(layerwise.Plan(), Path("example.toml")) != layerwise.Plan()


@pytest.mark.parametrize("kind", [layerwise.Plan, layerwise.Descent, layerwise.LeNetPlan, probes.ProbePlan])
def test_every_setting_is_explained(kind):
    page = (ROOT / "docs" / "settings.md").read_text("utf-8")
    assert not [name for name in kind.model_fields if f"`{name}`" not in page]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files(page):
    targets = re.findall(r"\]\(([^)#]+)", page.read_text("utf-8"))
    assert not [target for target in targets if not (page.parent / target).exists()]
