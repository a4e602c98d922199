"""Looking inside someone's network as it runs."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import fields, is_dataclass
from functools import partial
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor, nn

from layerwise.base.errors import UserError
from probes.models.calling import call

Site = tuple[str, int]
"""A module's path, and which of its calls in a forward pass is meant, counting from one."""

MAIN_KEYS = ("last_hidden_state", "out", "features", "output", "logits")
PLAIN_CALL = nn.Module.__call__


class _Enough(BaseException):
    """Ends a forward pass. It is no Exception, so that a model's own `except` cannot swallow it."""


def main_tensor(output: Any) -> Tensor | None:
    """The activations in a module's output: the first float tensor, or the one under a usual name."""
    if isinstance(output, Tensor):
        return output if output.is_floating_point() and output.ndim else None
    if is_dataclass(output):
        output = {field.name: getattr(output, field.name) for field in fields(output)}
    if isinstance(output, Mapping):
        output = [*(output[key] for key in MAIN_KEYS if key in output), *output.values()]
    parts = map(main_tensor, output) if isinstance(output, tuple | list) else ()
    return next((part for part in parts if part is not None), None)


def tap(
    model: nn.Module, inputs: Tensor, takers: Mapping[Site, Callable[[Tensor], Any]], complete: bool = True
) -> dict[Site, Any]:
    """What each taker makes of the activations at its site. The pass stops after the last of them.

    A taker runs inside the hook, so it sees the values before any later in-place change. Unless the result
    must be `complete`, a site that the pass skips is left out.
    """
    taken: dict[Site, Any] = {}
    calls: Counter[str] = Counter()

    def take(path: str, module: nn.Module, arguments: Sequence[Any], output: Any) -> None:
        calls[path] += 1
        if (site := (path, calls[path])) in takers and (tensor := main_tensor(output)) is not None:
            taken[site] = takers[site](tensor)
            if len(taken) == len(takers):
                raise _Enough

    with ExitStack() as hooks, suppress(_Enough):
        for path in dict.fromkeys(path for path, _ in takers):
            hooks.enter_context(model.get_submodule(path).register_forward_hook(partial(take, path)))
        if torch.compiler.is_compiling():
            # The exporter wraps every module's call, and its wrapper cannot be left by an exception.
            hooks.enter_context(patch.object(nn.Module, "__call__", PLAIN_CALL))
        if takers:
            call(model, inputs)
    if complete and (missed := [site[0] for site in takers if site not in taken]):
        raise UserError(
            f"the model skips {missed[0]!r} for some images, so there is nothing to probe there. "
            "Name cuts that every image passes (--cuts)."
        )
    return taken
