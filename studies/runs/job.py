"""The sequence that `fit`, `probe` and `study` share: claim the folder, run, publish, and track."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from layerwise.base.settings import Settings
from layerwise.compute.team import Team
from studies.runs.folder import Folder, check_same_job, claim_folder
from studies.runs.tracking import Group, Tracker

Files = Mapping[str, bytes | str]


@dataclass(frozen=True)
class Workplace:
    """What only the leading worker has: the claimed folder, and the wandb group of its runs."""

    folder: Folder
    group: Group


@dataclass(frozen=True)
class Job:
    name: str
    data_name: str
    settings: Settings
    inputs: dict[str, Any]
    """All else that the result depends on, as JSON."""
    writes: Sequence[str]
    """Files that must not be someone else's, checked before the work starts."""
    run: Callable[[Workplace | None], Files]
    """The work, on every worker. The leader's gives the files to publish."""
    track: Callable[[Workplace], None]
    """Logs and shows the published result, on the leader."""
    runs_when_finished: bool = False
    """For work that resumes from its own stored pieces, and may have failed ones to try again."""
    reads: Sequence[Path] = ()
    """The files and folders that it is made from."""


def carry_out(job: Job, out: Path, overwrite: bool, tracker: Tracker, team: Team) -> None:
    """Leave the job's result in `out`, unless it is there already."""
    identity = {**job.settings.model_dump(mode="json"), **job.inputs}
    check_same_job(identity, team)
    if not team.leads:
        if team.broadcast(True):
            job.run(None)
        return
    with claim_folder(out, identity, job.writes, overwrite, job.settings, job.reads) as folder:
        workplace = Workplace(folder, tracker.group(job.name, job.data_name, folder))
        if team.broadcast(job.runs_when_finished or not folder.finished):
            folder.publish(job.run(workplace))
        job.track(workplace)
