"""Peak memory beside `--memory`, for inputs that strain each part of the plan."""

import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

import layerwise
from benchmarks.commands import many_images, run_command
from benchmarks.side import Run, table

WIDE_MODEL = """
from torch import nn
def net():
    return nn.Sequential(*(nn.Sequential(nn.Conv2d(c, 256, 1), nn.ReLU()) for c in (3, 256)))
"""
NODES = ["--nodes", "4096", "--widths", "24,32,64"]


def _photos(folder: Path, n: int, side: int) -> list[str]:
    some = layerwise.load_data("cifar10").train[:n]
    for index, (image, label) in enumerate(zip(some.images[:], some.labels.tolist(), strict=True)):
        (folder / str(label)).mkdir(parents=True, exist_ok=True)
        picture = Image.fromarray(image.permute(1, 2, 0).numpy()).resize((side, side))
        picture.save(folder / str(label) / f"{index}.jpg")
    return ["--data", str(folder)]


def _within(folder: Path, mebibytes: int, words: list[str]) -> list[Run]:
    return [run_command(folder, [*words, "--memory", f"{mebibytes}MiB"]) | {"budget_gib": mebibytes / 1024}]


def large_inputs(work: Path) -> dict[str, list[Run]]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        large = ["fit", *_photos(folder / "large", 600, 512), "--image-size", "512"]
        (folder / "dense.toml").write_text("widths = [32, 32]\nstrides = [1, 1]")
        (folder / "wide.py").write_text(WIDE_MODEL)
        wide = ["probe", f"{folder / 'wide.py'}:net", *_photos(folder / "small", 100, 256)]
        runs = {
            "`fit` on 600 colour images of 512 pixels": _within(folder, 1300, large),
            "The same, with `--readout linear`": _within(folder, 1300, [*large, "--readout", "linear"]),
            "The same, with no stride": _within(
                folder, 1300, [*large, "--train-size", "60", "--config", str(folder / "dense.toml")]
            ),
            "`probe` of maps of 256×256×256": _within(folder, 2048, wide),
            "The same, in less": _within(folder, 1024, wide),
        }
        Image.fromarray(np.zeros((8900, 8900, 3), np.uint8)).save(folder / "small" / "0" / "poster.png")
        poster = ["fit", "--data", str(folder / "small")]
        runs["`fit` with one PNG of 79 million pixels"] = _within(folder, 1300, poster)
        runs["The same PNG, in less"] = _within(folder, 1024, poster)
    return runs


def many(work: Path) -> dict[str, list[Run]]:
    with tempfile.TemporaryDirectory() as name:
        return {
            f"`fit` of 4,096 RBF nodes on {n:,} images": _within(
                Path(name), 2048, ["fit", *many_images(Path(name, str(n)), n), *NODES]
            )
            for n in (50_000, 500_000)
        }


JOBS = {"memory-large": large_inputs, "memory-many": many}


def present(runs: dict[str, list[Run]]) -> str:
    rows = [
        [
            name,
            f"{run['budget_gib']:.2f}",
            f"{run['peak_gib']:.2f}",
            "refused" if "refused" in run else f"{run['seconds']:.0f}",
        ]
        for name, (run,) in runs.items()
    ]
    return table(["Command", "Budget GiB", "Peak GiB", "Seconds"], rows)
