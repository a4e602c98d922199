"""`layerwise fit --readout linear`: ten times the images, two workers, and 1,000 classes."""

import tempfile
from collections.abc import Sequence
from pathlib import Path

from benchmarks.commands import many_images, run_command
from benchmarks.side import SUMMARY, Run, ratio, summary, table

BUDGET = ["--memory", "2GiB", "--widths", "24,32,64"]
SHARED = ["--data", "cifar10", "--widths", "32,64,96"]
TORCHRUN = [
    "torch.distributed.run",
    "--nproc-per-node=2",
    "--master-addr=127.0.0.1",
    "--local-addr=127.0.0.1",
    "-m",
]


def _fit(folder: Path, arguments: list[str], launcher: Sequence[str] = (), threads: int = 0) -> Run:
    return run_command(folder, ["fit", "--readout=linear", *arguments], launcher, threads)


def measure(work: Path) -> dict[str, list[Run]]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        runs = {
            f"{n:,} images in 2 GiB": _fit(folder, many_images(folder / str(n), n) + BUDGET)
            for n in (50_000, 500_000)
        }
        runs["one worker of one thread"] = _fit(folder, SHARED, threads=1)
        runs["two workers of one thread"] = _fit(folder, SHARED, TORCHRUN, threads=1)
        runs["1,000 classes, 20,000 images"] = _fit(folder, many_images(folder / "many", 20_000, 1000))
    return {name: [run] for name, run in runs.items()}


def present(runs: dict[str, list[Run]]) -> str:
    small, large, one, two, _ = runs.values()
    return table(["Fit", *SUMMARY], [[name, *summary(some)] for name, some in runs.items()]) + (
        f"\nTen times the images take {ratio(large, small)} times as long. Two workers are {ratio(one, two)}"
        " times as fast as one. The large and many-class sets are made from CIFAR-10, so their accuracy"
        " means little.\n"
    )
