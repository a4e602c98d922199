"""What the commands print. Results go to stdout, and all else to stderr."""

import json
import shlex
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, redirect_stdout
from itertools import count
from pathlib import Path
from typing import Any

import rich.progress
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from layerwise.base.progress import Progress
from layerwise.base.text import inert
from layerwise.data import Dataset
from studies.report.pages import HTML
from studies.runs.findings import amount
from studies.runs.records import Record
from studies.runs.results import DataSummary, Results

LISTED_CLASSES = 20
# With one class this many times the size of another, plain accuracy can mislead.
UNEVEN = 3
# In a log file, a long step gets a line this often.
LOG_SECONDS = 30


def _console(stderr: bool) -> Console:
    # Users' text stays text: a class may be called [red] or :cat:.
    console = Console(stderr=stderr, markup=False, emoji=False, highlight=False, soft_wrap=True)
    if not console.is_terminal:
        console.width = 200
    return console


def say(message: Any) -> None:
    _console(stderr=True).print(_safe(message))


def show(result: Any) -> None:
    _console(stderr=False).print(_safe(result))


def _safe(shown: Any) -> Any:
    return inert(shown, keep="\n") if isinstance(shown, str) else shown


def table(columns: Sequence[str], rows: Sequence[Sequence[str]]) -> Table:
    made = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for index, name in enumerate(columns):
        made.add_column(name, justify="right" if index else "left", overflow="fold")
    for row in rows:
        made.add_row(*map(inert, row))
    return made


@contextmanager
def json_output(wanted: bool) -> Iterator[dict[str, Any]]:
    """Fill the dict. If JSON is wanted it alone goes to stdout, whatever else is printed meanwhile."""
    result: dict[str, Any] = {}
    with redirect_stdout(sys.stderr if wanted else sys.stdout):
        yield result
    if wanted:
        print(json.dumps(result))


@contextmanager
def progress_bar() -> Iterator[Progress]:
    """A bar with the time left; in a log file, a line for each new step."""
    console = _console(stderr=True)
    columns = (
        rich.progress.BarColumn(),
        rich.progress.MofNCompleteColumn(),
        rich.progress.TimeRemainingColumn(),
        rich.progress.TextColumn("left · {task.description}", markup=False),
    )
    bar = rich.progress.Progress(
        *columns, console=console, transient=True, speed_estimate_period=1e9, disable=not console.is_terminal
    )

    said_at = time.monotonic()

    def advance(doing: str, done: int, total: int) -> None:
        nonlocal said_at
        if not bar.tasks or done < bar.tasks[-1].completed:
            for finished in bar.task_ids:
                bar.remove_task(finished)
            bar.add_task("", total=total, completed=done)
        task = bar.tasks[-1]
        is_new = doing != task.description or time.monotonic() > said_at + LOG_SECONDS
        bar.update(task.id, description=doing, completed=done, total=total)
        if is_new and not console.is_terminal:
            left = f", about {task.time_remaining:.0f} s left" if task.time_remaining else ""
            console.print(f"[{done}/{total}{left}] {doing}")
            said_at = time.monotonic()

    with bar:
        yield advance


def describe(data: Dataset, every_class: bool = False) -> list[Any]:
    """What was found: classes, counts, splits and size."""
    k = len(data.classes)
    counts = [
        split.labels.bincount(minlength=k).tolist() for split in (data.train, data.validation, data.test)
    ]
    rows = [[name, *(f"{split[index]:,}" for split in counts)] for index, name in enumerate(data.classes)]
    if k > LISTED_CLASSES and not every_class:
        rows[LISTED_CLASSES:] = [[f"and {k - LISTED_CLASSES:,} more", "", "", ""]]
    parts = [str(DataSummary.of(data)), table(["class", "train", "validation", "test"], rows), *data.notes]
    if max(counts[0]) > UNEVEN * min(counts[0]):
        parts.append(
            "The classes are uneven, so watch the balanced accuracy. To weigh them equally, give a fit or a"
            " probe --class-weight balanced."
        )
    return parts


def public(record: Record) -> Record:
    """A record without its image-by-image detail."""
    kept = {key: value for key, value in record.items() if key != "correct"}
    return {**kept, "cuts": [public(cut) for cut in kept["cuts"]]} if "cuts" in kept else kept


def cuts_table(cuts: Sequence[Record]) -> Table:
    rows = [
        [
            cut["name"],
            f"{cut['validation_accuracy']:.2%}",
            f"{cut['test_accuracy']:.2%}",
            "{:.1%} to {:.1%}".format(*cut["test_interval"]),
            f"{cut['balanced_accuracy']:.2%}",
            amount(cut["flops"]),
            f"{cut['parameters']:,}",
        ]
        for cut in cuts
    ]
    return table(["cut", "validation", "test", "95% interval", "balanced", "FLOPs", "parameters"], rows)


def announce(results: Results, folder: Path) -> None:
    show(f"\n{results.question}\n{results.findings.answer}\n\nReport: {folder / HTML}")


def signpost(purpose: str, *words: object) -> None:
    """Name the command that usually comes next, ready to paste."""
    say(f"Next, to {purpose}: {shlex.join(['layerwise', *map(str, words)])}")


def point_to_fit(purpose: str, *words: object) -> None:
    """Its folder is one that is not there yet, since `fit` refuses to write over another run."""
    names = (f"model-{number}" if number > 1 else "model" for number in count(1))
    signpost(purpose, "fit", *words, "--out", next(name for name in names if not Path(name).exists()))


@contextmanager
def working(doing: str) -> Iterator[None]:
    """For a step that cannot tell how far it has come."""
    console = _console(stderr=True)
    if not console.is_terminal:
        console.print(doing)
    with console.status(Text(doing)) if console.is_terminal else nullcontext():
        yield
