"""The training loop: block by block, forward only."""

import torch

from layerwise.network.network import Network
from layerwise.training.activations import Activations
from layerwise.training.targets import ClassTargets
from layerwise.training.teacher import Teacher


@torch.no_grad()
def grow(
    network: Network,
    teacher: Teacher,
    activations: Activations,
    targets: ClassTargets,
    residual: torch.Tensor | None = None,
) -> Activations:
    """Append one frozen block at a time, each aimed at what the one before still gets wrong."""
    residual = targets.centred() if residual is None else residual
    for depth in range(teacher.depth):
        block = teacher.learn_block(depth, activations.maps, residual)
        network.append(block)
        activations = activations.through(block)
        if network.plan.residual and teacher.rule.uses_residual and depth + 1 < teacher.depth:
            readout = targets.quick_readout(activations.features[-1], network.cut_names[-1])
            residual = targets.residual(readout, activations.features[-1])
    return activations
