"""What a trial of the truncation study measures."""

from typing import NotRequired

import numpy as np

from studies.runs.records import NetworkRecord, ProbeRecord, Scored, unpack


class CutNetworkRecord(NetworkRecord):
    """With `fused_cuts`, `kept` scores the network cut after each block but the last, by its name."""

    kept: NotRequired[dict[str, Scored]]
    classifier_flops: NotRequired[list[int]]
    """Those of each cut network's readout, and then of the whole one's."""


class RuleRecord(CutNetworkRecord):
    """A rule's network. `budgeted` probes its input and each cut again, with equal numbers of features."""

    budgeted: list[ProbeRecord]
    linear: NotRequired[dict[str, Scored]]
    """With `fused_cuts`, linear readouts of the "cut" and the "whole" network, and of the whole one's
    features "thinned" at random to as many as the cut one has."""


TruncationRecord = RuleRecord | CutNetworkRecord | ProbeRecord
"""From a rule's arm, from a member of the population, or from the raw pixels."""


def as_used(record: CutNetworkRecord) -> list[Scored]:
    """The scores of the network cut after each block. The last are those of the whole network."""
    cuts = record["cuts"][:-1]
    return [*(record["kept"][cut["name"]] if "kept" in record else cut for cut in cuts), record]


def right_when_cut(index: int, record: CutNetworkRecord) -> np.ndarray:
    return unpack(as_used(record)[index]["correct"])


def middle_of(depth: int) -> int:
    """The index of the last block of the first half."""
    return (depth - 1) // 2
