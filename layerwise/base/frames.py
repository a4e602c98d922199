"""Tables for notebooks."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pandas import DataFrame


def data_frame(rows: Iterable[Any], columns: Sequence[str] | None = None) -> "DataFrame":  # noqa: UP037
    from pandas import DataFrame  # Slow to import, and no command needs it.

    return DataFrame(list(rows), columns=columns)
