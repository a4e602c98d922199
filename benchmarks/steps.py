"""All of CIFAR-100, learned ten classes at a time by `update`, and at once by `fit`.

Both sides read the same kept features, so no time is compared. The last models are scored on all test images.
An update solves afresh, so the two should be equal. `update` was mended after a first run had been scored, in
which its rounding differed from that of `fit` and put it one test image ahead.
"""

import time
from functools import partial
from pathlib import Path

import layerwise
from benchmarks.backbone_peers import BACKBONES
from benchmarks.backbones import scored_on
from benchmarks.side import Run, kept_side, table

STEP = 10


def learned(backbone: str, first_classes: int, kept: str) -> Run:
    whole, started = layerwise.load_data("cifar100"), time.perf_counter()

    def up_to(k: int) -> layerwise.Dataset:
        splits = {"train": whole.pool, "test": whole.test}
        some = {name: split[(split.labels < k).nonzero()[:, 0]] for name, split in splits.items()}
        return layerwise.load_data({name: (split.images[:], split.labels) for name, split in some.items()})

    network = layerwise.fit(
        data := up_to(first_classes), backbone=f"hf:{BACKBONES[backbone]}", checkpoints=kept
    )
    for k in range(first_classes + STEP, len(whole.classes) + 1, STEP):
        network = layerwise.update(network, data := up_to(k), checkpoints=kept)
    return {"seconds": time.perf_counter() - started, "test_accuracy": scored_on(data.test, network, kept)}


def measure(backbone: str, work: Path) -> dict[str, list[Run]]:
    side = partial(kept_side, work, learned, backbone=backbone, kept=str(work))
    return {BACKBONES[backbone]: [side(first_classes=STEP), side(first_classes=100)]}


JOBS = {f"steps-{name}": partial(measure, name) for name in BACKBONES}


def present(runs: dict[str, list[Run]]) -> str:
    accuracies = {name: [100 * run["test_accuracy"] for run in pair] for name, pair in runs.items()}
    rows = [
        [name, f"{steps:.2f}", f"{once:.2f}", f"{steps - once:+.2f}"]
        for name, (steps, once) in accuracies.items()
    ]
    return table(["Backbone", "In ten steps (%)", "At once (%)", "Difference (points)"], rows)
