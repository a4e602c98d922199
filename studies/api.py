"""`studies.run` and `studies.load`: studies from Python."""

import os
import tempfile
from pathlib import Path
from typing import Any

from layerwise.base.progress import Progress, silent
from layerwise.base.text import warn_of
from layerwise.compute.resources import ONE_CPU_PROCESS, Resources
from layerwise.data.loading import as_dataset
from layerwise.data.sources import is_named
from studies.catalog import find_study
from studies.runs.results import Results, read_results
from studies.runs.tracking import Tracker
from studies.study.runner import run_study
from studies.study.sizes import KEPT, as_begun
from studies.study.study import PHOTO_SIDE


def run(
    name: str,
    data: Any = "sample",
    *,
    size: str = "quick",
    out: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
    wandb: str = "disabled",
    resources: Resources = ONE_CPU_PROCESS,
    progress: Progress = silent,
    **settings: Any,
) -> Results:
    """Run the study `name` on `data`, which is anything that `layerwise.load_data` takes.

    `settings` change those of its `size`, "quick" or "full", as in `run("truncation", seeds=3)`. With `out`,
    the report is written to that folder, and the same call resumes from it. Without, nothing is kept on disk.
    """
    kind = find_study(name)
    chosen = kind.defaults(size).but(**settings)
    is_path = isinstance(data, os.PathLike) or (isinstance(data, str) and not is_named(data))
    reads = [Path(data).expanduser()] if is_path else []
    data = as_dataset(data, photo_side=PHOTO_SIDE, memory=resources.memory)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(out or Path(scratch, name)).expanduser()
        if not overwrite and (
            earlier := as_begun(kind, size, lambda sized: sized.but(**settings), folder, resources.team)
        ):
            chosen = earlier
            warn_of([KEPT])
        results = run_study(
            kind(chosen, data, resources),
            folder,
            overwrite=overwrite,
            tracker=Tracker(wandb if resources.team.leads else "disabled"),
            progress=progress,
            reads=reads,
        )
    shared = resources.team.broadcast(results)
    assert shared is not None
    failed = [trial for trial in shared.trials if trial.status == "failed"]
    warn_of([f"Warning: {len(failed)} trials failed, the first with {each.cause}" for each in failed[:1]])
    return shared


def load(folder: str | os.PathLike[str]) -> Results:
    """The results that a study or `layerwise probe` wrote in `folder`."""
    return read_results(Path(folder).expanduser())
