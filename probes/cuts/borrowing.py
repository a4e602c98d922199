"""Using someone's network, and leaving it as it was."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import chain
from typing import Any

import torch
from torch import Tensor, nn

ABSENT = object()


@contextmanager
def borrowed(model: nn.Module) -> Iterator[None]:
    """Eval mode, no gradients and no compiling. Afterwards its modes, weights and buffers are as before."""
    with ExitStack() as undo:
        for module in model.modules():
            for name, buffer in module.named_buffers(recurse=False):
                undo.callback(setattr, module, name, buffer)
                undo.callback(_put_back, buffer, buffer.data, buffer.clone())
        _to_eval(model, undo)
        undo.enter_context(torch.no_grad())
        # Compiled code ignores new hooks. Nothing is compiled until the compiler is imported, which is slow.
        if "torch._dynamo" in sys.modules:
            undo.enter_context(torch.compiler.set_stance("force_eager"))
        yield


def _to_eval(model: nn.Module, undo: ExitStack) -> None:
    """A module's own `train` may do work, as LoRA's merges its weights. Undoing that in kind would round."""
    working = [module for module in model.modules() if _has_own_modes(module)]
    weights = {
        weight for module in working for weight in module.parameters() if not nn.parameter.is_lazy(weight)
    }
    values = [(weight, weight.data, weight.detach().clone(), weight.requires_grad) for weight in weights]
    tables: list[dict[str, Any]] = [
        table for m in model.modules() for table in (vars(m), m._parameters, m._buffers)
    ]
    before = [dict(table) for table in tables]
    try:
        model.eval()
    finally:
        for weight, data, value, is_free in values:
            undo.callback(setattr, weight, "requires_grad", is_free)
            if not torch.equal(weight, value):
                undo.callback(_put_back, weight, data, value)
        for table, earlier in zip(tables, before, strict=True):
            for name in {*table, *earlier}:
                if name not in earlier:
                    undo.callback(table.pop, name, None)
                elif table.get(name, ABSENT) is not earlier[name]:
                    undo.callback(table.__setitem__, name, earlier[name])


def _has_own_modes(module: nn.Module) -> bool:
    """These two base classes touch no weights, and a copy of a whole model's would double its memory."""
    homes = {getattr(switch, "__module__", "") for switch in (module.train, module.eval)}
    return not homes <= {"torch.nn.modules.module", "transformers.modeling_utils"}


def _put_back(tensor: Tensor, data: Tensor, value: Tensor) -> None:
    if tensor.data_ptr() != data.data_ptr():
        tensor.data = data
    if not torch.equal(tensor, value):
        tensor.detach().copy_(value)


@contextmanager
def moved(modules: Sequence[nn.Module], device: torch.device) -> Iterator[None]:
    """On `device` for a while. The CPU means no move at all, which leaves a user's own placement alone."""
    homes = {
        module: next(chain(module.parameters(), module.buffers()), torch.empty(0)).device
        for module in modules
        if device.type != "cpu"
    }
    try:
        for module in homes:
            module.to(device)
        yield
    finally:
        for module, home in homes.items():
            module.to(home)
