"""A readout: a frozen classifier of features."""

import torch
from torch import Tensor, nn


class BaseReadout(nn.Module):
    """Turns features (n, d) into class scores (n, k). Validation images set its last two values."""

    penalty: Tensor
    temperature: Tensor
    validation_accuracy: Tensor

    def register_choices(self, penalty: float, dtype: torch.dtype) -> None:
        """Add what every kind of readout stores: its penalty, temperature and validation accuracy."""
        self.register_buffer("penalty", torch.tensor(penalty, dtype=torch.float64))
        self.register_buffer("temperature", torch.ones((), dtype=dtype))
        self.register_buffer("validation_accuracy", torch.zeros((), dtype=torch.float64))

    def probabilities(self, scores: Tensor) -> Tensor:
        """Calibrated class probabilities (n, k), from this readout's scores (n, k)."""
        return (scores / self.temperature).softmax(-1)


class Readout(BaseReadout):
    """scores = (features − centre) · weight + intercept, of shapes (d), (d, k) and (k)."""

    weight: Tensor
    centre: Tensor
    intercept: Tensor

    def __init__(self, weight: Tensor, centre: Tensor, intercept: Tensor, penalty: float) -> None:
        super().__init__()
        self.register_buffer("weight", weight.contiguous())
        self.register_buffer("centre", centre)
        self.register_buffer("intercept", intercept)
        self.register_choices(penalty, weight.dtype)

    @classmethod
    def blank(cls, d: int, k: int) -> Readout:
        """A readout of the right shape to load stored values into."""
        return Readout(torch.zeros(d, k), torch.zeros(d), torch.zeros(k), 0.0)

    def forward(self, features: Tensor) -> Tensor:
        return (features.to(self.weight.dtype) - self.centre) @ self.weight + self.intercept

    def outputs(self, columns: slice = slice(None)) -> Readout:
        """A float32 readout of some of the targets, or of them all."""
        parts = self.weight[:, columns], self.centre, self.intercept[columns]
        weight, centre, intercept = (part.float() for part in parts)
        return Readout(weight, centre, intercept, float(self.penalty))
