"""The page of a model's mistakes, and its tables as CSV."""

import base64
import io
from collections.abc import Sequence

import torch
from PIL import Image
from torch import Tensor

from layerwise.base.text import inert
from layerwise.data.levels import unit_range
from studies.report.figures import draw
from studies.report.pages import HTML, html_page
from studies.report.sheets import csv_text
from studies.runs.findings import Lines, Series
from studies.runs.records import Record

COLUMNS = {
    "per_class": ["class", "images", "right", "accuracy", "low", "high", "precision"],
    "calibration": ["from", "to", "confidence", "images", "right", "accuracy", "low", "high"],
    "mistakes": ["image", "label", "predicted", "confidence"],
    "suspects": ["image", "label", "predicted", "confidence", "label_confidence"],
}
FILES = (HTML, "confusion.csv", *(f"{name}.csv" for name in COLUMNS))
THUMBNAILS, THUMBNAIL_SIDE = 48, 128
# A matrix of more classes than this is left to its CSV file.
MATRIX_CLASSES, CONFUSED_PAIRS = 24, 10


def render(record: Record, names: dict[str, str], pictures: dict[str, Tensor]) -> dict[str, str]:
    """`names` has the `model`'s and the `data`'s. `pictures` has the leading `mistakes` and `suspects`."""
    classes, confusion = record["classes"], record["confusion"]
    files = {
        f"{name}.csv": csv_text([columns, *([row[key] for key in columns] for row in record[name])])
        for name, columns in COLUMNS.items()
    }
    rows = ([name, *counts] for name, counts in zip(classes, confusion, strict=True))
    files["confusion.csv"] = csv_text([["label \\ predicted", *classes], *rows])
    files[HTML] = html_page(
        "mistakes.html.jinja",
        record=record,
        names={key: inert(name) for key, name in names.items()},
        shows_matrix=len(classes) <= MATRIX_CLASSES,
        pairs=_confused_pairs(confusion, classes),
        calibration=_embedded("svg+xml", draw(_calibration_chart(record["calibration"]))),
        thumbnails={name: list(map(_thumbnail, images)) for name, images in pictures.items()},
        percent="{:.1%}".format,
    )
    return files


def _confused_pairs(confusion: list[list[int]], classes: Sequence[str]) -> list[tuple[str, str, int]]:
    wrong, k = torch.tensor(confusion).fill_diagonal_(0).flatten(), len(classes)
    most = wrong.argsort(descending=True, stable=True)[:CONFUSED_PAIRS].tolist()
    return [(classes[cell // k], classes[cell % k], int(wrong[cell])) for cell in most if wrong[cell]]


def _calibration_chart(bins: Sequence[Record]) -> Lines:
    x, y, low, high = ([100 * row[key] for row in bins] for key in ("confidence", "accuracy", "low", "high"))
    series = [
        Series(
            name="this model", x=x, y=list(y), low=list(low), high=list(high), style="points", colour="obv"
        ),
        Series(name="perfect calibration", x=[0, 100], y=[0, 100], style="trace", colour="random"),
    ]
    return Lines(x_label="Confidence (%)", y_label="Accuracy (%)", series=series)


def _thumbnail(image: Tensor) -> str:
    values = unit_range(image)
    if values.min() < 0 or values.max() > 1:  # Standardised arrays.
        values = (values - values.min()) / (values.max() - values.min()).clamp_min(1e-12)
    values = values if len(values) == 3 else values.mean(0, keepdim=True)
    picture = Image.fromarray((255 * values).round().byte().permute(1, 2, 0).squeeze(2).contiguous().numpy())
    picture.thumbnail((THUMBNAIL_SIDE, THUMBNAIL_SIDE))
    picture.save(content := io.BytesIO(), "JPEG", quality=90, subsampling=0)
    return _embedded("jpeg", content.getvalue())


def _embedded(kind: str, content: bytes) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"
