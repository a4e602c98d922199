"""What the rules study's trials record."""

from typing import Any, TypedDict

from studies.runs.records import NetworkRecord, Scored


class Tried(TypedDict):
    """One candidate. It has no accuracy if it diverged."""

    change: str
    training_seconds: float
    validation_accuracy: float | None


class TuningRecord(TypedDict):
    """The candidates in order, and the `plan` that won. No test image is scored."""

    tried: list[Tried]
    plan: dict[str, Any]
    hardware: str


class RaceRecord(NetworkRecord):
    """The scores of the rule's own head, beside those of the `common` readout and its probes at the `cuts`.

    `flops` are for one prediction, with the head. `peak_bytes` is how far training raised the memory in use.
    """

    common: Scored
    training_seconds: float
    flops: int
    peak_bytes: int
    widths: list[int]
    hardware: str
