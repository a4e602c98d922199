"""The arms that swap OBV for another code."""

from dataclasses import dataclass
from typing import Any

import torch

from layerwise.data import Dataset
from layerwise.solving.codes import CODES, code_book
from studies.catalog.obv_midtargets.code_views import same_splits
from studies.catalog.obv_midtargets.settings import HEADLESS, OBV, SPOKEN, MidtargetSettings


@dataclass(frozen=True)
class CodeArm:
    """A code as one learner's target. `twin` is an earlier arm that is provably the same."""

    name: str
    learner: str
    code: str
    changes: dict[str, Any]
    twin: str | None

    @property
    def spoken(self) -> str:
        """As a sentence names its targets."""
        code, m = self.changes["code"], self.changes["m"]
        return SPOKEN.get(code, f"{code} targets") + f" with m = {m}" * (m > 1)


def lay_out_code_arms(settings: MidtargetSettings, data: Dataset) -> list[CodeArm]:
    """For each learner, OBV first and then its rivals."""
    k = len(data.classes)
    own = [name for name, code in CODES.items() if not code.__module__.startswith("layerwise.")]
    wanted = [(OBV, code, 1) for code in (OBV, *settings.codes, *own)]
    wanted += [("projection", code, 1) for code in (OBV, *settings.codes, *own) if settings.projection_codes]
    wanted += [(HEADLESS, code, m) for m in settings.headless_m for code in (OBV, *settings.headless_codes)]
    channels = 2 * min(spec.width for spec in settings.network.blocks(data.shape))
    arms: list[CodeArm] = []
    books: dict[str, list[torch.Tensor]] = {}
    for learner, code, m in dict.fromkeys(wanted):
        if learner == HEADLESS and code_book(OBV, k, m).shape[1] > channels:
            continue
        words = code + " code" * (code == "random") + f" m={m}" * (m > 1)
        name = learner if learner != HEADLESS and code == OBV else f"{words}, as {learner}'s target"
        books[name] = [code_book(code, k, m, seed) for seed in range(settings.seeds)]
        same = same_splits if learner == OBV else torch.equal
        twins = (
            arm.name
            for arm in arms
            if arm.learner == learner and all(map(same, books[arm.name], books[name], strict=True))
        )
        rule = {"rule": "local", "head": False} if learner == HEADLESS else {"rule": learner}
        arms.append(CodeArm(name, learner, words, {**rule, "code": code, "m": m}, next(twins, None)))
    return arms
