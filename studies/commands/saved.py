"""A model that `fit` or `probe` has stored, as `evaluate`, `predict` and `export` open it."""

import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from dataclasses import dataclass
from pathlib import Path

import layerwise
import probes.probing.storage
from layerwise.network.network import FUSED, Network
from studies.commands.options import load_plugins
from studies.commands.terminal import say


@dataclass(frozen=True)
class SavedModel:
    folder: Path
    cut: str | None
    model: str | None
    plugins: Sequence[Path] = ()

    @property
    def words(self) -> list[object]:
        """As a command names it."""
        flags = [("--cut", self.cut), ("--model", self.model), *(("--plugin", path) for path in self.plugins)]
        return [self.folder, *(word for flag in flags if flag[1] for word in flag)]

    def open(self) -> Network:
        with redirect_stdout(sys.stderr):  # A user's code may print as it runs.
            load_plugins(self.plugins)
            if (self.folder / probes.probing.storage.MANIFEST).is_file():
                truncated = probes.load_truncated(self.folder, self.cut, self.model)
                for note in truncated.notes:
                    say(note)
                return truncated
        network = layerwise.load(self.folder)
        return network if self.cut in (None, FUSED) else network.truncate(str(self.cut))
