"""Filters that regress patches on random projections of input and label.

The targets are those of Forward Projection (O'Shea and Rajendran), but this is not that method: the filters
are rescaled and go into the standard block, where the authors use plain strided ReLU layers.
"""

import torch

from layerwise.network.block import BlockSpec
from layerwise.network.conv_block import Block
from layerwise.rules.shared.lesson import Lesson
from layerwise.rules.shared.patch_space import PatchSpace, sample_patches
from layerwise.rules.shared.rule import register_rule
from layerwise.solving.moments import Moments
from layerwise.solving.products import product
from layerwise.solving.ridge import solve

PENALTY = 0.1


@register_rule("projection", uses_labels=True, shares_work=True)
def learn(spec: BlockSpec, lesson: Lesson) -> Block:
    """Ridge regression of patches x on sign(xQ) + sign(cU), with c the class code and Q, U random."""
    space = PatchSpace.of(spec, lesson)
    mix_input = torch.randn(spec.patch_size, spec.width, generator=lesson.generator("Q"))
    mix_code = torch.randn(lesson.book.shape[1], spec.width, generator=lesson.generator("U"))
    class_signs = (lesson.book @ mix_code).sign()
    moments = Moments(f"the input of block{lesson.depth + 1}")
    for rows, patches in sample_patches(spec, lesson):
        targets = (
            product(patches.cpu().flatten(0, 1) - space.mean, mix_input.T).view(*patches.shape[:2], -1).sign()
            + class_signs[lesson.labels[rows], None]
        )
        weights = lesson.weights[rows].repeat_interleave(patches.shape[1])
        moments.update(patches.flatten(0, 1), targets.flatten(0, 1), weights)
    (readout,) = solve(lesson.stream.team.merge(moments), [PENALTY * lesson.plan.whitening])
    return space.block(readout.weight.T.float())
