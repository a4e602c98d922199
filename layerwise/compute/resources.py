"""What a job may use: a device, a memory budget, and a team.

They change a result only by rounding, except that less memory can give an RBF readout fewer nodes.
"""

import os
from contextlib import AbstractContextManager
from dataclasses import dataclass, field

import torch

from layerwise.base.errors import UserError, unknown_name
from layerwise.compute.allowance import memory_allowed
from layerwise.compute.rounding import unrounded
from layerwise.compute.team import ALONE, Team

DEVICES = ("auto", "cpu", "cuda", "mps")
# Python, torch and their working buffers.
BASELINE_BYTES = 700 * 2**20


def find_device(name: str) -> torch.device:
    present = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available(), "cpu": True}
    if name not in DEVICES:
        raise unknown_name("device", name, DEVICES)
    if name == "auto":
        name = next(kind for kind, is_there in present.items() if is_there)
    if not present[name]:
        raise UserError(
            f"there is no {name} device here, or torch {torch.__version__} was built without it. Use --device"
            " cpu."
        )
    if name == "cuda":
        return torch.device(name, int(os.environ.get("LOCAL_RANK", "0")) % torch.cuda.device_count())
    return torch.device(name)


@dataclass(frozen=True)
class Resources:
    """`memory` is in bytes, for one process. Without it, the limit is what the job is allowed."""

    device: torch.device = field(default_factory=lambda: torch.device("cpu"))
    memory: int | None = None
    team: Team = ALONE

    def spare_after(self, needed: int, job: str, remedy: str) -> int:
        """The bytes left once `job` has what it needs. A job that does not fit is refused."""
        installed = memory_allowed()
        needed, limit = needed + BASELINE_BYTES, min(self.memory or installed, installed)
        if needed > limit:
            holder = "this process can have" if limit == installed else "--memory allows"
            raise UserError(
                f"{job} needs about {needed / 2**30:,.1f} GiB, and {holder} {limit / 2**30:,.1f}. {remedy}"
            )
        return limit - needed

    def room_on_device(self, room: int) -> int:
        """How many of these spare bytes a cache may take there. A GPU's memory is its own."""
        return min(room, torch.cuda.mem_get_info(self.device)[0] // 2) if self.device.type == "cuda" else room

    def full_precision(self) -> AbstractContextManager[None]:
        return unrounded()


ONE_CPU_PROCESS = Resources()
