"""Someone's network cut short: as a stem, and with a readout as a network of its own."""

import copy
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self, cast

import torch
from torch import Tensor, nn

from layerwise.base.copying import copy_of
from layerwise.base.errors import UserError
from layerwise.network.block import BlockSize
from layerwise.network.network import STEM_READOUT, Network
from layerwise.network.plan import Plan
from layerwise.network.stem import Stem
from layerwise.solving.readout import BaseReadout
from probes.cuts.borrowing import borrowed
from probes.cuts.finding import INPUT, Cut
from probes.cuts.hooks import tap
from probes.cuts.pooling import Pool
from probes.cuts.subject import Subject
from probes.models.prepare import Prepare


class PretrainedStem(Stem):
    """Holds its own copy of a model's weights up to a cut, and computes nothing past it."""

    needs_two = False

    def __init__(self, subject: Subject, cut: Cut, pool: Pool) -> None:
        channels, height, width = subject.cuts[0].shape
        super().__init__((channels, height, width))
        if cut.name == INPUT:
            raise UserError("the input row is a baseline, with no network in it. Name one of the cuts.")
        # Later weights are copied as empty ones: the model's code may still ask for their type.
        emptied = {
            id(parameter): nn.Parameter(parameter.new_empty(0), False)
            for name, parameter in subject.model.named_parameters()
            if name not in cut.used
        }
        with borrowed(subject.model):
            self.model = copy_of(subject.model, emptied).requires_grad_(False).cpu()
        self.prepare, self.pool = copy_of(subject.prepare), copy_of(pool)
        self.cut, self.cut_name = replace(cut, layout=pool.spec.layout), cut.name
        self.needs_two, self.batch_size = subject.needs_two, 2 ** int(math.log2(min(32, subject.batch_size)))

    def train(self, mode: bool = True) -> Self:
        """The model stays in eval mode, in which it was probed."""
        self.training = mode
        return self

    def in_float32(self) -> Stem:
        if self.prepare.dtype == torch.float32:
            return self
        stem = copy_of(self).float()
        stem.prepare.dtype = torch.float32
        return stem

    def forward(self, images: Tensor) -> Tensor:
        self.check_shape(images)
        inputs = self.prepare(images)
        if self.needs_two:
            inputs = torch.cat([inputs, inputs[:1]])
        # The pass ends at the cut, so nothing later can change its tensor in place.
        output = tap(self.model, inputs, {self.cut.site: lambda output: output})[self.cut.site]
        return output.narrow(self.cut.layout.batch_axis, 0, images.shape[0]) if self.needs_two else output

    def maps(self, output: Tensor) -> Tensor:
        return self.cut.layout.maps(output)

    def features(self, output: Tensor) -> Tensor:
        return self.pool(output)

    def size(self) -> BlockSize:
        cut = self.cut
        return BlockSize(
            (cut.layout.channels, *cut.layout.size), self.pool.spec.features, cut.flops, cut.parameters
        )


class Truncated(Network):
    """A network whose stem is the `subject`'s model up to `cut`, read by `readout` through `pool`."""

    notes: tuple[str, ...] = ()
    """Any doubts from opening its folder."""

    def __init__(
        self, subject: Subject, cut: Cut, pool: Pool, readout: BaseReadout, classes: Sequence[str]
    ) -> None:
        channels, height, width = subject.cuts[0].shape
        super().__init__((channels, height, width), classes, Plan(), stem=PretrainedStem(subject, cut, pool))
        self.readouts[STEM_READOUT], self.cut = copy.deepcopy(readout), cut
        self.eval()

    @property
    def model(self) -> nn.Module:
        return cast(PretrainedStem, self.stem).model

    @property
    def prepare(self) -> Prepare:
        return cast(PretrainedStem, self.stem).prepare

    @property
    def pool(self) -> Pool:
        return cast(PretrainedStem, self.stem).pool

    def _load_from_state_dict(self, state: dict[str, Tensor], prefix: str, *others: Any) -> None:  # type: ignore[override]
        """Also takes a `state_dict` of the first release, where these modules were at the top."""
        homes = {name: f"preprocess.{name}" for name in ("model", "prepare", "pool")}
        for old, new in (homes | {"readout": f"readouts.{STEM_READOUT}"}).items():
            for key in [key for key in state if key.startswith(f"{prefix}{old}.")]:
                state[prefix + new + key.removeprefix(prefix + old)] = state.pop(key)
        super()._load_from_state_dict(state, prefix, *others)
