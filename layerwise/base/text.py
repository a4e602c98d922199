"""Users' text, made safe to show."""

import re
import warnings
from collections.abc import Iterable

# Control characters, marks that reorder or break a line, and the stand-ins for bytes that are not UTF-8.
ACTIVE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def inert(text: str, keep: str = "") -> str:
    """Such characters written out as in Python, but for those in `keep`."""
    return ACTIVE.sub(lambda found: found[0] if found[0] in keep else ascii(found[0])[1:-1], text)


def first_few(names: list[str], most: int = 5) -> str:
    return ", ".join(map(inert, names[:most])) + ", …" * (len(names) > most)


def warn_of(notes: Iterable[str]) -> None:
    """For a Python caller, who would not otherwise see them."""
    for note in notes:
        if note.startswith("Warning"):
            warnings.warn(note, stacklevel=3)
