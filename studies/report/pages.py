"""The report as HTML and as Markdown."""

import base64
import re
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from studies.report.figures import draw
from studies.report.folding import found, lines
from studies.report.sheets import trials_csv
from studies.runs.config import settings_toml
from studies.runs.findings import Claim, number
from studies.runs.results import Results

HTML, MARKDOWN, SHEET = PAGES = ("report.html", "report.md", "trials.csv")
VERDICTS = (
    "The study fixes each comparison and its margin, whatever the results. The margin is the smallest"
    " difference that counts as mattering. A difference is clear when its interval leaves out zero. Where"
    " several comparisons share one 5% risk of a false alarm, their intervals are wider than 95%."
    " Differences are taken before rounding."
)


def render(results: Results) -> dict[str, bytes | str]:
    """Every file of the report but `results.json`, by its name in the folder."""
    drawn = {
        _panel_file(figure.name, index): draw(panel)
        for figure in results.findings.all_figures()
        for index, panel in enumerate(figure.panels, 1)
    }
    shared: dict[str, Any] = {
        "results": results,
        "findings": results.findings,
        "settings": settings_toml(results.settings),
        "verdicts": VERDICTS,
        "duration": _duration(results.provenance.seconds),
        "embedded": lambda name: f"data:image/svg+xml;base64,{base64.b64encode(drawn[name]).decode()}",
        "fenced": _fenced,
    }
    html = html_page("report.html.jinja", **shared)
    markdown = markdown_page("report.md.jinja", **shared)
    return {**drawn, HTML: html, MARKDOWN: markdown, SHEET: trials_csv(results.trials)}


def html_page(template: str, **values: Any) -> str:
    return _templates(autoescape=True).get_template(template).render(values)


def markdown_page(template: str, **values: Any) -> str:
    return _templates(finalize=_inert_markdown).get_template(template).render(values)


def _templates(**options: Any) -> Environment:
    loader = PackageLoader("studies.report", ".")
    templates = Environment(
        loader=loader, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True, **options
    )
    templates.filters["verbatim"] = _Verbatim
    templates.globals.update(panel_file=_panel_file, effect=_effect, found=found, lines=lines)
    return templates


def _panel_file(figure: str, index: int) -> str:
    return f"figures/{figure}-{index}.svg"


def _effect(claim: Claim) -> str:
    digits = claim.estimate.places(claim.digits)
    value = number(claim.estimate.value, digits, signed=True)
    return f"{value} {claim.unit}".strip() + f" ({claim.estimate.interval(digits)}; margin {claim.margin:g})"


def _duration(seconds: float) -> str:
    if seconds >= 7200:
        return f"{seconds / 3600:.1f} hours"
    return f"{seconds:.0f} s" if seconds < 120 else f"{seconds / 60:.1f} min"


class _Verbatim(str):
    """Markdown that is already as it should be."""


def _fenced(code: str, language: str) -> _Verbatim:
    fence = "`" * max(3, 1 + max(map(len, re.findall("`+", code)), default=0))
    return _Verbatim(f"{fence}{language}\n{code.rstrip()}\n{fence}")


def _inert_markdown(value: Any) -> Any:
    if isinstance(value, _Verbatim):
        return value
    return re.sub(r"[\\`*_\[\]<>|$&~]|^[#+-](?=[# ])", r"\\\g<0>", " ".join(str(value).splitlines()))
