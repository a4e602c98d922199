"""An RBF readout for the whole network and linear ones at its cuts, from features in reduced directions."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import torch
from torch import Tensor

from layerwise.base.seeds import generator
from layerwise.compute.precision import Format
from layerwise.compute.stream import LARGEST_HALF, regrouped
from layerwise.solving.directions import Directions, absorb_directions, reduced
from layerwise.solving.fitter import RidgeFitter
from layerwise.solving.moments import CHUNK, Moments
from layerwise.solving.rbf_fitter import RbfFitter, node_penalties
from layerwise.solving.selection import one_hot, sample_weights
from layerwise.training.checkpoints import Checkpoints
from layerwise.training.checks import direction_images, node_budget
from layerwise.training.cut_readouts import cut_spans, install, validations
from layerwise.training.features import Features


def add_rbf_readouts(features: Features, number_format: Format, stored: Checkpoints) -> None:
    network, data, resources = features.network, features.data, features.resources
    plan, labels, seed = network.plan, data.train.labels, network.seed
    nodes, room = resources.team.broadcast(node_budget(plan, data, resources, features.sizes))
    linear = RidgeFitter(plan.penalties, Moments(expected=len(labels)), min_variance=None)
    fitter = RbfFitter(
        linear,
        nodes,
        plan.chosen.node_directions,
        plan.gamma,
        node_penalties(len(labels)),
        tolerance=plan.chosen.solver_tolerance,
        seed=seed,
        number_format=number_format,
        resources=resources,
        room=room,
        store=stored,
        progress=features.progress,
    )
    reducer, weights = _Reducer(features, seed, stored), sample_weights(labels, plan.class_weight)
    for rows, batch in reducer.training():
        fitter.gather(batch, one_hot(labels[rows], len(data.classes)), weights[rows])
    features.known.clear()
    held_out, cuts = reducer.validation(), reducer.cuts

    features.progress("linear readouts", 0, 1)
    each = validations(features, held_out, [len(cut.axes) for cut in cuts])
    readouts = linear.choose(*each)
    whole = fitter.beside(
        readouts[-1], replace(each[-1], chosen=network.readout if features.is_refit else None)
    )
    spans = cut_spans(len(cuts))
    install(network, [absorb_directions(r, cuts[span]) for r, span in zip(readouts, spans, strict=True)])
    network.fusions[network.readout_keys[-1]] = absorb_directions(whole, cuts)
    stored.discard("directions", "reduced", "solve")


class _Reducer:
    """Finds each cut's directions on the leading images, and then streams all images along them.

    What it has done is stored as it goes, so that a killed fit does not pass those images again.
    """

    def __init__(self, features: Features, seed: int, stored: Checkpoints) -> None:
        self.features, self.stored, self.team = features, stored, features.resources.team
        self._sample = torch.empty(0)
        if (found := stored.read("directions")) is None:
            self._sample = self._leading_features()
            found = self.team.broadcast(self._directions(seed) if self.team.leads else {})
            stored.write("directions", found)
        self.cuts = [
            Directions(*(found[f"{depth}.{name}"] for name in ("mean", "spread", "axes")))
            for depth in range(len(features.sizes))
        ]
        self._placed = [cut.to(features.resources.device) for cut in self.cuts]

    def training(self) -> Iterator[tuple[slice, Tensor]]:
        n = len(self.features.images)
        for start in range(0, n, CHUNK):
            rows = slice(start, min(start + CHUNK, n))
            if rows.stop <= len(self._sample):
                batches: Iterable[tuple[slice, Tensor]] = [(rows, self._sample[rows])] * self.team.leads
            else:
                self._sample, batches = torch.empty(0), self.features.of_training(rows.start, rows.stop)
            yield rows, self._reduced(f"reduced{start}", batches, rows)
        self._sample = torch.empty(0)

    def validation(self) -> Tensor:
        split, views = self.features.data.validation, self.features.network.views
        return self._reduced("reduced", self.features.of_held_out(split, views), slice(0, len(split)))

    def _leading_features(self) -> Tensor:
        features = self.features
        some = features.images.first(direction_images(features.network.plan, features.data))
        return some.collect(features.of_training(0, len(some)), sum(features.sizes))

    def _directions(self, seed: int) -> dict[str, Tensor]:
        features = self.features
        found: dict[str, Tensor] = {}
        features.progress("directions", len(self._sample), len(features.images))
        for depth, cut in enumerate(self._sample.split(features.sizes, 1)):
            count, source = features.network.plan.chosen.cut_directions, generator(seed, depth, "directions")
            leading = Directions.leading(cut.to(features.resources.device), count, source).to("cpu")
            found |= {f"{depth}.{name}": tensor for name, tensor in vars(leading).items()}
        return found

    def _reduced(self, name: str, batches: Iterable[tuple[slice, Tensor]], rows: slice) -> Tensor:
        """These `rows` on every worker, from the `batches` that each has."""
        if (found := self.stored.read(name)) is None:
            whole = torch.zeros(rows.stop - rows.start, sum(len(cut.axes) for cut in self.cuts))
            for some, batch in regrouped(batches):
                whole[some - rows.start] = reduced(
                    batch.to(self.features.resources.device), self._placed
                ).cpu()
            # An image far outside the sample must not overflow half precision.
            found = {"features": self.team.sum(whole).clamp_(-LARGEST_HALF, LARGEST_HALF).half()}
            self.stored.write(name, found)
        return found["features"].float()
