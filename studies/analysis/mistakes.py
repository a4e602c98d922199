"""What a classifier gets wrong, as tables of plain values."""

from collections.abc import Sequence

import torch
from torch import Tensor

from layerwise.solving.metrics import Score
from studies.analysis.intervals import rate
from studies.runs.records import Record

CONFIDENCE_BINS = 10


def per_class(score: Score, classes: Sequence[str]) -> list[Record]:
    """`accuracy` is the share of a class's images that are found, and `precision` that of its predictions."""
    confusion = score.confusion
    counts = confusion.diagonal().tolist(), confusion.sum(1).tolist(), confusion.sum(0).tolist()
    return [
        {"class": name, **_accuracy(right, images), "precision": right / predicted if predicted else None}
        for name, right, images, predicted in zip(classes, *counts, strict=True)
    ]


def calibration(confidences: Tensor, correct: Tensor) -> list[Record]:
    """A row for each tenth of the confidence that has any images."""
    bins = (confidences * CONFIDENCE_BINS).long().clamp_max(CONFIDENCE_BINS - 1)
    return [
        {
            "from": index / CONFIDENCE_BINS,
            "to": (index + 1) / CONFIDENCE_BINS,
            "confidence": float(confidences[bins == index].double().mean()),
            **_accuracy(int(correct[bins == index].sum()), int((bins == index).sum())),
        }
        for index in bins.unique().tolist()
    ]


def calibration_error(bins: Sequence[Record]) -> float:
    """The gap between confidence and accuracy, averaged over the images."""
    gaps = sum(row["images"] * abs(row["confidence"] - row["accuracy"]) for row in bins)
    return gaps / sum(row["images"] for row in bins)


def most_confident_mistakes(confidences: Tensor, correct: Tensor) -> Tensor:
    """The rows of all the mistakes, in that order."""
    order = torch.argsort(confidences, descending=True, stable=True)
    return order[~correct[order]]


def _accuracy(right: int, images: int) -> Record:
    if not images:
        return {"images": 0, "right": 0, "accuracy": None, "low": None, "high": None}
    found = rate(right, images)
    low, high = (float(end or 0) / 100 for end in (found.low, found.high))
    return {"images": images, "right": right, "accuracy": right / images, "low": low, "high": high}
