"""Which settings a size stands for, in a folder that an earlier release may have begun."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from layerwise.base.errors import UserError
from layerwise.compute.team import Team
from studies.runs.folder import holds_run_with
from studies.study.study import Study

KEPT = (
    "Warning: an earlier release began this folder, so it keeps that release's settings. To run today's"
    " study, choose another --out or pass --overwrite."
)


def as_begun(
    kind: type[Study[Any, Any]], size: str, configure: Callable[[Any], Any], folder: Path, team: Team
) -> Any:
    """The settings of the run in `folder`, if this very command began it while `size` meant something else.

    Otherwise None. `configure` makes the user's changes to a size.
    """
    if size in kind.earlier_sizes and not holds_run_with(folder, configure(kind.defaults(size)), team):
        with suppress(UserError):  # The user's changes may suit today's size alone.
            if holds_run_with(folder, earlier := configure(kind.earlier_sizes[size]), team):
                return earlier
    return None
