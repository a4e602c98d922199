"""One watched forward pass: every module call, what it has cost so far, and what bypasses it."""

from collections import Counter
from collections.abc import Hashable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils._pytree import tree_leaves
from torch.utils.flop_counter import flop_registry, sdpa_flop_count

from layerwise.solving.readout import BaseReadout
from probes.cuts.footprint import Watcher
from probes.cuts.hooks import Site, main_tensor
from probes.models import calling


@dataclass
class Call:
    """One call of one module. `flops` is for the whole batch, from the input to this call's end."""

    site: Site
    parent: Call | None
    flops_before: int
    flops: int = 0
    used: frozenset[str] = frozenset()
    """The parameters read so far."""
    shape: tuple[int, ...] | None = None
    is_leaf: bool = True
    step: int = 0
    storage: Hashable = 0
    bypassed: bool = False
    """Whether something computed earlier is read later, as inside a residual block."""


class _Ledger(Watcher):
    """Counts arithmetic, and notes when each value that depends on the input is made and last read."""

    def __init__(self, model: nn.Module, inputs: Tensor) -> None:
        super().__init__()
        self.names = {id(parameter): name for name, parameter in model.named_parameters()}
        self.flops, self.step = 0, 0
        self.used: set[str] = set()
        self.lifetimes = {_storage(inputs): [0, 0]}

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        self.step += 1
        read = [value for value in tree_leaves((args, kwargs)) if isinstance(value, Tensor)]
        self.used.update(self.names[id(value)] for value in read if id(value) in self.names)
        if live := [self.lifetimes[key] for key in map(_storage, read) if key in self.lifetimes]:
            for lifetime in live:
                lifetime[1] = self.step
            for value in tree_leaves(result):
                if isinstance(value, Tensor):
                    self.lifetimes.setdefault(_storage(value), [self.step, self.step])
            self.flops += _flops(func.overloadpacket, args, kwargs or {}, result)
        return result


def _storage(tensor: Tensor) -> Hashable:
    """A weak reference frees the values, and keeps their address from being used twice."""
    return StorageWeakRef(tensor.untyped_storage()) if tensor.layout == torch.strided else id(tensor)


def _flops(operation: Any, args: Any, kwargs: Any, result: Any) -> int:
    if operation is torch.ops.aten._scaled_dot_product_flash_attention_for_cpu:
        return sdpa_flop_count(*(tensor.shape for tensor in args[:3]))
    return flop_registry[operation](*args, **kwargs, out_val=result) if operation in flop_registry else 0


def trace(model: nn.Module, inputs: Tensor) -> list[Call]:
    """The calls in the order in which they end, so the model's own is last."""
    ledger = _Ledger(model, inputs)
    counts: Counter[str] = Counter()
    running: list[Call] = []
    ended: list[Call] = []

    def enter(path: str, module: nn.Module, arguments: Any) -> None:
        counts[path] += 1
        if running:
            running[-1].is_leaf = False
        running.append(Call((path, counts[path]), running[-1] if running else None, ledger.flops))

    def leave(module: nn.Module, arguments: Any, output: Any) -> None:
        call = running.pop()
        if isinstance(module, BaseReadout):  # Any cut needs one, so it is no part of a cut's cost.
            ledger.flops = call.flops_before
        call.flops, call.used, call.step = ledger.flops, frozenset(ledger.used), ledger.step
        if (tensor := main_tensor(output)) is not None:
            call.shape, call.storage = tuple(tensor.shape), _storage(tensor)
        ended.append(call)

    with ExitStack() as undo:
        # The fused attention kernel hides its arithmetic.
        undo.callback(torch.backends.mha.set_fastpath_enabled, torch.backends.mha.get_fastpath_enabled())
        torch.backends.mha.set_fastpath_enabled(False)
        for path, module in model.named_modules():
            undo.enter_context(module.register_forward_pre_hook(partial(enter, path)))
            undo.enter_context(module.register_forward_hook(leave, always_call=True))
        with ledger:
            calling.call(model, inputs)
    for call in ended:
        others = (lifetime for key, lifetime in ledger.lifetimes.items() if key != call.storage)
        call.bypassed = any(made <= call.step < last_read for made, last_read in others)
    return ended
