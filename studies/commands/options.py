"""Flags that several commands share."""

import hashlib
import io
import os
import re
import shlex
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout
from dataclasses import dataclass
from pathlib import Path

import psutil
import torch
from pydantic import ByteSize, TypeAdapter, ValidationError

from layerwise.base.errors import UserError
from layerwise.base.plugins import import_file
from layerwise.base.text import inert
from layerwise.compute.allowance import processors_allowed
from layerwise.compute.resources import BASELINE_BYTES, Resources, find_device
from layerwise.compute.team import Team, torchrun_team
from layerwise.data import Dataset, load_data
from layerwise.data.framing import Framing
from layerwise.data.sources import is_named
from studies.commands.terminal import progress_bar, say
from studies.runs.tracking import Tracker


@dataclass(frozen=True)
class Source:
    data: str
    image_size: str | None = None
    skip_unreadable: bool = False
    train_size: int | None = None
    validation_size: int | None = None
    test_size: int | None = None

    def load(
        self,
        seed: int = 0,
        photo_side: int = 64,
        size: tuple[int, int] | None = None,
        memory: int | None = None,
        framing: Framing | None = None,
    ) -> Dataset:
        """`size` serves where the user gave no --image-size."""
        if self.image_size is not None:
            if not (
                sides := re.fullmatch(r"(\d{1,9})(?:\s*[xX×,]\s*(\d{1,9}))?", self.image_size.strip("[]() "))
            ):
                raise UserError(
                    f"--image-size is {self.image_size!r}. Give a side (64) or HEIGHTxWIDTH (48x64)."
                )
            size = int(sides[1]), int(sides[2] or sides[1])
        with progress_bar() as progress:
            return load_data(
                self.data,
                train_size=self.train_size,
                validation_size=self.validation_size,
                test_size=self.test_size,
                image_size=size,
                photo_side=photo_side,
                skip_unreadable=self.skip_unreadable,
                seed=seed,
                memory=memory,
                framing=framing,
                progress=progress,
            )

    @property
    def paths(self) -> list[Path]:
        return [] if is_named(self.data) else [Path(self.data).expanduser()]


@dataclass(frozen=True)
class Output:
    folder: Path | None
    overwrite: bool
    wandb: str | None
    json: bool = False

    def folder_or(self, *names: str) -> Path:
        return self.folder or Path("reports", re.sub(r"[^\w.]+", "-", "-".join(names)).strip("-")[:80])

    def tracker(self, team: Team) -> Tracker:
        """Only the leader tracks."""
        return Tracker(self.wandb if team.leads else "disabled", lambda message: say(f"Warning: {message}"))


@dataclass(frozen=True)
class Machine:
    device: str = "cpu"
    memory: str | None = None

    @contextmanager
    def resources(self) -> Iterator[Resources]:
        """Joins the other workers under `torchrun`, where only the leader prints."""
        device = find_device(self.device)
        try:
            memory = None if self.memory is None else int(TypeAdapter(ByteSize).validate_python(self.memory))
        except ValidationError:
            raise UserError(
                f"--memory is {self.memory!r}. Give a size with its unit, such as 2GiB."
            ) from None
        if memory is not None and memory < BASELINE_BYTES:
            raise UserError(f"--memory {self.memory} is less than torch itself takes. Give at least 1GiB.")
        _share_processors()
        with torchrun_team(device) as team, ExitStack() as quiet:
            if not team.leads:
                quiet.enter_context(redirect_stdout(io.StringIO()))
                quiet.enter_context(redirect_stderr(io.StringIO()))
            try:
                yield Resources(device, memory, team)
            except torch.OutOfMemoryError:
                raise UserError(
                    "the GPU ran out of memory. Stop other programs on it, use a smaller network or"
                    " --image-size, or use --device cpu."
                ) from None


def _share_processors() -> None:
    """Unless the user has set the threads. torch sees the host's cores, and torchrun gives a worker one."""
    threads = os.environ.get("OMP_NUM_THREADS")
    if threads == "1" and "TORCHELASTIC_RUN_ID" in os.environ and (launcher := psutil.Process().parent()):
        # As the launcher was started, before it set the variable itself.
        if "OMP_NUM_THREADS" not in launcher.environ():
            cores = (psutil.cpu_count(logical=False) or 1) // int(os.environ["LOCAL_WORLD_SIZE"])
            torch.set_num_threads(max(1, min(cores, processors_allowed())))
    elif not threads and processors_allowed() < torch.get_num_threads():
        torch.set_num_threads(processors_allowed())


def whole_numbers(text: str | None, flag: str) -> list[int] | None:
    try:
        return None if text is None else [int(part) for part in text.strip("[]() ").replace(",", " ").split()]
    except ValueError:
        raise UserError(
            f"{flag} is {text!r}. Give whole numbers with commas between, as in 48,96,192."
        ) from None


def load_plugins(paths: Sequence[Path]) -> list[str]:
    """Run each file, and return a fingerprint of each."""
    for path in paths:
        import_file(path)
    return [hashlib.sha256(path.expanduser().read_bytes()).hexdigest()[:16] for path in paths]


def typed_command() -> str:
    """The command as typed, without the flags that only say where its results go."""
    words, kept = iter(sys.argv[1:]), ["layerwise"]
    for word in words:
        if word in ("--out", "--wandb"):
            next(words, None)
        elif word not in ("--overwrite", "--json") and not word.startswith(("--out=", "--wandb=")):
            kept.append(word)
    return shlex.join(map(inert, kept))
