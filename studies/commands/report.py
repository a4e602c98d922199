"""`layerwise report`: a report's pages again, from its results."""

from pathlib import Path

from layerwise.base.files import write_together
from studies.commands.terminal import announce, show
from studies.report.pages import render
from studies.report.paper import FOLDER, INDEX, paper_files
from studies.runs.results import read_results


def run(folder: Path, paper: bool = False) -> None:
    results = read_results(folder)
    files = render(results) | (paper_files(results) if paper else {})
    write_together({folder / name: content for name, content in files.items()})
    announce(results, folder)
    if paper:
        show(f"Figures and tables for LaTeX: {folder / FOLDER}. To see them all, run pdflatex {INDEX} there.")
