"""The two ways to learn: a rule learns one block at a time, and a trainer moves them all at once."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Literal, TypeVar

from layerwise.base.errors import UserError, unknown_name
from layerwise.base.settings import Settings
from layerwise.compute.stream import Stream
from layerwise.data.dataset import Shape
from layerwise.network.block import BaseBlock, BlockSpec
from layerwise.network.conv_block import Block
from layerwise.network.plan import Descent, Plan
from layerwise.rules.shared.lesson import Lesson
from layerwise.rules.shared.schedule import Schedule

Learn = Callable[[BlockSpec, Lesson], BaseBlock]
Freeze = Callable[[Stream], BaseBlock]
"""Gives a trained block its final form, from its input once the blocks before it are frozen."""
Train = Callable[[list[BlockSpec], Lesson], Sequence[BaseBlock | Freeze]]
Suit = Callable[[Plan, Shape, int], Plan]
Feedback = Literal["none", "direct", "gradients"]
TrainT = TypeVar("TrainT", bound=Train)


@dataclass(frozen=True, kw_only=True)
class Declared:
    """What rules and trainers both say of themselves. `register_rule` explains each field."""

    uses_gradients: bool = False
    block: type[BaseBlock] = Block
    options: type[Settings] | None = None
    uses_residual: bool = True
    has_head: bool = False
    suit: Suit | None = None
    feedback: Feedback = "none"


@dataclass(frozen=True)
class Rule(Declared):
    """How one block is learned from its input and a target."""

    name: str
    learn: Learn
    uses_labels: bool
    shares_work: bool = False

    def learner(self, specs: list[BlockSpec]) -> Learn:
        """What the training loop calls for each of these blocks in turn."""
        return self.learn


@dataclass(frozen=True)
class Trainer(Declared):
    """A method that moves all blocks at once, such as backprop."""

    name: str
    train: Train
    uses_labels: bool
    shares_work: bool = False

    def learner(self, specs: list[BlockSpec]) -> Learn:
        """Trains when first asked, then hands the blocks out, so that the ordinary loop measures them."""
        trained: list[BaseBlock | Freeze] = []

        def hand_out(spec: BlockSpec, lesson: Lesson) -> BaseBlock:
            if not trained:
                # A resumed fit arrives at a later block, but training always starts from the images.
                images = lesson.first_stream or lesson.stream
                trained.extend(self.train(specs, replace(lesson, stream=images, depth=0)))
            given = trained[lesson.depth]
            return given if isinstance(given, BaseBlock) else given(lesson.stream)

        return hand_out


RULES: dict[str, Rule] = {}
TRAINERS: dict[str, Trainer] = {}


def register_rule(
    name: str,
    *,
    uses_labels: bool,
    shares_work: bool = False,
    uses_gradients: bool = False,
    block: type[BaseBlock] = Block,
    options: type[Settings] | None = None,
    uses_residual: bool = True,
    has_head: bool = False,
    suit: Suit | None = None,
) -> Callable[[Learn], Learn]:
    """Make a function `learn(spec, lesson) -> block` available by `name` to plans, studies and commands.

    `shares_work`: it merges its statistics over `lesson.stream.team`; otherwise each worker sees every image.
    `uses_gradients`: it learns from all the training images, and studies tune its learning rate.
    `block`: the class of the blocks that it returns, by which a plan is sized and checked before training.
    `options`: a `Settings` class with a default for each field. The checked values are `lesson.options`.
    `uses_residual`: it reads `lesson.residual`, for which a readout is solved after each block.
    `has_head`: it passes a classifier of its own to `lesson.keep_head`, wherever that is set.
    `suit`: from a plan, the images' shape and k to the plan that it runs, such as one with its own widths.
    """

    def register(learn: Learn) -> Learn:
        RULES[name] = Rule(
            name,
            learn,
            uses_labels,
            shares_work,
            uses_gradients=uses_gradients,
            block=block,
            options=options,
            uses_residual=uses_residual,
            has_head=has_head,
            suit=suit,
        )
        return learn

    return register


def register_trainer(
    name: str,
    *,
    uses_labels: bool = True,
    uses_gradients: bool = True,
    block: type[BaseBlock] = Block,
    options: type[Settings] | None = None,
    has_head: bool = False,
    suit: Suit | None = None,
    feedback: Feedback = "gradients",
) -> Callable[[TrainT], TrainT]:
    """As `register_rule`, for a function `train(specs, lesson)` that learns all blocks from the images.

    It returns the blocks. In place of one, it may return a function from its input stream to the block.
    `feedback` is what reaches a block from those after it: "none", a "direct" signal, or "gradients".
    """

    def register(train: TrainT) -> TrainT:
        TRAINERS[name] = Trainer(
            name,
            train,
            uses_labels,
            uses_gradients=uses_gradients,
            block=block,
            options=options,
            uses_residual=False,
            has_head=has_head,
            suit=suit,
            feedback=feedback,
        )
        return train

    return register


def rule_names() -> list[str]:
    """All that a plan's `rule` may name: the rules, then the trainers."""
    return [*RULES, *TRAINERS]


def find_rule(name: str) -> Rule | Trainer:
    if (found := RULES.get(name) or TRAINERS.get(name)) is None:
        raise unknown_name("rule", name, rule_names())
    return found


def suited(plan: Plan, shape: Shape, k: int) -> Plan:
    """The plan as its rule runs it, on inputs of this shape and k classes."""
    suit = find_rule(plan.rule).suit
    return suit(plan, shape, k) if suit else plan


def schedule_of(plan: Plan) -> Schedule | Descent | None:
    """The settings of its rule's steps. None for a rule in closed form."""
    if isinstance(options := rule_options(plan), Schedule):
        return options
    return plan.descent if find_rule(plan.rule).uses_gradients else None


def rescheduled(plan: Plan, **changes: object) -> Plan:
    """The plan with these changes to what `schedule_of` gives."""
    if isinstance(schedule_of(plan), Schedule):
        return plan.but(options={plan.rule: changes})
    return plan.but(descent=changes)


def rule_options(plan: Plan) -> Settings | None:
    """The options of the plan's rule, checked. None if it declares none.

    A table named after a rule is for that rule alone, so that the arms of a study can share one plan.
    """
    if (declared := find_rule(plan.rule).options) is None:
        return None
    tables = {name: table for name in rule_names() if isinstance(table := plan.options.get(name), dict)}
    shared = {name: value for name, value in plan.options.items() if name not in tables}
    try:
        return declared().but(**shared | tables.get(plan.rule, {}))
    except UserError as error:
        raise UserError(f"in the options of rule {plan.rule!r}, {error}") from None
