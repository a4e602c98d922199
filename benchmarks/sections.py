"""The jobs, by the section of the page that shows them. A job is the most that is measured in one sitting."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from inspect import cleandoc
from pathlib import Path
from types import ModuleType
from typing import Any

from benchmarks import (
    ablation,
    backbones,
    elm,
    few,
    grown,
    lenet,
    long_runs,
    memory,
    precision,
    presets,
    probing,
    race,
    random_patches,
    rules,
    scaling,
    steps,
    targets,
    upkeep,
)

Measure = Callable[[Path], dict[str, Any]]
"""From a folder for unfinished work, to the runs of each side."""


@dataclass(frozen=True)
class Section:
    """`module` explains it in its docstring, and has `present`. It has `JOBS`, or one job in `measure`."""

    title: str
    module: ModuleType

    @property
    def jobs(self) -> dict[str, Measure]:
        module = self.module
        return getattr(module, "JOBS", None) or {module.__name__.rpartition(".")[2]: module.measure}

    def stored(self, folder: Path) -> list[dict[str, Any]]:
        paths = (folder / f"{name}.json" for name in self.jobs)
        return [json.loads(path.read_text()) for path in paths if path.is_file()]

    def runs(self, folder: Path) -> dict[str, Any]:
        return {side: runs for job in self.stored(folder) for side, runs in job["runs"].items()}

    def text(self, folder: Path) -> str:
        commands: dict[str, dict[str, None]] = {}
        for job in self.stored(folder):
            commands.setdefault(job["hardware"], {})[job["command"].rpartition(" ")[2]] = None
        made = "\n".join(f"`python -m benchmarks {' '.join(jobs)}` on {on}." for on, jobs in commands.items())
        about, tables = cleandoc(self.module.__doc__ or ""), self.module.present(self.runs(folder))
        return f"\n## {self.title}\n\n{about}\n\n{tables}\n{made}\n"


PRESETS = Section("Presets", presets)
RACE = Section("The race", race)
LONG_RUNS = Section("Long runs", long_runs)
FEW = Section("Few images", few)
BACKBONES = Section("Backbones", backbones)
GROWN = Section("Blocks grown on a backbone", grown)
ABLATION = Section("Ablation", ablation)
SECTIONS = (
    PRESETS,
    RACE,
    LONG_RUNS,
    FEW,
    Section("Random patches", random_patches),
    Section("Targets", targets),
    Section("Precision", precision),
    Section("Published rules", rules),
    Section("ELM", elm),
    Section("Probing", probing),
    BACKBONES,
    GROWN,
    Section("Updates and doubtful labels", upkeep),
    Section("Learning in steps", steps),
    ABLATION,
    Section("Scaling", scaling),
    Section("Memory", memory),
    Section("LeNet-5", lenet),
)
JOBS = {name: measure for section in SECTIONS for name, measure in section.jobs.items()}


def jobs_named(name: str) -> list[str]:
    """A job's own name, or its leading words: `fast` is that preset on every data set."""
    if name == "presets":
        return list(PRESETS.jobs)
    return [job for job in JOBS if f"{job}-".startswith(f"{name}-")]
