"""Workers that share one job through `torch.distributed`. A team of one exchanges nothing."""

import importlib
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, Protocol, TypeVar

import torch
from torch import Tensor, distributed

from layerwise.base.errors import UserError

Value = TypeVar("Value")
Merged = TypeVar("Merged", covariant=True)

# A worker that dies closes its connections, which the others notice at once. This bounds a silent one.
PATIENCE = timedelta(hours=2)
VALUES_A_MESSAGE = 2**24


@dataclass(frozen=True)
class Team:
    """Every worker must make the same calls in the same order. `device` carries the messages."""

    rank: int = 0
    size: int = 1
    device: str = "cpu"

    @property
    def leads(self) -> bool:
        return self.rank == 0

    def owns(self, index: int) -> bool:
        return index % self.size == self.rank

    def sum(self, values: Tensor) -> Tensor:
        """Replace each worker's contiguous tensor by the sum of all of theirs."""
        if self.size > 1 and values.numel():
            with _connected():
                for part in values.view(-1).split(VALUES_A_MESSAGE):
                    carried = part.to(self.device)
                    distributed.all_reduce(carried)
                    part.copy_(carried)
        return values

    def broadcast(self, value: Value) -> Value:
        """The leader's value."""
        message = [value]
        if self.size > 1:
            with _connected():
                distributed.broadcast_object_list(message)
        return message[0]

    def gather(self, value: Value) -> list[Value]:
        """Each worker's value, by rank."""
        values: list[Any] = [value] * self.size
        if self.size > 1:
            with _connected():
                distributed.all_gather_object(values, value)
        return values

    def merge(self, statistics: Mergeable[Value]) -> Value:
        """The statistics, such as `Moments`, of all the workers' samples. It uses up the ones given."""
        return statistics.merged_over(self)

    told = broadcast  # Its released name.


class Mergeable(Protocol[Merged]):
    def merged_over(self, team: Team) -> Merged: ...


ALONE = Team()


@contextmanager
def torchrun_team(device: torch.device) -> Iterator[Team]:
    """The team that `torchrun` has started, or else a team of one."""
    if int(os.environ.get("WORLD_SIZE", "1")) == 1:
        yield ALONE
        return
    # Optimisers import this, and its default arguments keep any group that exists by then alive for good.
    # That group's threads would outlast the interpreter, and now and then abort a finished worker.
    importlib.import_module("torch.distributed.nn")
    if on_gpu := device.type == "cuda":
        torch.cuda.set_device(device)
    # NCCL refuses workers that share a GPU.
    direct = on_gpu and int(os.environ.get("LOCAL_WORLD_SIZE", "1")) <= torch.cuda.device_count()
    with _connected():
        distributed.init_process_group("nccl" if direct else "gloo", timeout=PATIENCE)
    try:
        yield Team(distributed.get_rank(), distributed.get_world_size(), str(device) if direct else "cpu")
    finally:
        distributed.destroy_process_group()


@contextmanager
def _connected() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        raise UserError(
            f"lost contact with another worker ({str(error).splitlines()[0][-120:]}). Its own output has the "
            "cause. Finished work is kept, and the same command resumes."
        ) from None
