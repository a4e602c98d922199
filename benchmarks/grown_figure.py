"""Accuracy against FLOPs, for the cuts of a backbone with and without a grown block."""

from pathlib import Path
from statistics import mean

from matplotlib.figure import Figure

from benchmarks.side import Run

ARMS = {
    "alone": ("The cut alone", "#444444"),
    "obv": ("With an obv block", "#0072b2"),
    "random": ("With a random block", "#d55e00"),
}


def draw(runs: dict[str, dict[str, list[Run]]], path: Path) -> None:
    figure = Figure((6, 3.4), layout="constrained")
    axes = figure.subplots()
    axes.set(xlabel="GFLOPs for one image", ylabel="Test accuracy (%)", title="ResNet-50 on CIFAR-10")
    for arm, (label, colour) in ARMS.items():
        cuts = [arms[arm] for arms in runs.values()]
        flops = [seeds[0]["flops"] / 1e9 for seeds in cuts]
        percent = [[100 * run["test_accuracy"] for run in seeds] for seeds in cuts]
        axes.plot(flops, [*map(mean, percent)], "o-", color=colour, label=label, markersize=4)
        axes.plot(flops, percent, ".", color=colour, alpha=0.3)
    axes.grid(alpha=0.3)
    axes.legend(frameon=False)
    figure.savefig(path, dpi=130)
