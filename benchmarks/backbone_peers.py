"""What people do with a pretrained network today: a logistic probe, or fine-tuning."""

import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from torch import Tensor, nn
from torch.nn import functional as F

import layerwise
from benchmarks.side import Run
from layerwise.data.dataset import Dataset, Split

BACKBONES = {"resnet": "microsoft/resnet-50", "dino": "facebook/dinov2-small"}
# What fine-tuning trains if not all: modules whose names start so.
LAST_PARTS = {"resnet": ("encoder.stages.3.layers.2",), "dino": ("encoder.layer.11", "layernorm")}
TEST_IMAGES, BATCH = 2000, 8
STRENGTHS = (0.001, 0.01, 0.1, 1.0, 10.0)


def labelled(each: int, seed: int) -> Dataset:
    """This many CIFAR-10 images a class, validation images included."""
    drawn = layerwise.load_data("cifar10", train_size=10 * each, test_size=TEST_IMAGES, seed=seed)
    given = {"train": drawn.train, "test": drawn.test}
    return layerwise.load_data({name: (s.images[:], s.labels) for name, s in given.items()}, seed=seed)


def _pretrained(backbone: str) -> tuple[Any, Callable[[Tensor], Tensor]]:
    """The model, and a function from images to its pooled output."""
    from transformers import AutoImageProcessor, AutoModel

    model = AutoModel.from_pretrained(BACKBONES[backbone]).eval()
    processor = AutoImageProcessor.from_pretrained(BACKBONES[backbone], use_fast=False)

    def pooled(images: Tensor) -> Tensor:
        inputs = processor(list(images.permute(0, 2, 3, 1).numpy()), return_tensors="pt")
        return model(**inputs).pooler_output.flatten(1)

    return model, pooled


@torch.no_grad()
def _over(function: Callable[[Tensor], Tensor], split: Split) -> Tensor:
    return torch.cat([function(batch) for batch in split.images.split(BATCH)])


def logistic_probe(backbone: str, each: int, seed: int, kept: str) -> Run:
    """Its strength is chosen on the validation images, and it is then fitted with them included."""
    data, started = labelled(each, seed), time.perf_counter()
    _, pooled = _pretrained(backbone)
    train, validation = (_over(pooled, split).numpy() for split in (data.train, data.validation))
    passing = time.perf_counter() - started

    def fitted(strength: float, features: np.ndarray, labels: Tensor) -> Any:
        with warnings.catch_warnings(action="ignore"):
            return make_pipeline(StandardScaler(), LogisticRegression(alpha=1 / strength, max_iter=500)).fit(
                features, labels
            )

    best = max(
        STRENGTHS, key=lambda c: fitted(c, train, data.train.labels).score(validation, data.validation.labels)
    )
    probe = fitted(
        best, np.concatenate([train, validation]), torch.cat([data.train.labels, data.validation.labels])
    )
    seconds = time.perf_counter() - started
    if not (path := Path(kept, f"{backbone}-test.npy")).is_file():
        np.save(path, _over(pooled, data.test).numpy())
    return {
        "seconds": seconds,
        "pass_seconds": passing,
        "test_accuracy": probe.score(np.load(path), data.test.labels),
    }


def fine_tuning(
    backbone: str, each: int, seed: int, seconds: float, whole: bool, rate: float, test: bool
) -> Run:
    """AdamW, on a schedule that ends at `seconds`. BatchNorm keeps its statistics, as suits small batches."""
    data, started = labelled(each, seed), time.perf_counter()
    train = Split.joined([data.train, data.validation], 2**30) if test else data.train
    model, pooled = _pretrained(backbone)
    for name, weight in model.named_parameters():
        weight.requires_grad_(whole or name.startswith(LAST_PARTS[backbone]))
    torch.manual_seed(seed)
    head = nn.Linear(_over(pooled, train[:1]).shape[1], len(data.classes))
    nn.init.zeros_(head.weight)
    rates = rate / (100 if whole else 10), rate
    optimiser = torch.optim.AdamW([{"params": part.parameters()} for part in (model, head)])
    batches, seen, begun = list[Tensor](), 0, time.perf_counter()
    while (share := (time.perf_counter() - begun) / max(1e-9, started + seconds - begun)) < 1:
        for group, peak in zip(optimiser.param_groups, rates, strict=True):
            group["lr"] = peak * min(0.1 + 9 * share, 1 - share)
        batches = batches or list(torch.randperm(len(train)).split(BATCH))
        rows = batches.pop()
        F.cross_entropy(head(pooled(train.images[rows])), train.labels[rows]).backward()
        optimiser.step()
        optimiser.zero_grad()
        seen += len(rows)
    run: Run = {"seconds": time.perf_counter() - started, "epochs": seen / len(train)}
    split = data.test if test else data.validation
    accuracy = float((_over(lambda x: head(pooled(x)), split).argmax(1) == split.labels).double().mean())
    run |= {"test_accuracy": accuracy if test else None, "validation_accuracy": None if test else accuracy}
    return run | {"recipe": {"whole": whole, "rate": rate}}
