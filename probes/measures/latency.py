"""How long a model takes to reach each cut."""

import statistics
import time
from collections.abc import Sequence

from torch import Tensor

from layerwise.compute.disk import Images
from probes.cuts.borrowing import borrowed
from probes.cuts.finding import Cut
from probes.cuts.hooks import tap
from probes.cuts.subject import Subject

LATENCY_ROUNDS = 7


def latencies(subject: Subject, cuts: Sequence[Cut], images: Images) -> list[float]:
    """Median seconds an image to reach each cut, on one batch.

    One pass times them all, so a busy machine slows them alike.
    """
    batch = images[: subject.batch_size]
    clocks = {cut.site: _when_computed for cut in cuts}
    rounds: list[list[float]] = []
    with borrowed(subject.model):
        for _ in range(LATENCY_ROUNDS + 1):
            start = time.perf_counter()
            reached = tap(subject.model, subject.prepare(batch), clocks)
            rounds.append([reached[cut.site] - start for cut in cuts])
    return [statistics.median(times) / len(batch) for times in zip(*rounds[1:], strict=True)]


def _when_computed(output: Tensor) -> float:
    if not output.is_cpu:
        output[(0,) * output.ndim].item()  # A GPU hands a tensor back before it has computed it.
    return time.perf_counter()
