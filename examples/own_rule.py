"""A rule of your own: direct random target projection (Frenkel, Lefebvre and Bol, 2021).

layerwise fit --plugin examples/own_rule.py --rule drtp --out drtp-model
layerwise study rules --plugin examples/own_rule.py
"""

import torch
from torch import nn
from torch.nn import functional as F

import layerwise


class DrtpSchedule(layerwise.Schedule):
    epochs: float = 5
    head_ratio: float = 10  # The head's learning rate, as a multiple of the blocks'.
    learning_rate: float = 0.0003


class DrtpBlock(layerwise.BaseBlock):
    def __init__(self, spec):
        super().__init__(spec)
        self.conv = nn.Conv2d(spec.channels, spec.width, spec.kernel, spec.stride, spec.kernel // 2)
        self.pool = nn.MaxPool2d(spec.pool, ceil_mode=True)  # Rounding up keeps a small map alive.

    def forward(self, maps):
        # The signal never fades as an error would, so the activation must be bounded.
        return self.pool(self.conv(F.group_norm(maps, 1))).tanh()


@layerwise.register_trainer(
    "drtp",
    feedback="none",
    uses_labels=True,
    uses_gradients=True,
    has_head=True,
    block=DrtpBlock,
    options=DrtpSchedule,
)
@torch.enable_grad()
def train(specs, lesson):
    classes, device, options = len(lesson.book), lesson.stream.device, lesson.options
    blocks, projections = nn.ModuleList(), []
    maps = torch.zeros(1, *lesson.stream.shape, device=device)
    for depth, spec in enumerate(specs):
        # One seed a block, so that no block depends on how many follow it.
        with lesson.seeded(f"block {depth}"), torch.no_grad():
            blocks.append(DrtpBlock(spec).to(device))
            maps = blocks[-1](maps)
            projections.append(torch.randn(classes, *maps.shape[1:]).to(device))
    with lesson.seeded("head"):
        head = nn.Linear(maps.numel(), classes).to(device)
    optimiser = torch.optim.Adam([{"params": blocks.parameters()}, {"params": head.parameters()}])

    for batch in layerwise.training_batches(lesson):
        rate = options.learning_rate * (1 - batch.done)
        for group, ratio in zip(optimiser.param_groups, (1, options.head_ratio), strict=True):
            group["lr"] = rate * ratio
        optimiser.zero_grad()
        maps = batch.maps
        for block, projection in zip(blocks, projections, strict=True):
            output = block(maps)
            # This loss's gradient at the output is the label's row of the projection.
            batch.mean((output * projection[batch.labels]).flatten(1).sum(1)).backward()
            maps = output.detach()
        if lesson.keep_head is not None:
            losses = F.cross_entropy(head(maps.flatten(1)), batch.labels, reduction="none")
            batch.mean(losses).backward()
        optimiser.step()

    if lesson.keep_head is not None:
        lesson.keep_head(lambda outputs, features: head(outputs[-1].flatten(1)))
    return list(blocks)
