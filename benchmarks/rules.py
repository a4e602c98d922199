"""Each outside rule in its published setting, with its own head, beside the published accuracy.

Each run is one seed, in float32, and is scored once, after its last epoch.
Validation images chose `dfa`'s default learning rate from four, in runs of 20 epochs.
[The manual](../../docs/rules.md#the-rules) says where a setting departs from the authors' own.
"""

import time
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import layerwise
from benchmarks.side import Run, kept_side, table

# A head that trains alone keeps the last block's output for every image.
MEMORY = 8 * 2**30


@dataclass(frozen=True)
class Published:
    rule: str
    data: str
    accuracy: float
    source: str
    setting: str
    plan: dict[str, Any]
    images: int | None = None
    image_size: int | None = None


SETTINGS = {
    "forward-forward-mnist": Published(
        "forward-forward",
        "mnist",
        98.55,
        "Löwe's code",
        "3 layers of 1,000; 100 epochs of 50,000 images",
        {"options": {"epochs": 100}},
        images=50_000,
    ),
    "cwcomp-mnist": Published(
        "cwcomp",
        "mnist",
        99.42,
        "Papachristodoulou et al.",
        "blocks stop at epochs 2, 3, 4 and 5, and the head at 20",
        {"options": {"epochs": 5, "stops": [0.4, 0.6, 0.8, 1], "head_ratio": 3}},
    ),
    "cwcomp-cifar10": Published(
        "cwcomp",
        "cifar10",
        78.11,
        "Papachristodoulou et al.",
        "blocks stop at epochs 11, 16, 21 and 25, and the head at 50",
        {"options": {"epochs": 25, "head_ratio": 1}},
    ),
    "softhebb-cifar10": Published(
        "softhebb", "cifar10", 80.3, "Journé et al.", "1 epoch for the blocks, and 50 for the head", {}
    ),
    "dfa-mnist": Published(
        "dfa",
        "mnist",
        98.39,
        "BioTorch",
        "a LeNet on 32×32 images; 100 epochs",
        {
            "widths": (6, 16, 120, 84),
            "kernels": (5, 5, 1, 1),
            "pools": (2, 2, 1, 1),
            "options": {
                "epochs": 100,
                "dense": 2,
                "padded": False,
                "normalised": False,
            },
        },
        image_size=32,
    ),
}


def as_published(name: str) -> Run:
    """The authors set no images aside for validation, so those are learned from too."""
    setting = SETTINGS[name]
    data = layerwise.load_data(setting.data, image_size=setting.image_size)
    data = replace(
        data, train=layerwise.Split.joined([data.train, data.validation], MEMORY)[: setting.images]
    )
    started, resources = time.perf_counter(), layerwise.Resources(memory=MEMORY)
    model = layerwise.fit_own_head(data, setting.rule, preset="balanced", resources=resources, **setting.plan)
    seconds = time.perf_counter() - started
    score = layerwise.Score.of(model(data.test.images), data.test.labels)
    return {"seconds": seconds, "test_accuracy": score.accuracy, "test_interval": score.interval}


def reproduce(work: Path, name: str) -> dict[str, list[Run]]:
    return {name: [kept_side(work, as_published, name=name)]}


JOBS = {f"rule-{name}": partial(reproduce, name=name) for name in SETTINGS}


def present(runs: dict[str, list[Run]]) -> str:
    rows = []
    for name, (run,) in runs.items():
        setting, (low, high) = SETTINGS[name], run["test_interval"]
        rows.append(
            [
                f"`{setting.rule}`",
                setting.data,
                f"{setting.accuracy:g} ({setting.source})",
                f"{100 * run['test_accuracy']:.2f} ({100 * low:.1f} to {100 * high:.1f})",
                setting.setting,
                f"{run['seconds'] / 60:.0f}",
            ]
        )
    return table(
        ["Rule", "Data", "Published (%)", "Ours (%), with its 95% interval", "Setting", "Minutes"], rows
    )
