"""How well class scores match labels."""

from dataclasses import dataclass

import torch
from scipy.stats import binomtest
from torch import Tensor


@dataclass(frozen=True)
class Score:
    """One classifier on one set of images."""

    predictions: Tensor
    labels: Tensor
    k: int
    top5_accuracy: float

    @classmethod
    def of(cls, scores: Tensor, labels: Tensor) -> Score:
        k = scores.shape[1]
        in_top5 = (scores.topk(min(5, k)).indices == labels[:, None]).any(1)
        return cls(scores.argmax(1), labels, k, float(in_top5.double().mean()))

    @property
    def correct(self) -> Tensor:
        return self.predictions == self.labels

    @property
    def accuracy(self) -> float:
        return int(self.correct.sum()) / len(self.labels)

    @property
    def interval(self) -> tuple[float, float]:
        """Wilson's 95% interval for the accuracy. It covers the draw of images, not the seed."""
        low, high = binomtest(int(self.correct.sum()), len(self.labels)).proportion_ci(method="wilson")
        return float(low), float(high)

    @property
    def class_accuracies(self) -> list[float | None]:
        """Each class's recall; None for a class with no image here."""
        totals = self.labels.bincount(minlength=self.k).tolist()
        rights = self.labels[self.correct].bincount(minlength=self.k).tolist()
        return [right / total if total else None for right, total in zip(rights, totals, strict=True)]

    @property
    def balanced_accuracy(self) -> float:
        present = [recall for recall in self.class_accuracies if recall is not None]
        return sum(present) / len(present)

    @property
    def confusion(self) -> Tensor:
        """Counts with the true class as the row."""
        return torch.bincount(self.labels * self.k + self.predictions, minlength=self.k**2).view(self.k, -1)
