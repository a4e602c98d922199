"""Keeping a model up, through the real commands, on CIFAR-10 images enlarged to 500×375 JPEG files.

A fit on 2,000 photos is updated with 5% more. Times are whole processes, from start to exit.
Each was timed once. Then 105 photos, or 5%, are moved to a wrong class at random, and the model is updated
and evaluated. "Found" is the share of those that are among the first 105 on its list of doubtful labels.
"""

import json
import shutil
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

import layerwise
from benchmarks.backbone_peers import BACKBONES
from benchmarks.side import Run, kept_side, spread, table

PHOTOS, SHARE, SEEDS, SIZE = 2000, 0.05, 3, (500, 375)


def _command(*words: object) -> Run:
    started = time.perf_counter()
    command = [sys.executable, "-m", "layerwise", *map(str, words), "--json"]
    return json.loads(subprocess.check_output(command, stderr=subprocess.DEVNULL)) | {
        "seconds": time.perf_counter() - started
    }


def _found(model: Path, photos: Path, seed: int) -> float:
    source, files = np.random.default_rng(seed), sorted(photos.glob("*/*"))
    classes, moved = sorted(folder.name for folder in photos.iterdir()), set()
    for row in source.choice(len(files), round(SHARE * len(files)), replace=False):
        wrong = source.choice([name for name in classes if name != files[row].parent.name])
        moved.add(str(files[row].rename(photos / wrong / files[row].name)))
    _command("update", model, "--data", photos)
    suspects = _command("evaluate", model, "--data", photos, "--out", photos.with_name("page"))["suspects"]
    return len(moved & {row["image"] for row in suspects[: len(moved)]}) / len(moved)


def upkeep(backbone: str) -> Run:
    data = layerwise.load_data("cifar10", train_size=round(PHOTOS * (1 + SHARE)))
    with tempfile.TemporaryDirectory() as folder:
        photos, model, runs = Path(folder, "photos"), Path(folder, "model"), []
        fit = "fit", "--backbone", f"hf:{BACKBONES[backbone]}", "--out", model
        for rows, words in ((range(PHOTOS), fit), (range(PHOTOS, len(data.train)), ("update", model))):
            for row in rows:
                (path := photos / data.classes[data.train.labels[row]] / f"{row}.jpg").parent.mkdir(
                    parents=True, exist_ok=True
                )
                pixels = data.train.images[row : row + 1][0].permute(1, 2, 0).numpy()
                Image.fromarray(pixels).resize(SIZE).save(path, quality=90)
            runs.append(_command(*words, "--data", photos))
        found = [
            _found(model, Path(shutil.copytree(photos, f"{photos}{seed}")), seed) for seed in range(SEEDS)
        ]
    first, second = runs
    return {key: first[key] for key in ("seconds", "test_accuracy")} | {
        "update_seconds": second["seconds"],
        "added": second["added"],
        "found": found,
    }


def measure(backbone: str, work: Path) -> dict[str, list[Run]]:
    return {BACKBONES[backbone]: [kept_side(work, upkeep, backbone=backbone)]}


JOBS = {f"upkeep-{name}": partial(measure, name) for name in BACKBONES}


def present(runs: dict[str, list[Run]]) -> str:
    rows = [
        [
            name,
            f"{100 * run['test_accuracy']:.1f}",
            f"{run['seconds']:.0f}",
            f"{run['update_seconds']:.0f}",
            f"{run['update_seconds'] / run['seconds']:.1%}",
            spread([100 * share for share in run["found"]], ".0f"),
        ]
        for name, (run,) in runs.items()
    ]
    columns = ["Test accuracy (%)", "Fit (s)", "Update (s)", "Update over fit", f"Found (%), {SEEDS} draws"]
    return table(["Backbone", *columns], rows)
