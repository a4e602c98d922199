"""`layerwise fit`."""

import time
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from pydantic import BaseModel

import layerwise
from layerwise.base.files import read_document
from layerwise.compute.resources import Resources
from layerwise.data import Dataset
from layerwise.network.network import Network
from layerwise.network.plan import Plan
from layerwise.network.storage import MANIFEST
from layerwise.rules.shared.rule import TRAINERS
from layerwise.solving.rbf_readout import RbfReadout
from layerwise.training.checks import check_plan
from layerwise.training.diagnosis import Diagnosis, diagnose
from layerwise.training.fit import fit
from studies.analysis.outcomes import Outcome
from studies.commands.options import Machine, Output, Source, load_plugins
from studies.commands.terminal import cuts_table, describe, json_output, progress_bar, public, say, show
from studies.runs.config import configured
from studies.runs.folder import predates, stored_input
from studies.runs.job import Files, Job, Workplace, carry_out
from studies.runs.records import Record, measure

SCORES = "fit.json"


class Scores(BaseModel):
    format_version: int = 1
    record: Record


def run(
    source: Source,
    output: Output,
    machine: Machine,
    config: Path | None,
    flags: dict[str, Any],
    seed: int,
    plugins: Sequence[Path],
) -> None:
    with machine.resources() as resources, json_output(output.json) as printed:
        fingerprints, team = load_plugins(plugins), resources.team
        out = output.folder_or("fit")
        # The first release had only linear readouts, and its command still means that in its own folder.
        as_released = team.broadcast(team.leads and not output.overwrite and predates(out, "readout"))
        plan = configured(Plan.stored({}) if as_released else Plan(), config, **flags)
        tracker, started = output.tracker(team), time.perf_counter()
        data = source.load(seed, memory=resources.memory)
        data = data.as_stored(stored_input(out, "data", output.overwrite, team))
        check_plan(plan, data, resources)
        for part in describe(data):
            say(part)
        drawn = {"seed": seed, "training images": len(data.train)}
        trained: list[Network] = []

        def train(workplace: Workplace | None) -> Files:
            network, record = _train(
                data, plan, seed, resources, workplace.folder.work if workplace else None
            )
            trained.append(network)
            scores = Scores(record=record | {"seconds": time.perf_counter() - started})
            return {**network.files(), SCORES: scores.model_dump_json(indent=1)}

        def track(workplace: Workplace) -> None:
            if not trained:
                layerwise.load(out)
                say(f"{out} already holds this model.")
            for checkpoint in workplace.folder.work.glob("*.safetensors"):
                checkpoint.unlink()
            record = read_document(out / SCORES, Scores).record
            outcome = Outcome(arm=plan.rule, seed=seed, seconds=record["seconds"], record=record)
            workplace.group.trial(outcome, plan.model_dump(mode="json") | drawn, workplace.folder.written)
            _summarise(record, plan, out)
            printed.update(record)

        inputs = {"command": "fit", **drawn, "data": data.fingerprint, "plugins": fingerprints}
        reads = [*source.paths, *filter(None, [config]), *plugins]
        job = Job("fit", data.name, plan, inputs, [MANIFEST, SCORES], train, track, reads=reads)
        carry_out(job, out, output.overwrite, tracker, team)


def _train(
    data: Dataset, plan: Plan, seed: int, resources: Resources, checkpoints: Path | None
) -> tuple[Network, Record]:
    started = time.perf_counter()
    with progress_bar() as progress:
        network = fit(
            data, plan=plan, seed=seed, checkpoints=checkpoints, resources=resources, progress=progress
        )
    fitted: Record = {
        "fit_seconds": time.perf_counter() - started,
        "views": network.views,
        "mirror": network.mirror,
    }
    nodes = len(network.readout.nodes) if isinstance(network.readout, RbfReadout) else None
    fitted |= {"readout": plan.readout, "nodes": nodes, "fitted_in": network.fitted_in}
    record = public(dict(measure(network, data, resources))) | fitted
    return network, record | {"diagnosis": asdict(diagnose(network, data, resources))}


def _summarise(record: Record, plan: Plan, folder: Path) -> None:
    show(cuts_table([*record["cuts"], {**record["cuts"][-1], **record, "name": "fused"}]))
    if filled := [f"{cut['filled']} in {cut['name']}" for cut in record["cuts"] if cut["filled"]]:
        show(f"The rule ran out of distinct filters, and filled up with patches: {', '.join(filled)}.")
    if record["views"] > 1:
        flipped = "every second one flipped" if record["mirror"] else "none flipped"
        show(f"Features are averaged over {record['views']} shifted views of each image, {flipped}.")
    if nodes := record.get("nodes"):
        show(f"The fused readout has {nodes:,} RBF nodes, each the compressed features of a training image.")
    if lowered := sorted(set(record.get("fitted_in", ())) - {"float32"}):
        show(
            f"Fitting and validation ran in {lowered[0]}. The test images ran in float32, as the model does."
        )
    if plan.rule in TRAINERS:
        show(f"All blocks were trained at once, by {plan.rule}. That is a reference, not forward learning.")
    show(str(Diagnosis(**record["diagnosis"])))
    show(f"Fitted in {record['seconds']:.0f} s, and saved in {folder}")
