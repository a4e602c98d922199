"""`layerwise update`: a saved model's readouts, solved again for images that have changed."""

import time
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import asdict, replace
from pathlib import Path

import layerwise
import probes.probing.storage
from layerwise.base.errors import UserError
from layerwise.base.progress import Progress
from layerwise.base.text import first_few
from layerwise.compute.resources import Resources
from layerwise.data import Dataset
from layerwise.data.identity import among
from layerwise.data.unseen import PARTLY_CHECKED
from layerwise.network.kept_features import IN_MODEL_FOLDER
from layerwise.network.network import Network
from layerwise.network.storage import MANIFEST, check_model_folder
from layerwise.training.updating import data_for, updated_on
from studies.commands.fitted import SCORES, Scores, about, point_to_evaluate, show_scores
from studies.commands.options import Machine, load_plugins
from studies.commands.terminal import describe, json_output, progress_bar, public, say, show
from studies.runs.folder import ANY_WEIGHTS, reclaim_folder
from studies.runs.records import Record, measure


def run(
    path: Path,
    source: str,
    skip_unreadable: bool,
    refit: bool | None,
    keep_features: bool | None,
    machine: Machine,
    plugins: Sequence[Path],
    as_json: bool,
) -> None:
    with machine.resources() as resources, json_output(as_json) as printed:
        started = time.perf_counter()
        load_plugins(plugins)
        if (path / probes.probing.storage.MANIFEST).is_file():
            raise UserError(
                f"{path} holds a probe. For a model that can be updated, use `layerwise fit --backbone`."
            )
        check_model_folder(path)
        claim = (
            reclaim_folder(path, [MANIFEST, SCORES, ANY_WEIGHTS]) if resources.team.leads else nullcontext()
        )
        with claim as folder:
            network = layerwise.load(path)
            with progress_bar() as progress:
                data = data_for(network, source, skip_unreadable, resources, progress)
            for part in describe(data):
                say(part)
            with progress_bar() as progress:
                network = updated_on(
                    network, data, refit, keep_features, path / IN_MODEL_FOLDER, resources, progress
                )
                record = _record(network, data, resources, progress)
            record["seconds"] = time.perf_counter() - started
            if folder:
                folder.publish({**network.files(), SCORES: Scores(record=record).model_dump_json(indent=1)})
                network.save_features(path)
        _summarise(record, path)
        point_to_evaluate(path, source, plugins)
        printed.update(record)


def _record(network: Network, data: Dataset, resources: Resources, progress: Progress) -> Record:
    assert network.changes and network.seen is not None
    unseen = data.test[(~among(data.test.keys, network.seen)).nonzero()[:, 0]]
    record = asdict(network.changes) | about(network)
    record |= {"scored": len(unseen), "left_out": len(data.test) - len(unseen), "notes": list(data.notes)}
    if not len(unseen):
        return record | {
            "validation_accuracy": float(network.readout.validation_accuracy),
            "test_accuracy": None,
        }
    if not network.seen_is_whole and data.test.fingerprint != network.held_out:
        record["notes"].append(PARTLY_CHECKED)
    return record | public(dict(measure(network, replace(data, test=unseen), resources, progress)))


def _summarise(record: Record, folder: Path) -> None:
    show_scores(record)
    if PARTLY_CHECKED in record["notes"]:
        say(PARTLY_CHECKED)
    if record["left_out"]:
        say(f"Warning: {record['left_out']:,} test images are not scored, as the model has seen them.")
    show("Images: {added:,} added, {removed:,} removed and {relabelled:,} relabelled.".format(**record))
    for heading, key in (("New", "new_classes"), ("Dropped", "dropped_classes")):
        if record[key]:
            show(f"{heading} classes: {first_few(list(record[key]), 20)}")
    if record["removed"] and (record["fitted_in"] or "backbone" not in record):
        show("The readouts have forgotten the removed images. The blocks, which learned from them, have not.")
    passed = f"{record['passed']:,} training and validation images passed through the network."
    show(f"{passed} Updated in {record['seconds']:.0f} s, and saved in {folder}")
