"""Which folders are splits and which are classes, from the paths of the images alone."""

from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from layerwise.base.errors import UserError
from layerwise.base.text import first_few
from layerwise.data.arrays import class_name
from layerwise.data.splits import SPLIT_NAMES, TRAIN, name_words, split_named

Entry = tuple[str, Path, str]
"""An image file's split, path and class."""

# Words for parts of a data set whose role is not certain.
OTHER_PARTS = {
    "dev",
    "eval",
    "evaluation",
    "holdout",
    "pred",
    "predict",
    "prediction",
    "unlabeled",
    "unlabelled",
}
LABELS_REMEDY = "Put the images in one folder a class, or add a CSV with the columns path,label."


class NoClasses(UserError):
    """The folders do not say what class each image is."""


@dataclass
class Tree:
    """A folder with images in or below it."""

    path: Path
    loose: list[Path] = field(default_factory=list)
    folders: dict[str, Tree] = field(default_factory=dict)

    @classmethod
    def of(cls, root: Path, images: list[Path]) -> Tree:
        top = cls(root)
        for image in images:
            tree = top
            for name in image.parts[len(root.parts) : -1]:
                tree = tree.folders.get(name) or tree.folders.setdefault(name, cls(tree.path / name))
            tree.loose.append(image)
        return top

    def images(self) -> list[Path]:
        return sorted([*self.loose, *(image for tree in self.folders.values() for image in tree.images())])

    def samples(self) -> list[Path]:
        """A class folder's images. Beside an `images` folder, the others hold masks and the like."""
        stores = [tree for name, tree in self.folders.items() if _is_container(name)]
        return sorted(image for tree in stores for image in tree.images()) if stores else self.images()

    def unwrapped(self, keep: Collection[str] = ()) -> Tree:
        """Past any folders that only hold one other, as unpacked archives do, but for those in `keep`."""
        if len(self.folders) == 1:
            ((name, inner),) = self.folders.items()
            if name.lower() not in keep and (inner.folders or split_named(name) or _is_container(name)):
                return inner.unwrapped(keep)
        return self


def find_entries(root: Path, images: list[Path], notes: list[str]) -> list[Entry]:
    """The images that have a class. What could be read in two ways is refused, or said in `notes`."""
    if not images:
        raise NoClasses(
            f"found no data in {root}. Put images in one folder a class ({root.name}/cat/1.png), "
            "or give a .npz, a CSV, IDX files or CIFAR binary batches."
        )
    tree = Tree.of(root, images).unwrapped(keep=SPLIT_NAMES)
    if not all(map(split_named, tree.folders)) and all(map(_holds_only_splits, tree.folders.values())):
        return list(_classes_above_splits(tree))
    entries: list[Entry] = []
    trained: set[str] = set()
    splits = _splits(tree, notes) or [(TRAIN, tree)]
    for role, split in sorted(splits, key=lambda pair: pair[0] != TRAIN):
        classes = split.unwrapped(keep=trained)
        if role == TRAIN:
            _check_classes(classes, notes)
            trained |= {name.lower() for name in classes.folders}
        for name, folder in classes.folders.items():
            entries += [(role, image, class_name(name)) for image in folder.samples()]
    if not entries:
        _check_classes(splits[0][1].unwrapped(), notes)
    return entries


def _splits(tree: Tree, notes: list[str]) -> list[tuple[str, Tree]]:
    """The folders that are splits. A class may be called "train" or "test tube"."""
    exact = {name: SPLIT_NAMES[name.lower()] for name in tree.folders if name.lower() in SPLIT_NAMES}
    roles = {name: role for name in tree.folders if (role := split_named(name))}
    loose = {name: role for name, role in roles.items() if role not in exact.values()}
    if len(set(roles.values())) < 2 or len(tree.folders) > 2 * len(roles):
        loose = {}
    if twice := [name for name, role in loose.items() if Counter(loose.values())[role] > 1]:
        raise UserError(
            f"{first_few(twice)} in {tree.path} could be one split or several. Merge them, or move one away."
        )
    splits = [(role, tree.folders[name]) for name, role in sorted((exact | loose).items())]
    is_several = len({role for role, _ in splits}) > 1
    if any(split.folders for _, split in splits) or (is_several and len(roles) == len(tree.folders)):
        return splits
    if is_several:
        notes.append(
            f"Warning: {first_few(list(roles))} were taken for classes, having no class folders in them."
        )
    return []


def _check_classes(tree: Tree, notes: list[str]) -> None:
    if not tree.folders:
        raise NoClasses(f"the images in {tree.path} are in no class folders. {LABELS_REMEDY}")
    parts = [name for name in tree.folders if split_named(name) or OTHER_PARTS.intersection(name_words(name))]
    if 1 < len(parts) == len(tree.folders) and any(map(split_named, parts)):
        raise NoClasses(
            f"{first_few(parts)} in {tree.path} look like splits, not classes. Call them train, val and test,"
            " each with one folder a class, or give one of them as --data."
        )
    if containers := list(filter(_is_container, tree.folders)):
        raise NoClasses(
            f"{tree.path / containers[0]} looks like a store of images, not a class. {LABELS_REMEDY} If the"
            " classes are within it, give it as --data. If it is a class, rename it."
        )
    for folder in tree.folders.values():
        if len(set(filter(None, map(split_named, folder.folders)))) > 1:
            raise _several_sets(tree, folder)
    inner = Counter(
        frozenset(folder.folders)
        for folder in tree.folders.values()
        if len(folder.folders) > 1 and not any(map(_is_container, folder.folders))
    )
    if inner and (shared := inner.most_common(1)[0])[1] > 1:
        notes.append(
            f"Warning: {first_few(list(tree.folders))} were taken for the classes, though they hold like"
            f" folders ({first_few(sorted(shared[0]))}). If those are the classes, give one of the former as"
            " --data."
        )


def _holds_only_splits(tree: Tree) -> bool:
    return bool(tree.folders) and all(map(split_named, tree.folders))


def _classes_above_splits(tree: Tree) -> Iterator[Entry]:
    for name, folder in tree.folders.items():
        if _is_container(name) or any(split.folders for split in folder.folders.values()):
            raise _several_sets(tree, folder)
        for split_name, split in folder.folders.items():
            yield from ((str(split_named(split_name)), image, class_name(name)) for image in split.loose)


def _several_sets(tree: Tree, folder: Tree) -> UserError:
    return NoClasses(
        f"{folder.path} has splits of its own, so {tree.path} may hold several data sets. Give one as --data."
    )


def _is_container(name: str) -> bool:
    """`images`, `JPEGImages` or `skin_images_part_1`, but not `cat_images`."""
    words = set(name_words(name))
    return bool(words & {"images", "imgs"}) and (
        "part" in words or words <= {"images", "imgs", "jpeg", "all"}
    )
