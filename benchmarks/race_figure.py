"""Accuracy against seconds, for every side that trained on all of a data set."""

from pathlib import Path
from statistics import mean

from matplotlib.figure import Figure

from benchmarks.side import Run

TITLES = {"cifar10": "CIFAR-10", "cifar100": "CIFAR-100"}
TICKS = (30, 60, 120, 300, 600, 1200, 2400, 4800)
COLOURS = {"obv": "#0072b2", "backprop": "#444444", "local": "#d55e00"}


def draw(runs: dict[str, list[Run]], long_runs: dict[str, list[Run]], path: Path) -> None:
    """The `long_runs` stand apart, since nothing raced them on their own machine."""
    figure = Figure((8, 3.4), layout="constrained")
    raced = {
        data: title
        for data, title in TITLES.items()
        if any(f": {data}," in name for name in runs | long_runs)
    }
    for axes, (data, title) in zip(
        figure.subplots(1, len(raced), squeeze=False)[0], raced.items(), strict=True
    ):
        axes.set(xscale="log", xlabel="Wall time from loading (s)", ylabel="Test accuracy (%)", title=title)
        for side, colour in COLOURS.items():
            whole = [some for name, some in runs.items() if name.startswith(f"{side}: {data},")]
            means = sorted(
                (mean(run["seconds"] for run in some), 100 * mean(run["test_accuracy"] for run in some))
                for some in whole
            )
            if means:
                axes.plot(*zip(*means, strict=True), "o-", color=colour, label=side)
            for run in (run for some in whole for run in some):
                axes.plot(run["seconds"], 100 * run["test_accuracy"], ".", color=colour, alpha=0.4)
            alone = [
                (run["seconds"], 100 * run["test_accuracy"])
                for name, some in long_runs.items()
                if name.startswith(f"{side}: {data},")
                for run in some
            ]
            if alone:
                axes.plot(
                    *zip(*alone, strict=True), "s", color=colour, mfc="none", label=f"{side}, long runs"
                )
        left, right = axes.get_xlim()
        ticks = [tick for tick in TICKS if left / 2 <= tick <= 2 * right]
        axes.set_xticks(ticks, map(str, ticks))
        axes.minorticks_off()
        axes.grid(alpha=0.3)
        axes.legend(loc="lower right", framealpha=1)
    figure.savefig(path, dpi=130)
