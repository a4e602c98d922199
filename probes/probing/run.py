"""`probe`: a classifier at every cut, all served by one pass over each split."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Annotated, Any, Literal

import torch
from pydantic import Field, PositiveInt
from torch import Tensor, nn

from layerwise.base.errors import UserError
from layerwise.base.progress import Progress, silent
from layerwise.base.seeds import generator
from layerwise.base.settings import Settings
from layerwise.base.text import warn_of
from layerwise.compute.resources import ONE_CPU_PROCESS, Resources
from layerwise.compute.rounding import unrounded
from layerwise.compute.team import Team
from layerwise.data import Dataset, Split, load_data
from layerwise.network.network import Network
from layerwise.network.plan import Penalties
from layerwise.solving.fitter import Fitter, Part, RidgeFitter, Validation
from layerwise.solving.metrics import Score
from layerwise.solving.moments import CHUNK, Moments
from layerwise.solving.readout import BaseReadout
from layerwise.solving.selection import ClassWeight, one_hot, sample_weights
from probes.cuts.axes import ChannelAxis
from probes.cuts.borrowing import borrowed, moved
from probes.cuts.finding import INPUT, Cut
from probes.cuts.pooling import MAX_FEATURES, Pool, Pooling, plan_pool
from probes.cuts.subject import Subject, weight_bytes
from probes.models.prepare import Preprocess
from probes.probing.classifiers import LogisticFitter, NeighbourFitter
from probes.probing.images import PHOTO_SIDE, Reading, check_images, reading_for
from probes.probing.passes import FeaturePasses, FeaturesBySplit
from probes.probing.result import ProbedCut, ProbeResult

PENALTIES = {"ridge": (0.001, 0.01, 0.1, 1.0, 10.0, 100.0), "logistic": (0.0001, 0.001, 0.01, 0.1, 1.0)}


class ProbePlan(Settings):
    """`docs/settings.md` explains each field."""

    classifier: Literal["ridge", "knn", "logistic"] = "ridge"
    pooling: Pooling = "grid"
    features: Annotated[PositiveInt, Field(le=4 * MAX_FEATURES)] | None = None
    penalties: Penalties | None = None
    class_weight: ClassWeight = "none"
    control: bool = True
    tolerance: Annotated[float, Field(ge=0, le=1)] = 0.01
    bfloat16: bool = False
    channel_axis: ChannelAxis | None = None


def probe(
    model: nn.Module | Subject,
    data: Any = "sample",
    cuts: Sequence[str] | None = None,
    *,
    preprocess: Preprocess | None = None,
    keep_features: bool = False,
    seed: int = 0,
    plan: ProbePlan | None = None,
    resources: Resources = ONE_CPU_PROCESS,
    progress: Progress = silent,
    **settings: Any,
) -> ProbeResult:
    """How well each cut of `model` classifies `data`, which is anything that `load_data` takes.

    `cuts` names the modules to probe after; by default, the ends of stages and blocks. `preprocess` takes
    floats (n, channels, height, width) from 0 to 1, and gives what the model expects. `keep_features` keeps
    every split's features in the result. `settings` change fields of `plan`, as in
    `probe(model, data, pooling="cls")`. The model is left as it was.
    """
    started = time.perf_counter()
    read_notes: tuple[str, ...] = ()
    if not isinstance(data, Dataset):
        reading = (
            Reading(model.cuts[0].layout.size, model.framing)
            if isinstance(model, Subject)
            else reading_for([(model, preprocess)])
        )
        data = load_data(data, seed=seed, memory=resources.memory, photo_side=PHOTO_SIDE, **vars(reading))
        read_notes = data.notes
    if not isinstance(model, Subject):
        model = Subject.of(model, data.train.images, preprocess, framing=data.framing, resources=resources)
    (result,) = probe_draws(
        model,
        [data],
        [cuts] if isinstance(cuts, str) else cuts,
        keep_features=keep_features,
        seed=seed,
        plan=(plan or ProbePlan()).but(**settings),
        resources=resources,
        progress=progress,
    )
    warn_of(notes := (*read_notes, *result.notes))
    return replace(result, seconds=time.perf_counter() - started, notes=notes)


@unrounded()
def probe_draws(
    subject: Subject,
    draws: Sequence[Dataset],
    cuts: Sequence[str] | None = None,
    *,
    keep_features: bool = False,
    seed: int = 0,
    plan: ProbePlan | None = None,
    resources: Resources = ONE_CPU_PROCESS,
    progress: Progress = silent,
) -> list[ProbeResult]:
    """As `probe`, for several draws of training and validation images. One pass over the test serves all.

    `keep_features` applies to the first draw.
    """
    started, plan, first = time.perf_counter(), plan or ProbePlan(), draws[0]
    if any(d.test is not first.test and d.test.fingerprint != first.test.fingerprint for d in draws):
        raise UserError("the draws have different test images. Make each with `resplit` of one data set.")
    chosen = [cut.with_channels(plan.channel_axis) for cut in (subject.cuts[0], *subject.pick(cuts))]
    notes = (*subject.notes, *check_images(subject, first))
    pools = _pools(chosen, plan, seed)
    resources.spare_after(
        _memory_needed(subject, pools, draws, plan, keep_features),
        f"probing {len(pools)} cuts this way",
        "Lower --train-size, --features or --image-size, or name fewer --cuts.",
    )
    total = len(first.test) + sum(len(data.train) + len(data.validation) for data in draws)
    passes = FeaturePasses(subject, pools, total, plan.bfloat16, resources, progress)
    kept: list[FeaturesBySplit] = [{} for _ in draws]
    with borrowed(subject.model), moved([subject.model, *pools.values()], resources.device):
        fitted = [
            dict(_fit(passes, data, store, plan, seed, keep_features and store is kept[0]))
            for data, store in zip(draws, kept, strict=True)
        ]
        shape = len(draws), 1 + plan.control, len(first.test), len(first.classes)
        scores = {name: torch.zeros(shape) for name in pools}
        for rows, features in passes.over(first, "test", kept[0] if keep_features else None):
            for draw, by_cut in enumerate(fitted):
                for name, classifiers in by_cut.items():
                    scores[name][draw, :, rows] = torch.stack([each(features[name]) for each in classifiers])
    scores = {name: resources.team.sum(partial_scores) for name, partial_scores in scores.items()}

    def probed(cut: Cut, draw: int) -> ProbedCut:
        readout, labels = fitted[draw][cut.name][0], draws[draw].validation.labels
        validation = Score.of(readout(kept[draw]["validation"][cut.name]), labels)
        test, *control = (Score.of(each, first.test.labels) for each in scores[cut.name][draw])
        return ProbedCut(
            name=cut.name,
            validation_accuracy=validation.accuracy,
            test_accuracy=test.accuracy,
            test_interval=test.interval,
            flops=cut.flops,
            parameters=cut.parameters,
            shape=cut.shape,
            features=pools[cut.name].spec.features,
            control_accuracy=control[0].accuracy if control else None,
            validation=validation,
            test=test,
            pool=pools[cut.name],
            readout=readout,
        )

    by_draw = [[probed(cut, draw) for cut in chosen] for draw in range(len(draws))]
    seconds = (time.perf_counter() - started) / len(draws)
    # The recommended cut is chosen on every draw, and one of our own networks has learned from images too.
    learned = subject.model.seen if isinstance(subject.model, Network) else None
    seen = torch.cat([*(data.seen for data in draws), *([] if learned is None else [learned])]).unique()
    inputs = seen, first.scale, first.framing
    return [
        ProbeResult(found, first.classes, plan.tolerance, seconds, subject, store, notes, *inputs)
        for found, store in zip(by_draw, kept, strict=True)
    ]


def _fit(
    passes: FeaturePasses, data: Dataset, kept: FeaturesBySplit, plan: ProbePlan, seed: int, keep: bool
) -> Iterator[tuple[str, list[BaseReadout]]]:
    """For each cut, a classifier for each labelling: fitted on train, chosen on validation."""
    # The control's labels ride along as further targets, so it costs no second pass or factorisation.
    k, labelings = len(data.classes), [(data.train.labels, data.validation.labels)]
    if plan.control:
        labelings.append((_shuffled(data.train, seed), _shuffled(data.validation, seed)))

    def gather(name: str, features: Tensor, rows: slice = slice(None)) -> None:
        targets = torch.cat([one_hot(labels[rows], k) for labels, _ in labelings], 1)
        fitters[name].gather(features, targets, weights[rows])

    weights, streams = sample_weights(labelings[0][0], plan.class_weight), plan.classifier == "ridge"
    fitters = {name: _fitter(plan, name, passes.resources.team) for name in passes.pools}
    for rows, features in passes.over(data, "train", kept if keep or not streams else None):
        for name in fitters if streams else ():
            gather(name, features[name], rows)
    for _ in passes.over(data, "validation", kept):
        pass
    for name, held_out in kept["validation"].items():
        if not streams:
            gather(name, kept["train"][name])
        validations = (
            Validation(held_out, labels, plan.class_weight, Part(targets=slice(i * k, i * k + k)))
            for i, (_, labels) in enumerate(labelings)
        )
        yield name, fitters.pop(name).choose(*validations)
    if not keep:
        kept.pop("train", None)


def _fitter(plan: ProbePlan, cut: str, team: Team) -> Fitter[Any]:
    if plan.classifier == "knn":
        return NeighbourFitter()
    penalties = plan.penalties or PENALTIES[plan.classifier]
    if plan.classifier == "logistic":
        return LogisticFitter(penalties)
    return RidgeFitter(penalties, Moments(f"cut {cut!r}"), team)


def _shuffled(split: Split, seed: int) -> Tensor:
    return split.labels[torch.randperm(len(split), generator=generator(seed, "control", len(split)))]


def _pools(cuts: list[Cut], plan: ProbePlan, seed: int) -> dict[str, Pool]:
    if plan.pooling == "cls" and not any(cut.layout.extra_tokens for cut in cuts):
        raise UserError("none of these cuts has a class token. Use --pooling grid or mean.")
    raw = cuts[0].layout
    specs = {INPUT: plan_pool(raw, "grid", plan.features, seed, max_grid=max(raw.size))}
    specs |= {cut.name: plan_pool(cut.layout, plan.pooling, plan.features, seed) for cut in cuts[1:]}
    return {name: Pool(spec) for name, spec in specs.items()}


def _memory_needed(
    subject: Subject, pools: dict[str, Pool], draws: Sequence[Dataset], plan: ProbePlan, keep: bool
) -> int:
    data = draws[0]
    sizes, n = [pool.spec.features for pool in pools.values()], len(data.train)
    rows = len(draws) * (len(data.validation) + 3 * n * (plan.classifier != "ridge"))
    rows += keep * (n + len(data.test))
    moments = sum(4 * d * (2 * min(d, n) + min(n, CHUNK)) for d in sizes) if plan.classifier == "ridge" else 0
    scores = 8 * len(draws) * len(sizes) * len(data.test) * len(data.classes)
    passing, solving = max(3, subject.batch_size) * subject.image_bytes, 24 * min(max(sizes), n) ** 2
    held = data.bytes_in_memory + weight_bytes(subject.model) + 4 * rows * sum(sizes) + moments + scores
    return held + max(passing, solving)
