"""`check_rule`: whether a rule behaves as it says it does."""

import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.module import register_module_forward_pre_hook

import layerwise.rules  # noqa: F401  (registers the built-in rules)
from layerwise.base.seeds import generator, seeded
from layerwise.data import Dataset, Split, load_data
from layerwise.network.block import BaseBlock
from layerwise.network.loading import load
from layerwise.network.network import Network
from layerwise.network.plan import Plan
from layerwise.rules.shared.rule import find_rule, rescheduled, schedule_of
from layerwise.training.fit import fit
from layerwise.training.own_head import fit_own_head

SMALL = Plan(widths=(20, 20), readout="linear", views=1, patches=8, directions=32, grids=(2, 2))


class RuleFault(AssertionError):
    """A rule failed `check_rule`. The message has a line for each check that it failed."""


def check_rule(rule: str, data: Any = None, **settings: Any) -> list[str]:
    """Fit small networks with the registered `rule`, and raise `RuleFault` unless it passes every check.

    Returns the names of the checks. `data` is by default 256 of the embedded images, and `settings` change
    the plan as in `fit`. A rule that learns in steps runs one epoch, in batches of 16.
    """
    plan = SMALL.but(rule=find_rule(rule).name)
    plan = (rescheduled(plan, epochs=1, batch_size=16) if schedule_of(plan) else plan).but(**settings)
    if data is None:
        data = load_data("sample", train_size=256, validation_size=64, test_size=64)
    trial = _Trial(plan, data if isinstance(data, Dataset) else load_data(data))
    checks: dict[str, Callable[[], Iterator[str]]] = {
        "is repeatable": trial.repeatable,
        "leaves earlier blocks alone": trial.leaves_earlier_blocks,
        "uses labels as declared": trial.labels,
        "uses gradients as declared": trial.gradients,
        "treats each image by itself": trial.each_image,
        "survives save and load": trial.storage,
        "has the head that it declares": trial.head,
    }
    trial.first  # noqa: B018  (a rule that cannot be fitted at all shows its own traceback)
    if faults := [f"- {name}: no. {fault}" for name, check in checks.items() for fault in check()]:
        raise RuleFault("\n".join([f"rule {rule!r} failed:", *faults]))
    return list(checks)


def _same(first: list[BaseBlock], second: list[BaseBlock]) -> bool:
    a, b = (nn.ModuleList(blocks).state_dict() for blocks in (first, second))
    return a.keys() == b.keys() and all(torch.equal(a[name], b[name]) for name in a)


@dataclass
class _Trial:
    """Each check yields what is wrong, with its remedy."""

    plan: Plan
    data: Dataset
    went_backward: bool = False
    offered_gradient: bool = False

    def __post_init__(self) -> None:
        self.rule = find_rule(self.plan.rule)

    def fitted(self, data: Dataset | None = None, global_seed: int = 0, **changes: Any) -> Network:
        with seeded("global state", global_seed):
            return fit(data or self.data, plan=self.plan, keep_features=False, **changes)

    @cached_property
    def first(self) -> Network:
        def unpacked(saved: Tensor) -> Tensor:
            self.went_backward = True
            return saved

        def entering(module: nn.Module, inputs: tuple[Any, ...]) -> None:
            if isinstance(module, BaseBlock) and torch.is_grad_enabled():
                self.offered_gradient |= any(getattr(each, "grad_fn", None) for each in inputs)

        watching = torch.autograd.graph.saved_tensors_hooks(Tensor.detach, unpacked)
        with watching, register_module_forward_pre_hook(entering):
            return self.fitted()

    @cached_property
    def is_steady(self) -> bool:
        """If not, no other comparison of two fits says anything."""
        return _same(self.first.blocks, self.fitted().blocks)

    def repeatable(self) -> Iterator[str]:
        if not self.is_steady:
            yield (
                "Two fits with one seed gave other blocks. Draw only from `lesson.generator`, and"
                " keep no state."
            )
        elif not _same(self.first.blocks, self.fitted(global_seed=1).blocks):
            yield (
                "It draws from torch's global generator. Use `lesson.generator`, or"
                " `lesson.seeded` for layers."
            )

    def leaves_earlier_blocks(self) -> Iterator[str]:
        if self.rule.feedback == "none" and self.is_steady:
            lists = ("widths", "kernels", "strides", "pools", "grids")
            alone = self.fitted(**{name: sizes[:1] for name in lists if (sizes := getattr(self.plan, name))})
            if not _same(alone.blocks, self.first.blocks[:1]):
                yield (
                    "The first block depends on whether another follows it. Leave frozen blocks unchanged, or"
                    " register a trainer and declare its `feedback`."
                )

    def labels(self) -> Iterator[str]:
        train = self.data.train
        dealt = Split(train.images, train.labels[torch.randperm(len(train), generator=generator("dealt"))])
        used = not _same(self.first.blocks, self.fitted(replace(self.data, train=dealt)).blocks)
        if self.is_steady and used != self.rule.uses_labels:
            did = "changed its blocks" if used else "left its blocks as they were"
            yield f"Shuffled labels {did}. If that is meant, declare uses_labels={used}."

    def gradients(self) -> Iterator[str]:
        if self.went_backward != self.rule.uses_gradients:
            did = "ran a backward pass" if self.went_backward else "ran no backward pass"
            yield f"It {did}. If that is meant, declare uses_gradients={self.went_backward}."
        if self.offered_gradient and self.rule.feedback != "gradients":
            yield 'A block\'s input was open to a gradient. Detach it, or declare feedback="gradients".'

    def each_image(self) -> Iterator[str]:
        images = self.data.test.images[:8]
        together, alone = (torch.cat(self.first.features(some), 1)[0] for some in (images, images[:2]))
        if not torch.allclose(together, alone, rtol=1e-3, atol=1e-3 * float(together.abs().max())):
            yield (
                "An image's features depend on its batch, or on chance. Freeze such statistics in eval mode."
            )

    def storage(self) -> Iterator[str]:
        images = self.data.test.images[:8]
        with tempfile.TemporaryDirectory() as folder:
            try:
                self.first.save(folder)
                scores = load(folder)(images)
            except ValueError as error:
                yield f"{str(error)[:1].upper()}{str(error)[1:]}"
                return
        if not torch.allclose(scores, self.first(images), atol=1e-4):
            yield (
                "The loaded network gives other scores. Keep all that a block learns in"
                " parameters or buffers."
            )

    def head(self) -> Iterator[str]:
        if not self.rule.has_head:
            return
        try:
            with seeded("global state", 0):
                model = fit_own_head(self.data, plan=self.plan)
        except ValueError as error:
            yield str(error)
            return
        if model(self.data.test.images).shape != (len(self.data.test), len(self.data.classes)):
            yield "Its head must give one score for each image and class."
        if self.is_steady and not _same(model.trunk.blocks, self.first.blocks):
            yield (
                "Training its head changed its blocks. Give the head a generator and an optimiser of its own."
            )
