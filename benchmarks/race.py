"""CIFAR-10 accuracy against wall time: `obv` and `local`, beside backprop and random patches."""

import statistics
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from benchmarks.backprop_cnn import backprop_cnn
from benchmarks.fits import layerwise_fit
from benchmarks.presets import SEEDS
from benchmarks.random_patches import random_patches
from benchmarks.side import SUMMARY, Run, kept_side, points, ratio, summary, table

SMALL, LARGE = (32, 64, 128), (48, 96, 192)
LOCAL: dict[str, Any] = {"rule": "local", "descent": {"epochs": 2, "flip": True}}
PATCH_FILTERS = 512
NARROW: dict[str, Any] = {"widths": (40, 48, 96), "grids": (4, 3, 3), "block_images": 8000}
PAIRS = {
    "1,000 images": ("obv, 1,000 images", "backprop, 1,000 images"),
    "5,000 images": ("obv, 5,000 images", "backprop, 5,000 images"),
    "obv at about 1 minute": ("obv, fast", "backprop, 60 s"),
    "obv at about 5 minutes": ("obv, balanced", "backprop, 300 s"),
    "local at about 5 minutes": ("local, 5 minutes", "backprop, 300 s"),
    "narrow obv against random patches": ("obv, narrow", "patches, one layer"),
    "fast obv against random patches": ("obv, fast", "patches, one layer"),
}
TICKS = (30, 60, 120, 300, 600, 1200)
COLOURS = {"obv": "#0072b2", "local": "#009e73", "backprop": "#444444", "patches": "#e69f00"}


def measure(work: Path) -> dict[str, list[Run]]:
    runs: dict[str, list[Run]] = {}

    def add(name: str, side: Callable[..., Run], **arguments: Any) -> Run:
        runs.setdefault(name, []).append(kept_side(work, side, **arguments))
        return runs[name][-1]

    ours = partial(add, side=layerwise_fit, data="cifar10")
    backprop = partial(add, side=backprop_cnn, widths=SMALL)
    for seed in range(SEEDS["fast"]):
        for n in (1000, 5000):
            seconds = ours(f"obv, {n:,} images", seed=seed, train_size=n)["seconds"]
            backprop(f"backprop, {n:,} images", seconds=seconds, seed=seed, train_size=n)
        ours("obv, fast", preset="fast", seed=seed)
        backprop("backprop, 60 s", seconds=60, seed=seed)
    backprop("backprop, 60 s, 15,000 images", seconds=60, seed=0, train_size=15_000)
    add("patches, one layer", random_patches, filters=PATCH_FILTERS, seed=0)
    ours("obv, narrow", seed=0, **NARROW)
    backprop("backprop, 300 s", seconds=300, widths=LARGE, seed=0)
    ours("local, 5 minutes", seed=0, **LOCAL)
    for preset in ("balanced", "best"):
        for seed in range(SEEDS[preset]):
            ours(f"obv, {preset}", preset=preset, seed=seed)
    return runs


def present(runs: dict[str, list[Run]]) -> str:
    rows = []
    for name, pair in PAIRS.items():
        ours, theirs = (runs[side][: min(len(runs[each]) for each in pair)] for side in pair)
        rows.append([name, points(ours, theirs), ratio(ours, theirs)])
    sides = table(["Side", *SUMMARY], [[name, *summary(some)] for name, some in runs.items()])
    pairs = table(["Comparison", "Our accuracy less the peer's (points)", "Our time over the peer's"], rows)
    return f"![Accuracy against time](race.png)\n\n{sides}\n{pairs}"


def draw(runs: dict[str, list[Run]], path: Path) -> None:
    figure = Figure((6.4, 3.8), layout="constrained")
    axes = figure.subplots()
    for rule, colour in COLOURS.items():
        whole = [some for name, some in runs.items() if name.startswith(rule) and "images" not in name]
        means = sorted(
            (
                statistics.mean(r["seconds"] for r in some),
                100 * statistics.mean(r["test_accuracy"] for r in some),
            )
            for some in whole
        )
        axes.plot(
            *zip(*means, strict=True), "o-", color=colour, label=rule + " (reference)" * (rule == "backprop")
        )
    axes.set(xscale="log", xlabel="Wall time from loading (s)", ylabel="CIFAR-10 test accuracy (%)")
    axes.set_xticks(TICKS, map(str, TICKS))
    axes.minorticks_off()
    axes.grid(alpha=0.3)
    axes.legend(frameon=False)
    figure.savefig(path, dpi=130)
