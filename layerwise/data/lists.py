"""Text files that list a split's images, one a line, perhaps with its class after it."""

from pathlib import Path

from layerwise.base.text import first_few
from layerwise.data.arrays import class_name
from layerwise.data.layouts import Entry
from layerwise.data.listing import ImageIndex, Listing
from layerwise.data.splits import TRAIN, split_named


def with_lists(entries: list[Entry], listing: Listing, notes: list[str]) -> tuple[list[Entry], list[Path]]:
    """The `entries` that the folders gave, as files such as `train.txt` add to them; and those files.

    A list gives images their split if the folders do not, and their class if they have none.
    """
    classes, index = {path: name for _, path, name in entries}, ImageIndex(listing.root, listing.images)
    has_splits, known = any(role != TRAIN for role, _, _ in entries), set(classes.values())
    lists: dict[Path, list[Entry]] = {}
    for path in listing.files:
        if path.suffix.lower() == ".txt" and (role := split_named(path.stem)):
            listed = [(role, image, classes.get(image, name)) for image, name in _lines(path, index, role)]
            is_news = any(image not in classes for _, image, _ in listed) or not has_splits
            if listed and is_news and all(name and (name in known or not known) for _, _, name in listed):
                lists[path] = listed
    roles = [listed[0][0] for listed in lists.values()]
    names = first_few([path.name for path in lists])
    if len(roles) > len(set(roles)):
        notes.append(f"Warning: {names} list several ways to split the images, and none was used. Keep one.")
        return entries, []
    if lists:
        notes.append(f"Splits were read from {names}.")
    added = [entry for listed in lists.values() for entry in listed]
    taken = {image for _, image, _ in added}
    return [*(entry for entry in entries if entry[0] not in roles and entry[1] not in taken), *added], list(
        lists
    )


def _lines(path: Path, index: ImageIndex, role: str) -> list[tuple[Path, str]]:
    """Each line's image and the word after it. There are none unless every line names one image."""
    found = []
    for line in filter(None, map(str.strip, path.read_text("utf-8-sig", "replace").splitlines())):
        name, label, *_ = [line, ""] if index.find(line, role) else [*line.split(), ""]
        if len(images := index.find(name, role)) != 1:
            return []
        found.append((images[0], class_name(label)))
    return found
