"""Filters along which patch energy differs most between the two sides of a code column."""

import torch
from torch import Tensor

from layerwise.block import Block, BlockSpec
from layerwise.codes import class_splits
from layerwise.patches import PatchSpace, sample_patches
from layerwise.rule import Lesson, register_rule

# Each split costs a matrix and an eigendecomposition, so with many classes a block draws this many.
MAX_SPLITS = 64
CANDIDATES_PER_FILTER = 6
# A squared cosine above this makes a candidate a copy of a filter already picked.
SAME_DIRECTION = 0.99


@register_rule("obv", uses_labels=True)
def learn(spec: BlockSpec, lesson: Lesson) -> Block:
    """The leading eigenvectors of Σᵢ (Rᵢ·t) Σₚ zᵢₚzᵢₚᵀ over the code's columns t, picked for variety."""
    space = PatchSpace.of(spec, lesson)
    whitener = space.whitener()
    splits = class_splits(lesson.book)
    if splits.shape[1] > MAX_SPLITS:
        splits = splits[:, torch.randperm(splits.shape[1], generator=lesson.generator("splits"))[:MAX_SPLITS]]
    sides = lesson.residual @ splits * lesson.weights[:, None]
    values, vectors = torch.linalg.eigh(_contrasts(space, whitener, sides))
    strengths = values.abs().flatten()
    strongest = strengths.topk(min(len(strengths), CANDIDATES_PER_FILTER * spec.width))
    picked = pick_varied(vectors.mT.flatten(0, 1)[strongest.indices], strongest.values, spec.width)
    if missing := spec.width - len(picked):
        picked = torch.cat([picked, space.random_whitened(whitener, missing)])
    return space.block(picked @ whitener.T, filled=missing)


def _contrasts(space: PatchSpace, whitener: Tensor, sides: Tensor) -> Tensor:
    """One signed second moment of the whitened patches for each column of `sides` (n, splits)."""
    size = whitener.shape[1]
    total = torch.zeros(sides.shape[1], size * size, dtype=torch.float64)
    offset = -space.mean @ whitener
    # An image's own scatter is formed once and shared by all splits, for as many images as stay in cache.
    group = max(1, 2**22 // size**2)
    for rows, patches in sample_patches(space.spec, space.lesson):
        whitened = torch.addmm(offset, patches.flatten(0, 1), whitener).view(len(patches), -1, size)
        partial = torch.zeros(total.shape)
        for some, weights in zip(whitened.split(group), sides[rows].split(group), strict=True):
            partial.addmm_(weights.T, torch.bmm(some.mT, some).flatten(1))
        total += partial
    return (total / len(sides)).float().view(-1, size, size)


def pick_varied(candidates: Tensor, strengths: Tensor, count: int) -> Tensor:
    """Greedily, by strength·(1 − s)², where s is the largest squared cosine with a row already picked.

    Returns fewer than `count` rows when the distinct ones run out.
    """
    overlaps = (candidates @ candidates.T).square_()
    nearest = torch.zeros(len(candidates))
    picked: list[int] = []
    while len(picked) < count:
        merit = torch.where(nearest < SAME_DIRECTION, strengths * (1 - nearest).square(), 0)
        best = int(merit.argmax())
        if merit[best] <= 0:
            break
        picked.append(best)
        nearest = nearest.maximum(overlaps[best])
    return candidates[picked]
