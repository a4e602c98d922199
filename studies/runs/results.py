"""`results.json`: all that a report needs. See `docs/formats.md`."""

import platform
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from pydantic import BaseModel

from layerwise.base.errors import UserError
from layerwise.base.files import read_document
from layerwise.base.frames import data_frame
from layerwise.compute.allowance import memory_allowed
from layerwise.data import Dataset
from layerwise.training.fit import METHOD_VERSION
from studies.runs.checkout import DIRTY, current_commit
from studies.runs.findings import Findings, counted
from studies.runs.records import Outcome, trial_rows

if TYPE_CHECKING:
    from pandas import DataFrame

RESULTS = "results.json"


class DataSummary(BaseModel):
    name: str
    classes: list[str]
    shape: tuple[int, int, int]
    train: int
    validation: int
    test: int
    fingerprint: str
    notes: list[str]

    @classmethod
    def of(cls, data: Dataset) -> DataSummary:
        return cls(
            name=data.name,
            classes=list(data.classes),
            shape=data.shape,
            train=len(data.train),
            validation=len(data.validation),
            test=len(data.test),
            fingerprint=data.fingerprint,
            notes=list(data.notes),
        )

    def __str__(self) -> str:
        channels, height, width = self.shape
        kind = {1: "grey", 3: "colour"}.get(channels, f"{channels}-channel")
        return (
            f"{self.name}: {len(self.classes):,} classes of {height}×{width} {kind} images; "
            f"{self.train:,} for training, {self.validation:,} for validation and {self.test:,} for testing."
        )


def hardware(device: torch.device | None = None) -> str:
    kind = device.type if device else "cpu"
    gpu = "" if kind == "cpu" else f", {torch.cuda.get_device_name(device) if kind == 'cuda' else kind}"
    return (
        f"{platform.system()} {platform.machine()} ({torch.backends.cpu.get_cpu_capability()}), "
        f"{counted(torch.get_num_threads(), 'thread')}, {memory_allowed() / 2**30:.0f} GiB{gpu}"
    )


class Provenance(BaseModel):
    """How a run was made. Older results have no `date` or `commit`."""

    command: str
    versions: dict[str, str]
    hardware: str
    seconds: float
    date: str | None = None
    """The day on which the results were recorded, as YYYY-MM-DD."""
    commit: str | None = None
    """Layerwise's own, where it ran from a git checkout."""

    @classmethod
    def here(cls, command: str, seconds: float, device: torch.device | None = None) -> Provenance:
        """For a `command` that has just taken this many `seconds` on this machine."""
        versions = {name: version(name) for name in ("layerwise", "torch", "numpy", "scipy")}
        versions |= {"method": str(METHOD_VERSION), "python": platform.python_version()}
        return cls(
            command=command,
            versions=versions,
            hardware=hardware(device),
            seconds=seconds,
            date=datetime.now(UTC).date().isoformat(),
            commit=current_commit(),
        )

    @property
    def stamp(self) -> str:
        """The date and the commit as a sentence, or nothing where neither is known."""
        parts = [f"on {self.date}"] if self.date else []
        if self.commit:
            parts.append(
                f"at Layerwise commit {self.commit.removesuffix(DIRTY)[:10]}"
                + ", with uncommitted changes" * self.commit.endswith(DIRTY)
            )
        return f"Recorded {' '.join(parts)}." if parts else ""


class Results(BaseModel):
    """What a study or a probe found. Its tables come as pandas DataFrames."""

    format_version: int = 2
    study: str
    question: str
    settings: dict[str, Any]
    data: DataSummary
    provenance: Provenance
    findings: Findings
    trials: list[Outcome]

    def __repr__(self) -> str:
        return (
            f"<Results of {self.study} on {self.data.name}, {counted(len(self.trials), 'trial')}:"
            f" {self.answer}>"
        )

    __str__ = __repr__

    @property
    def answer(self) -> str:
        return self.findings.answer

    def table(self) -> "DataFrame":  # noqa: UP037
        """One row a trial, with the columns of `trials.csv`. Accuracies run from 0 to 1."""
        return data_frame(trial_rows(self.trials))

    def claims(self) -> "DataFrame":  # noqa: UP037
        """One row a claim: its `finding`, `verdict` and `value`, and the `low` and `high` ends of that."""
        claims = self.findings.all_claims()
        return data_frame(
            c.model_dump(exclude={"estimate", "digits", "stands_alone"}) | dict(c.estimate) for c in claims
        )

    def tables(self) -> "dict[str, DataFrame]":  # noqa: UP037
        """The report's own tables, as text, by their number in `--paper` and their caption."""
        numbered = enumerate(self.findings.all_tables(), 1)
        return {f"{n}. {table.caption}": data_frame(table.rows, table.columns) for n, table in numbered}


def read_results(folder: Path) -> Results:
    """The results that `layerwise study` or `layerwise probe` wrote in `folder`."""
    if not (folder / RESULTS).is_file():
        raise UserError(f"{folder} has no {RESULTS}. Give a folder written by `layerwise study` or `probe`.")
    return read_document(folder / RESULTS, Results)
