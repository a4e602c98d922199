"""The record of `layerwise probe`: one model under one seed."""

from collections.abc import Sequence
from typing import Any, NotRequired

from probes import ProbeResult
from studies.runs.records import ProbeRecord, Scored, probed, scored


class TimedProbeRecord(ProbeRecord):
    """A probed cut in full. A class with no test image has None among `class_accuracies`."""

    shape: list[int]
    top5_accuracy: float
    class_accuracies: list[float | None]
    latency_ms: float


class ModelRecord(Scored):
    """The scores at the `recommended` cut. `cuts` starts with the raw input."""

    recommended: str
    cuts: list[TimedProbeRecord]
    preprocessing: dict[str, Any]
    cka: NotRequired[list[list[float]]]
    """In a second model's first record: the likeness of each of the first model's cuts to each of its own."""


def probe_record(
    result: ProbeResult, latencies: Sequence[float], recommended: str | None = None
) -> ModelRecord:
    """`latencies` has the seconds up to each cut after the input. `recommended` replaces the result's own."""
    cuts: list[TimedProbeRecord] = [
        {
            **probed(cut),
            "shape": list(cut.shape),
            "top5_accuracy": cut.test.top5_accuracy,
            "class_accuracies": cut.test.class_accuracies,
            "latency_ms": 1000 * seconds,
        }
        for cut, seconds in zip(result.cuts, [0, *latencies], strict=True)
    ]
    chosen = result[recommended] if recommended else result.recommended
    recipe = result.subject.prepare.recipe.but(**result.framing.model_dump() if result.framing else {})
    return {
        **scored(chosen.validation_accuracy, chosen.test),
        "recommended": chosen.name,
        "cuts": cuts,
        "preprocessing": recipe.model_dump(mode="json", exclude_defaults=True, exclude={"by_pillow"}),
    }
