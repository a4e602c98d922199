"""Between the training loop and a rule: it sets each lesson, and freezes the block that comes back."""

from collections.abc import Callable

import torch
from torch import Tensor

from layerwise.base.errors import UserError
from layerwise.base.progress import Progress
from layerwise.base.seeds import generator
from layerwise.compute.stream import Cache, Stream
from layerwise.data.dataset import Shape
from layerwise.network.block import BaseBlock
from layerwise.network.plan import Plan
from layerwise.rules.shared.lesson import Head, Lesson, blocks_book
from layerwise.rules.shared.rule import Rule, find_rule, rule_options
from layerwise.solving.selection import sample_weights
from layerwise.training.checkpoints import Checkpoints
from layerwise.training.targets import ClassTargets


class Teacher:
    """Learns the `depth` blocks of a plan, for inputs of this `shape`. `Lesson` explains the last two."""

    def __init__(
        self,
        plan: Plan,
        shape: Shape,
        targets: ClassTargets,
        seed: int,
        checkpoints: Checkpoints,
        progress: Progress,
        keep_head: Callable[[Head], None] | None = None,
        cache: Cache | None = None,
        on_backbone: bool = False,
    ) -> None:
        self.plan, self.targets, self.seed, self._on_backbone = plan, targets, seed, on_backbone
        self.checkpoints, self.progress = checkpoints, progress
        self.rule, self._keep_head, self._cache = find_rule(plan.rule), keep_head, cache
        specs = plan.blocks(shape, self.rule.block)
        self.depth, self._learn = len(specs), self.rule.learner(specs)
        if plan.superclasses is not None:
            self._check_superclasses(plan.superclasses)

    def learn_block(self, depth: int, stream: Stream, residual: Tensor) -> BaseBlock:
        """The frozen block for this input `stream`, aimed at `residual` (n, k)."""
        self.progress(f"block{depth + 1}", depth, self.depth)
        if depth == 0:
            self._first_stream = stream
        channels, height, width = stream.shape
        spec = self.plan.block(depth, shape := (channels, height, width))
        if (block := self.checkpoints.stored_block(depth, spec)) is None:
            learned = self._frozen(self._learn(spec, self._lesson(depth, stream, residual)))
            block = self.checkpoints.store_block(depth, learned, shape)
        block.to(stream.device).calibrate(stream)
        return block

    def _lesson(self, depth: int, stream: Stream, residual: Tensor) -> Lesson:
        plan, labels = self.plan, self.targets.labels
        if plan.shuffle_targets:
            rows = torch.randperm(len(stream), generator=generator(self.seed, "shuffle"))
            labels, residual = labels[rows], residual[rows]
        weights, book = (
            sample_weights(labels, plan.class_weight),
            blocks_book(plan, self.targets.k, self.seed),
        )
        lesson = Lesson(
            stream,
            labels,
            residual,
            weights,
            book,
            plan,
            depth,
            self.seed,
            rule_options(plan),
            self._keep_head,
            self.progress,
            self._cache,
            self._first_stream,
            is_last=depth + 1 == self.depth,
            on_backbone=self._on_backbone,
        )
        is_early = isinstance(self.rule, Rule) and depth < plan.superclass_blocks
        return lesson.of_superclasses() if is_early else lesson

    def _check_superclasses(self, groups: tuple[int, ...]) -> None:
        plan, k = self.plan, self.targets.k
        if len(groups) != k or set(groups) != set(range(max(2, len(set(groups))))):
            raise UserError(
                f"`superclasses` needs a group's number for each of the {k} classes. Number two or more"
                " groups from 0, and skip none."
            )
        if not (self.rule.uses_labels if isinstance(self.rule, Rule) else plan.middle_loss):
            raise UserError(
                f"rule {plan.rule!r} gives its early blocks no targets of their own. Leave out"
                " `superclasses`, or use obv, local, or backprop with a `middle_loss`."
            )
        if isinstance(self.rule, Rule) and plan.superclass_blocks >= self.depth:
            raise UserError(
                f"none of the {self.depth} blocks would learn the classes. Lower `superclass_blocks`, or give"
                " more widths."
            )

    def _frozen(self, block: object) -> BaseBlock:
        if not isinstance(block, self.rule.block):
            raise UserError(
                f"rule {self.rule.name!r} returned a {type(block).__name__}, not a"
                f" {self.rule.block.__name__}. Return a subclass of layerwise.BaseBlock, and name that class"
                " as `block=` in register_rule."
            )
        return block.cpu().eval().requires_grad_(False)
