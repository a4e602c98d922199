"""Scoring a classifier on damaged images, and showing the result."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import TypedDict

import numpy as np
from torch import Tensor

from layerwise.data import Split
from studies.analysis.outcomes import Outcomes, series
from studies.analysis.verdicts import mid_sentence
from studies.report.charts import ACCURACY, BANDS, accuracy_caption, arm_style, label
from studies.runs.findings import Figure, Lines, Table
from studies.runs.records import pack, unpack
from studies.study.damage import Damage, damaged, severities


class DamageRecord(TypedDict):
    """For each kind of damage, the packed right answers at each severity, starting from none."""

    damaged: dict[str, list[str]]


def score_damaged(
    predict: Callable[[Tensor], Tensor], test: Split, kinds: Mapping[str, Damage], levels: int
) -> DamageRecord:
    """Score the `test` images under each of the `kinds` of damage, at `levels` severities above none.

    `predict` turns images (n, channels, height, width) into classes (n).
    """
    clean = pack(predict(test.images[:]) == test.labels)
    sets = damaged(test.images[:], kinds, levels)
    return {
        "damaged": {name: [clean, *(pack(predict(x) == test.labels) for x in each)] for name, each in sets}
    }


def right_when_damaged(record: DamageRecord) -> np.ndarray:
    """For each image, the share of its damaged versions that were classified rightly."""
    return np.mean([unpack(bits) for levels in record["damaged"].values() for bits in levels[1:]], axis=0)


def right_under(kind: str, level: int = -1) -> Callable[[DamageRecord], np.ndarray]:
    """Reads a record's right answers (n) under one `kind` of damage, by default at its strongest."""
    return lambda record: unpack(record["damaged"][kind][level])


def damage_table(outcomes: Outcomes[DamageRecord], arms: Sequence[str], kinds: Sequence[str]) -> Table:
    arms, outcomes = outcomes.finished(arms), outcomes.on_shared_seeds(arms)
    readings = [right_under(kinds[0], 0), *map(right_under, kinds)]
    return Table(
        caption=f"{accuracy_caption(outcomes, arms)} Each kind of damage is at its strongest.",
        columns=["Arm", "Undamaged", *map(str.capitalize, kinds)],
        rows=[[label(arm), *(outcomes.accuracy(arm, where).text() for where in readings)] for arm in arms],
    )


def damage_figure(
    outcomes: Outcomes[DamageRecord], arms: Sequence[str], kinds: Mapping[str, Damage], levels: int
) -> Figure:
    """Accuracy of the `arms` against severity. `kinds` and `levels` are as given to `score_damaged`."""
    outcomes = outcomes.on_shared_seeds(arms)

    def panel(kind: str) -> Lines:
        lines = [
            series(
                label(arm),
                severities(levels),
                [outcomes.accuracy(arm, right_under(kind, n)) for n in range(levels + 1)],
                **arm_style(arm),
            )
            for arm in outcomes.finished(arms)
        ]
        return Lines(title=kind.capitalize(), x_label="Severity (0 to 1)", y_label=ACCURACY, series=lines)

    meanings = " ".join(
        f"{name.capitalize()}: {mid_sentence(inspect.getdoc(how) or '')}" for name, how in kinds.items()
    )
    return Figure(name="damage", caption=f"{meanings} {BANDS}", panels=list(map(panel, kinds)))
