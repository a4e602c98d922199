"""From samples to a readout of RBF nodes, in memory that is set by the number of nodes."""

import math
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Protocol, Self

import torch
from torch import Tensor
from torch.nn import functional as F

from layerwise.base.progress import Progress, silent
from layerwise.base.seeds import digest, generator
from layerwise.compute.precision import Format
from layerwise.compute.resources import ONE_CPU_PROCESS, Resources
from layerwise.compute.spool import Spool
from layerwise.solving.conjugate_gradients import Iterate, System, conjugate_gradients
from layerwise.solving.fitter import Fitter, Part, RidgeFitter, Validation
from layerwise.solving.kernel import KernelMatrix, Nodes
from layerwise.solving.moments import CHUNK, Rows
from layerwise.solving.node_systems import FewerNodesThanSamples, NodeOnEverySample, solved_directly
from layerwise.solving.products import product
from layerwise.solving.rbf_readout import RbfReadout
from layerwise.solving.readout import Readout
from layerwise.solving.selection import one_hot, sample_weights

NODE_PENALTIES = (0.05, 0.5, 5.0, 50.0)
SAMPLES_A_UNIT_OF_PENALTY = 50
# Directions are evened out down to this share of the total variance. Weaker ones stay weak.
WHITENED_TO = 1 / 400
# The linear readout's scores join them, with this share of their variance.
SCORES_SHARE = 0.1
# Up to this many samples, each penalty is solved directly. Past it, a pilot on some of them picks one.
DIRECT_UP_TO = 4096
PILOT_SAMPLES = 1536
# A pilot favours larger penalties than all the samples need, so a larger one has to win clearly.
PILOT_MARGIN = 1.03
TOLERANCE = 0.05
SPOOL_BYTES = 2**28


def node_penalties(samples: int) -> list[float]:
    """A larger one would leave little of the scores but the class shares, and win validation only by luck."""
    largest = max(NODE_PENALTIES[1], samples / SAMPLES_A_UNIT_OF_PENALTY)
    return [penalty for penalty in NODE_PENALTIES if penalty <= largest]


class Store(Protocol):
    """Where a solve keeps its latest step, so that it can go on after a kill."""

    def read(self, name: str) -> dict[str, Tensor] | None: ...

    def write(self, name: str, tensors: dict[str, Tensor]) -> None: ...


@dataclass
class RbfFitter(Fitter[RbfReadout]):
    """Puts a node on each of the first `nodes` samples, in `directions` whitened directions.

    `linear` gathers the same samples, and its moments give those directions. Features should be of about unit
    size. Every worker gathers every sample, and they share out the solve. `room` bytes may be spent on speed.
    """

    linear: RidgeFitter
    nodes: int
    directions: int
    gamma: float
    penalties: Sequence[float] = NODE_PENALTIES
    tolerance: float = TOLERANCE
    seed: int = 0
    number_format: Format = "float32"
    resources: Resources = ONE_CPU_PROCESS
    room: int = 2 * SPOOL_BYTES
    store: Store | None = None
    progress: Progress = silent
    _samples: Spool = field(init=False)

    def __post_init__(self) -> None:
        self._samples = Spool(min(SPOOL_BYTES, self.room // 8))

    def gather(self, features: Tensor, targets: Tensor, weights: Tensor | None = None) -> Self:
        self.linear.gather(features, targets, weights)
        self._samples.append(
            features.half(), targets, torch.ones(len(features)) if weights is None else weights
        )
        return self

    def solve(self, parts: Sequence[Part]) -> Iterator[list[RbfReadout]]:
        """Each candidate has the first of the linear ones as its linear part."""
        for part, (linear, *_) in zip(parts, self.linear.solve(parts), strict=True):
            problem = self._problem(part, linear)
            yield [self._solved(problem, penalty) for penalty in self.penalties]

    def choose(self, *validations: Validation) -> list[RbfReadout]:
        return list(map(self.beside, self.linear.choose(*validations), validations, strict=True))

    def beside(self, linear: Readout, validation: Validation) -> RbfReadout:
        """As `choose`, where the linear readout of the same part is known already."""
        problem, penalties = self._problem(validation.part, linear), self.penalties
        features = validation.features[:, validation.part.features]
        if isinstance(validation.chosen, RbfReadout):
            penalties = [float(validation.chosen.node_penalty)]
        elif not problem.is_direct:
            errors = {penalty: _pilot_error(problem, penalty, features, validation) for penalty in penalties}
            best = min(
                penalty for penalty in penalties if errors[penalty] <= PILOT_MARGIN * min(errors.values())
            )
            penalties = [self.resources.team.broadcast(best)]
        return validation.pick([self._solved(problem, penalty) for penalty in penalties])

    def _problem(self, part: Part, linear: Readout) -> _Problem:
        moments, team = self.linear.moments.select(part.features), self.resources.team
        covariance = moments.covariance().float()
        projection = (
            _projection(covariance, linear.weight, self.directions, self.seed) if team.leads else None
        )
        projection, intercept = team.broadcast(projection), moments.sums().target_mean[part.targets].float()
        assert projection is not None
        every_sample, left = moments.samples <= self.nodes, self.nodes
        coded, on_nodes = Spool(min(SPOOL_BYTES, self.room // 8)), []
        for features, targets, weights in self._samples:
            points = F.normalize(product(features[:, part.features].float() - linear.centre, projection))
            nodes = Nodes.at(points, self.gamma)
            rows = nodes.codes, targets[:, part.targets].float() - intercept, weights.float()
            if left > 0:
                on_nodes.append(Rows(*(column[:left] for column in rows)))
                left -= len(points)
            if not every_sample:
                coded.append(*rows)
        own = team.broadcast(Rows.joined(on_nodes))
        nodes = replace(nodes, codes=own.features.clone())
        return _Problem(
            linear, projection, nodes, own.targets, own.weights, intercept, None if every_sample else coded
        )

    def _solved(self, problem: _Problem, penalty: float) -> RbfReadout:
        if problem.is_direct:
            return problem.solved_on_first(len(problem.nodes), penalty)
        self.progress("nodes", 0, 100)
        kernel = KernelMatrix(problem.nodes, self.number_format, self.resources, self.room * 7 // 8)
        system: System = (
            NodeOnEverySample(kernel, problem.targets, problem.weights, penalty)
            if problem.samples is None
            else FewerNodesThanSamples(kernel, problem.samples, len(problem.intercept), penalty)
        )
        name = f"solve{problem.fingerprint(penalty)}"
        stored = self.store and self.store.read(name)

        def stepped(state: Iterate, error: float) -> None:
            if self.store:
                self.store.write(name, vars(state))
            self.progress("nodes", _percent_settled(error, self.tolerance), 100)

        start = Iterate(**stored) if stored else None
        weight = conjugate_gradients(system, self.tolerance, self.resources.team, start, stepped)
        return problem.readout(problem.nodes, weight, penalty)


@dataclass(frozen=True)
class _Problem:
    """The nodes with their own centred `targets` and `weights`, and all the `samples` if there are more."""

    linear: Readout
    projection: Tensor
    nodes: Nodes
    targets: Tensor
    weights: Tensor
    intercept: Tensor
    samples: Spool | None

    @property
    def is_direct(self) -> bool:
        return self.samples is None and len(self.nodes) <= DIRECT_UP_TO

    def readout(self, nodes: Nodes, weight: Tensor, penalty: float) -> RbfReadout:
        return RbfReadout(self.linear, self.projection, nodes, weight, self.intercept, penalty)

    def solved_on_first(self, count: int, penalty: float) -> RbfReadout:
        nodes = self.nodes.first(count)
        return self.readout(
            nodes, solved_directly(nodes, self.targets[:count], self.weights[:count], penalty), penalty
        )

    def fingerprint(self, penalty: float) -> str:
        """A stored step is of use only for these very nodes, which another machine might round otherwise."""
        return digest(zlib.crc32(self.nodes.codes.numpy().data), len(self.nodes), penalty)


def _projection(covariance: Tensor, weight: Tensor, count: int, seed: int) -> Tensor:
    """(D, d): the leading directions, partly whitened, and the strongest of a linear readout's `weight`.

    They are turned at random, so that bytes suit them all.
    """
    left, strengths, _ = torch.linalg.svd(weight, full_matrices=False)
    scoring = (left * strengths)[:, : count // 4]
    values, vectors = torch.linalg.eigh(covariance)
    kept = slice(scoring.shape[1] - count, None)
    values, vectors = values[kept].clamp_min(0), vectors[:, kept]
    gains = (values + WHITENED_TO * values.sum() + 1e-20).rsqrt()
    scores_variance = (covariance @ scoring * scoring).sum().clamp_min(1e-20)
    scoring = scoring * (SCORES_SHARE * (values @ gains.square()) / scores_variance).sqrt()
    axes = torch.cat([vectors * gains, scoring], 1)
    axes *= (torch.linspace(1, 2, len(axes)) @ axes).sign()
    turn = torch.randn(axes.shape[1], axes.shape[1], generator=generator(seed, "node directions"))
    return product(torch.linalg.qr(turn).Q, axes)


def _pilot_error(problem: _Problem, penalty: float, features: Tensor, validation: Validation) -> float:
    """The squared error, since accuracy is too noisy at this size to tell penalties apart."""
    scores = problem.solved_on_first(PILOT_SAMPLES, penalty)(features[:CHUNK])
    labels = validation.labels[:CHUNK]
    errors = (scores - one_hot(labels, scores.shape[1])).square().sum(1)
    return float(errors @ sample_weights(labels, validation.class_weight))


def _percent_settled(error: float, tolerance: float) -> int:
    return round(100 * math.log(min(1, max(error, tolerance))) / math.log(tolerance))
