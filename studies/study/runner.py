"""The one runner: it gives every study its caching, resuming, progress, tracking and report."""

import time
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

from layerwise.base.errors import Diverged, UserError
from layerwise.base.files import write_atomically
from layerwise.base.progress import Progress, silent
from layerwise.training.checks import check_plan
from studies.analysis.outcomes import MissingArm, Outcomes
from studies.report.figures import draw
from studies.report.pages import PAGES, render
from studies.runs.findings import Findings, Section, Table
from studies.runs.folder import Folder, stored_input
from studies.runs.job import Files, Job, Workplace, carry_out
from studies.runs.records import Outcome
from studies.runs.results import RESULTS, DataSummary, Provenance, Results
from studies.runs.tracking import Tracker
from studies.study.study import Study, Trial

NO_MORE: list[Trial] | None = None


def run_study(
    study: Study[Any, Any],
    out: Path,
    *,
    command: str = "",
    plugins: Sequence[str] = (),
    overwrite: bool = False,
    tracker: Tracker | None = None,
    progress: Progress = silent,
    reads: Sequence[Path] = (),
) -> Results | None:
    """Run the trials that `out` does not hold yet, and write the report there. In a team, the leader does.

    `plugins` has a fingerprint of each user's file that the trials depend on. `reads` are never written over.
    """
    study.split_as_stored(stored_input(out, "data", overwrite, study.team))
    trials, first, team = list(study.trials()), study.split(0), study.team
    if repeated := [pair for pair, count in Counter((t.arm, t.seed) for t in trials).items() if count > 1]:
        raise UserError(
            f"two trials share the arm and seed {repeated[0]}. Remove the repeat from the settings."
        )
    for plan in {plan.model_dump_json(): plan for trial in trials for plan in trial.plans}.values():
        check_plan(plan, first, study.resources)
    settings, published = study.settings.model_dump(mode="json"), []

    def run(workplace: Workplace | None) -> Files:
        if workplace is None:
            while (waiting := team.broadcast(NO_MORE)) is not None:
                deque(_shared_out(study, waiting), maxlen=0)
            return {}
        outcomes = _all_outcomes(study, trials, workplace, progress)
        progress("report", len(outcomes), len(outcomes))
        results = Results(
            study=study.name,
            question=study.question,
            settings=settings,
            data=DataSummary.of(first),
            provenance=Provenance.here(
                command, sum(outcome.seconds for outcome in outcomes), study.resources.device
            ),
            findings=_findings(study, outcomes),
            trials=outcomes,
        )
        published.append(results)
        return {RESULTS: results.model_dump_json(), **render(results)}

    def track(workplace: Workplace) -> None:
        workplace.group.report(published[0], workplace.folder.written, draw)

    inputs = {"study": study.name, "data": study.data.fingerprint, "plugins": list(plugins)}
    job = Job(
        study.name,
        first.name,
        study.settings,
        inputs,
        [RESULTS, *PAGES],
        run,
        track,
        runs_when_finished=True,
        reads=reads,
    )
    carry_out(job, out, overwrite, tracker or Tracker(), team)
    return published[0] if team.leads else None


def _all_outcomes(
    study: Study[Any], trials: list[Trial], workplace: Workplace, progress: Progress
) -> list[Outcome]:
    """Each trial's outcome, as stored or else run now. A new one is stored before it is tracked."""
    folder, settings = workplace.folder, study.settings.model_dump(mode="json")
    finished: list[Outcome] = []
    while trials:
        outcomes = {trial.key: stored for trial in trials if (stored := _stored(trial, folder))}
        for outcome in outcomes.values():
            workplace.group.trial(outcome, settings)
        # Seed by seed, so that a drift in the machine's speed falls on all arms alike.
        in_turn = sorted(trials, key=lambda trial: trial.seed)
        waiting = study.team.broadcast([trial for trial in in_turn if trial.key not in outcomes])
        total = len(finished) + len(trials) + sum(map(study.follow_up_count, trials))
        for trial, outcome in _shared_out(study, waiting, progress, len(finished) + len(outcomes), total):
            if outcome.status != "failed":  # So that the same command tries a failed one again.
                write_atomically(folder.work / f"{trial.key}.json", outcome.model_dump_json())
            outcomes[trial.key] = outcome
            workplace.group.trial(outcome, settings)
        finished += [outcomes[trial.key] for trial in trials]
        done = [trial for trial in trials if outcomes[trial.key].status == "done"]
        trials = [later for trial in done for later in study.follow_ups(trial, outcomes[trial.key].record)]
    study.team.broadcast(NO_MORE)
    return finished


def _stored(trial: Trial, folder: Folder) -> Outcome | None:
    try:
        return Outcome.model_validate_json((folder.work / f"{trial.key}.json").read_bytes())
    except FileNotFoundError, ValueError:  # A damaged trial is simply run again.
        return None


def _shared_out(
    study: Study[Any, Any], waiting: list[Trial], progress: Progress = silent, done: int = 0, total: int = 0
) -> Iterator[tuple[Trial, Outcome]]:
    """The outcomes of the `waiting` trials, in turns of one trial for each worker."""
    team = study.team
    for start in range(0, len(waiting), team.size):
        turn = waiting[start : start + team.size]
        progress(f"{turn[0].arm}, seed {turn[0].seed}", done + start, total)
        own = [_attempt(study, trial) for trial in turn[team.rank :: team.size]]
        yield from zip(turn, chain.from_iterable(team.gather(own)), strict=True)


def _attempt(study: Study[Any, Any], trial: Trial) -> Outcome:
    started = time.perf_counter()
    outcome = Outcome(arm=trial.arm, seed=trial.seed, options=trial.options)
    try:
        outcome.record = study.run(trial)
        outcome.model_dump_json()
    except Diverged as fault:
        outcome.status, outcome.cause = "diverged", str(fault)
    except Exception as fault:  # One bad trial must not cost the others.
        outcome.status, outcome.cause, outcome.record = "failed", f"{type(fault).__name__}: {fault}", {}
    outcome.seconds = time.perf_counter() - started
    # Read back, so that a resumed run analyses exactly what an undisturbed one does.
    return Outcome.model_validate_json(outcome.model_dump_json())


def _findings(study: Study[Any, Any], outcomes: list[Outcome]) -> Findings:
    try:
        findings = study.findings(Outcomes(outcomes))
    except MissingArm as arm:
        findings = Findings(answer=f"There is no answer, because no trial of {arm} finished.")
    sections, limits = list(findings.sections), list(findings.limits)
    if study.revised_after:
        limits.append(
            "This study's comparisons were revised after its authors had seen test scores of earlier"
            f" versions, on {study.revised_after}. On those test images, a run is no independent"
            " confirmation."
        )
    if study.settings.seeds == 1:
        limits.append("With one seed, intervals say nothing of how another seed would turn out.")
    else:
        extra = getattr(study.settings, "extra_seeds", 0)
        limits.append(
            f"Each arm has {study.settings.seeds} seeds"
            + f", and those of the primary contrast {study.settings.seeds + extra}" * bool(extra)
            + ". More (--seeds) would narrow the seeds' part of each interval."
        )
    if unfinished := [outcome for outcome in outcomes if outcome.status != "done"]:
        rows = [[each.arm, str(each.seed), each.status, each.cause] for each in unfinished]
        summary = f"{len(unfinished)} of {len(outcomes)} trials diverged or failed"
        table = Table(caption=f"{summary}.", columns=["Arm", "Seed", "Outcome", "Cause"], rows=rows)
        sections.insert(0, Section(title="Trials that did not finish", tables=[table]))
        limits.append(
            f"{summary}. Comparisons use the seeds that finished, which can flatter an unstable arm."
        )
    return findings.model_copy(update={"sections": sections, "limits": limits})
