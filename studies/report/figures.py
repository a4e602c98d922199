"""Drawing one panel of a figure."""

import base64
import io
import textwrap
import warnings
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter
from PIL import Image

from studies.report.palette import looks
from studies.runs.findings import Dots, Heatmap, Intervals, Lines, Panel, Picture, Series, number

WIDTH, COLUMN_WIDTH = 4.9, 3.3
UNDATED = {"svg": {"Date": None}, "pdf": {"CreationDate": None}}
SIZES: dict[Any, float] = {
    "font.size": 10,
    "figure.titlesize": 10.5,
    "legend.fontsize": 10,
    "lines.markersize": 6,
    "lines.linewidth": 1.5,
}
STYLE: dict[Any, Any] = {
    "axes.spines.top": False,
    "axes.spines.right": False,
    "text.parse_math": False,  # A class may be called $x_$.
    "svg.fonttype": "none",  # Left as text, so that the reader's own fonts show any script.
    "svg.hashsalt": "layerwise",
    "pdf.fonttype": 42,  # Many journals refuse the default, Type 3.
    "savefig.dpi": 150,
}
SERIES_STYLES: dict[str, dict[str, Any]] = {
    "line": {},
    "dashed": {"linestyle": "--", "fillstyle": "none"},
    "trace": {"marker": "", "linewidth": 1.1},
    "points": {"linestyle": ""},
    "dots": {"linestyle": "", "marker": "o", "markersize": 3, "alpha": 0.5, "markeredgewidth": 0},
    "rings": {"linestyle": "", "marker": "o", "markersize": 11, "fillstyle": "none"},
}
MAX_TICKS = 32


def draw_for_print(panel: Panel) -> bytes:
    """A PDF as wide as one column of a two-column paper."""
    return draw(panel, "pdf", COLUMN_WIDTH / WIDTH)


def draw(panel: Panel, file_format: str = "svg", scale: float = 1.0) -> bytes:
    sizes = {name: scale * size for name, size in SIZES.items()}
    with matplotlib.rc_context(STYLE | sizes), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure = Figure((WIDTH, 3.4), layout="constrained")
        axes = figure.subplots()
        match panel:
            case Lines():
                _lines(figure, axes, panel)
            case Intervals():
                _intervals(figure, axes, panel)
            case Dots():
                _dots(figure, axes, panel)
            case Heatmap():
                _heatmap(figure, axes, panel)
            case Picture():
                _picture(figure, axes, panel)
        if panel.title:
            figure.suptitle(textwrap.fill(panel.title, 56), fontweight="bold")
        figure.set_size_inches(*(scale * figure.get_size_inches()))
        content = io.BytesIO()
        figure.savefig(content, format=file_format, metadata=UNDATED.get(file_format))
        return content.getvalue()


def _scaled(size: float) -> float:
    return size * float(matplotlib.rcParams["font.size"]) / SIZES["font.size"]


def _floats(values: Any) -> np.ndarray:
    return np.array(values, float)


def _short(label: str, width: int = 26) -> str:
    label = "".join(letter if letter.isprintable() else " " for letter in label)
    return label if len(label) <= width else f"{label[: width - 1]}…"


def _plain_log(axis: Axis) -> None:
    low, high = axis.get_view_interval()
    axis.set_major_locator(
        LogLocator(subs=(1,) if high > 300 * low else (1, 2, 5) if high > 4 * low else "all")
    )
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    axis.set_minor_formatter(NullFormatter())


def _lines(figure: Figure, axes: Axes, panel: Lines) -> None:
    palette = looks([each.colour or each.name for each in panel.series])
    handles: list[tuple[Any, str]] = []
    for each in panel.series:
        colour, marker = palette[each.colour or each.name]
        options = {"color": colour, "marker": marker, "markersize": _scaled(5), **SERIES_STYLES[each.style]}
        (line,) = axes.plot(each.x, _floats(each.y), **options)
        handles.append((line, each.name))
        for index, note in each.notes.items():
            _note(axes, note, each.x[index], each.y[index] or 0, below=_crowded_above(panel, each, index))
        if each.low and each.high and (each.style == "points" or len(each.x) == 1):
            axes.vlines(each.x, _floats(each.low), _floats(each.high), color=colour, linewidth=1)
        elif each.low and each.high:
            axes.fill_between(each.x, _floats(each.low), _floats(each.high), color=colour, alpha=0.11, lw=0)
    for (name, level), dashes in zip(panel.levels.items(), (":", "-.", "--"), strict=False):
        handles.append((axes.axhline(level, color="#555555", linestyle=dashes, linewidth=1), name))
    axes.set(xlabel=panel.x_label, ylabel=textwrap.fill(panel.y_label, 34))
    axes.grid(alpha=0.2)
    if any(each.notes for each in panel.series):
        axes.margins(0.16, 0.25)
    if panel.x_log:
        axes.set_xscale("log")
        _plain_log(axes.xaxis)
    if panel.y_log:
        axes.set_yscale("log")
        _plain_log(axes.yaxis)
    if panel.x_ticks:
        axes.set_xticks(list(panel.x_ticks), list(map(_short, panel.x_ticks.values())))
        axes.tick_params(axis="x", which="minor", bottom=False)
    if len(handles) > 1:
        names = [_short(name, 48) for _, name in handles]
        columns = max(1, min(3, 62 // (max(map(len, names)) + 6)))
        figure.set_figheight(3.2 + 0.2 * -(-len(names) // columns))
        lines = [line for line, _ in handles]
        figure.legend(
            lines, names, loc="outside lower center", ncols=columns, frameon=False, fontsize=_scaled(9)
        )


def _crowded_above(panel: Lines, line: Series, index: int) -> bool:
    """A note there would seem to belong to another series' point, or to a neighbour on its own line."""
    x, y = line.x[index], line.y[index] or 0
    points = (point for each in panel.series for point in zip(each.x, each.y, strict=True))
    gaps = [height - y for place, height in points if place == x and height is not None and height != y]
    if gaps:
        return min(gaps, key=abs) > 0
    neighbours = [line.y[at] for at in (index - 1, index + 1) if 0 <= at < len(line.y)]
    return min((height for height in neighbours if height is not None), default=y) > y


def _note(axes: Axes, text: str, x: float, y: float, below: bool = False) -> None:
    offset, edge = ((0, -_scaled(8)), "top") if below else ((0, _scaled(7)), "bottom")
    axes.annotate(text, (x, y), offset, textcoords="offset points", ha="center", va=edge, weight="bold")


def _name_rows(axes: Axes, panel: Intervals | Dots) -> None:
    axes.set_yticks(range(len(panel.rows)), [textwrap.fill(_short(name, 52), 26) for name in panel.rows])
    axes.set(xlabel=textwrap.fill(panel.x_label, 40))
    axes.grid(axis="x", alpha=0.2)


def _dots(figure: Figure, axes: Axes, panel: Dots) -> None:
    figure.set_figheight(0.9 + 0.45 * len(panel.rows) + 0.3 * bool(panel.title))
    palette = looks(list(panel.colours.values()))
    for row, (name, estimate) in enumerate(panel.rows.items()):
        colour, marker = palette.get(panel.colours.get(name, ""), ("#333333", "o"))
        axes.plot(_floats([estimate.low, estimate.high]), [row, row], color=colour)
        axes.plot(estimate.value, row, marker, color=colour)
        _note(axes, number(estimate.value), estimate.value, row)
    axes.margins(x=0.1)
    axes.set_ylim(len(panel.rows) - 0.6, -0.8)
    _name_rows(axes, panel)


def _intervals(figure: Figure, axes: Axes, panel: Intervals) -> None:
    figure.set_figheight(1.2 + 0.36 * len(panel.rows))
    for row, estimate in enumerate(panel.rows.values()):
        axes.plot(_floats([estimate.low, estimate.high]), [row, row], color="#333333")
        axes.plot(estimate.value, row, "o", color="#333333")
    axes.set_ylim(len(panel.rows) - 0.5, -0.5)
    axes.axvline(0, color="#555555", linewidth=0.8)
    _name_rows(axes, panel)
    if panel.margin:
        band = axes.axvspan(-panel.margin, panel.margin, color="#BBBBBB", alpha=0.35, linewidth=0)
        figure.set_figheight(figure.get_figheight() + 0.3)
        figure.legend(
            [band], [f"within the margin, ±{panel.margin:g}"], loc="outside lower center", frameon=False
        )


def _heatmap(figure: Figure, axes: Axes, panel: Heatmap) -> None:
    values, (low, high) = _floats(panel.values), panel.limits
    slanted = max(map(len, panel.columns)) * min(len(panel.columns), MAX_TICKS) > 36
    longest = min(26, max(map(len, panel.columns)))
    figure.set_figheight(min(8, 1.4 + 0.2 * max(6, len(panel.rows)) + 0.07 * slanted * longest))
    colours = "RdBu_r" if low < 0 else "Blues"
    image = axes.imshow(values, colours, vmin=low, vmax=high, aspect="auto", interpolation="none")
    figure.colorbar(image, ax=axes, label=panel.scale_label)
    for axis, labels in ((axes.xaxis, panel.columns), (axes.yaxis, panel.rows)):
        places = range(0, len(labels), -(-len(labels) // MAX_TICKS))
        axis.set_ticks(places, [_short(labels[place]) for place in places], fontsize=_scaled(8))
    axes.tick_params(axis="x", rotation=90 * slanted)
    axes.set(xlabel=panel.x_label, ylabel=panel.y_label)
    if panel.digits is not None and len(panel.columns) <= 12 and len(panel.rows) <= MAX_TICKS:
        for (row, column), value in np.ndenumerate(values):
            dark = (abs(value) / high if low < 0 else (value - low) / (high - low)) > 0.6
            text = number(float(value), panel.digits)
            axes.text(
                column, row, text, ha="center", va="center", fontsize=_scaled(7.5), color="w" if dark else "k"
            )


def _picture(figure: Figure, axes: Axes, panel: Picture) -> None:
    image = Image.open(io.BytesIO(base64.b64decode(panel.png)), formats=["PNG"])
    figure.set_figheight(0.45 + min(4.5, WIDTH * image.height / image.width))
    axes.imshow(image, interpolation="nearest")
    axes.set_axis_off()
