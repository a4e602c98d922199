"""Probes of a CNN's input and four cuts with λ chosen, on 5,000 CIFAR-10 images, forward passes included."""

import tempfile
import time
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression, RidgeClassifierCV
from sklearn.preprocessing import StandardScaler
from torch.nn import functional as F

import layerwise
import probes
from benchmarks.side import SUMMARY, Run, ratio, run_side, spread, summary, table
from probes.probing.run import PENALTIES

SIZES: dict[str, Any] = {"train_size": 5000, "validation_size": 1000, "test_size": 2000}
REPEATS = 2


def probe(library: str, folder: str) -> Run:
    data, model = layerwise.load_data("cifar10", **SIZES), layerwise.load(folder)
    started = time.perf_counter()
    if library == "Layerwise":
        cuts = [cut.test_accuracy for cut in probes.probe(model, data, control=False).cuts]
    else:
        labels = [split.labels.numpy() for split in (data.train, data.validation, data.test)]
        cuts = [PEERS[library](features, labels) for features in _hooked(model, data)]
    return {"seconds": time.perf_counter() - started, "test_accuracy": float(np.mean(cuts)), "cuts": cuts}


@torch.no_grad()
def _hooked(model: layerwise.Network, data: layerwise.Dataset) -> list[list[np.ndarray]]:
    """By cut and then by split: the standardised features that `probes.probe` would see."""
    taken: list[list[torch.Tensor]] = [[] for _ in range(1 + len(model.blocks))]
    for block, store in zip(model.blocks, taken[1:], strict=True):
        block.register_forward_hook(
            lambda _, __, out, store=store: store.append(F.adaptive_avg_pool2d(out, 4).flatten(1))
        )
    for split in (data.train, data.validation, data.test):
        for images in split.images.split(64):
            taken[0].append(images.flatten(1) / 255)
            model(images)
    cuts = [
        np.split(torch.cat(store).numpy(), np.cumsum([len(data.train), len(data.validation)]))
        for store in taken
    ]
    return [list(map(StandardScaler().fit(splits[0]).transform, splits)) for splits in cuts]


def _ridge(x: list[np.ndarray], y: list[np.ndarray]) -> float:
    alphas = [len(y[0]) * penalty for penalty in PENALTIES["ridge"]]
    return RidgeClassifierCV(alphas).fit(x[0], y[0]).score(x[2], y[2])


def _logistic(x: list[np.ndarray], y: list[np.ndarray]) -> float:
    with warnings.catch_warnings(action="ignore"):
        models = [
            LogisticRegression(alpha=len(y[0]) * each).fit(x[0], y[0]) for each in PENALTIES["logistic"]
        ]
    return max(models, key=lambda model: model.score(x[1], y[1])).score(x[2], y[2])


PEERS = {"hooks and RidgeClassifierCV": _ridge, "hooks and LogisticRegression": _logistic}


def measure(work: Path) -> dict[str, list[Run]]:
    with tempfile.TemporaryDirectory() as folder:
        data = layerwise.load_data("cifar10", **SIZES)
        layerwise.fit(data, readout="linear", widths=(32, 48, 64, 64), pools=(2, 2, 2, 1), views=1).save(
            folder
        )
        libraries = ["Layerwise", *PEERS]
        rounds = [
            [run_side(probe, library=name, folder=folder) for name in libraries] for _ in range(REPEATS)
        ]
    return {name: [each[index] for each in rounds] for index, name in enumerate(libraries)}


def present(runs: dict[str, list[Run]]) -> str:
    ours = runs["Layerwise"]

    def behind(some: list[Run]) -> str:
        return spread([100 * (a - b) for a, b in zip(some[0]["cuts"], ours[0]["cuts"], strict=True)], "+.1f")

    rows = [[name, *summary(some), ratio(some, ours), behind(some)] for name, some in runs.items()]
    return table(["Library", *SUMMARY, "Time over ours", "Points over ours, across cuts"], rows)
