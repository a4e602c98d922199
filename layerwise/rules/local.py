"""Descent on the block's own loss toward the class code. No gradient crosses the block's input."""

from torch import Tensor, nn

from layerwise.network.block import BlockSpec
from layerwise.network.conv_block import Block
from layerwise.rules.shared.code_head import CodeLoss
from layerwise.rules.shared.descent import augment, descend
from layerwise.rules.shared.lesson import Lesson
from layerwise.rules.shared.losses import squared_distances
from layerwise.rules.shared.rule import register_rule
from layerwise.rules.shared.trainable import TrainableBlock


@register_rule("local", uses_labels=True, uses_gradients=True, uses_residual=False, has_head=True)
def learn(spec: BlockSpec, lesson: Lesson) -> Block:
    plan, stream = lesson.plan, lesson.stream
    block = TrainableBlock(spec, lesson).to(stream.device)
    pull = CodeLoss(spec, lesson, lambda: block(stream[:256]))
    model, head = nn.ModuleList([block, pull]).to(stream.device), pull.head
    weights = lesson.weights.to(stream.device)
    source = lesson.generator("descent")

    def loss(rows: Tensor) -> Tensor:
        if plan.descent.shift or plan.descent.flip:
            maps = stream.altered(rows, lambda images: augment(images, plan.descent, source))
        else:
            maps = stream[rows]
        return (pull(block(maps), rows) * weights[rows]).mean()

    descend(model, loss, len(stream), plan.descent, source, lesson.progress)
    frozen = block.frozen(stream)

    def nearest_code(outputs: list[Tensor], features: list[Tensor]) -> Tensor:
        code = (
            head[1:](features[-1]) if isinstance(head, nn.Sequential) else head(outputs[-1] + frozen.centre)
        )
        return -squared_distances(code, pull.book)

    if lesson.keep_head and lesson.is_last:
        lesson.keep_head(nearest_code)
    return frozen
