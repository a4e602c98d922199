"""Training one rule to a classifier, and what that costs."""

import time
from dataclasses import dataclass

import torch
from torch.utils.flop_counter import FlopCounterMode

from layerwise.compute.resources import Resources
from layerwise.data import Dataset, Split
from layerwise.network.network import FUSED, Network
from layerwise.network.plan import Plan
from layerwise.rules.shared.rule import find_rule
from layerwise.solving.metrics import Score
from layerwise.solving.rbf_readout import RbfReadout
from layerwise.training.fit import fit
from layerwise.training.own_head import OwnHeadModel, fit_own_head
from studies.catalog.rules.memory import MemoryWatch


@dataclass(frozen=True)
class Trained:
    """A rule with its own head. For a rule that has none, that is the readout which `fit` solves."""

    plan: Plan
    model: Network | OwnHeadModel
    seconds: float
    peak_bytes: int
    resources: Resources

    @classmethod
    def of(cls, plan: Plan, data: Dataset, seed: int, resources: Resources) -> Trained:
        model: Network | OwnHeadModel
        with MemoryWatch(resources.device) as memory:
            started = time.perf_counter()
            if find_rule(plan.rule).has_head:
                model = fit_own_head(data, plan=plan, seed=seed, resources=resources)
            else:
                model = fit(data, plan=plan, seed=seed, resources=resources, keep_features=False)
            seconds = time.perf_counter() - started
        return cls(plan, model, seconds, memory.rise, resources)

    @property
    def trunk(self) -> Network:
        return self.model if isinstance(self.model, Network) else self.model.trunk

    def score(self, split: Split) -> Score:
        model = self.model
        scores = (
            model.scores(split.images, self.resources)[FUSED]
            if isinstance(model, Network)
            else model(split.images)
        )
        return Score.of(scores, split.labels)

    def validation_accuracy(self, data: Dataset) -> float:
        if isinstance(self.model, Network):
            return float(self.model.readout.validation_accuracy)
        return self.score(data.validation).accuracy

    @torch.no_grad()
    def flops(self) -> int:
        """Of one prediction: all its views through the blocks, and then the head."""
        trunk = self.trunk
        blocks, _ = trunk.costs()[trunk.cut_names[-1]]
        if isinstance(self.model, OwnHeadModel):
            image = torch.zeros(1, *trunk.image_shape, device=self.resources.device)
            seen = self.model.seen_by_head(trunk.stem(image))
            with FlopCounterMode(display=False) as counter:
                self.model.head(*seen)
            return blocks + counter.get_total_flops()
        if isinstance(readout := trunk.readout, RbfReadout):
            return blocks + 2 * sum(
                each.numel() for each in (readout.projection, readout.nodes, readout.node_weight)
            )
        return blocks + 2 * readout.weight.numel()
