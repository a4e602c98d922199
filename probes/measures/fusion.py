"""What each cut adds when several are read together."""

import math
from collections.abc import Mapping, Sequence
from itertools import combinations

import torch
from torch import Tensor

from layerwise.base.errors import UserError
from layerwise.compute.rounding import unrounded
from layerwise.data import Dataset
from layerwise.solving.fitter import Part, RidgeFitter, Validation
from layerwise.solving.metrics import Score
from layerwise.solving.moments import Moments
from layerwise.solving.selection import one_hot

MAX_FUSED_CUTS = 8
Subset = tuple[str, ...]


@unrounded()
def fuse_subsets(
    features: Mapping[str, Mapping[str, Tensor]], data: Dataset, penalties: Sequence[float]
) -> dict[Subset, tuple[Score, Score]]:
    """Validation and test scores of a ridge readout on every subset of the cuts, from one set of moments.

    `features` is by split and then by cut, as `probe(..., keep_features=True)` gives it.
    """
    names = list(features["train"])
    if len(names) > MAX_FUSED_CUTS:
        raise UserError(f"{len(names)} cuts have too many subsets to try. Give at most {MAX_FUSED_CUTS}.")
    train, validation, test = (
        torch.cat([features[split][name] for name in names], 1) for split in ("train", "validation", "test")
    )
    sizes = [features["train"][name].shape[1] for name in names]
    columns_of = dict(zip(names, torch.arange(sum(sizes)).split(sizes), strict=True))
    fitter = RidgeFitter(penalties, Moments("the fused features"))
    fitter.gather(train, one_hot(data.train.labels, len(data.classes)))
    scores = {}
    for subset in (s for size in range(1, len(names) + 1) for s in combinations(names, size)):
        columns = torch.cat([columns_of[name] for name in subset])
        (readout,) = fitter.choose(Validation(validation, data.validation.labels, part=Part(columns)))
        scores[subset] = (
            Score.of(readout(validation[:, columns]), data.validation.labels),
            Score.of(readout(test[:, columns]), data.test.labels),
        )
    return scores


def shapley(worth: Mapping[Subset, float], empty: float = 0.0) -> dict[str, float]:
    """Each member's mean gain over all orders of joining. They add up to the whole's worth less `empty`."""
    members = max(worth, key=len)
    value = {frozenset(): empty, **{frozenset(subset): amount for subset, amount in worth.items()}}
    n = len(members)
    return {
        member: sum(
            (value[others | {member}] - amount) / (n * math.comb(n - 1, len(others)))
            for others, amount in value.items()
            if member not in others
        )
        for member in members
    }
