"""What gradients reach when time is no object. Each run is one seed.

Backprop keeps the recipe that was tuned for its race with `balanced`. The gain from its last doubling of time
shows how near it has come to convergence. CIFAR-100 has a third run because its second still gained over a
point on the test images. `local` trains one block at a time by descent, and has our readout.
Processors with the same instructions can differ in speed, so compare the epochs here with those of the race.
"""

from functools import partial
from pathlib import Path

from benchmarks.backprop_cnn import backprop_cnn
from benchmarks.fits import layerwise_fit
from benchmarks.race import DATA
from benchmarks.side import SUMMARY, Run, kept_side, summary, table

MINUTES = {"cifar10": (20, 40), "cifar100": (20, 40, 80)}
RECIPES = {
    "cifar10": {"width": 24, "rate": 0.2, "score_scale": 0.5, "shift": 2},
    "cifar100": {"width": 48, "rate": 0.4, "score_scale": 0.5, "shift": 2},
}
EPOCHS = 6
LOCAL = {
    "rule": "local",
    "preset": "balanced",
    "widths": (64, 128, 256),
    "grids": (3, 3, 2),
    "descent": {"epochs": EPOCHS, "flip": True, "shift": 2},
}


def backprop(work: Path, data: str) -> dict[str, list[Run]]:
    train = partial(kept_side, work, backprop_cnn, data=data, seed=0, **RECIPES[data])
    return {f"backprop: {data}, {n} minutes": [train(seconds=60 * n)] for n in MINUTES[data]}


def local(work: Path) -> dict[str, list[Run]]:
    run = kept_side(work, layerwise_fit, data="cifar10", seed=0, **LOCAL)
    return {"local: cifar10, balanced readout": [run | {"epochs": EPOCHS}]}


JOBS = {**{f"long-{data}": partial(backprop, data=data) for data in DATA}, "long-local": local}


def present(runs: dict[str, list[Run]]) -> str:
    rows = [[name, *summary(some), f"{some[0]['epochs']:.0f}"] for name, some in runs.items()]
    return table(["Side", *SUMMARY, "Epochs"], rows)
