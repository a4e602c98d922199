"""`layerwise evaluate`: a saved model's accuracy on a data set, and a page of its mistakes."""

import time
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

import torch
from torch import Tensor

from layerwise.base.text import inert
from layerwise.data.arrays import class_name
from layerwise.data.dataset import Split
from layerwise.data.identity import among
from layerwise.data.limits import room_for_images
from layerwise.data.splits import TEST, TRAIN, VALIDATION, RawSplits
from layerwise.data.unseen import Unseen
from layerwise.network.network import FUSED, Network
from layerwise.solving.metrics import Score
from layerwise.solving.readout import BaseReadout
from layerwise.training.suspects import suspect_labels
from studies.analysis.mistakes import calibration, calibration_error, most_confident_mistakes, per_class
from studies.commands.options import Source
from studies.commands.saved import SavedModel
from studies.commands.terminal import cuts_table, json_output, progress_bar, say, show, signpost
from studies.report.mistakes_page import FILES, THUMBNAILS, render
from studies.runs.folder import claim_folder
from studies.runs.records import Record


def run(
    saved: SavedModel,
    data: str,
    skip_unreadable: bool,
    as_json: bool,
    include_seen: bool = False,
    out: Path | None = None,
    overwrite: bool = False,
) -> None:
    with json_output(as_json) as printed, ExitStack() as held:
        started, model = time.perf_counter(), saved.open()
        reads = [saved.folder, *Source(data).paths]
        # A page costs little to make again, so a new one replaces an old one unasked.
        folder = out and held.enter_context(
            claim_folder(out, {"command": "evaluate"}, FILES, overwrite, reads=reads)
        )
        with progress_bar() as progress:
            unseen = model.unseen(data, skip_unreadable, include_seen, progress)
        test = unseen.split
        for note in unseen.notes:
            say(note)

        def row(name: str, scores: Tensor, readout: BaseReadout, cost: tuple[int, int]) -> Record:
            score = Score.of(scores, test.labels)
            return {
                "name": name,
                "validation_accuracy": float(readout.validation_accuracy),
                "test_accuracy": score.accuracy,
                "test_interval": score.interval,
                "balanced_accuracy": score.balanced_accuracy,
                "top5_accuracy": score.top5_accuracy,
                "class_accuracies": dict(zip(model.classes, score.class_accuracies, strict=True)),
                "flops": cost[0],
                "parameters": cost[1],
            }

        with progress_bar() as progress:
            scores, costs = model.scores(test.images, progress=progress), model.costs()
        readouts = dict(zip(model.cut_names, model.cut_readouts, strict=True))
        cuts = [row(name, scores[name], readouts[name], costs[name]) for name in model.cut_names]
        whole = (
            row(FUSED, scores[FUSED], model.readout, costs[model.cut_names[-1]])
            if model.is_fused
            else cuts[-1]
        )
        show(cuts_table(cuts if whole is cuts[-1] else [*cuts, whole]))
        left_out = f", and left out {unseen.left_out:,} that the model has seen" * bool(unseen.left_out)
        show(f"Scored on {len(test):,} images{left_out}. Validation accuracy is from when it was fitted.")
        printed.update(scored=len(test), left_out=unseen.left_out, notes=unseen.notes)
        tables, mistaken = _tables(model, unseen, scores[FUSED])
        printed.update(whole, cuts=cuts, **tables)
        if folder:
            suspects, doubted = _suspects(model, unseen.source)
            printed.update(suspects)
            names = {"model": saved.folder.resolve().name, "data": Path(data).resolve().name}
            folder.publish(render(printed, names, {"mistakes": mistaken, "suspects": doubted}))
            show(f"Report: {folder.path / FILES[0]}")
            signpost("label new images", "predict", *saved.words, "FOLDER")
        else:
            page = f"{saved.folder.resolve().name}-mistakes"
            signpost("see what it gets wrong", "evaluate", *saved.words, "--data", data, "--out", page)
        printed.update(seconds=time.perf_counter() - started)


def _tables(model: Network, unseen: Unseen, scores: Tensor) -> tuple[Record, Tensor]:
    """And the images of the leading mistakes."""
    test, classes = unseen.split, list(map(class_name, model.classes))
    score, confidences = Score.of(scores, test.labels), model.readout.probabilities(scores).amax(1)
    bins, rows = calibration(confidences, score.correct), most_confident_mistakes(confidences, score.correct)
    names = unseen.source.names_of(test, classes, (TEST, VALIDATION, TRAIN))
    return {
        "classes": classes,
        "per_class": per_class(score, classes),
        "confusion": score.confusion.tolist(),
        "calibration": bins,
        "calibration_error": calibration_error(bins),
        "mistakes": _listed(rows, names, test, classes, score.predictions[rows], confidences[rows]),
    }, test.images[rows[:THUMBNAILS]]


def _suspects(model: Network, source: RawSplits) -> tuple[Record, Tensor]:
    """Among all images outside a given test split, under the labels that they have now."""
    roles = [role for role in (TRAIN, VALIDATION) if role in source.splits]
    classes = tuple(dict.fromkeys(name for role in roles for name in source.splits[role][1]))
    splits = [source.split(role, classes, role) for role in roles]
    if len(classes) < 2 or not any(
        model.seen is None or among(each.keys, model.seen).any() for each in splits
    ):
        return {"labels_checked": 0, "suspects": []}, torch.empty(0)
    split = splits[0] if len(splits) == 1 else Split.joined(splits, room_for_images())
    with progress_bar() as progress:
        found = suspect_labels(model, split, progress=progress)
    names = source.names_of(split, classes, roles)
    listed = _listed(found.rows, names, split, classes, found.likelier, found.of_likelier)
    listed = [
        row | {"label_confidence": own} for row, own in zip(listed, found.of_label.tolist(), strict=True)
    ]
    return {"labels_checked": len(split), "suspects": listed}, split.images[found.rows[:THUMBNAILS]]


def _listed(
    rows: Tensor,
    names: list[str],
    split: Split,
    classes: Sequence[str],
    predicted: Tensor,
    confidences: Tensor,
) -> list[Record]:
    columns = (values.tolist() for values in (rows, split.labels[rows], predicted, confidences))
    return [
        {
            "image": inert(names[row]),
            "label": classes[label],
            "predicted": classes[other],
            "confidence": confidence,
        }
        for row, label, other, confidence in zip(*columns, strict=True)
    ]
