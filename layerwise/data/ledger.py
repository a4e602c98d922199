"""Which images a model was made from, under which labels, and what has changed since."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from layerwise.data.dataset import Dataset, Split
from layerwise.data.identity import among

KEY, LABEL, IS_TEST = range(3)


@dataclass(frozen=True)
class Changes:
    """Counts of images, over all the splits. `passed` is how many went through the network."""

    added: int
    removed: int
    relabelled: int
    new_classes: tuple[str, ...]
    dropped_classes: tuple[str, ...]
    passed: int = 0


def ledger_of(data: Dataset) -> Tensor:
    """(n, 3), a row an image: its key as the network gets it, its class, and whether it is a test image."""
    splits = (data.train, 0), (data.validation, 0), (data.test, 1)
    rows = torch.cat(
        [
            torch.stack([s.keys[:, 1], s.labels, torch.full_like(s.labels, is_test)], 1)
            for s, is_test in splits
        ]
    )
    return rows[rows[:, KEY].argsort(stable=True)]


def changes_between(ledger: Tensor | None, classes: Sequence[str], data: Dataset) -> Changes:
    """Labels are compared by name. With no `ledger`, every image counts as added."""
    before = Counter((key, classes[label]) for key, label, _ in ([] if ledger is None else ledger.tolist()))
    now = Counter((key, data.classes[label]) for key, label, _ in ledger_of(data).tolist())
    gone, come = (Counter(key for key, _ in pairs.elements()) for pairs in (before - now, now - before))
    return Changes(
        added=(come - gone).total(),
        removed=(gone - come).total(),
        relabelled=(gone & come).total(),
        new_classes=tuple(name for name in data.classes if name not in classes),
        dropped_classes=tuple(name for name in classes if name not in data.classes),
    )


def with_earlier_sides(data: Dataset, ledger: Tensor | None, seen: Tensor | None, room: int) -> Dataset:
    """For a test split that was drawn: an image that the model knows stays on its side of it."""
    images = Split.joined([data.pool, data.test], room)
    is_test = torch.arange(len(images)) >= len(data.pool)
    if ledger is not None:
        is_test |= among(images.keys, ledger[ledger[:, IS_TEST] == 1, KEY])
    if seen is not None:
        is_test &= ~among(images.keys, seen)
    # A class needs an image to be learned from.
    is_test &= torch.isin(images.labels, images.labels[~is_test])
    if not is_test[: len(data.pool)].any() and is_test[len(data.pool) :].all():
        return data
    return replace(data, pool=images[(~is_test).nonzero()[:, 0]], test=images[is_test.nonzero()[:, 0]])
