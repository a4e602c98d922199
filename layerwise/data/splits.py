"""What a reader finds, and how that becomes a Dataset whatever the file format was."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import torch
from torch import Tensor

from layerwise.base.errors import UserError
from layerwise.compute.disk import Images
from layerwise.data.dataset import Dataset, Split, ranks_in_class
from layerwise.data.framing import Framing
from layerwise.data.identity import among, draws
from layerwise.data.scale import Scale
from layerwise.solving.codes import MAX_CLASSES

TRAIN, VALIDATION, TEST = "train", "validation", "test"
SPLIT_NAMES = {
    **dict.fromkeys(("train", "training"), TRAIN),
    **dict.fromkeys(("val", "valid", "validation"), VALIDATION),
    **dict.fromkeys(("test", "testing", "t10k"), TEST),
}
TEST_SHARE = 0.2


def name_words(name: str) -> list[str]:
    """`seg_train`, `Test Set` and `trainLabels2` have two words each."""
    return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)]


def split_named(name: str) -> str | None:
    """The one split that a file's or folder's name speaks of."""
    words = (re.sub(r"(set|data)$", "", word) for word in (*name_words(name), name.lower()))
    roles = {SPLIT_NAMES[word] for word in words if word in SPLIT_NAMES}
    return roles.pop() if len(roles) == 1 else None


@dataclass
class RawSplits:
    """For each split that the user gave: NCHW images and the class name of each.

    `classes` fixes the order of the classes where the source has one. `keys` are those of `Split`, or of the
    images as they came until they are resized. `files` have been read, or spoken for in a note.
    `paths` has each image's own file, where it has one.
    """

    splits: dict[str, tuple[Images, list[str]]]
    classes: tuple[str, ...] | None = None
    notes: list[str] = field(default_factory=list)
    keys: dict[str, Tensor] = field(default_factory=dict)
    scale: Scale = field(default_factory=Scale)
    framing: Framing | None = None
    files: set[Path] = field(default_factory=set)
    paths: dict[str, list[Path]] = field(default_factory=dict)

    def read_from(self, files: Iterable[Path]) -> RawSplits:
        self.files.update(files)
        return self

    def split(self, role: str, classes: tuple[str, ...], where: str) -> Split:
        split = numbered(*self.splits[role], classes, where)
        return split.known_by(self.keys[role]) if role in self.keys else split

    def names_of(self, split: Split, classes: Sequence[str], roles: Sequence[str]) -> list[str]:
        """Where each of these images is, among the `roles`: its file, or else its row, as in `test[7]`."""
        places = defaultdict(list)
        for role in (role for role in roles if role in self.splits):
            labels = self.splits[role][1]
            names = list(map(str, self.paths.get(role, ()))) or [
                f"{role}[{row}]" for row in range(len(labels))
            ]
            for key, label, name in zip(self.keys[role][:, 0].tolist(), labels, names, strict=True):
                places[key, label].append(name)
        wanted = zip(split.keys[:, 0].tolist(), split.labels.tolist(), strict=True)
        return [places[key, classes[label]].pop(0) for key, label in wanted]


def assemble(name: str, found: RawSplits, by_content: bool = False) -> Dataset:
    """Number the classes by name and make a test split if there is none. `resplit` does the rest."""
    if TRAIN not in found.splits:
        raise UserError(
            f"{name} has no training images, only {' and '.join(found.splits)}. Add a train split."
        )
    present = set(found.splits[TRAIN][1])
    classes = tuple(c for c in found.classes or sorted(present, key=_natural) if c in present)
    if len(classes) < 2:
        raise UserError(
            f"{name} has only one class, {next(iter(present))!r}. A classifier needs two or more."
        )
    if len(classes) > MAX_CLASSES:
        raise UserError(
            f"{name} has {len(classes):,} classes, and the limit is {MAX_CLASSES:,}. "
            "Check that the labels are classes, not measurements or file names."
        )
    splits = {role: found.split(role, classes, f"the {role} split of {name}") for role in found.splits}
    _check_alike(name, splits)
    notes = [*found.notes, *_doubtful_classes(found.splits[TRAIN][1])]
    pool, test = splits[TRAIN], splits.get(TEST)
    if test is None:
        if len(pool) == len(classes):
            raise UserError(
                f"each class of {name} has one image, so none is left to test on. Add more images."
            )
        pool, test = _set_aside(pool, by_content)
        notes.append("No test split was given, so about a fifth of each class was set aside.")
    if VALIDATION not in splits:
        notes.append("No validation split was given, so one is drawn from the training images by the seed.")
    given, prepared = splits.get(VALIDATION), (found.scale, found.framing, by_content)
    return Dataset(name, classes, pool, pool[:0], test, pool, given, tuple(notes), *prepared)


def repeats(data: Dataset) -> Iterator[str]:
    """A warning for each pair of splits that share images."""
    validation = data.given_validation or data.validation
    learned = data.pool if data.given_validation else data.train
    for name, split, other_name, other, harm in (
        (TEST, data.test, "training", data.pool, "flatters accuracy"),
        (VALIDATION, validation, "training", learned, "misleads every choice, and the diagnosis"),
        (TEST, data.test, VALIDATION, data.given_validation, "flatters accuracy"),
    ):
        if other and (shared := int(among(split.keys, other.keys).sum())):
            yield f"Warning: {shared:,} of the {name} images also occur in {other_name}, which {harm}."


def _set_aside(images: Split, by_content: bool) -> tuple[Split, Split]:
    """The same test images for every seed, so that runs can be compared image by image."""
    labels, counts = images.labels, images.labels.bincount()
    if by_content and counts.max() > 2:
        # Each image draws its own side. A class gets only as much help as keeps it near its share.
        lots, share = draws(images.keys[:, 0], "test split"), TEST_SHARE * counts.double()
        fewest = (share / 2).round(decimals=6).ceil() * (counts > 2)
        drawn = labels[lots < TEST_SHARE].bincount(minlength=len(counts))
        wanted = drawn.minimum((1.5 * share).round(decimals=6).floor()).maximum(fewest)
        order = lots.argsort(stable=True)
        is_test = (ranks_in_class(labels, order) < wanted[labels])[order]
        return images[order[~is_test]], images[order[is_test]]
    images, size = images.shuffled("test split"), min(len(images) // 5 or 1, len(images) - len(counts))
    return images[:-size], images[-size:]


def numbered(images: Images, names: list[str], classes: tuple[str, ...], where: str) -> Split:
    """Match classes by name, never by position."""
    number = {name: index for index, name in enumerate(classes)}
    if strangers := sorted(set(names) - set(number), key=_natural):
        raise UserError(
            f"{where} has classes that training lacks: {', '.join(map(repr, strangers[:8]))}. "
            "Check their spelling, add training images for them, or remove them."
        )
    return Split(images, torch.tensor([number[name] for name in names], dtype=torch.int64))


def _doubtful_classes(names: list[str]) -> Iterator[str]:
    """A slip in typing or a row of totals makes a class of its own. So may A and a, hence only a warning."""
    counts = Counter(names)
    spellings = defaultdict(list)
    for name in counts:
        spellings[unicodedata.normalize("NFKC", name).casefold().rstrip(".")].append(name)
    if alike := [" and ".join(map(repr, group)) for group in spellings.values() if len(group) > 1]:
        yield (
            f"Warning: these count as different classes: {'; '.join(alike[:5])}. If they are one, spell them"
            " alike."
        )
    if lone := [name for name, count in counts.items() if count == 1]:
        yield (
            f"Warning: these classes have one image each: {', '.join(map(repr, lone[:5]))}. Check that they"
            " are classes."
        )


def _natural(name: str) -> tuple[list[str | int], str]:
    """Sorts 2 before 10."""
    parts = re.split(r"([0-9]{1,18})", name.casefold())
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], name


def _check_alike(name: str, splits: dict[str, Split]) -> None:
    shapes = {role: tuple(split.images.shape[1:]) for role, split in splits.items()}
    if len(set(shapes.values())) > 1:
        raise UserError(f"the splits of {name} differ in image shape: {shapes}. Make them agree.")
