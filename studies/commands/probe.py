"""`layerwise probe`."""

import io
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

import probes
from layerwise.base.errors import UserError
from layerwise.compute.resources import Resources
from layerwise.data import Dataset
from probes import ProbePlan, ProbeResult, Subject
from probes.models.loading import LoadedModel, model_fingerprint, model_path, weights_fingerprint
from probes.probing.images import PHOTO_SIDE, check_images, reading_for
from probes.probing.storage import MANIFEST, WEIGHTS, probe_files
from studies.analysis.outcomes import Outcome
from studies.commands.options import Machine, Output, Source, load_plugins, typed_command
from studies.commands.terminal import (
    announce,
    cuts_table,
    describe,
    json_output,
    point_to_fit,
    progress_bar,
    public,
    say,
    show,
    signpost,
    table,
)
from studies.report.figures import draw
from studies.report.pages import PAGES, render
from studies.report.probe_findings import UNTRAINED, probe_findings
from studies.runs.config import configured
from studies.runs.findings import amount
from studies.runs.folder import predates, stored_input
from studies.runs.job import Files, Job, Workplace, carry_out
from studies.runs.probe_records import probe_record
from studies.runs.results import RESULTS, DataSummary, Provenance, Results, read_results

FEATURES = "features.npz"
CKA_IMAGES = 500


@dataclass(frozen=True)
class Request:
    models: tuple[str, ...]
    cuts: tuple[str, ...]
    all_cuts: bool
    untrained: bool
    save_features: bool
    seed: int
    seeds: int = 1

    def cut_names(self, subject: Subject) -> list[str]:
        return [cut.name for cut in (subject.cuts[1:] if self.all_cuts else subject.pick(self.cuts))]


def list_cuts(request: Request, source: Source, as_json: bool, plugins: Sequence[Path]) -> None:
    with json_output(as_json) as printed:
        load_plugins(plugins)
        if len(request.models) > 1:
            raise UserError("--list takes one model at a time.")
        (loaded,), data = _load(request, source)
        subject = Subject.of(loaded.model, data.train.images, loaded.preprocess, framing=data.framing)
        for note in subject.notes:
            say(note)
        cuts = subject.pick(request.cut_names(subject))
        rows = [[c.name, "×".join(map(str, c.shape)), f"{c.parameters:,}", amount(c.flops)] for c in cuts]
        show(table(["cut", "shape", "parameters", "FLOPs"], rows))
        if not request.all_cuts:
            say(f"--all shows all {len(subject.cuts) - 1} places where this model can be cut.")
        signpost("measure them", "probe", request.models[0], "--data", source.data)
        printed["cuts"] = [
            {key: getattr(c, key) for key in ("name", "shape", "parameters", "flops")} for c in cuts
        ]


def run(
    request: Request,
    source: Source,
    output: Output,
    machine: Machine,
    config: Path | None,
    flags: dict[str, Any],
    plugins: Sequence[Path],
) -> None:
    with machine.resources() as resources, json_output(output.json) as printed:
        plan, team = configured(ProbePlan(), config, **flags), resources.team
        tracker = output.tracker(team)
        fingerprints = load_plugins(plugins)
        models, data = _load(request, source, resources.memory)
        path = output.folder_or("probe", *(model.name.rpartition("/")[2] for model in models), data.name)
        data = data.as_stored(stored_input(path, "data", output.overwrite, team))
        named = {
            # Two files may give their models one name.
            model.name + " (second)" * (model is not models[0] and model.name == models[0].name): model
            for model in models
        }
        if request.untrained:
            named[UNTRAINED] = replace(models[0], model=probes.untrained(models[0].model, request.seed))
        subjects = {
            name: Subject.of(
                each.model, data.train.images, each.preprocess, framing=data.framing, resources=resources
            )
            for name, each in named.items()
        }
        cuts = {name: request.cut_names(subject) for name, subject in subjects.items()}
        draws = [data] + [
            data.resplit(seed, source.train_size, source.validation_size)
            for seed in range(request.seed + 1, request.seed + request.seeds)
        ]
        checked = (note for each in subjects.values() for note in (*each.notes, *check_images(each, data)))
        data = replace(data, notes=(*data.notes, *dict.fromkeys(checked)))
        for part in describe(data):
            say(part)
        settings = plan.model_dump(mode="json")
        as_released = team.broadcast(team.leads and not output.overwrite and predates(path, "channel_axis"))
        # Modules' names count, but for those of transformers, which change with its version.
        weights = [
            weights_fingerprint(each.model)
            if spec.startswith("hf:") and not as_released
            else model_fingerprint(each.model)
            for spec, each in zip(request.models, models, strict=True)
        ]
        inputs = [
            f"{subject.prepare(data.train.images[:2]).float().std():.4g}" for subject in subjects.values()
        ]
        asked = asdict(request)
        depends_on = {
            "command": "probe",
            "further seeds": asked.pop("seeds") - 1,
            **asked,
            "models": weights,
            "preprocessing": inputs,
            "data": data.fingerprint,
            "plugins": fingerprints,
        }
        names = [RESULTS, MANIFEST, WEIGHTS, *PAGES, *[FEATURES] * request.save_features]
        reads = [*source.paths, *filter(None, [config, *map(model_path, request.models)]), *plugins]

        def probe(workplace: Workplace | None) -> Files:
            found = _probe(request, subjects, cuts, draws, plan, resources)
            return _files(request, found, data, plan, resources) if workplace else {}

        def track(workplace: Workplace) -> None:
            results, written = read_results(path), workplace.folder.written
            for outcome in results.trials:
                workplace.group.trial(outcome, settings)
            workplace.group.report(results, [name for name in written if name != FEATURES], draw)
            printed.update(_summarise(request, results, path))
            on_cut = "--backbone", request.models[0], "--cut", printed["recommended"]
            point_to_fit("make a model of that cut", "--data", source.data, *on_cut)

        job = Job("probe", data.name, plan, depends_on, names, probe, track, reads=reads)
        carry_out(job, path, output.overwrite, tracker, team)


def _summarise(request: Request, results: Results, path: Path) -> dict[str, Any]:
    """Show the result, and return what --json prints."""
    shown = [outcome for outcome in results.trials if outcome.seed == request.seed]
    for outcome in shown:
        show(f"\n{outcome.arm}" + f", seed {outcome.seed}" * (request.seeds > 1))
        show(cuts_table(outcome.record["cuts"]))
    announce(results, path)
    first, *others = map(_printed, shown)
    further = [_printed(outcome) for outcome in results.trials if outcome.seed != request.seed]
    return first | {"compared": others, "further_seeds": further}


def _printed(outcome: Outcome) -> dict[str, Any]:
    return public(outcome.record) | {"model": outcome.arm, "seed": outcome.seed, "seconds": outcome.seconds}


def _load(request: Request, source: Source, memory: int | None = None) -> tuple[list[LoadedModel], Dataset]:
    if len(request.models) > 2:
        raise UserError(f"{len(request.models)} models were given. Give one, or two to compare.")
    models = [probes.load_model(spec) for spec in request.models]
    reading = reading_for([(each.model, each.preprocess) for each in models])
    return models, source.load(request.seed, PHOTO_SIDE, reading.image_size, memory, reading.framing)


def _probe(
    request: Request,
    subjects: dict[str, Subject],
    cuts: dict[str, list[str]],
    draws: list[Dataset],
    plan: ProbePlan,
    resources: Resources,
) -> dict[str, list[ProbeResult]]:
    found: dict[str, list[ProbeResult]] = {}
    for name, subject in subjects.items():
        say(f"Probing {len(cuts[name])} cuts of {name}")
        with progress_bar() as progress:
            found[name] = probes.probe_draws(
                subject,
                draws,
                cuts[name],
                plan=plan,
                seed=request.seed,
                keep_features=request.save_features and not found,
                resources=resources,
                progress=progress,
            )
    return found


def _files(
    request: Request,
    found: dict[str, list[ProbeResult]],
    data: Dataset,
    plan: ProbePlan,
    resources: Resources,
) -> dict[str, bytes | str]:
    (first, *_), outcomes = next(iter(found.values())), []
    for name, draws in found.items():
        result, recommended = draws[0], probes.recommended_cut(draws)
        cuts = result.subject.pick([cut.name for cut in result.cuts[1:]])
        latencies = probes.latencies(result.subject, cuts, data.train.images)
        records = [probe_record(draw, latencies, recommended) for draw in draws]
        if result is not first and name != UNTRAINED:
            views = (
                [each.features["validation"][cut.name][:CKA_IMAGES] for cut in each.cuts[1:]]
                for each in (first, result)
            )
            records[0]["cka"] = probes.cka_matrix(*views).tolist()
        outcomes += [
            Outcome(arm=name, seed=seed, seconds=result.seconds, record=record)
            for seed, record in enumerate(records, request.seed)
        ]
    results = Results(
        study="probe",
        question=f"Where can {outcomes[0].arm} be cut?",
        settings=plan.model_dump(mode="json"),
        data=DataSummary.of(data),
        provenance=Provenance.here(
            typed_command(), sum(outcome.seconds for outcome in outcomes), resources.device
        ),
        findings=probe_findings(outcomes, plan, data.classes),
        trials=outcomes,
    )
    files = {RESULTS: results.model_dump_json(), **render(results)}
    files |= probe_files(first, request.models[0], data.test.fingerprint, outcomes[0].record["recommended"])
    return files | ({FEATURES: _features(first, data)} if request.save_features else {})


def _features(result: ProbeResult, data: Dataset) -> bytes:
    arrays: dict[str, Any] = {"classes": np.array(data.classes)}
    for split, by_cut in result.features.items():
        arrays[f"y_{split}"] = getattr(data, split).labels.numpy()
        arrays |= {f"x_{split}/{name}": features.numpy() for name, features in by_cut.items()}
    content = io.BytesIO()
    np.savez(content, **arrays)
    return content.getvalue()
