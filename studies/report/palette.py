"""Colours that suit colour-blind readers (Okabe and Ito's, then Paul Tol's), fixed for each rule and code."""

from collections.abc import Sequence

from layerwise.base.seeds import derive_seed

FIXED = {
    "obv": ("#0072B2", "o"),
    "random": ("#777777", "v"),
    "patches": ("#E69F00", "s"),
    "projection": ("#CC79A7", "D"),
    "local": ("#009E73", "^"),
    "backprop": ("#000000", "X"),
    "forward-forward": ("#5E3C99", "*"),
    "cwcomp": ("#CC3311", "h"),
    "softhebb": ("#33BBEE", "p"),
    "dfa": ("#886600", "d"),
    "shuffled targets": ("#D55E00", "x"),
    "bnv": ("#56B4E9", "P"),
    "bpv": ("#882255", "<"),
    "nov": ("#999933", ">"),
    "random code": ("#661100", "8"),
}
OTHERS = (
    ("#332288", "o"), ("#CC6677", "s"), ("#117733", "^"), ("#DDAA33", "D"),
    ("#44AA99", "v"), ("#AA4499", "P"), ("#6699CC", "X"), ("#661100", "<"),
)  # fmt: skip


def looks(owners: Sequence[str]) -> dict[str, tuple[str, str]]:
    """A colour and a marker for each. A user's own rule keeps one, as far as the figure's others allow."""
    free = list(OTHERS)
    beside_rules = any(owner in FIXED for owner in owners)
    chosen = {}
    for owner in dict.fromkeys(owners):
        free = free or list(OTHERS)
        chosen[owner] = FIXED.get(owner) or free.pop(derive_seed(owner) % len(free) if beside_rules else 0)
    return chosen
