import ast
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PRESENTATION = {"wandb", "matplotlib", "rich", "typer", "jinja2"}


def nodes(package):
    return [
        node for path in (ROOT / package).rglob("*.py") for node in ast.walk(ast.parse(path.read_bytes()))
    ]


@pytest.mark.parametrize("package, above", [("layerwise", {"probes", "studies"}), ("probes", {"studies"})])
def test_lower_packages_import_nothing_from_above_and_print_nothing(package, above):
    found = nodes(package)
    imported = [alias.name for node in found if isinstance(node, ast.Import) for alias in node.names]
    imported += [node.module for node in found if isinstance(node, ast.ImportFrom)]
    roots = {name.split(".")[0] for name in imported}
    assert "torch" in roots
    assert not roots & (above | PRESENTATION)
    assert not [node for node in found if isinstance(node, ast.Name) and node.id == "print"]


def test_help_lists_each_study_without_importing_torch():
    ran = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "studies", "study", "--help"],
        capture_output=True,
        text=True,
    )
    assert "typer" in ran.stderr
    assert "torch" not in ran.stderr
    for name in ("truncation", "obv-midtargets", "granularity", "sensitivity", "loss-spikes", "lenet5"):
        assert f"{name}: " in ran.stdout
