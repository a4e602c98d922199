"""`probe`: a classifier at every cut, all served by one pass over each split."""

import time
from collections.abc import Iterator, Sequence
from typing import Annotated, Any, Literal

import torch
from pydantic import Field, PositiveInt
from torch import Tensor, nn

from layerwise.data import Dataset, Split, load_data
from layerwise.errors import UserError
from layerwise.metrics import Score
from layerwise.moments import CHUNK, Moments
from layerwise.plan import Penalties
from layerwise.progress import Progress, silent
from layerwise.resources import ONE_CPU_PROCESS, Resources
from layerwise.ridge import solve
from layerwise.seeds import generator
from layerwise.selection import ClassWeight, choose, one_hot, sample_weights
from layerwise.settings import Settings
from probes.classifiers import logistic, neighbours
from probes.cuts import INPUT, Cut
from probes.hooks import borrowed, moved
from probes.pooling import MAX_FEATURES, Pool, Pooling, plan_pool
from probes.prepare import Preprocess
from probes.result import ProbedCut, ProbeResult
from probes.subject import Subject
from probes.truncated import Classifier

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

    `settings` change fields of `plan`, as in `probe(model, data, pooling="cls")`.
    The model is left as it was.
    """
    started = time.perf_counter()
    plan = (plan or ProbePlan()).but(**settings)
    data = load_data(data, seed=seed, memory=resources.memory)
    subject = model if isinstance(model, Subject) else Subject.of(model, data.train.images, preprocess)
    chosen = [subject.cuts[0], *subject.pick([cuts] if isinstance(cuts, str) else cuts)]
    pools = _pools(chosen, plan, seed)
    resources.spare_after(
        _memory_needed(subject, pools, data, plan, keep_features),
        f"probing {len(pools)} cuts this way",
        "Lower --train-size or --features, or name fewer --cuts.",
    )
    passes = _Passes(subject, pools, data, resources, progress)
    # The control's labels ride along as further targets, so it costs no second pass or factorisation.
    labelings = [(data.train.labels, data.validation.labels)]
    if plan.control:
        labelings.append((_shuffled(data.train, seed), _shuffled(data.validation, seed)))
    with (
        borrowed(subject.model),
        moved([subject.model, *pools.values()], resources.device),
        resources.full_precision(),
    ):
        fitted = dict(_fit(passes, labelings, len(data.classes), plan, keep_features))
        scores = {name: torch.zeros(len(labelings), len(data.test), len(data.classes)) for name in pools}
        for rows, features in passes.over("test", keep_features):
            for name, classifiers in fitted.items():
                scores[name][:, rows] = torch.stack([classify(features[name]) for classify in classifiers])
    probed = []
    for cut in chosen:
        readout = fitted[cut.name][0]
        validation = Score.of(readout(passes.kept["validation"][cut.name]), data.validation.labels)
        test, *control = (Score.of(each, data.test.labels) for each in resources.team.sum(scores[cut.name]))
        probed.append(
            ProbedCut(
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
        )
    kept = passes.kept if keep_features else {"validation": passes.kept["validation"]}
    return ProbeResult(probed, data.classes, plan.tolerance, time.perf_counter() - started, subject, kept)


class _Passes:
    """Runs the model over a split, reports progress, and keeps the features when asked."""

    def __init__(
        self,
        subject: Subject,
        pools: dict[str, Pool],
        data: Dataset,
        resources: Resources,
        progress: Progress,
    ) -> None:
        self.subject, self.pools, self.data, self.progress = subject, pools, data, progress
        self.kept: dict[str, dict[str, Tensor]] = {}
        self.resources, self.done = resources, 0

    def over(self, split: str, keep: bool) -> Iterator[tuple[slice, dict[str, Tensor]]]:
        images = getattr(self.data, split).images
        total = len(self.data.train) + len(self.data.validation) + len(self.data.test)
        if keep:
            self.kept[split] = {n: torch.zeros(len(images), p.spec.features) for n, p in self.pools.items()}
        for rows, features in self.subject.stream(images, self.pools, self.resources):
            for name, store in self.kept.get(split, {}).items():
                store[rows] = features[name]
            self.progress(f"{split} images", self.done + rows.stop, total)
            yield rows, features
        self.done += len(images)
        for store in self.kept.get(split, {}).values():
            self.resources.team.sum(store)


def _fit(
    passes: _Passes, labelings: list[tuple[Tensor, Tensor]], k: int, plan: ProbePlan, keep: bool
) -> Iterator[tuple[str, list[Classifier]]]:
    """For each cut, a classifier for each labelling: fitted on train, chosen on validation."""

    def targets(rows: slice = slice(None)) -> list[Tensor]:
        return [one_hot(labels[rows], k) for labels, _ in labelings]

    weights = sample_weights(labelings[0][0], plan.class_weight)
    penalties = plan.penalties or PENALTIES.get(plan.classifier, ())
    is_ridge = plan.classifier == "ridge"
    moments = {name: Moments(f"cut {name!r}") for name in passes.pools if is_ridge}
    for rows, features in passes.over("train", keep or not is_ridge):
        joined = torch.cat(targets(rows), 1)
        for name in moments:
            moments[name].update(features[name], joined, weights[rows])
    for _ in passes.over("validation", keep=True):
        pass
    for name, held_out in passes.kept["validation"].items():
        candidates: list[list[Any]]
        if is_ridge:
            solved = solve(passes.resources.team.merge(moments.pop(name)), penalties)
            candidates = [[r.outputs(slice(i * k, i * k + k)) for r in solved] for i in range(len(labelings))]
        elif plan.classifier == "knn":
            candidates = [neighbours(passes.kept["train"][name], each, weights) for each in targets()]
        else:
            candidates = [
                logistic(passes.kept["train"][name], each, weights, penalties) for each in targets()
            ]
        pairs = zip(candidates, labelings, strict=True)
        yield name, [choose(some, held_out, labels, plan.class_weight) for some, (_, labels) in pairs]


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
    subject: Subject, pools: dict[str, Pool], data: Dataset, plan: ProbePlan, keep: bool
) -> int:
    sizes, n = [pool.spec.features for pool in pools.values()], len(data.train)
    rows = len(data.validation) + keep * len(data.test) + n * (keep + 3 * (plan.classifier != "ridge"))
    moments = sum(4 * d * (2 * min(d, n) + min(n, CHUNK)) for d in sizes) if plan.classifier == "ridge" else 0
    scores = 8 * len(sizes) * len(data.test) * len(data.classes)
    weights = sum(parameter.nbytes for parameter in subject.model.parameters())
    return data.bytes_in_memory + weights + 4 * rows * sum(sizes) + moments + scores
