"""`layerwise evaluate`: a saved model's accuracy on a data set."""

import time

from torch import Tensor

from layerwise.network.network import FUSED
from layerwise.solving.metrics import Score
from layerwise.solving.readout import BaseReadout
from studies.commands.saved import SavedModel
from studies.commands.terminal import cuts_table, json_output, progress_bar, say, show
from studies.runs.records import Record


def run(
    saved: SavedModel, data: str, skip_unreadable: bool, as_json: bool, include_seen: bool = False
) -> None:
    with json_output(as_json) as printed:
        started, model = time.perf_counter(), saved.open()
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

        scores, costs = model.scores(test.images), model.costs()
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
        printed.update(whole, cuts=cuts, seconds=time.perf_counter() - started)
