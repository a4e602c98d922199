"""What a study is: settings → independent trials → records → findings."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from itertools import chain, product
from typing import Annotated, Any, ClassVar, Generic, TypeVar, cast

from pydantic import Field, NonNegativeFloat, PositiveInt

from layerwise.base.errors import unknown_name
from layerwise.base.seeds import digest
from layerwise.base.settings import Settings
from layerwise.compute.resources import ONE_CPU_PROCESS, Resources
from layerwise.compute.team import ALONE
from layerwise.data import Dataset
from layerwise.network.network import Network
from layerwise.network.plan import Plan
from studies.analysis.outcomes import Outcomes
from studies.runs.findings import Findings
from studies.runs.records import NetworkRecord, Record, fit_tuned, measure

Seeds = Annotated[int, Field(ge=1, le=1000)]
SIZES = ("quick", "full")
# Studies train dozens of small networks, so photographs are shrunk further than for one fit.
PHOTO_SIDE = 32


class StudySettings(Settings):
    """Sizes are upper bounds, so that they suit a data set of any size. `margin` is in points of accuracy."""

    seeds: Seeds = 4
    train_size: PositiveInt = 3000
    validation_size: PositiveInt = 1000
    test_size: PositiveInt = 2000
    margin: NonNegativeFloat = 0.5


class FocusedSettings(StudySettings):
    """The arms of the primary contrast get `extra_seeds` more than the rest, which narrows it cheaply."""

    extra_seeds: Annotated[int, Field(ge=0, le=1000)] = 0

    @property
    def extra(self) -> range:
        return range(self.seeds, self.seeds + self.extra_seeds)

    def seeded(self, arms: Iterable[str], primary: Iterable[str]) -> Iterable[tuple[int, str]]:
        """Each seed with every arm, and then each extra seed with the primary ones."""
        return chain(product(range(self.seeds), arms), product(self.extra, primary))


@dataclass(frozen=True)
class Trial:
    """One piece of work, which depends on nothing but these values and the data.

    Trials of one `arm` differ by seed alone. Where there are several `plans`, validation picks one.
    """

    arm: str
    seed: int
    plans: tuple[Plan, ...] = ()
    options: dict[str, Any] = field(default_factory=dict)

    @property
    def key(self) -> str:
        return digest(self.arm, self.seed, [plan.key() for plan in self.plans], self.options)


SettingsT = TypeVar("SettingsT", bound=StudySettings)
RecordT = TypeVar("RecordT", bound=Mapping[str, Any], default=Record)


class Study(ABC, Generic[SettingsT, RecordT]):
    """A subclass's docstring is its question. `quick` and `full` are its two sizes of settings.

    Subclass `Study[MySettings, MyRecord]`, where `MyRecord` is a TypedDict, to have a type checker compare
    what `run` returns with what `findings` reads. Either parameter can be left out, the last one first.
    """

    name: ClassVar[str]
    quick: SettingsT
    full: SettingsT
    earlier_sizes: ClassVar[Mapping[str, StudySettings]] = {}
    """What a size meant in the first release, where it has changed. Folders begun then keep it."""
    revised_after: ClassVar[str] = ""
    """The data sets on which its authors had seen test scores when they last changed its design."""

    def __init__(self, settings: SettingsT, data: Dataset, resources: Resources = ONE_CPU_PROCESS) -> None:
        self.settings, self._given = settings, data
        data = data.with_test_size(settings.test_size)
        self.data = replace(data, test=data.test.in_memory())
        # Workers share out whole trials, so within a trial each is alone.
        self.team, self.resources = resources.team, replace(resources, team=ALONE)

    def split_as_stored(self, fingerprint: str | None) -> None:
        """Go on with the splits of a folder that the first release began, whose data has this fingerprint."""
        if fingerprint and fingerprint != self.data.fingerprint:
            data = self._given.as_stored(fingerprint, self.settings.test_size)
            if data.fingerprint == fingerprint:
                self.data = replace(data, test=data.test.in_memory())

    @classmethod
    def defaults(cls, size: str) -> Any:
        """The settings of this `size`: "quick" or "full"."""
        if size not in SIZES:
            raise unknown_name("size", size, SIZES)
        return getattr(cls, size)

    @property
    def question(self) -> str:
        return " ".join(inspect.cleandoc(self.__doc__ or self.name).split("\n\n")[0].split())

    @property
    def seeds(self) -> range:
        return range(self.settings.seeds)

    def split(self, seed: int) -> Dataset:
        """The seed's own training and validation images. Arms share them, and seeds the test images."""
        data = self.data.capped(seed, self.settings.train_size, self.settings.validation_size)
        return replace(data, train=data.train.in_memory(), validation=data.validation.in_memory())

    def fit(self, trial: Trial, data: Dataset, seed: int | None = None) -> Network:
        """The best of the `trial`'s plans on the validation images of `data`. `seed` replaces its own."""
        return fit_tuned(trial.plans, data, trial.seed if seed is None else seed, self.resources)

    def measure(self, network: Network, data: Dataset) -> NetworkRecord:
        """Score `network` on the test images of `data`, fused and at each cut."""
        return measure(network, data, self.resources)

    @abstractmethod
    def trials(self) -> Iterable[Trial]:
        """Every trial to run. No two may share both their arm and their seed."""

    def follow_ups(self, trial: Trial, record: RecordT) -> Iterable[Trial]:
        """Trials that could not be set until this `trial` was done, such as those that use what it chose."""
        return ()

    def follow_up_count(self, trial: Trial) -> int:
        """How many trials will follow from this one, with their own follow-ups, for progress to count."""
        return 0

    def run(self, trial: Trial) -> RecordT:
        """The record of one `trial`, as plain JSON.

        By default it fits the trial's plans, keeps the best on validation, and scores it at every cut.
        A study whose type of record has more keys than `NetworkRecord` must override this.
        """
        data = self.split(trial.seed)
        return cast(RecordT, self.measure(self.fit(trial, data), data))

    @abstractmethod
    def findings(self, outcomes: Outcomes[RecordT]) -> Findings:
        """What the report says, from the `outcomes` of the trials that finished."""


STUDIES: dict[str, type[Study[Any, Any]]] = {}
StudyT = TypeVar("StudyT", bound=type[Study[Any, Any]])


def register_study(study: StudyT) -> StudyT:
    """Make a study available by name to the command line."""
    STUDIES[study.name] = study
    return study
