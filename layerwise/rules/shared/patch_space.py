"""Sampling and whitening the patches that a block's filters will see."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from layerwise.base.errors import UserError
from layerwise.compute.stream import Stream
from layerwise.network.block import BlockSpec
from layerwise.network.conv_block import Block
from layerwise.rules.shared.lesson import Lesson
from layerwise.solving.moments import Moments
from layerwise.solving.products import product

# More patches than this no longer change a covariance enough to matter.
COVARIANCE_PATCHES = 24_000
# Subspace iteration finds the leading directions of a covariance at least this many times as wide.
PARTIAL_FROM = 3
SUBSPACE_ROUNDS = 4


def sample_patches(
    spec: BlockSpec, lesson: Lesson, limit: int | None = None
) -> Iterator[tuple[slice, Tensor]]:
    """Batches (images, patches, patch size) at seeded positions, with the rows that each covers.

    `limit` stops at about that many patches in all.
    """
    channels, height, width = lesson.stream.shape
    stream, count = _sampled(lesson, limit)
    # One from each of `count` equal stretches of the map, which covers it more evenly than free draws.
    draws = torch.randint(height * width, (len(stream), count), generator=lesson.generator("patches"))
    positions = (draws + torch.arange(count) * height * width) // count
    pad = spec.kernel // 2
    line = width + 2 * pad
    corners = positions // width * line + positions % width
    for rows, maps in stream:
        padded = F.pad(maps.permute(0, 2, 3, 1), (0, 0, pad, pad, pad, pad)).contiguous()
        # With channels last, each row of a patch is one contiguous run, so a patch is a few copies.
        runs = padded.view(-1).unfold(0, spec.kernel * channels, channels)
        starts = corners[rows] + torch.arange(len(maps))[:, None] * (height + 2 * pad) * line
        starts = starts[:, :, None] + torch.arange(spec.kernel) * line
        yield rows, runs.index_select(0, starts.flatten().to(runs.device)).view(len(maps), count, -1)


def _sampled(lesson: Lesson, limit: int | None) -> tuple[Stream, int]:
    """The images that give about `limit` patches, and how many each gives."""
    count = min(lesson.plan.patches, math.prod(lesson.stream.shape[1:]))
    return lesson.stream.first(limit and math.ceil(limit / count)), count


@dataclass(frozen=True)
class PatchSpace:
    """The mean and covariance of a block's input patches."""

    spec: BlockSpec
    lesson: Lesson
    mean: Tensor
    covariance: Tensor

    @classmethod
    def of(cls, spec: BlockSpec, lesson: Lesson) -> PatchSpace:
        """From a sample of the lesson's patches: `mean` is (patch size), and `covariance` its square."""
        moments = Moments(f"the input of block{lesson.depth + 1}")
        for _, patches in sample_patches(spec, lesson, COVARIANCE_PATCHES):
            moments.update(patches.flatten(0, 1))
        moments = lesson.stream.team.merge(moments)
        covariance = moments.covariance().float()
        if covariance.trace() < 1e-12:
            cause = f"block{lesson.depth}'s output varies" if lesson.depth else "the images are not blank"
            raise UserError(f"{moments.name} is the same everywhere. Check that {cause}.")
        return cls(spec, lesson, moments.mean.float(), covariance)

    def whitener(self) -> Tensor:
        """W = U(Λ + ε·mean Λ)^−½ over the leading directions, so that z = Wᵀ(x − mean).

        It is (patch size, directions), with the strongest direction last.
        """
        values, vectors = self._leading(self.lesson.plan.chosen.directions)
        # The sign of an eigenvector is arbitrary; fixing it keeps rounding from changing a seeded draw.
        vectors = vectors * (torch.linspace(1, 2, len(vectors)) @ vectors).sign()
        # Colour differences are faint but real, so they are damped least; grey fine detail is mostly noise.
        of_pixels = 0.1 if self.spec.channels == 1 else 0.01
        damping = 0.5 if self.lesson.depth or self.lesson.on_backbone else of_pixels
        return vectors * (values + self.lesson.plan.whitening * damping * values.mean()).rsqrt()

    def random_whitened(self, whitener: Tensor, count: int) -> Tensor:
        """`count` whitened patches, one a row, drawn from across the images."""
        limit = max(20 * count, 5000)
        stream, each = _sampled(self.lesson, limit)
        pool = stream.collect(sample_patches(self.spec, self.lesson, limit), each, len(self.mean)).flatten(
            0, 1
        )
        # Plain background repeats thousands of times, and would give as many equal filters.
        pool = pool[pool.diff(dim=0, prepend=pool[:1] + 1).any(1)]
        order = torch.randperm(len(pool), generator=self.lesson.generator("patch filters"))
        return (pool[order.repeat(math.ceil(count / len(pool)))[:count]] - self.mean) @ whitener

    def block(self, filters: Tensor, filled: int = 0, kind: type[Block] = Block) -> Block:
        """A block of `filters` (width, patch size), each scaled to respond with mean zero and variance one.

        `kind` is `Block`, or a subclass that takes the same arguments.
        """
        variance = (product(filters, self.covariance) * filters).sum(1)
        filters = filters * torch.where(variance > 1e-20, variance.rsqrt(), 0)[:, None]
        return kind(self.spec, filters, -filters @ self.mean, filled)

    def _leading(self, count: int) -> tuple[Tensor, Tensor]:
        """The largest eigenvalues of the covariance, rising, and their vectors as columns."""
        if len(self.covariance) < PARTIAL_FROM * count:
            values, vectors = torch.linalg.eigh(self.covariance)
        else:
            basis = torch.randn(
                len(self.mean), count + count // 2, generator=self.lesson.generator("subspace")
            )
            for _ in range(SUBSPACE_ROUNDS):
                basis = torch.linalg.qr(product(self.covariance, basis.T)).Q
            values, vectors = torch.linalg.eigh(basis.T @ product(self.covariance, basis.T))
            vectors = basis @ vectors
        return values[-count:].clamp_min(0), vectors[:, -count:]
