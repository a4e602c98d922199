"""`make reports`: run the published studies, and write `reports/published/` and `reports/README.md`."""

import os
import shlex
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import chain
from pathlib import Path
from typing import Annotated

import typer

from layerwise.base.files import write_atomically, write_together
from studies.report.overview import overview
from studies.report.pages import render
from studies.runs.results import RESULTS, read_results

PROBE = "--data cifar10 --train-size 10000 --validation-size 2000 --seeds 5"
COMMANDS = {
    "truncation-cifar10": "study truncation --data cifar10 --size full",
    "truncation-cifar100": "study truncation --data cifar100 --size full",
    "truncation-fashion-mnist": "study truncation --data fashion-mnist --size full",
    "obv-midtargets-cifar10": "study obv-midtargets --data cifar10 --size full",
    "obv-midtargets-cifar100": "study obv-midtargets --data cifar100 --size full",
    # The usual margin of half a point is about all the error that there is on MNIST.
    "obv-midtargets-mnist": "study obv-midtargets --data mnist --size full --margin 0.1",
    "granularity-cifar10": "study granularity --data cifar10 --size full",
    "sensitivity-cifar10": "study sensitivity --data cifar10 --size full",
    "loss-spikes-cifar10": "study loss-spikes --data cifar10 --size full",
    "lenet5-mnist": "study lenet5 --data mnist --size full",
    "rules-cifar10": "study rules --data cifar10 --size full",
    "probe-resnet-50-cifar10": f"probe hf:microsoft/resnet-50 {PROBE}",
    "probe-dinov2-small-cifar10": f"probe hf:facebook/dinov2-small {PROBE}",
}
PUBLISHED = "published"
# These report times, so each has the machine to itself.
TIMED = {"rules-cifar10", "probe-resnet-50-cifar10", "probe-dinov2-small-cifar10"}


def publish(run: Path, folder: Path) -> None:
    """Replace `folder` by the run's results and their pages.

    The run's own state stays behind, and without it no `--out`, even with `--overwrite`, writes there.
    """
    files = {RESULTS: (run / RESULTS).read_bytes(), **render(read_results(run))}
    shutil.rmtree(folder / "figures", ignore_errors=True)
    write_together({folder / name: content for name, content in files.items()})


def front_page(reports: Path) -> str:
    folders = [f"{PUBLISHED}/{name}" for name in COMMANDS]
    return overview({name: read_results(reports / name) for name in folders if (reports / name).is_dir()})


def main(
    names: Annotated[list[str] | None, typer.Argument(help="Which reports to make. [default: all]")] = None,
    reports: Annotated[Path, typer.Option(help="The folder to publish in.")] = Path("reports"),
    work: Annotated[Path, typer.Option(help="Where runs are kept, and resume.")] = Path(".runs/published"),
    jobs: Annotated[int, typer.Option(min=1, help="Runs at a time, of one thread each.")] = 2,
) -> None:
    if strangers := set(names or ()) - COMMANDS.keys():
        raise typer.BadParameter(f"no report named {min(strangers)!r}. Choose from: {', '.join(COMMANDS)}.")
    work.mkdir(parents=True, exist_ok=True)

    def run(name: str) -> int:
        command = [sys.executable, "-m", "layerwise", *shlex.split(COMMANDS[name]), "--out", str(work / name)]
        # The thread count changes rounding, so one thread gives the same numbers on any count of cores.
        threads = {"OMP_NUM_THREADS": "2" if name in TIMED else "1"}
        return subprocess.run(command, env=os.environ | threads).returncode

    names, failed = list(dict.fromkeys(names or COMMANDS)), []
    with ThreadPoolExecutor(jobs) as pool:
        shared, timed = (
            [name for name in names if name not in TIMED],
            [name for name in names if name in TIMED],
        )
        for name, status in zip(shared + timed, chain(pool.map(run, shared), map(run, timed)), strict=True):
            if status:
                failed.append(name)
            else:
                publish(work / name, reports / PUBLISHED / name)
                write_atomically(reports / "README.md", front_page(reports))
    if failed:
        sys.exit(f"Error: {', '.join(failed)} did not finish, and stayed as published. See the errors above.")


if __name__ == "__main__":
    typer.run(main)
