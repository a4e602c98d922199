"""The arms that put a code to harder tests: other lengths, wrong labels, a middle loss and superclasses."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import torch

from layerwise.base.seeds import generator
from layerwise.data import Dataset, Split
from layerwise.network.block import BlockSpec
from layerwise.network.plan import Plan
from layerwise.rules.backprop import BACKPROP
from layerwise.solving.codes import obv
from studies.catalog.obv_midtargets.settings import OBV, SHUFFLED, SPOKEN, MidtargetSettings
from studies.catalog.obv_midtargets.superclasses import group_numbers, regrouped_at_random
from studies.study.study import Trial

NO_LABELS = "learning without labels"
PLAIN_BACKPROP, GROUPED_BACKPROP = f"{BACKPROP}, no middle loss", f"{BACKPROP}, superclasses in the middle"
GROUPED, RANDOM_GROUPS = f"{OBV}, superclasses early", f"{OBV}, random groups early"
RANDOM_BACKPROP = f"{BACKPROP}, random groups in the middle"
WRONG_LABELS = "wrong_labels"


def noisy_arm(targets: str, share: float) -> str:
    return f"{targets}, {100 * share:g}% wrong labels"


def middle_loss_arm(code: str) -> str:
    return f"{BACKPROP}, {SPOKEN[code]} in the middle"


@dataclass(frozen=True)
class FurtherArms:
    settings: MidtargetSettings
    data: Dataset

    @cached_property
    def specs(self) -> list[BlockSpec]:
        return self.settings.network.blocks(self.data.shape)

    @property
    def middle(self) -> int:
        """The index of the last block of the first half."""
        return (len(self.specs) - 1) // 2

    @property
    def full_length(self) -> int:
        return obv(len(self.data.classes)).shape[1]

    @cached_property
    def lengths(self) -> dict[str, int]:
        """By arm, each length that can tell the classes apart. An OBV only repeats past its own length."""
        usable = (n for n in sorted(self.settings.code_lengths) if 2**n >= len(self.data.classes))
        return {
            f"an OBV cut to {n} entries" if n < self.full_length else f"a random code of {n} entries": n
            for n in usable
            if n != self.full_length
        }

    @cached_property
    def groups(self) -> list[int]:
        groups = group_numbers(self.settings.superclasses, self.data.classes)
        return groups if len(self.specs) > 1 else []

    @property
    def middle_has_head(self) -> bool:
        """A trained head can turn one orthogonal code into any other, so there is one only if it must be."""
        return 2 * self.specs[self.middle].width < self.full_length

    def trials(self, seed: int) -> Iterator[Trial]:
        def trial(arm: str, wrong: float = 0, **changes: Any) -> Trial:
            plans = self.settings.plans(permute_classes=True, **{"rule": OBV} | changes)
            return Trial(arm, seed, plans, {WRONG_LABELS: wrong} if wrong else {})

        for arm, length in self.lengths.items():
            code = OBV if length < self.full_length else "random"
            yield trial(arm, code=code, m=math.ceil(length / self.full_length), code_length=length)
        unlabelled = self.settings.label_free[0]
        for share in self.settings.label_noise:
            yield from (trial(noisy_arm(words, share), share, code=code) for code, words in SPOKEN.items())
            changes = {"shuffle_targets": True} if unlabelled == SHUFFLED else {"rule": unlabelled}
            yield trial(noisy_arm(NO_LABELS, share), share, **changes)
        if self.groups:
            for arm, groups in (
                (GROUPED, self.groups),
                (RANDOM_GROUPS, regrouped_at_random(self.groups, seed)),
            ):
                yield trial(arm, superclasses=groups, superclass_blocks=self.middle + 1)
        if self.settings.middle_losses:
            plain = self.settings.plans(
                rule=BACKPROP, permute_classes=True, head=self.middle_has_head, readout="linear", nodes=None
            )
            yield Trial(PLAIN_BACKPROP, seed, plain)

    def middle_losses(self, seed: int, plain: Plan) -> Iterator[Trial]:
        """Each adds a middle loss to the plan that `plain` backprop chose, and tunes that loss's weight."""
        arms: dict[str, dict[str, Any]] = {middle_loss_arm(code): {"code": code} for code in SPOKEN}
        if self.groups:
            arms[GROUPED_BACKPROP] = {"code": OBV, "superclasses": self.groups}
            arms[RANDOM_BACKPROP] = {"code": OBV, "superclasses": regrouped_at_random(self.groups, seed)}
        for arm, changes in arms.items():
            plans = (plain.but(middle_loss=weight, **changes) for weight in self.settings.middle_losses)
            yield Trial(arm, seed, tuple(plans))


def with_wrong_labels(data: Dataset, share: float, seed: int) -> Dataset:
    """This `share` of the training and of the validation images get another class, drawn at random."""
    k = len(data.classes)

    def spoilt(split: Split, name: str) -> Split:
        source, labels = generator(seed, "wrong labels", name), split.labels.clone()
        rows = torch.randperm(len(split), generator=source)[: round(share * len(split))]
        labels[rows] = (labels[rows] + torch.randint(1, k, rows.shape, generator=source)) % k
        return Split(split.images, labels)

    return replace(data, train=spoilt(data.train, "train"), validation=spoilt(data.validation, "validation"))
