"""`layerwise fit`."""

import shutil
import time
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from layerwise.diagnosis import Diagnosis, diagnose
from layerwise.files import read_document
from layerwise.fitting import BACKPROP, check_plan, fit
from layerwise.plan import Plan
from layerwise.storage import MANIFEST, load, model_files
from studies.commands.options import Output, Source, load_plugins
from studies.commands.terminal import cuts_table, describe, json_output, progress_bar, public, say, show
from studies.config import configured
from studies.folder import claim_folder
from studies.measure import Record, measure
from studies.outcomes import Outcome

SCORES = "fit.json"


class Scores(BaseModel):
    format_version: int = 1
    record: Record


def run(
    source: Source,
    output: Output,
    config: Path | None,
    flags: dict[str, Any],
    seed: int,
    plugins: Sequence[Path],
) -> None:
    with json_output(output.json) as printed:
        fingerprints = load_plugins(plugins)
        plan, tracker = configured(Plan(), config, **flags), output.tracker()
        started = time.perf_counter()
        data = source.load(seed)
        check_plan(plan, data)
        for part in describe(data):
            say(part)
        settings = {**plan.model_dump(mode="json"), "seed": seed, "training images": len(data.train)}
        identity = {"command": "fit", **settings, "data": data.fingerprint, "plugins": fingerprints}
        with claim_folder(output.folder_or("fit"), identity, [MANIFEST, SCORES], output.overwrite) as folder:
            if folder.finished:
                load(folder.path)
                say(f"{folder.path} already holds this model.")
            else:
                with progress_bar() as progress:
                    network = fit(data, plan=plan, seed=seed, checkpoints=folder.work, progress=progress)
                record = public(measure(network, data)) | {"diagnosis": asdict(diagnose(network, data))}
                scores = Scores(record=record | {"seconds": time.perf_counter() - started})
                folder.publish({**model_files(network), SCORES: scores.model_dump_json(indent=1)})
                shutil.rmtree(folder.work, ignore_errors=True)
            record = read_document(folder.path / SCORES, Scores).record
            outcome = Outcome(arm=plan.rule, seed=seed, seconds=record["seconds"], record=record)
            tracker.group("fit", data.name, folder).trial(outcome, settings, folder.written)
        _summarise(record, plan, folder.path)
        printed.update(record)


def _summarise(record: Record, plan: Plan, folder: Path) -> None:
    show(cuts_table([*record["cuts"], {**record["cuts"][-1], **record, "name": "fused"}]))
    if filled := [f"{cut['filled']} in {cut['name']}" for cut in record["cuts"] if cut["filled"]]:
        show(f"The rule ran out of distinct filters, and filled up with patches: {', '.join(filled)}.")
    if plan.rule == BACKPROP:
        show("This is the backprop reference, trained end to end.")
    show(str(Diagnosis(**record["diagnosis"])))
    show(f"Fitted in {record['seconds']:.0f} s, and saved in {folder}")
