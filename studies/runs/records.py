"""Records: what a trial measured, as plain JSON. Their types say which keys they have."""

import base64
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Literal, TypedDict, TypeVar

import numpy as np
from pydantic import BaseModel
from torch import Tensor

from layerwise.base.errors import Diverged
from layerwise.base.progress import Progress, silent
from layerwise.compute.resources import Resources
from layerwise.data import Dataset
from layerwise.network.network import FUSED, Network
from layerwise.network.plan import Plan
from layerwise.solving.metrics import Score
from layerwise.training.fit import fit
from layerwise.training.recall import Recall
from probes import ProbedCut

Record = dict[str, Any]
"""A record with any keys, for a study that declares no type of its own."""
Candidate = TypeVar("Candidate")
Model = TypeVar("Model")


class Scored(TypedDict):
    """One classifier's accuracies, from 0 to 1. `unpack(correct)` says which test images it got right."""

    validation_accuracy: float
    test_accuracy: float
    test_interval: Sequence[float]
    balanced_accuracy: float
    correct: str


class CutRecord(Scored):
    """The readout at one cut. `flops` and `parameters` are those of the network up to there."""

    name: str
    flops: int
    parameters: int
    features: int
    penalty: float


class BlockRecord(CutRecord):
    """A cut after a learned block. `filled` counts the filters made up from random patches."""

    filled: int


class ProbeRecord(CutRecord):
    """A probed cut. `control_accuracy` is that of the same probe, fitted to shuffled labels."""

    control_accuracy: float | None


class NetworkRecord(Scored):
    """The fused readout's scores, each block's under `cuts`, and the `plan` where it is not the default."""

    cuts: Sequence[BlockRecord]
    plan: dict[str, Any]


class StoredPicture(TypedDict):
    """A PNG file in base64, under the key that `trials.csv` leaves out."""

    png: str


class Outcome(BaseModel):
    """What became of one trial. Only one that is done has a `record`; the others have a `cause`."""

    arm: str
    seed: int
    options: dict[str, Any] = {}
    status: Literal["done", "diverged", "failed"] = "done"
    cause: str = ""
    seconds: float = 0
    record: Record = {}


def trial_rows(outcomes: Sequence[Outcome]) -> list[dict[str, Any]]:
    """One row a trial, with a column for each single value that its record holds."""
    rows = []
    for outcome in outcomes:
        record = dict(outcome.record)
        record |= {
            cut["name"]: {k: v for k, v in cut.items() if k != "name"} for cut in record.pop("cuts", [])
        }
        rows.append(dict(_flat({**outcome.model_dump(exclude={"record"}), **record})))
    return rows


def _flat(values: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in values.items():
        if isinstance(value, dict) and key != "png":
            yield from _flat(value, f"{prefix}{key}.")
        elif key not in ("correct", "png") and not isinstance(value, list):
            yield prefix + key, value


def pack(correct: Tensor) -> str:
    """The booleans `correct` (n) as text, a bit each. Paired intervals need them image by image."""
    return f"{len(correct)}:{base64.b64encode(np.packbits(correct.numpy()).tobytes()).decode()}"


def unpack(packed: str) -> np.ndarray:
    """One boolean for each test image, from a record's `correct`."""
    count, bits = packed.split(":")
    return np.unpackbits(np.frombuffer(base64.b64decode(bits), np.uint8), count=int(count)).astype(bool)


def best_of(
    candidates: Iterable[Candidate], train: Callable[[Candidate], Model], validate: Callable[[Model], float]
) -> tuple[Candidate, Model]:
    """The candidate whose model, from `train`, gets the highest number from `validate`, and that model.

    One that diverges only loses, unless they all do.
    """
    trained, last_fault = [], Diverged("there was nothing to train.")
    for candidate in candidates:
        try:
            trained.append((candidate, train(candidate)))
        except Diverged as fault:
            last_fault = fault
    if not trained:
        raise last_fault
    return max(trained, key=lambda pair: validate(pair[1])) if len(trained) > 1 else trained[0]


def fit_tuned(
    plans: Sequence[Plan], data: Dataset, seed: int, resources: Resources, cut: int | None = None
) -> Network:
    """Fit each of the `plans`, and keep the network that validates best: fused, or at the `cut`'s index."""

    def train(plan: Plan) -> Network:
        return fit(data, plan=plan, seed=seed, resources=resources, keep_features=False)

    def validate(network: Network) -> float:
        readout = network.readout if cut is None else network.cut_readouts[cut]
        return float(readout.get_buffer("validation_accuracy"))

    return best_of(plans, train, validate)[1]


def scored(validation_accuracy: float, test: Score) -> Scored:
    """A classifier's record, from its validation accuracy (0 to 1) and its score on the test images."""
    return {
        "validation_accuracy": validation_accuracy,
        "test_accuracy": test.accuracy,
        "test_interval": test.interval,
        "balanced_accuracy": test.balanced_accuracy,
        "correct": pack(test.correct),
    }


def measure(
    network: Network, data: Dataset, resources: Resources, progress: Progress = silent
) -> NetworkRecord:
    """Score `network` on the test images of `data`: by its fused readout, and under `cuts` by each block."""
    scores = Recall.of(network, resources, progress).scores(data.test)
    blocks = dict(zip(network.cut_names[::-1], network.blocks[::-1], strict=False))
    sizes = network.sizes()
    test = {name: Score.of(each, data.test.labels) for name, each in scores.items()}
    cuts: list[BlockRecord] = [
        {
            "name": name,
            **scored(float(readout.get_buffer("validation_accuracy")), test[name]),
            "flops": flops,
            "parameters": parameters,
            "features": sizes[name].features,
            "penalty": float(readout.get_buffer("penalty")),
            "filled": blocks[name].filled if name in blocks else 0,
        }
        for (name, (flops, parameters)), readout in zip(
            network.costs().items(), network.cut_readouts, strict=True
        )
    ]
    plan = stored_plan(network.plan)
    return {**scored(float(network.readout.validation_accuracy), test[FUSED]), "cuts": cuts, "plan": plan}


def stored_plan(plan: Plan) -> dict[str, Any]:
    """The few values from which `Plan.stored` makes this plan again."""
    values = plan.model_dump(mode="json", exclude_defaults=True, exclude={"readout"})
    return values | ({"readout": plan.readout} if plan.readout != "linear" else {})


def probed(cut: ProbedCut) -> ProbeRecord:
    """The record of one of the `cuts` that `probes.probe` returns."""
    return {
        "name": cut.name,
        **scored(cut.validation_accuracy, cut.test),
        "flops": cut.flops,
        "parameters": cut.parameters,
        "features": cut.features,
        "penalty": float(cut.readout.penalty),
        "control_accuracy": cut.control_accuracy,
    }
