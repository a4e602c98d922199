"""The heavy matrix products, and the Cholesky factorisation built from them."""

import math
from typing import Protocol

import torch
from torch import Tensor
from torch.nn import functional as F

# Columns a step in the symmetric routines, which skip the panels above the diagonal.
PANEL = 512
SMALL_PRODUCT = 2**24


def product(left: Tensor, right: Tensor, bias: Tensor | None = None) -> Tensor:
    """left (n, d) times right (k, d) transposed, plus a bias (k).

    As a 1×1 convolution it goes to oneDNN, which on AMD processors is about twice as fast as torch's BLAS.
    """
    if torch.compiler.is_exporting():
        return F.linear(left, right, bias)
    (n, d), k = left.shape, len(right)
    suits = left.is_cpu and left.dtype == torch.float32 and n * d * k > SMALL_PRODUCT
    if not suits or not torch.backends.mkldnn.is_available():
        return F.linear(left, right, bias)
    maps = left.contiguous().view(1, n, 1, d).permute(0, 3, 1, 2)
    kernels = right.contiguous().view(k, 1, 1, d).permute(0, 3, 1, 2)
    output = torch.mkldnn_convolution(maps, kernels, bias, (0, 0), (1, 1), (1, 1), 1)
    return output.permute(0, 2, 3, 1).reshape(n, k)


def times_thin(matrix: Tensor, vectors: Tensor) -> Tensor:
    """matrix (n, m) · vectors (m, k), for a small k. BLAS is far slower unless k fills its registers."""
    k, strips = vectors.shape[1], _strips(matrix)
    return torch.bmm(strips, F.pad(vectors, (0, -k % 8)).expand(len(strips), -1, -1)).flatten(0, 1)[:, :k]


def transposed_times_thin(matrix: Tensor, vectors: Tensor) -> Tensor:
    """matrixᵀ (m, n) · vectors (n, k), for a small k."""
    strips = _strips(matrix)
    return torch.bmm(vectors.unflatten(0, (len(strips), -1)).mT, strips).sum(0).T


def _strips(matrix: Tensor) -> Tensor:
    """A strip of rows for each thread. It then reads the rows that it wrote, which its own cache holds."""
    return matrix.unflatten(0, (math.gcd(len(matrix), torch.get_num_threads()), -1))


def add_gram(lower: Tensor, vectors: Tensor) -> Tensor:
    """Add the inner products of the rows of `vectors` to `lower`, on and below its diagonal.

    This is a symmetric rank-k update, at half the cost of a product.
    """
    vectors = vectors.contiguous()
    for start in range(0, len(vectors), PANEL):
        panel = slice(start, start + PANEL)
        lower[start:, panel] += product(vectors[start:], vectors[panel]).to(lower.device)
    return lower


class Columns(Protocol):
    """A square matrix that makes each panel of its columns when asked, and is never held whole."""

    def __len__(self) -> int: ...

    def __getitem__(self, index: tuple[slice, slice]) -> Tensor: ...


class Cholesky:
    """LLᵀ = DAD + λI, from A's lower triangle and the diagonal of D. L is held as panels of columns.

    Raises `torch.linalg.LinAlgError` where rounding leaves the matrix indefinite.
    """

    def __init__(self, lower: Tensor | Columns, scale: Tensor, penalty: float, dtype: torch.dtype) -> None:
        self.panels: dict[int, Tensor] = {}
        for start in range(0, len(lower), PANEL):
            columns = slice(start, start + PANEL)
            panel = (lower[start:, columns] * scale[columns]).mul_(scale[start:, None]).to(dtype).contiguous()
            panel.diagonal().add_(penalty)
            size = panel.shape[1]
            for first, earlier in self.panels.items():
                panel -= product(earlier[start - first :], earlier[start - first :][:size])
            panel[:size] = torch.linalg.cholesky(panel[:size])
            panel[size:] = torch.linalg.solve_triangular(panel[:size], panel[size:].T, upper=False).T
            self.panels[start] = panel

    def solve(self, right: Tensor, ends: list[int]) -> list[Tensor]:
        """For each end, the solution of the system of that many leading rows and columns.

        The leading part of L is the factor of the leading part of the matrix, so one factor serves them all.
        """
        work = right.to(self.panels[0].dtype, copy=True)
        for start, panel in self.panels.items():
            size, rest = panel.shape[1], work[start:]
            rest[:size] = torch.linalg.solve_triangular(panel[:size], rest[:size], upper=False)
            rest[size:] -= panel[size:] @ rest[:size]
        work = torch.cat([F.pad(work[:end], (0, 0, 0, len(work) - end)) for end in ends], 1)
        for start, panel in reversed(self.panels.items()):
            size, rest = panel.shape[1], work[start:]
            known = rest[:size] - panel[size:].T @ rest[size:]
            rest[:size] = torch.linalg.solve_triangular(panel[:size].T, known, upper=True)
        return [part[:end].double() for part, end in zip(work.split(right.shape[1], 1), ends, strict=True)]
