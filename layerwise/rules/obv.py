"""Filters along which patch energy differs most between the two sides of a code column."""

import torch
from torch import Tensor

from layerwise.network.block import BlockSpec
from layerwise.network.conv_block import Block
from layerwise.rules.shared.lesson import Lesson
from layerwise.rules.shared.narrowing import narrowed
from layerwise.rules.shared.patch_space import PatchSpace, sample_patches
from layerwise.rules.shared.rule import register_rule
from layerwise.solving.codes import class_splits
from layerwise.solving.products import product

# A squared cosine above this makes a candidate a copy of a filter already picked.
SAME_DIRECTION = 0.99
# A patch with this share of the mean energy counts half.
SOFTENING = 0.1


@register_rule("obv", uses_labels=True, shares_work=True)
@narrowed
def learn(spec: BlockSpec, lesson: Lesson) -> Block:
    """The leading eigenvectors of Σᵢ (Rᵢ·t) Σₚ zᵢₚzᵢₚᵀ over the code's columns t, picked for variety."""
    space = PatchSpace.of(spec, lesson)
    whitener = space.whitener()
    splits = _splits(lesson)
    residual = lesson.residual * lesson.weights[:, None]
    if splits.shape[1] > len(splits):  # With fewer classes than splits, their moments are the cheaper to sum.
        contrasts = torch.tensordot(splits.T, _contrasts(space, whitener, residual), 1)
    else:
        contrasts = _contrasts(space, whitener, residual @ splits)
    values, vectors = torch.linalg.eigh(contrasts)
    strengths = values.abs().flatten()
    strongest = strengths.topk(min(len(strengths), lesson.plan.shortlist * spec.width))
    picked = pick_varied(vectors.mT.flatten(0, 1)[strongest.indices], strongest.values, spec.width)
    if missing := spec.width - len(picked):
        picked = torch.cat([picked, space.random_whitened(whitener, missing)])
    return space.block(picked @ whitener.T, filled=missing)


def _splits(lesson: Lesson) -> Tensor:
    """(k, splits): the code's columns and, if the plan says so, each class against the rest."""
    book = lesson.book
    if lesson.plan.chosen.single_classes:
        book = torch.cat([book, torch.eye(len(book))], 1)
    splits = class_splits(book)
    if splits.shape[1] > (most := lesson.plan.max_splits):
        splits = splits[:, torch.randperm(splits.shape[1], generator=lesson.generator("splits"))[:most]]
    return splits


def _contrasts(space: PatchSpace, whitener: Tensor, sides: Tensor) -> Tensor:
    """One signed second moment of the whitened patches for each column of `sides` (n, columns)."""
    stream, size = space.lesson.stream, whitener.shape[1]
    softening = SOFTENING * float((space.covariance @ whitener * whitener).sum())
    axes, offset, sides = (
        part.to(stream.device) for part in (whitener.T.contiguous(), -space.mean @ whitener, sides)
    )
    # An image's own scatter is formed once and shared by all columns, for as many images as stay in cache.
    group = max(8, 2**20 // size**2)
    total = sides.new_zeros(sides.shape[1], size * size)
    for rows, patches in sample_patches(space.spec, space.lesson):
        whitened = product(patches.flatten(0, 1), axes, offset).view(len(patches), -1, size)
        # Near unit length, so that a few patches of high contrast do not decide the filters.
        whitened *= (whitened.square().sum(2, keepdim=True) + softening).rsqrt()
        for some, weights in zip(whitened.split(group), sides[rows].split(group), strict=True):
            total.addmm_(weights.T, torch.bmm(some.mT, some).flatten(1))
    return (stream.team.sum(total.cpu()) / len(sides)).view(-1, size, size)


def pick_varied(candidates: Tensor, strengths: Tensor, count: int) -> Tensor:
    """Greedily, by strength·(1 − s)², where s is the largest squared cosine with a row already picked.

    Returns fewer than `count` rows when the distinct ones run out.
    """
    overlaps = product(candidates, candidates).square_()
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
