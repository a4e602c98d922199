"""How much memory a model's activations take at once."""

from typing import Any

import torch
from torch import Tensor
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

# Convolutions copy their input and output into layouts of their own, and freed memory is not all reused.
OVERHEAD = 1.75


class TooLarge(BaseException):
    """It is no Exception, so that a model's own `except` cannot swallow it."""


class Watcher(TorchDispatchMode):
    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """Otherwise torch imports its compiler on first use, which takes as long as a small probe."""
        return False


class Footprint(Watcher):
    """`peak` is the most bytes that the passes within it have needed. It stops them past `room`."""

    def __init__(self, room: float) -> None:
        super().__init__()
        self.room, self.peak = room, 0
        self._alive: dict[StorageWeakRef, int] = {}

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if made := _storages(result).items() - _storages((args, kwargs)).items():
            self._alive = {key: size for key, size in self._alive.items() if not key.expired()} | dict(made)
            self.peak = max(self.peak, round(OVERHEAD * sum(self._alive.values())))
            if self.peak > self.room:
                raise TooLarge
        return result


def _storages(values: Any) -> dict[StorageWeakRef, int]:
    dense = (
        leaf for leaf in tree_leaves(values) if isinstance(leaf, Tensor) and leaf.layout == torch.strided
    )
    return {StorageWeakRef(tensor.untyped_storage()): tensor.untyped_storage().nbytes() for tensor in dense}
