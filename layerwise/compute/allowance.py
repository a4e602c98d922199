"""The memory and processors that this job may use: the machine's, or less in a container or under Slurm."""

import os
from collections.abc import Iterator
from pathlib import Path

import psutil

OWN_GROUPS, GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def memory_allowed() -> int:
    """In bytes, for this process. The workers that `torchrun` starts on one machine share alike."""
    whole = min(psutil.virtual_memory().total, *_group_limits(), *_slurm_limits(), 2**62)
    return whole // _number("LOCAL_WORLD_SIZE", 1)


def processors_allowed() -> int:
    """For this process, as `memory_allowed`."""
    import joblib  # Slow to import. It knows of affinity and of a container's quota.

    whole = joblib.cpu_count()
    return max(1, min(whole, _number("SLURM_CPUS_PER_TASK", whole)) // _number("LOCAL_WORLD_SIZE", 1))


def _group_limits() -> Iterator[int]:
    """Of this process's control group and each one above it, in version 2 or version 1."""
    for line in OWN_GROUPS.read_text().splitlines() if OWN_GROUPS.is_file() else ():
        _, controllers, place = line.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        top, name = (GROUPS / "memory", "memory.limit_in_bytes") if controllers else (GROUPS, "memory.max")
        group = Path(place.lstrip("/"))
        for path in (top / folder / name for folder in (group, *group.parents)):
            if os.access(path, os.R_OK) and (limit := path.read_text().strip()).isdigit():
                yield int(limit)


def _slurm_limits() -> Iterator[int]:
    """Not every cluster enforces them through control groups."""
    by_processor = _number("SLURM_MEM_PER_CPU", 0) * _number("SLURM_CPUS_ON_NODE", 1)
    return (mebibytes * 2**20 for mebibytes in (_number("SLURM_MEM_PER_NODE", 0), by_processor) if mebibytes)


def _number(variable: str, default: int) -> int:
    text = os.environ.get(variable, "")
    return int(text) if text.isdecimal() and int(text) else default
