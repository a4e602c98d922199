"""Run comparisons, and write their page from the results stored so far."""

import json
from pathlib import Path
from typing import Annotated

import typer

from benchmarks import grown_figure, race_figure
from benchmarks.sections import ABLATION, GROWN, JOBS, LONG_RUNS, PRESETS, RACE, SECTIONS, jobs_named
from layerwise.base.seeds import digest
from layerwise.network import presets
from layerwise.training.fit import METHOD_VERSION
from studies.runs.results import Provenance

JOBS_HELP = f"Any of these, or a first word for all that have it: {', '.join(JOBS)}. [default: all]"


def main(
    jobs: Annotated[list[str] | None, typer.Argument(help=JOBS_HELP)] = None,
    out: Annotated[Path, typer.Option(help="A job whose results are here is not run again.")] = Path(
        "reports/benchmarks"
    ),
) -> None:
    if strangers := [name for name in jobs or () if not jobs_named(name)]:
        raise typer.BadParameter(f"no job named {', '.join(strangers)}. Choose from: {', '.join(JOBS)}.")
    out.mkdir(parents=True, exist_ok=True)
    work = out / ".runs" / digest(METHOD_VERSION, repr(presets.PRESETS))
    for name in (job for word in jobs or JOBS for job in jobs_named(word)):
        if not (path := out / f"{name}.json").is_file():
            machine = Provenance.here(f"python -m benchmarks {name}", 0).model_dump(exclude={"seconds"})
            path.write_text(json.dumps({**machine, "runs": JOBS[name](work)}, indent=1))
    page = (
        "# Benchmark results\n\nWritten by `make bench`. A figure in brackets is the range over the runs.\n"
    )
    for section in SECTIONS:
        if section.stored(out):
            print(text := section.text(out))
            if section is not ABLATION:  # Its table stands in docs/method.md, beside the rule.
                page += text
            if section is RACE:
                ours = {f"obv: {name}": runs for name, runs in PRESETS.runs(out).items()}
                race_figure.draw(ours | RACE.runs(out), LONG_RUNS.runs(out), out / "race.png")
                page += "\n![Accuracy against time](race.png)\n\nSmall dots are single seeds.\n"
                page += "Squares are the long runs below, whose processors can differ from the race's.\n"
            if section is GROWN:
                grown_figure.draw(GROWN.runs(out), out / "grown.png")
                page += "\n![Accuracy against FLOPs](grown.png)\n\nSmall dots are single seeds.\n"
    (out / "README.md").write_text(page, "utf-8")


if __name__ == "__main__":
    typer.run(main)
