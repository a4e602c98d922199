"""Keeping float32 products at float32, whatever the user has set for their own work."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from operator import attrgetter
from typing import Any

import torch

# Each may be set to round to TF32 or bfloat16, which would ruin a Gram matrix.
OPERATIONS = ("cuda.matmul", "cudnn.conv", "mkldnn.matmul", "mkldnn.conv")
# The user's autocasts that `unrounded` has switched off, as (device type, number format).
_SUSPENDED: ContextVar[tuple[tuple[str, torch.dtype], ...]] = ContextVar("suspended", default=())


@contextmanager
def unrounded() -> Iterator[None]:
    """Afterwards the user's settings are as they were."""
    with ExitStack() as undo:

        def hold(owner: Any, name: str, value: object) -> None:
            if (before := getattr(owner, name)) not in (value, "none"):
                undo.callback(setattr, owner, name, before)
                setattr(owner, name, value)

        # Not `allow_tf32`: even reading that fails once `fp32_precision` has been used.
        # From the top down, so that what merely inherits a setting goes on inheriting it.
        for owner in (torch.backends, *attrgetter("cudnn", "mkldnn", *OPERATIONS)(torch.backends)):
            hold(owner, "fp32_precision", "ieee")
        hold(torch.backends.cudnn, "deterministic", True)
        hold(torch.backends.cudnn, "benchmark", False)
        for kind in filter(torch.is_autocast_enabled, ("cpu", "cuda", "mps")):
            suspended = (*_SUSPENDED.get(), (kind, torch.get_autocast_dtype(kind)))
            undo.callback(_SUSPENDED.reset, _SUSPENDED.set(suspended))
            undo.enter_context(torch.autocast(kind, enabled=False))
        yield


@contextmanager
def users_autocast() -> Iterator[None]:
    """Within `unrounded`, for a model that cannot run without it."""
    with ExitStack() as undo:
        for kind, dtype in _SUSPENDED.get():
            undo.enter_context(torch.autocast(kind, dtype))
        yield
