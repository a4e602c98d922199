"""Every file under a folder, so that each is either read or counted in a note."""

import filecmp
import os
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from layerwise.base.text import first_few
from layerwise.data.decoding import SUFFIXES
from layerwise.data.splits import split_named

SYSTEM_NAMES = ("__macosx", "__pycache__", "@eadir", "thumbs.db", "desktop.ini")
# An `--out` folder has this in it.
OWN_MARK = ".layerwise"


def is_clutter(name: str) -> bool:
    """Left by an operating system or a notebook, not by the user."""
    return name.startswith(".") or name.lower() in SYSTEM_NAMES


def subfolders(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if path.is_dir() and not is_clutter(path.name))


def image_files(folder: Path) -> list[Path]:
    """Every image at or below `folder`, in a stable order."""
    return Listing.of(folder).images


@dataclass
class Listing:
    """The user's `files` in a stable order. `shut` has the folders that gave none, by the reason."""

    root: Path
    files: list[Path] = field(default_factory=list)
    clutter: list[Path] = field(default_factory=list)
    shut: dict[str, list[Path]] = field(default_factory=lambda: defaultdict(list))

    @classmethod
    def of(cls, root: Path) -> Listing:
        listing = cls(root)
        listing._walk(root, frozenset())
        listing.files.sort()
        return listing

    @property
    def images(self) -> list[Path]:
        return [path for path in self.files if path.suffix.lower() in SUFFIXES]

    def passed_over(self, used: Collection[Path], unused_image: str) -> Iterator[str]:
        """Notes on all that is not `used`. `unused_image` is the reason for an image."""
        left = defaultdict(list)
        for path in (path for path in self.files if path not in used):
            suffix = path.suffix.lower()
            if suffix in SUFFIXES:
                left[unused_image].append(path)
            elif suffix in (".csv", ".tsv"):
                left["tables not needed, or with no known labels; to use one, give it as --data"].append(path)
            else:
                left["in no image format that Layerwise reads"].append(path)
        for kind, groups in (("file", left), ("folder", self.shut)):
            for reason, paths in groups.items():
                counted = f"{len(paths):,} {kind}{'s' * (len(paths) > 1)}"
                yield f"Warning: left out {counted} ({reason}): {self._places(paths)}."
        if self.clutter:
            yield f"Left out {len(self.clutter):,} hidden or system entries: {self._places(self.clutter)}."

    def _places(self, paths: list[Path]) -> str:
        """Files of one kind in one folder are named together."""
        groups = defaultdict(list)
        for path in (path.relative_to(self.root) for path in sorted(paths)):
            groups[path.parent, path.suffix].append(path)
        return first_few(
            [
                f"{len(some):,} of {folder / f'*{suffix}'}" if len(some) > 2 else ", ".join(map(str, some))
                for (folder, suffix), some in sorted(groups.items(), key=lambda group: -len(group[1]))
            ]
        )

    def _walk(self, folder: Path, above: frozenset[Path]) -> None:
        try:
            entries = list(os.scandir(folder))
        except OSError as error:
            if not above:
                raise
            self.shut[str(error.strerror).lower()].append(folder)
            return
        if (real := folder.resolve()) in above:
            self.shut["a link back to a folder above"].append(folder)
        elif above and any(entry.name == OWN_MARK for entry in entries):
            self.shut["written by Layerwise"].append(folder)
        elif above and not entries:
            self.shut["empty"].append(folder)
        else:
            for entry in entries:
                if is_clutter(entry.name):
                    self.clutter.append(folder / entry.name)
                elif entry.is_dir():
                    self._walk(folder / entry.name, above | {real})
                else:
                    self.files.append(folder / entry.name)


class ImageIndex:
    """Finds the images below `root` by a bare name, with or without its suffix, or by the end of a path."""

    def __init__(self, root: Path, images: list[Path]) -> None:
        self.root, self._by_name = root, defaultdict(list)
        for path in images:
            self._by_name[path.name].append(path)
            self._by_name[path.stem].append(path)

    def find(self, text: str, role: str) -> list[Path]:
        """Of several, those in a folder of this split. Copies of one file count once."""
        *folders, name = PurePosixPath(text.replace("\\", "/")).parts or ("",)
        found = [
            path
            for path in self._by_name.get(name, ())
            if list(path.parent.parts[len(path.parent.parts) - len(folders) :]) == folders
        ]
        if len(found) > 1:
            found = [
                path for path in found if role in map(split_named, path.relative_to(self.root).parts[:-1])
            ] or found
        return found[:1] if all(filecmp.cmp(found[0], other, shallow=False) for other in found[1:]) else found
