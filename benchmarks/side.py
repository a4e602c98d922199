"""One side of a comparison, run in a process of its own so that its peak memory is its own."""

import json
import multiprocessing
import resource
import statistics
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

from layerwise.base.files import write_atomically
from layerwise.base.seeds import digest
from studies.analysis.intervals import over_seeds

Run = dict[str, Any]
"""At least `seconds` and `test_accuracy`."""

PEAK_UNIT = 1 if sys.platform == "darwin" else 1024


def run_side(side: Callable[..., Run], **arguments: Any) -> Run:
    print(side.__name__, arguments, end=" ", file=sys.stderr, flush=True)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        run = process.submit(_with_peak, side, arguments).result()
    print(
        f"{run['test_accuracy'] or run['validation_accuracy']:.2%} in {run['seconds']:.0f} s", file=sys.stderr
    )
    return run


def kept_side(work: Path, side: Callable[..., Run], **arguments: Any) -> Run:
    """Stored in `work`, so that a job of an hour resumes, and two jobs share a long run."""
    if not (path := work / f"{side.__name__}-{digest(sorted(arguments.items()))}.json").is_file():
        write_atomically(path, json.dumps(run_side(side, **arguments)))
    return json.loads(path.read_text())


def _with_peak(side: Callable[..., Run], arguments: dict[str, Any]) -> Run:
    run = side(**arguments)
    return run | {"peak_gib": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * PEAK_UNIT / 2**30}


def spread(values: Sequence[float], form: str) -> str:
    """The mean, and the range if there are several."""
    ends = f" ({min(values):{form}} to {max(values):{form}})" if len(values) > 1 else ""
    return f"{statistics.mean(values):{form}}{ends}"


def ratio(first: Sequence[Run], second: Sequence[Run], key: str = "seconds") -> str:
    return spread([a[key] / b[key] for a, b in zip(first, second, strict=True)], ".2f")


def points(first: Sequence[Run], second: Sequence[Run], key: str = "test_accuracy") -> str:
    return spread([100 * (a[key] - b[key]) for a, b in zip(first, second, strict=False)], "+.1f")


def lead(first: Sequence[Run], second: Sequence[Run]) -> str:
    """In points of test accuracy, paired by seed, with a 95% interval."""
    gaps = [100 * (a["test_accuracy"] - b["test_accuracy"]) for a, b in zip(first, second, strict=True)]
    return over_seeds(gaps).text(signed=True)


def interval(runs: Sequence[Run], less: Sequence[Run] = ()) -> str:
    """Validation accuracy, or its paired difference from that of `less`, with a 95% interval over seeds."""
    values = [100 * run["validation_accuracy"] for run in runs]
    if less:
        values = [value - 100 * run["validation_accuracy"] for value, run in zip(values, less, strict=True)]
    found, form = over_seeds(values), "+.2f" if less else ".1f"
    return f"{found.value:{form}} ({found.low:{form}} to {found.high:{form}})"


def summary(runs: Sequence[Run]) -> list[str]:
    """Under `SUMMARY`'s headings."""
    return [
        str(len(runs)),
        spread([100 * run["test_accuracy"] for run in runs], ".2f"),
        spread([run["seconds"] for run in runs], ".1f" if runs[0]["seconds"] < 20 else ".0f"),
        f"{max(run['peak_gib'] for run in runs):.1f}",
    ]


SUMMARY = ["Runs", "Test accuracy (%)", "Seconds", "Peak GiB"]


def table(columns: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [columns, ["---"] * len(columns), *rows]) + "\n"
