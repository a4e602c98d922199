"""An `--out` folder: one run at a time, resumed only with the same settings, and nobody else's files lost."""

import re
import shutil
from collections.abc import Container, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Annotated, Any

from filelock import FileLock, Timeout
from pydantic import BaseModel, Field

from layerwise.base.errors import UserError
from layerwise.base.files import Damaged, read_document, write_atomically, write_together
from layerwise.base.seeds import digest
from layerwise.base.settings import Settings
from layerwise.compute.team import Team
from layerwise.data.listing import OWN_MARK, image_files
from layerwise.network.storage import MANIFEST
from layerwise.training.checkpoints import read_checkpoint
from layerwise.training.fit import METHOD_VERSION

STATE = OWN_MARK
NAME = r"^(\w+/)?\w[\w.-]*$"
# Files whose names a run knows only once it ends.
ANY_WEIGHTS = "weights-????????????????.safetensors"
LATE_NAMES = (ANY_WEIGHTS, "figures/*-[0-9]*.svg")


class _State(BaseModel):
    format_version: int = 1
    identity: dict[str, Any]
    finished: bool = False
    written: list[Annotated[str, Field(pattern=NAME)]] = []


class Folder:
    """`work` holds this run's finished trials or blocks."""

    def __init__(self, path: Path, state: _State) -> None:
        self.path, self._state = path, state
        self.work = path / STATE / f"work-{digest(state.identity)}"

    @property
    def finished(self) -> bool:
        return self._state.finished and all((self.path / name).is_file() for name in self._state.written)

    @property
    def written(self) -> list[str]:
        return self._state.written

    def publish(self, files: Mapping[str, bytes | str]) -> None:
        """Write the run's results. Only then does what an earlier run left behind go."""
        self.check_free(list(files))
        stale = set(self._state.written) - set(files)
        self._save(written=[*stale, *files])
        write_together({self.path / name: content for name, content in files.items()})
        for name in stale:
            (self.path / name).unlink(missing_ok=True)
        for work in (self.path / STATE).glob("work-*"):
            if work != self.work:
                shutil.rmtree(work)
        self._save(written=list(files), finished=True)

    def check_free(self, names: Sequence[str]) -> None:
        if taken := [n for n in names if n not in self._state.written and (self.path / n).exists()]:
            raise UserError(
                f"{self.path / taken[0]} is in the way, and no run in that folder wrote it, so not even "
                "--overwrite will replace it. Move it, or choose another --out."
            )

    def _save(self, **changes: Any) -> None:
        self._state = self._state.model_copy(update=changes)
        write_atomically(self.path / STATE / "run.json", self._state.model_dump_json(indent=1))


@contextmanager
def claim_folder(
    path: Path,
    identity: dict[str, Any],
    names: Sequence[str],
    overwrite: bool,
    settings: Settings | None = None,
    reads: Sequence[Path] = (),
) -> Iterator[Folder]:
    """`identity` is all that the result depends on, as JSON. `names` are files that the run will write.

    `settings` are those that `identity` lists. At its default, one newer than the stored run is no change.
    `reads` are its inputs.
    """
    identity = {"method version": METHOD_VERSION, **identity}
    if path.exists() and not path.is_dir():
        raise UserError(f"{path} is a file. Give a folder as --out.")
    record = path / STATE / "run.json"
    _check_spares(path, names, reads)
    if not record.is_file():
        Folder(path, _State(identity=identity)).check_free(names)
        for given in (given for given in reads if given.resolve() in path.resolve().parents):
            if path.is_dir() and image_files(path):
                raise UserError(
                    f"{path} holds images of {given}, which this command reads. Choose another --out."
                )
    with _locked(path):
        before = _earlier_state(path, names, overwrite) or _State(identity=identity)
        _check_spares(path, before.written, reads)
        defaults = set(settings.default_paths() if settings else ())
        # Inputs that are no settings, such as a list of plugins, are at their default when empty.
        defaults |= {(key,) for key, value in identity.items() if not value and not hasattr(settings, key)}
        changed = list(_differences(before.identity, identity, defaults))
        identity = identity if changed else before.identity  # The stored work is filed under it.
        if before.identity.get("updated") and not overwrite:
            raise UserError(
                f"{path} holds a model that `layerwise update` has changed. Choose another --out, or pass"
                " --overwrite to replace it."
            )
        # Settings that never got as far as storing anything are not worth protecting.
        if changed and not overwrite and (before.written or any((path / STATE).glob("work-*/*"))):
            raise UserError(
                f"{path} holds a run with other settings ({'; '.join(changed[:4])}). "
                "Choose another --out, or pass --overwrite to replace it."
            )
        folder = Folder(path, before.model_copy(update={"identity": identity}))
        folder.check_free(names)
        # An unfinished run of the same settings resumes even so, since its command may have had --overwrite.
        if changed or (overwrite and before.finished):
            shutil.rmtree(folder.work, ignore_errors=True)
            folder._save(finished=False)
        else:
            folder._save()
        for checkpoint in folder.work.glob("*.safetensors") if overwrite else ():
            try:
                read_checkpoint(checkpoint)
            except Damaged:
                checkpoint.unlink()
        yield folder


@contextmanager
def reclaim_folder(path: Path, names: Sequence[str]) -> Iterator[Folder]:
    """A folder whose result is to be changed in place. `names` are patterns of its files."""
    with _locked(path):
        before = _earlier_state(path, names, True) or _State(identity={})
        # No `fit` gives this result any more.
        identity, written = (
            before.identity | {"updated": True},
            sorted({*before.written, *_named(path, names)}),
        )
        yield Folder(path, before.model_copy(update={"identity": identity, "written": written}))


def _locked(path: Path) -> AbstractContextManager[Any]:
    (path / STATE).mkdir(parents=True, exist_ok=True)
    try:
        return FileLock(path / STATE / "lock").acquire(timeout=0)
    except Timeout:
        raise UserError(f"another run is writing to {path}. Wait for it, or choose another --out.") from None


def _earlier_state(path: Path, names: Sequence[str], overwrite: bool) -> _State | None:
    record = path / STATE / "run.json"
    try:
        return read_document(record, _State) if record.is_file() else None
    except Damaged:
        if not overwrite:
            raise
    # The list of its files is lost, so they are known by their names.
    return _State(identity={"record": "damaged"}, written=_named(path, (*names, *LATE_NAMES)))


def _named(path: Path, patterns: Sequence[str]) -> list[str]:
    files = (file.relative_to(path).as_posix() for pattern in patterns for file in path.glob(pattern))
    return [name for name in files if re.match(NAME, name)]


def _check_spares(path: Path, replaced: Sequence[str], reads: Sequence[Path]) -> None:
    """No run replaces or deletes its own input, by whatever path that was named."""
    doomed = [file.resolve() for name in replaced if (file := path / name).exists()]
    for given in (given.expanduser() for given in reads):
        real = given.resolve()
        is_model = real == path.resolve() and (real / MANIFEST).is_file() and MANIFEST not in replaced
        if is_model or real in doomed or real.is_relative_to((path / STATE).resolve()):
            raise UserError(
                f"this command reads {given}, and writing to {path} would replace or delete it. Choose"
                " another --out."
            )


def stored_input(path: Path, name: str, overwrite: bool, team: Team) -> Any:
    """An input of the run that the folder holds, unless that is to be replaced."""
    earlier = _earlier_state(path, (), True) if team.leads and not overwrite else None
    return team.broadcast(earlier and earlier.identity.get(name))


def holds_run_with(path: Path, settings: Settings, team: Team) -> bool:
    """Whether the folder holds a run of these very `settings`, on whatever data."""
    earlier, now = _earlier_state(path, (), True) if team.leads else None, settings.model_dump(mode="json")
    before = {key: value for key, value in earlier.identity.items() if key in now} if earlier else {}
    return team.broadcast(bool(before) and not any(_differences(before, now, set(settings.default_paths()))))


def predates(path: Path, setting: str) -> bool:
    """Whether the folder holds a run from a release that did not have this setting."""
    record = path / STATE / "run.json"
    return record.is_file() and setting not in read_document(record, _State).identity


def check_same_job(identity: dict[str, Any], team: Team) -> None:
    """Workers on other machines read their own copies of the data and settings."""
    first, *others = team.gather(identity)
    for rank, other in enumerate(others, 1):
        if changed := list(_differences(first, other)):
            raise UserError(
                f"worker {rank} has another job than worker 0 ({changed[0]}). Give each the same files."
            )


def _differences(
    before: Any, now: Any, defaults: Container[tuple[str, ...]] = (), path: tuple[str, ...] = ()
) -> Iterator[str]:
    if isinstance(before, dict) and isinstance(now, dict):
        for key in {**before, **now}:
            if key in before or (*path, key) not in defaults:
                yield from _differences(before.get(key), now.get(key), defaults, (*path, key))
    elif digest(before) != digest(now):
        name = path[-1]
        yield f"{name} was {before}, and is now {now}" if len(f"{before}{now}") < 80 else f"other {name}"
