"""What a study concludes, as plain data. `results.json` stores it, and the pages only show it."""

import base64
import io
from collections.abc import Iterable
from typing import Annotated, Literal

from PIL import Image
from pydantic import BaseModel, ConfigDict, Field
from torch import Tensor

Verdict = Literal["supported", "contradicted", "equivalent", "inconclusive"]
Number = float | None

MOST_DIGITS = 4


class FindingsPart(BaseModel):
    """Any piece of the findings. It cannot change, and a misspelt field is an error."""

    model_config = ConfigDict(frozen=True, extra="forbid")


class Estimate(FindingsPart):
    """A value and its confidence interval. Too little data to bound it leaves the ends as None."""

    value: float
    low: Number = None
    high: Number = None
    level: float = 0.95

    @property
    def side(self) -> int:
        """1 where the whole interval is above zero, −1 where it is below, and otherwise 0."""
        return 0 if self.low is None or self.high is None else (self.low > 0) - (self.high < 0)

    def __neg__(self) -> Estimate:
        low, high = (None if end is None else -end for end in (self.high, self.low))
        return Estimate(value=-self.value, low=low, high=high, level=self.level)

    def brief(self) -> str:
        """An accuracy without its interval."""
        return f"{number(self.value)}%"

    def points(self) -> str:
        """A difference of accuracies, as a sentence gives it in brackets."""
        digits = self.places()
        return f"{number(self.value, digits, signed=True)} points, {self.interval(digits)}"

    def places(self, digits: int = 1) -> int:
        """`digits`, or one more where the value would be printed as an end of its own interval."""
        ends = [end for end in (self.low, self.high) if end is not None and end != self.value]
        return digits + any(number(end, digits) == number(self.value, digits) for end in ends)

    def text(self, digits: int = 1, signed: bool = False) -> str:
        """As a table shows it: the value, then the interval in brackets."""
        return f"{number(self.value, digits, signed)} [{self.ends(digits, signed)}]"

    def percent(self) -> str:
        """As a sentence gives an accuracy."""
        return f"{number(self.value)}% [{self.ends(signed=False)}]"

    def ends(self, digits: int = 1, signed: bool = True) -> str:
        if self.low is None or self.high is None:
            return "unbounded"
        # An interval that leaves out zero must not seem to reach it.
        while self.side and digits < MOST_DIGITS and not round(min(abs(self.low), abs(self.high)), digits):
            digits += 1
        return f"{number(self.low, digits, signed)} to {number(self.high, digits, signed)}"

    def interval(self, digits: int = 1, signed: bool = True) -> str:
        return f"{100 * self.level:.3g}% interval {self.ends(digits, signed)}"


def number(value: float, digits: int = 1, signed: bool = False) -> str:
    """`value` to `digits` places, with a true minus sign, and a plus sign too if `signed`."""
    return f"{value:{'+' if signed else ''}z,.{digits}f}".replace("-", "−")


def counted(count: float, noun: str) -> str:
    """The `count` with its `noun`, such as "1 seed" or "5 seeds"."""
    return f"{count:,g} {noun}{'s' * (count != 1)}"


def capitalised(text: str) -> str:
    return text[:1].upper() + text[1:]


def listed(names: Iterable[str]) -> str:
    """As "a, b and c"."""
    *first, last = names
    return f"{', '.join(first)} and {last}" if first else last


def amount(count: float) -> str:
    """A large count in three figures, such as 4.12 M."""
    size, prefix = next(
        (s, p) for s, p in ((1e9, " G"), (1e6, " M"), (1e3, " k"), (1, "")) if count >= s or s == 1
    )
    return f"{count / size:.3g}{prefix}" if count / size < 999.5 else f"{count / size:,.0f}{prefix}"


class Claim(FindingsPart):
    """`statement` says that `contrast` is above `margin`. Both are fixed before the run.

    `finding` says what the run found, and is what the page shows.
    """

    statement: str
    contrast: str
    unit: str
    margin: float
    estimate: Estimate
    verdict: Verdict
    digits: int = 1
    finding: str = ""
    stands_alone: bool = False
    """Its finding says more than its interval does, so a page never folds it away."""


class Series(FindingsPart):
    """`colour` names what owns the colour, such as a rule; by default the series itself.

    `notes` are written beside points, by their index.
    """

    name: str
    x: list[float]
    y: list[Number]
    low: list[Number] | None = None
    high: list[Number] | None = None
    style: Literal["line", "dashed", "trace", "points", "dots", "rings"] = "line"
    colour: str | None = None
    notes: dict[int, str] = {}


class Lines(FindingsPart):
    kind: Literal["lines"] = "lines"
    title: str = ""
    x_label: str
    y_label: str
    series: list[Series]
    x_ticks: dict[float, str] = {}
    x_log: bool = False
    y_log: bool = False
    levels: dict[str, float] = {}
    """Named horizontal lines."""


class Intervals(FindingsPart):
    """One estimate a row, with the band from −margin to +margin shaded."""

    kind: Literal["intervals"] = "intervals"
    title: str = ""
    x_label: str
    rows: dict[str, Estimate]
    margin: Number = None


class Dots(FindingsPart):
    """One level a row, such as an accuracy, with its number beside it. `colours` are as in `Series`."""

    kind: Literal["dots"] = "dots"
    title: str = ""
    x_label: str
    rows: dict[str, Estimate]
    colours: dict[str, str] = {}


class Heatmap(FindingsPart):
    kind: Literal["heatmap"] = "heatmap"
    title: str = ""
    x_label: str
    y_label: str
    scale_label: str
    rows: list[str]
    columns: list[str]
    values: list[list[float]]
    limits: tuple[float, float]
    digits: int | None = None
    """With this, each cell shows its number."""


class Picture(FindingsPart):
    kind: Literal["picture"] = "picture"
    title: str = ""
    png: str

    @classmethod
    def of(cls, title: str, tiles: Tensor) -> Picture:
        """A sheet of tiles (rows, columns, channels, height, width) with values from 0 to 1."""
        rows, columns, channels, height, width = tiles.shape
        sheet = tiles.new_ones(rows, height + 1, columns, width + 1, 3)
        colours = tiles if channels == 3 else tiles.mean(2, keepdim=True)
        sheet[:, :height, :, :width] = colours.permute(0, 3, 1, 4, 2)
        pixels = (sheet.flatten(2, 3).flatten(0, 1)[:-1, :-1].clamp(0, 1) * 255).round().byte().numpy()
        content = io.BytesIO()
        Image.fromarray(pixels).save(content, "PNG")
        return cls(title=title, png=base64.b64encode(content.getvalue()).decode())


Panel = Annotated[Lines | Intervals | Dots | Heatmap | Picture, Field(discriminator="kind")]


class Figure(FindingsPart):
    """Panels stand side by side on a wide screen, and one above another on a narrow one."""

    name: Annotated[str, Field(pattern=r"^[a-z0-9-]+$")]
    caption: str
    panels: list[Panel]


class Table(FindingsPart):
    caption: str
    columns: list[str]
    rows: list[list[str]]


class Section(FindingsPart):
    title: str
    text: list[str] = []
    claims: list[Claim] = []
    figures: list[Figure] = []
    tables: list[Table] = []


class Findings(FindingsPart):
    """`answer` and `figure` fill the first screen. `terms` explains them to a reader who knows only CNNs."""

    answer: str
    terms: str = ""
    claims: list[Claim] = []
    figure: Figure | None = None
    sections: list[Section] = []
    limits: list[str] = []

    def all_figures(self) -> list[Figure]:
        return [*filter(None, [self.figure]), *(f for section in self.sections for f in section.figures)]

    def all_tables(self) -> list[Table]:
        return [table for section in self.sections for table in section.tables]

    def all_claims(self) -> list[Claim]:
        return [*self.claims, *(claim for section in self.sections for claim in section.claims)]
