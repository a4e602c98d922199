"""Tuning a rule within a budget. Every rule gets the same number of candidates."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import cycle, islice

from layerwise.base.errors import Diverged
from layerwise.network.plan import Plan
from layerwise.network.views import MAX_VIEWS
from layerwise.rules.shared.rule import rescheduled, schedule_of
from layerwise.solving.rbf_fitter import DIRECT_UP_TO
from studies.catalog.rules.budget import WIDTH_POWER, Budget, effort, with_effort, with_widening
from studies.catalog.rules.records import Tried
from studies.catalog.rules.training import Trained

WIDTH_STEP, RATE_STEP, WHITENING_STEP = 1.7, 3.0, 3.0
SHIFT = 2
IMAGES_A_NODE = 10

Change = Callable[[Plan], Plan]
Knob = dict[str, Change]
"""Opposite changes of one setting, by name. The second is tried only if the first does not gain."""


def _wider(factor: float) -> Change:
    def change(plan: Plan) -> Plan:
        wider = with_widening(plan, factor * (plan.widening or 1))
        return with_effort(wider, effort(plan) / factor**WIDTH_POWER)

    return change


def _faster(factor: float) -> Change:
    def change(plan: Plan) -> Plan:
        schedule = schedule_of(plan)
        assert schedule
        return rescheduled(plan, learning_rate=float(f"{factor * schedule.learning_rate:.3g}"))

    return change


def _other_augmentation(plan: Plan) -> Plan:
    schedule = schedule_of(plan)
    assert schedule
    return rescheduled(plan, shift=0 if schedule.shift else SHIFT, flip=not schedule.shift)


def _more_views(factor: float) -> Change:
    def change(plan: Plan) -> Plan:
        before = plan.chosen.views
        views = min(max(round(factor * before), 1), MAX_VIEWS)
        return with_effort(
            plan.but(views=views, training_views=views), effort(plan) * (before / views) ** 0.5
        )

    return change


def _other_readout(plan: Plan) -> Plan:
    return plan.but(readout="linear" if plan.readout == "rbf" else "rbf", nodes=None)


def _nodes_knob(start: Plan, images: int, grows: bool) -> Knob:
    """Narrower blocks do not shorten the solve for many nodes, which alone can use up a small budget."""
    if images <= DIRECT_UP_TO:
        return {}
    if grows:
        return {"a node on every image": lambda plan: plan.but(readout="rbf", nodes=None)}
    # From the starting width again, since the first candidate may have been squeezed to nothing.
    return {"fewer nodes": lambda _: start.but(readout="rbf", nodes=images // IMAGES_A_NODE)}


NARROWER, WIDER = ("narrower", _wider(1 / WIDTH_STEP)), ("wider", _wider(WIDTH_STEP))
LOWER_RATE = "lower rate", _faster(1 / RATE_STEP)


def _knobs(start: Plan, images: int, grows: bool) -> list[Knob]:
    if schedule_of(start):
        return [
            dict([WIDER, NARROWER] if grows else [NARROWER, WIDER]),
            dict([("higher rate", _faster(RATE_STEP)), LOWER_RATE]),
            {"shifts and flips on or off": _other_augmentation},
        ]
    return [
        _nodes_knob(start, images, grows),
        {"more views": _more_views(2), "fewer views": _more_views(0.5)},
        {"the other readout": _other_readout},
        {
            "more damping": lambda plan: plan.but(whitening=plan.whitening * WHITENING_STEP),
            "less damping": lambda plan: plan.but(whitening=plan.whitening / WHITENING_STEP),
        },
    ]


@dataclass
class Search:
    """Changes one setting at a time, and keeps a change that gains on validation images within the budget."""

    budget: Budget[Trained]
    validate: Callable[[Trained], float]
    best: Plan
    images: int = 0

    def __post_init__(self) -> None:
        self._merit = -math.inf
        self._seen: set[str] = set()

    def run(self, tries: int, grows: bool) -> list[Tried]:
        """Afterwards `best` has won. With `grows`, it came from a smaller budget, so wider is tried first."""
        tried = list(islice(self._candidates(tries, grows), tries))
        if self._merit == -math.inf:
            raise Diverged(f"all {len(tried)} candidates diverged. Lower the rule's `learning_rate`.")
        return tried

    def _candidates(self, tries: int, grows: bool) -> Iterator[Tried]:
        knobs = _knobs(self.best, self.images, grows)
        yield self._try("start", self.best)
        while schedule_of(self.best) and self._merit < 0:  # It diverged, or one step is over the budget.
            name, change = LOWER_RATE if self._merit == -math.inf else NARROWER
            plan = change(self.best)
            if self._merit == -math.inf:  # With no winner yet, the next rate falls from this one.
                self.best = plan
            yield self._try(name, plan)
        for knob in islice(cycle(knobs), tries * len(knobs)):
            before = self.best
            for name, change in knob.items():
                if self.best is before and self._is_new(plan := change(before)):
                    yield self._try(name, plan)

    def _is_new(self, plan: Plan) -> bool:
        return with_effort(plan, 1).model_dump_json() not in self._seen

    def _try(self, change: str, plan: Plan) -> Tried:
        self._seen.add(with_effort(plan, 1).model_dump_json())
        try:
            run = self.budget.fill(plan)
        except Diverged:
            return {"change": change, "training_seconds": 0, "validation_accuracy": None}
        accuracy = self.validate(run)
        if (merit := accuracy if self.budget.allows(run.seconds) else -run.seconds) > self._merit:
            self.best, self._merit = run.plan, merit
        return {"change": change, "training_seconds": run.seconds, "validation_accuracy": accuracy}
