"""Copying a module, even one that `deepcopy` cannot copy."""

import copy
from collections.abc import Mapping
from typing import Any, TypeVar

from torch import Tensor, nn

Module = TypeVar("Module", bound=nn.Module)


def copy_of(module: Module, replaced: Mapping[int, Any] | None = None) -> Module:
    """With weights of its own. What cannot be copied, such as a lock or an open file, is shared.

    `replaced` has stand-ins for some of its objects, by their `id`.
    """
    try:
        return copy.deepcopy(module, dict(replaced or {}))
    except Exception:  # Whatever the objects in someone's model raise.
        memo = {**(replaced or {}), **{id(each): object.__new__(type(each)) for each in module.modules()}}
    for each in module.modules():
        vars(memo[id(each)]).update({name: _copied(value, memo) for name, value in vars(each).items()})
    return memo[id(module)]


def _copied(value: Any, memo: dict[int, Any]) -> Any:
    known = len(memo)
    try:
        return copy.deepcopy(value, memo)
    except Exception:
        while len(memo) > known:  # Half-made copies.
            memo.popitem()
    if isinstance(value, dict):  # A module keeps its buffers and hooks in these.
        inner = copy.copy(value)
        inner.update({key: _copied(each, memo) for key, each in value.items()})
        return inner
    return value.detach().clone() if isinstance(value, Tensor) else value
