"""The same architecture trained end to end. It is the reference that forward learning is compared with."""

from dataclasses import replace

from torch import Tensor, nn
from torch.nn import functional as F

from layerwise.network.block import BlockSpec
from layerwise.rules.shared.code_head import CodeLoss
from layerwise.rules.shared.descent import augment, descend
from layerwise.rules.shared.lesson import Lesson
from layerwise.rules.shared.rule import Freeze, register_trainer
from layerwise.rules.shared.trainable import TrainableBlock, linear_head

BACKPROP = "backprop"
SMOOTHING = 0.1


class _Centre(nn.Module):
    """The batch's stand-in for the training-set mean that a frozen block subtracts."""

    def forward(self, maps: Tensor) -> Tensor:
        return maps - maps.mean((0, 2, 3), keepdim=True)


@register_trainer(BACKPROP, has_head=True)
def train(specs: list[BlockSpec], lesson: Lesson) -> list[Freeze]:
    """All blocks descend on one cross-entropy, through a linear head.

    With a `middle_loss`, the middle block is also pulled toward the code, as under `local`.
    """
    blocks = [TrainableBlock(spec, replace(lesson, depth=depth)) for depth, spec in enumerate(specs)]
    layers = [layer for block in blocks for layer in (block, _Centre())]
    model = nn.Sequential(*layers[:-1], head := linear_head(specs[-1], len(lesson.book)))
    model.to(device := lesson.stream.device)
    labels, weights = lesson.labels.to(device), lesson.weights.to(device)
    descent, source = lesson.plan.descent, lesson.generator("descent")
    middle, pull = (len(specs) - 1) // 2, None
    front, back = model[: 2 * middle + 1], model[2 * middle + 1 :]
    if lesson.plan.middle_loss:
        pull = CodeLoss(specs[middle], lesson.of_superclasses(), lambda: front(lesson.stream[:256])).to(
            device
        )

    def loss(rows: Tensor) -> Tensor:
        maps = front(lesson.stream.altered(rows, lambda images: augment(images, descent, source)))
        losses = F.cross_entropy(back(maps), labels[rows], reduction="none", label_smoothing=SMOOTHING)
        if pull:
            losses = losses + lesson.plan.middle_loss * pull(maps, rows)
        return (losses * weights[rows]).mean()

    trained = nn.ModuleList([model, pull] if pull else [model])
    descend(trained, loss, len(lesson.stream), descent, source, lesson.progress)
    if lesson.keep_head:
        lesson.keep_head(lambda outputs, features: head[1:](features[-1]))
    return [block.frozen for block in blocks]
