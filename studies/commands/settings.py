"""`layerwise settings`: the defaults as TOML."""

from collections.abc import Sequence
from pathlib import Path

from layerwise.network.plan import Plan
from probes import ProbePlan
from studies.catalog import find_study
from studies.commands.options import load_plugins
from studies.commands.terminal import signpost
from studies.runs.config import settings_toml


def run(name: str, size: str, plugins: Sequence[Path]) -> None:
    load_plugins(plugins)
    defaults = {"fit": Plan(), "probe": ProbePlan()}.get(name) or find_study(name).defaults(size)
    print(settings_toml(defaults.model_dump(mode="json")), end="")
    command = {"fit": ["fit", "--out", "model"], "probe": ["probe", "MODEL"]}.get(name, ["study", name])
    signpost("use them once saved as settings.toml", *command, "--config", "settings.toml")
