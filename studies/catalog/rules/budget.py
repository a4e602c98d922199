"""Making a rule take a given time: by its epochs if it learns in steps, and otherwise by its width."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, Protocol, TypeVar

from layerwise.base.errors import Diverged, UserError
from layerwise.network.plan import Plan
from layerwise.rules.shared.rule import rescheduled, schedule_of

# Time grows about as this power of the width.
WIDTH_POWER = 1.5
NARROWEST, WIDEST = 1 / 16, 16.0
FEWEST_EPOCHS = 0.005
MOST_RUNS = 5
# Between runs whose efforts are nearer than this ratio, the slope of the time is mostly noise.
LEAST_SPAN = 1.5
MOST_GROWTH, MOST_SHRINKING = 20.0, 8.0
# Where a fixed cost fills the budget, a slow spell of the machine would shrink a tuned plan to nothing.
TUNED_REACH = 1.5


class Timed(Protocol):
    @property
    def seconds(self) -> float: ...


Run = TypeVar("Run", bound=Timed)


def effort(plan: Plan) -> float:
    """A number to which the plan's training time is about proportional."""
    schedule = schedule_of(plan)
    return schedule.epochs if schedule else (plan.widening or 1) ** WIDTH_POWER


def with_effort(plan: Plan, wanted: float) -> Plan:
    if schedule_of(plan):
        return rescheduled(plan, epochs=float(f"{max(wanted, FEWEST_EPOCHS):.3g}"))
    return with_widening(plan, wanted ** (1 / WIDTH_POWER))


def with_widening(plan: Plan, widening: float) -> Plan:
    return plan.but(widening=float(f"{min(max(widening, NARROWEST), WIDEST):.3g}"))


@dataclass(frozen=True)
class Budget(Generic[Run]):
    """So many `seconds` for `train`, give or take the share `tolerance`."""

    seconds: float
    tolerance: float
    train: Callable[[Plan], Run]

    def allows(self, seconds: float) -> bool:
        return seconds <= (1 + self.tolerance) * self.seconds

    def fill(self, plan: Plan, runs: int = MOST_RUNS, reach: float = math.inf) -> Run:
        """Of at most so many `runs`, the longest that the budget allows, or else the shortest.

        Their efforts stay within the factor `reach` of the plan's.
        """
        least, most = effort(plan) / reach, effort(plan) * reach
        times: dict[float, float] = {}
        best = latest = self.train(plan)
        for _ in range(runs - 1):
            times[effort(plan)] = latest.seconds
            plan = with_effort(plan, min(max(_effort_for(self.seconds, times), least), most))
            if abs(latest.seconds / self.seconds - 1) <= self.tolerance or effort(plan) in times:
                break
            try:
                latest = self.train(plan)
            except Diverged:
                raise
            except UserError:  # It has outgrown the memory, or shrunk below what its rule can work with.
                break
            best = max(best, latest, key=self._merit)
        return best

    def _merit(self, run: Run) -> float:
        return run.seconds if self.allows(run.seconds) else -run.seconds


def _effort_for(seconds: float, times: dict[float, float]) -> float:
    """Along the line through the nearest run and the one least like it, or else in proportion to the last."""
    near = min(times, key=lambda tried: abs(times[tried] - seconds))
    far = max(times, key=lambda tried: abs(tried - near))
    slope = (times[far] - times[near]) / (far - near) if max(times) >= LEAST_SPAN * min(times) else 0
    if slope <= 0:
        near = list(times)[-1]
        slope = times[near] / near
    return min(max(near + (seconds - times[near]) / slope, near / MOST_SHRINKING), near * MOST_GROWTH)
