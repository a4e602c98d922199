"""What became of a study's trials, and the comparisons that can be drawn from them."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, Generic, Literal, TypeVar, overload

import numpy as np

from studies.analysis.intervals import paired_points, percent_right
from studies.runs.findings import Estimate, Series
from studies.runs.records import Outcome, Record, unpack

RecordT = TypeVar("RecordT", bound=Mapping[str, Any], default=Record, covariant=True)
KindT = TypeVar("KindT", bound=Mapping[str, Any])
Built = TypeVar("Built")
Cut = str | int | None
"""A cut's name, or its index among the record's `cuts`. None is the record itself: the fused readout."""
Where = Cut | Callable[[RecordT], np.ndarray]
"""Which answers to score: those at a cut, or those (n) that a function reads from the record."""
SharedKey = Literal[
    "validation_accuracy", "test_accuracy", "balanced_accuracy", "flops", "parameters", "features", "penalty"
]
"""The numbers that every cut's record has."""


class MissingArm(Exception):
    """A comparison needs an arm of which no trial finished."""


def where_possible(*builders: Callable[[], Built]) -> list[Built]:
    """Call each of the `builders`, and leave out the result of any that needs an arm that did not finish."""
    built = []
    for build in builders:
        with suppress(MissingArm):
            built.append(build())
    return built


class Outcomes(Generic[RecordT]):
    """The records of the finished trials, by arm and seed.

    `outcomes[arm]` lists an arm's records, and iterating gives the arms. Asking for an arm with no
    finished trial raises `MissingArm`.
    """

    def __init__(self, outcomes: Sequence[Outcome]) -> None:
        self._done = [outcome for outcome in outcomes if outcome.status == "done"]
        # Records come back from JSON, so their type rests on what the study's `run` declares.
        self._arms: dict[str, dict[int, Any]] = {}
        for outcome in self._done:
            self._arms.setdefault(outcome.arm, {})[outcome.seed] = outcome.record

    def __contains__(self, arm: str) -> bool:
        return arm in self._arms

    def __iter__(self) -> Iterator[str]:
        return iter(self._arms)

    def __getitem__(self, arm: str) -> list[RecordT]:
        return list(self.by_seed(arm).values())

    def of_kind(self, kind: type[KindT]) -> Outcomes[KindT]:
        """Only the records with every key that the TypedDict `kind` requires, where arms differ in kind."""
        required = vars(kind)["__required_keys__"]
        return Outcomes([outcome for outcome in self._done if required <= outcome.record.keys()])

    def by_seed(self, arm: str) -> dict[int, RecordT]:
        """The record of each seed that finished in this `arm`."""
        if arm not in self._arms:
            raise MissingArm(arm)
        return self._arms[arm]

    def finished(self, arms: Sequence[str]) -> list[str]:
        """Those of these `arms` that have a finished trial. There must be one."""
        if not (present := [arm for arm in arms if arm in self]):
            raise MissingArm(", ".join(arms))
        return present

    def on_shared_seeds(self, arms: Sequence[str]) -> Outcomes[RecordT]:
        """Only the seeds that all of these `arms` finished, so that their numbers can be subtracted.

        Arms with no finished trial are passed over. If the others share no seed, nothing is left out.
        """
        seeds = set.intersection(*(set(self._arms[arm]) for arm in self.finished(arms)))
        return Outcomes([outcome for outcome in self._done if outcome.seed in seeds]) if seeds else self

    def paired(self, first: str, second: str) -> Outcomes[RecordT]:
        """Only the seeds that both arms finished, in one order. There must be one."""
        self.pairs(first, second)
        shared = self.on_shared_seeds([first, second])
        return Outcomes(sorted(shared._done, key=lambda outcome: outcome.seed))

    def pairs(self, first: str, second: str) -> list[tuple[RecordT, RecordT]]:
        """The records of the arms `first` and `second`, for each seed that both finished."""
        a, b = self.by_seed(first), self.by_seed(second)
        if not (seeds := [seed for seed in a if seed in b]):
            raise MissingArm(f"{first} with {second}")
        return [(a[seed], b[seed]) for seed in seeds]

    @overload
    def mean(self, arm: str, key: SharedKey, cut: Cut = None) -> float: ...
    @overload
    def mean(self, arm: str, key: Callable[[RecordT], float]) -> float: ...
    @overload
    def mean(self: Outcomes[Record], arm: str, key: str, cut: Cut = None) -> float: ...
    def mean(self, arm: str, key: str | Callable[[RecordT], float], cut: Cut = None) -> float:
        """The mean over an `arm`'s seeds of the number under `key`, in the record itself or in its `cut`.

        `key` can also be a function of the record, which lets a type checker see a study's own keys.
        """
        return float(np.mean([key(each) if callable(key) else _at(each, cut)[key] for each in self[arm]]))

    def right_answers(self, arm: str, where: Where[RecordT] = None) -> list[np.ndarray]:
        """For each of an `arm`'s seeds, which test images (n) it got right. `where` is as for `accuracy`."""
        return [_right(record, where) for record in self[arm]]

    def accuracy(self, arm: str, where: Where[RecordT] = None) -> Estimate:
        """An `arm`'s test accuracy in percent, with an interval over seeds and images.

        `where` is a cut's name or index, None for the fused readout, or a function that reads the right
        answers (n) from a record.
        """
        return percent_right(self.right_answers(arm, where))

    def contrast(self, first: str, second: str, where: Where[RecordT] = None, family: int = 1) -> Estimate:
        """The `first` arm's test accuracy less the `second`'s, in points, paired by seed and by image.

        `where` is as for `accuracy`. `family` is the number of comparisons that share one 5% risk.
        """
        return self.between((first, where), (second, where), family)

    def between(
        self, first: tuple[str, Where[RecordT]], second: tuple[str, Where[RecordT]], family: int = 1
    ) -> Estimate:
        """As `contrast`, but `first` and `second` are each an arm with a `where` of its own."""
        pairs = self.pairs(first[0], second[0])
        ahead, behind = [_right(a, first[1]) for a, _ in pairs], [_right(b, second[1]) for _, b in pairs]
        return paired_points(ahead, behind, family)

    def cut_names(self, arm: str) -> list[str]:
        """The names of an `arm`'s cuts, from shallow to deep."""
        return [cut["name"] for cut in self[arm][0]["cuts"]]

    def by_depth(self, arm: str) -> list[Estimate]:
        """An `arm`'s test accuracy at each of its cuts."""
        return [self.accuracy(arm, name) for name in self.cut_names(arm)]


AnyOutcomes = Outcomes[Mapping[str, Any]]
"""The outcomes of any study, whatever its type of record."""


def series(name: str, x: Sequence[float], estimates: Sequence[Estimate], **looks: Any) -> Series:
    """A line called `name` through one estimate at each `x`, in a band. `looks` are `style` and `colour`."""
    y, low, high = ([getattr(each, end) for each in estimates] for end in ("value", "low", "high"))
    return Series(name=name, x=list(x), y=y, low=low, high=high, **looks)


def _at(record: Mapping[str, Any], cut: Cut) -> Mapping[str, Any]:
    if isinstance(cut, str):
        return {each["name"]: each for each in record["cuts"]}[cut]
    return record if cut is None else record["cuts"][cut]


def _right(record: KindT, where: Where[KindT]) -> np.ndarray:
    return where(record) if callable(where) else unpack(_at(record, where)["correct"])
