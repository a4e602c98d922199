"""The training loop: block by block, forward only."""

import torch
from torch import Tensor

from layerwise.block import Block
from layerwise.codes import code_book
from layerwise.data.dataset import Dataset
from layerwise.moments import CHUNK, Moments
from layerwise.network import Network, unit_range
from layerwise.plan import Plan
from layerwise.progress import Progress, silent
from layerwise.readout import Readout
from layerwise.ridge import solve
from layerwise.rule import Learn, Lesson
from layerwise.seeds import generator
from layerwise.selection import choose, one_hot, sample_weights
from layerwise.stream import Stream

# Channel means need no more training images than this.
CENTRING_IMAGES = 1024


@torch.no_grad()
def train(data: Dataset, plan: Plan, learn: Learn, seed: int, progress: Progress = silent) -> Network:
    """Grow a network one frozen block at a time. Nothing is fitted to the test split, or chosen on it."""
    network = empty_network(data, plan)
    specs = plan.blocks(data.shape)
    stream, held_out = (
        Stream.of(split.images, network.preprocess) for split in (data.train, data.validation)
    )
    readouts = _Readouts(data, plan)
    residual = readouts.centred_targets()
    for depth, spec in enumerate(specs):
        progress(f"block{depth + 1}", depth, len(specs) + 1)
        block = learn(spec, lesson(data, plan, seed, depth, stream, residual))
        _centre(block, stream)
        more_blocks = depth + 1 < len(specs)
        stream, features = stream.through(block, keep=more_blocks)
        held_out, held_out_features = held_out.through(block, keep=more_blocks)
        readout = readouts.add_cut(features, held_out_features)
        if plan.residual:
            residual = readouts.residual(readout, features)
        network.append(block, readout)
    progress("fused readout", len(specs), len(specs) + 1)
    network.fusions.update(dict(zip(network.cut_names[1:], readouts.fused(), strict=True)))
    return network


def empty_network(data: Dataset, plan: Plan) -> Network:
    network = Network(data.shape, data.classes, plan, data.test.fingerprint)
    network.preprocess.mean = unit_range(data.train.images[:CENTRING_IMAGES]).mean((0, 2, 3))[:, None, None]
    return network


def blocks_book(plan: Plan, k: int, seed: int) -> Tensor:
    """The code book as the blocks get it, with the classes dealt to its rows afresh if the plan says so."""
    book = code_book(plan.code, k, plan.m, seed)
    return book[torch.randperm(k, generator=generator(seed, "class order"))] if plan.permute_classes else book


def lesson(data: Dataset, plan: Plan, seed: int, depth: int, stream: Stream, residual: Tensor) -> Lesson:
    stream = stream.first(plan.block_images)
    n = len(stream)
    rows = (
        torch.randperm(n, generator=generator(seed, "shuffle")) if plan.shuffle_targets else torch.arange(n)
    )
    labels, book = data.train.labels[rows], blocks_book(plan, len(data.classes), seed)
    weights = sample_weights(labels, plan.class_weight)
    return Lesson(stream, labels, residual[rows], weights, book, plan, depth, seed)


def _centre(block: Block, stream: Stream) -> None:
    """Zero padding in the next block then stands for an average input, not for an extreme one."""
    block.centre.zero_()
    means = torch.cat([block(maps).mean((2, 3)) for _, maps in stream.first(CENTRING_IMAGES)])
    block.centre.copy_(means.mean(0)[:, None, None])


class _Readouts:
    """Solves each cut's readout on training features, and chooses its penalty on validation features."""

    def __init__(self, data: Dataset, plan: Plan) -> None:
        self.plan, self.held_out_labels = plan, data.validation.labels
        self.targets = one_hot(data.train.labels, len(data.classes))
        self.weights = sample_weights(data.train.labels, plan.class_weight)
        self.features: list[Tensor] = []
        self.held_out: list[Tensor] = []

    def centred_targets(self) -> Tensor:
        return self.targets - self.weights @ self.targets / len(self.targets)

    def residual(self, readout: Readout, features: Tensor) -> Tensor:
        return self.targets - torch.cat([readout(some) for some in features.split(CHUNK)])

    def add_cut(self, features: Tensor, held_out: Tensor) -> Readout:
        self.features.append(features)
        self.held_out.append(held_out)
        return self._best(self._moments([features], f"block{len(self.features)}"), held_out)

    def fused(self) -> list[Readout]:
        """A readout over the first two cuts, the first three, and so on, from one set of moments."""
        if len(self.features) < 2:
            return []
        moments = self._moments(self.features, "the fused features")
        prefixes = (torch.cat(self.held_out[:end], 1) for end in range(2, len(self.features)))
        shorter = [self._best(moments.select(torch.arange(part.shape[1])), part) for part in prefixes]
        return [*shorter, self._best(moments, torch.cat(self.held_out, 1))]

    def _moments(self, cuts: list[Tensor], name: str) -> Moments:
        moments = Moments(name)
        for start in range(0, len(self.targets), CHUNK):
            rows = slice(start, start + CHUNK)
            moments.update(torch.cat([cut[rows] for cut in cuts], 1), self.targets[rows], self.weights[rows])
        return moments

    def _best(self, moments: Moments, held_out: Tensor) -> Readout:
        candidates = [readout.outputs() for readout in solve(moments, self.plan.penalties)]
        return choose(candidates, held_out, self.held_out_labels, self.plan.class_weight)
