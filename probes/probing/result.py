"""What probing a network finds."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from statistics import fmean
from typing import TYPE_CHECKING

from torch import Tensor

from layerwise.base.errors import unknown_name
from layerwise.base.frames import data_frame
from layerwise.data.framing import Framing
from layerwise.data.scale import Scale
from layerwise.solving.metrics import Score
from layerwise.solving.readout import BaseReadout
from probes.cuts.pooling import Pool
from probes.cuts.subject import Subject
from probes.cuts.truncated import Truncated

if TYPE_CHECKING:
    from pandas import DataFrame


@dataclass(frozen=True)
class ProbedCut:
    """`flops` and `parameters` are those of the network up to here, without the probe."""

    name: str
    validation_accuracy: float
    test_accuracy: float
    test_interval: tuple[float, float]
    flops: int
    parameters: int
    shape: tuple[int, ...]
    features: int
    control_accuracy: float | None
    """Test accuracy of the same probe fitted to shuffled labels."""
    validation: Score = field(repr=False)
    test: Score = field(repr=False)
    """Also has balanced, top-5 and per-class accuracy, and each image's prediction."""
    pool: Pool = field(repr=False)
    readout: BaseReadout = field(repr=False)


@dataclass(frozen=True)
class ProbeResult:
    """`cuts` runs from shallow to deep, after the raw input as a baseline."""

    cuts: list[ProbedCut]
    classes: tuple[str, ...]
    tolerance: float
    seconds: float
    subject: Subject = field(repr=False)
    features: dict[str, dict[str, Tensor]] = field(repr=False)
    """By split, then by cut. Validation features are always here; the others with `keep_features`."""
    notes: tuple[str, ...] = ()
    """What checking the model and its images found. A doubt starts with "Warning"."""
    seen: Tensor | None = field(default=None, repr=False)
    scale: Scale | None = field(default=None, repr=False)
    framing: Framing | None = field(default=None, repr=False)
    """These three are as in `layerwise.Network`."""

    def __getitem__(self, name: str) -> ProbedCut:
        for cut in self.cuts:
            if cut.name == name:
                return cut
        raise unknown_name("probed cut", name, [cut.name for cut in self.cuts])

    def __repr__(self) -> str:
        cut = self.recommended
        return (
            f"<ProbeResult: {len(self.cuts) - 1} cuts; {len(self.classes):,} classes; recommended {cut.name},"
            f" {cut.test_accuracy:.1%} on test images>"
        )

    def table(self) -> "DataFrame":  # noqa: UP037
        """One row a cut, with the single values of a `ProbedCut`."""
        columns = [each.name for each in fields(ProbedCut) if each.repr]
        rows = ([getattr(cut, name) for name in columns] for cut in self.cuts)
        return data_frame(rows, columns).set_index("name").rename_axis("cut")

    @property
    def best(self) -> ProbedCut:
        """The most accurate cut on the validation images."""
        return max(self.cuts[1:], key=lambda cut: cut.validation_accuracy)

    @property
    def recommended(self) -> ProbedCut:
        """The earliest cut within `tolerance` of the best on the validation images."""
        return self[recommended_cut([self])]

    @property
    def test_accuracy(self) -> float:
        return self.recommended.test_accuracy

    def truncate(self, cut: str | None = None) -> Truncated:
        """The network up to this cut, or the recommended one, with its probe as the classifier."""
        probed = self[cut] if cut else self.recommended
        small = Truncated(
            self.subject, self.subject.cut(probed.name), probed.pool, probed.readout, self.classes
        )
        small.seen, small.scale, small.framing = self.seen, self.scale, self.framing
        return small


def recommended_cut(draws: Sequence[ProbeResult]) -> str:
    """The earliest cut within the tolerance of the best, by mean validation accuracy over the draws."""
    names = [cut.name for cut in draws[0].cuts[1:]]
    means = {name: fmean(result[name].validation_accuracy for result in draws) for name in names}
    return earliest_within(means, draws[0].tolerance)


def earliest_within(accuracies: Mapping[str, float], tolerance: float) -> str:
    """The first cut whose accuracy is within `tolerance` of the best. Both are in the same unit."""
    enough = max(accuracies.values()) - tolerance - 1e-9
    return next(name for name, accuracy in accuracies.items() if accuracy >= enough)
