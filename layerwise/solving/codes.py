"""Code books: one row a class, used as the blocks' targets."""

from collections.abc import Callable

import torch
from torch import Tensor

from layerwise.base.errors import UserError, unknown_name
from layerwise.base.seeds import generator

MAX_CLASSES = 2048
MAX_REPEATS = 64

Code = Callable[[int, int, int], Tensor]
"""Takes the class count k, the repeat count m and a seed; returns k rows."""

CODES: dict[str, Code] = {}


def register_code(name: str) -> Callable[[Code], Code]:
    """Make a code available by name to plans, studies and the command line."""

    def register(code: Code) -> Code:
        CODES[name] = code
        return code

    return register


def code_book(kind: str, k: int, m: int = 1, seed: int = 0) -> Tensor:
    """The code named `kind` for k classes: float32 (k, length), one row a class.

    `m` is how often each entry repeats, and `seed` serves codes that are random.
    """
    if kind not in CODES:
        raise unknown_name("code", kind, CODES)
    _check_size(k, m)
    book = torch.as_tensor(CODES[kind](k, m, seed), dtype=torch.float32)
    if book.ndim != 2 or len(book) != k or len(book.unique(dim=0)) != k:
        raise UserError(f"code {kind!r} must return {k} distinct rows, but gave shape {tuple(book.shape)}.")
    return book


def obv(k: int, m: int = 1) -> Tensor:
    """Orthogonal bipolar vectors: k rows of ±1, each of length m·2^⌈log₂ k⌉."""
    _check_size(k, m)
    rows = torch.ones(1, m)
    while len(rows) < k:
        # Each V becomes (V, V) and then (V, −V), which is not Sylvester's row order.
        rows = torch.stack([torch.cat([rows, rows], 1), torch.cat([rows, -rows], 1)], 1).flatten(0, 1)
    return rows[:k]


def _check_size(k: int, m: int) -> None:
    if not 2 <= k <= MAX_CLASSES:
        raise UserError(f"a code needs from 2 to {MAX_CLASSES:,} classes, not {k:,}.")
    if not 1 <= m <= MAX_REPEATS:
        raise UserError(f"m must be from 1 to {MAX_REPEATS}, not {m}.")


def _obv_length(k: int, m: int) -> int:
    return m << (k - 1).bit_length()


def _random_signs(k: int, m: int, seed: int) -> Tensor:
    source = generator("random code", seed)
    while True:
        rows = torch.randint(2, (k, _obv_length(k, m)), generator=source) * 2.0 - 1
        if len(rows.unique(dim=0)) == k:
            return rows


CODES.update(
    obv=lambda k, m, seed: obv(k, m),
    bnv=lambda k, m, seed: torch.eye(k),
    bpv=lambda k, m, seed: 2 * torch.eye(k) - 1,
    nov=lambda k, m, seed: 2 * torch.eye(k, _obv_length(k, m)) - 1,
    random=_random_signs,
)


def shortened(book: Tensor, length: int, seed: int = 0) -> Tensor:
    """At most `length` columns of the `book` (k, columns), drawn so that its rows stay distinct."""
    if length >= book.shape[1]:
        return book
    order = torch.randperm(book.shape[1], generator=generator("code columns", seed))
    columns: list[int] = order[(book != book[0]).any(0)[order]].tolist()
    needed: list[int] = []
    told_apart = 1
    for column in columns:
        if told_apart < len(book) and (rows := len(book[:, [*needed, column]].unique(dim=0))) > told_apart:
            needed, told_apart = [*needed, column], rows
    if len(needed) > length:
        raise UserError(
            f"{length} columns of this code cannot tell {len(book)} classes apart. Raise `code_length` to"
            f" {len(needed)}."
        )
    return book[:, [*needed, *(column for column in columns if column not in needed)][:length]]


def class_splits(book: Tensor) -> Tensor:
    """The distinct binary sub-problems of a code book, one a column.

    Columns are centred over the classes and of unit length; null ones and repeats up to sign are gone.
    """
    columns = (book - book.mean(0)).double()
    columns = columns[:, columns.norm(dim=0) > 1e-6]
    columns = columns / columns.norm(dim=0)
    repeated = ((columns.T @ columns).abs() > 1 - 1e-6).triu(1).any(0)
    return columns[:, ~repeated].float()


def nearest_code(outputs: Tensor, book: Tensor) -> Tensor:
    """Scores that rank the classes by the nearness of their code: (|output|² − distance²) / 2."""
    book = book.to(outputs.dtype)
    return outputs @ book.T - book.square().sum(1) / 2
