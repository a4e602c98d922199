"""Solving Aα = B by preconditioned block conjugate gradients (O'Leary).

Each column of B is solved along the directions of all columns, so many classes need fewer steps.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor

from layerwise.base.errors import Diverged
from layerwise.compute.team import Team

# Far more than any solve has needed. Reaching it is an error, and never a result.
MAX_STEPS = 500
# A mix of unit directions with a smaller squared length than this is rounding noise.
DEPENDENT = 1e-6


class System(Protocol):
    """A is symmetric and positive definite, and B is `right` (m, k)."""

    right: Tensor

    def times(self, vectors: Tensor) -> Tensor: ...

    def precondition(self, vectors: Tensor) -> Tensor:
        """About A⁻¹ · vectors."""

    def error(self, state: Iterate) -> float:
        """The size of the residual, as a share of its size at the start."""


@dataclass(frozen=True)
class Iterate:
    """All that is needed to go on.

    `solution` and `residual` are (m, k), and `directions` is at most k orthonormal columns.
    `alignment` is about residual · A⁻¹ · residual for each column.
    """

    solution: Tensor
    residual: Tensor
    directions: Tensor
    alignment: Tensor

    def to(self, device: torch.device | str) -> Iterate:
        return Iterate(*(part.to(device) for part in vars(self).values()))


def conjugate_gradients(
    system: System,
    tolerance: float,
    team: Team,
    start: Iterate | None,
    stepped: Callable[[Iterate, float], None],
) -> Tensor:
    """α, once the error is within `tolerance`. `stepped` gets each iterate, which can be a later `start`."""
    right = system.right
    if start is None:
        first = system.precondition(right)
        start = Iterate(torch.zeros_like(right), right, _orthonormal(first), (right * first).sum(0))
    state = start
    for _ in range(MAX_STEPS):
        # Workers on unlike processors round differently, and must not drift apart.
        state, error = team.broadcast((state.to("cpu"), system.error(state.to(right.device))))
        stepped(state, error)
        if error <= tolerance:
            return state.solution
        state = _step(system, state.to(right.device))
    raise Diverged(f"the RBF readout did not settle in {MAX_STEPS} steps. Use --readout linear.")


def _step(system: System, state: Iterate) -> Iterate:
    directions = state.directions
    image = system.times(directions)
    inverse = torch.linalg.pinv(_inner(directions, image), hermitian=True)
    lengths = (inverse @ _inner(directions, state.residual)).float().to(image.device)
    residual = state.residual - image @ lengths
    improved = system.precondition(residual)
    overlap = (inverse @ _inner(image, improved)).float().to(image.device)
    return Iterate(
        state.solution + directions @ lengths,
        residual,
        _orthonormal(improved - directions @ overlap),
        (residual * improved).sum(0),
    )


def _orthonormal(columns: Tensor) -> Tensor:
    """A basis of their span, in which a small column counts as much as a large one.

    It may have fewer columns: centred labels add up to zero, and a class may be solved already.
    """
    columns = columns / columns.norm(dim=0).clamp_min(1e-30)
    values, vectors = torch.linalg.eigh(_inner(columns, columns))
    kept = values > DEPENDENT
    return columns @ (vectors[:, kept] * values[kept].rsqrt()).float().contiguous().to(columns.device)


def _inner(left: Tensor, right: Tensor) -> Tensor:
    """leftᵀ · right, in float64 on the CPU."""
    return (left.T @ right).cpu().double()
