"""CSV files: a list of `path,label`, or one image a row as `label,pixel0,pixel1,…`."""

import csv
import math
import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import islice
from pathlib import Path

import numpy as np

from layerwise.base.errors import UserError
from layerwise.base.text import first_few
from layerwise.data.arrays import class_name, from_arrays
from layerwise.data.decoding import SUFFIXES
from layerwise.data.folders import read_entries
from layerwise.data.images import ImageOptions
from layerwise.data.layouts import Entry
from layerwise.data.limits import check_fits_memory
from layerwise.data.listing import ImageIndex, image_files, is_clutter
from layerwise.data.splits import SPLIT_NAMES, TRAIN, RawSplits, name_words, split_named

TABLE_SUFFIXES = (".csv", ".tsv")
LABEL_COLUMNS = ("label", "labels", "class", "target", "category")
PATH_COLUMNS = ("path", "file", "filename", "filepath", "image", "imagepath")
# Where a table has none of those, the first of these that it has.
OTHER_NAMES = {
    LABEL_COLUMNS: ("classname", "labelname", "classid", "breed", "species", "diagnosis", "dx", "emotion"),
    PATH_COLUMNS: ("imgpath", "imagename", "imgname", "img", "imageid", "idcode", "id", "name"),
}
PIXEL_COLUMN = re.compile(r"(pixel|px|p)?\d+(x\d+)?")
# One cell may hold all of an image's pixels, with spaces between. FER-2013 does so, and has its own splits.
PACKED_COLUMN = "pixels"
USAGES = {"training": "train", "publictest": "val", "privatetest": "test"}
# A title and blank rows may stand above the header.
HEADER_WITHIN = 20
ZEROS, ONES = {"", "0", "0.0"}, {"1", "1.0"}


class NoHeader(UserError):
    """A table has no column of labels, or none of images."""


@dataclass(frozen=True, eq=False)
class Table:
    path: Path
    header: list[str]
    delimiter: str
    first_line: int
    classes: dict[int, str] = field(default_factory=dict)
    """By column, where each class has one and a 1 marks the image's own."""

    def column(self, names: tuple[str, ...]) -> int | None:
        matches = [index for index, name in enumerate(self.header) if name in names]
        if len(matches) > 1:
            both = " and ".join(self.header[index] for index in matches)
            raise UserError(
                f"{self.path} has the columns {both}, and only one can be used. Rename the others."
            )
        matches += (self.header.index(name) for name in OTHER_NAMES.get(names, ()) if name in self.header)
        return matches[0] if matches else None

    @property
    def is_packed(self) -> bool:
        """Beside a column of files, `pixels` is only a count."""
        return PACKED_COLUMN in self.header and self.column(PATH_COLUMNS) is None

    @property
    def lists_files(self) -> bool:
        """Beside pixels, an `id` names no file."""
        has_pixels = self.is_packed or any(map(PIXEL_COLUMN.fullmatch, self.header))
        return any(name in PATH_COLUMNS for name in self.header) or not has_pixels

    def rows(self) -> Iterator[tuple[str, list[str]]]:
        """Each row that is not blank, with the words that say where it is."""
        for line, cells in _cells(self.path, self.delimiter):
            if line < self.first_line or not any(cells):
                continue
            where, width = f"{self.path}, line {line},", len(self.header)
            if len(cells) < width or any(cells[width:]):
                raise UserError(
                    f"{where} has {len(cells)} cells where the header has {width}. Mend that line."
                )
            yield where, cells

    def label(self, where: str, cells: list[str]) -> str:
        if not self.classes:
            return cells[self.column(LABEL_COLUMNS) or 0]
        if odd := [cells[column] for column in self.classes if cells[column] not in ZEROS | ONES]:
            raise UserError(f"{where} has {odd[0]!r} where a class is marked by 0 or 1. Mend that line.")
        if len(marked := [name for column, name in self.classes.items() if cells[column] not in ZEROS]) > 1:
            raise UserError(f"{where} marks the classes {first_few(marked)}. Give each image one.")
        return "".join(marked)

    def split_and_class(self, where: str, cells: list[str], default_role: str) -> tuple[str, str]:
        label, split = self.label(where, cells), self.column(("split",))
        if not label:
            raise UserError(f"{where} has no label. Give it one, or remove the line.")
        if split is None and self.is_packed:
            split = self.column(("usage",))
        word = "" if split is None else cells[split].lower()
        role = default_role if split is None else SPLIT_NAMES.get(USAGES.get(word, word))
        if role is None:
            raise UserError(f"{where} names an unknown split. Use train, val or test.")
        # Data frames write the class 3 as 3.0.
        return role, class_name(re.sub(r"^(\d+)[.,]0+$", r"\1", label))


def table_files(folder: Path) -> dict[Path, str]:
    """CSV files with labels that are named after a split, such as `train.csv` or `mnist_test.csv`."""
    named = [
        path for path in sorted(folder.iterdir()) if split_named(path.stem) and not is_clutter(path.name)
    ]
    tables = labelled_tables(named)
    return tables if TRAIN in tables.values() else {}


def labelled_tables(paths: Iterable[Path]) -> dict[Path, str]:
    """Those of the files that are tables with labels, each with the split that it or its folder names."""
    return {
        path: split_named(path.stem) or split_named(path.parent.name) or TRAIN
        for path in paths
        # A competition's sample submission has made-up labels.
        if path.suffix.lower() in TABLE_SUFFIXES
        and "submission" not in name_words(path.stem)
        and _has_labels(path)
    }


def read_tables(paths: dict[Path, str], options: ImageOptions) -> RawSplits:
    """`paths` gives each file's split, which a `split` column overrides."""
    tables = {_open(path): role for path, role in paths.items()}
    if all(table.lists_files for table in tables):
        entries = [entry for table, role in tables.items() for entry in _entries(table, role)]
        if entries:
            found = read_entries(entries, options).read_from(paths)
            found.notes += _several_labels(entries)
            return found
    else:
        splits: dict[str, list[tuple[np.ndarray, str]]] = {}
        for table, default_role in tables.items():
            for role, image, name in _pixel_rows(table, default_role, options):
                splits.setdefault(role, []).append((image, name))
        if splits:
            arrays = {
                role: (np.stack([x for x, _ in rows]), [y for _, y in rows]) for role, rows in splits.items()
            }
            return from_arrays(arrays, str(next(iter(paths))), channels_first=True).read_from(paths)
    raise UserError(f"{next(iter(paths))} has a header but no rows. Add one row for each image.")


def _has_labels(path: Path) -> bool:
    try:
        table = _open(path)
    except NoHeader:
        return False
    return any(table.label(where, cells) for where, cells in table.rows())


def _several_labels(entries: list[Entry]) -> Iterator[str]:
    counts = Counter(path for path, _ in {(path, name) for _, path, name in entries})
    if names := sorted(path.name for path, count in counts.items() if count > 1):
        yield (
            f"Warning: {len(names):,} of the images are listed under several classes ({first_few(names)})."
            " Layerwise gives an image one class."
        )


def _cells(path: Path, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            reader = csv.reader(file, delimiter=delimiter, skipinitialspace=True)
            for cells in reader:
                yield reader.line_num, [cell.strip() for cell in cells]
    except (UnicodeDecodeError, csv.Error) as error:
        raise UserError(f"cannot read {path} as UTF-8 text: {error}. Save it again as CSV UTF-8.") from None


def _open(path: Path) -> Table:
    """The header is the first row that names a label column; the delimiter is the one that shows it."""
    check_fits_memory(path, [path.stat().st_size])
    for delimiter in ",;\t|":
        for (line, cells), _ in zip(_cells(path, delimiter), range(HEADER_WITHIN), strict=False):
            header = [re.sub(r"[\s_]", "", cell.lower()) for cell in cells]
            while header and not header[-1]:
                header.pop()
            has_paths, has_labels = (
                not {*names, *OTHER_NAMES[names]}.isdisjoint(header)
                for names in (PATH_COLUMNS, LABEL_COLUMNS)
            )
            table = Table(path, header, delimiter, line + 1)
            if has_labels and (has_paths or not table.lists_files):
                return table
            if has_paths and (classes := _class_columns(table)):
                return replace(table, classes=classes)
    raise NoHeader(
        f"{path} has no header that Layerwise knows. Start it with `path,label` or `label,pixel0,pixel1,…`."
    )


def _class_columns(table: Table) -> dict[int, str]:
    """All columns but the path's, by their names as typed, if the first rows have mostly 0 and 1 there."""
    lines = islice(_cells(table.path, table.delimiter), 2 * HEADER_WITHIN)
    names, *rows = (cells for line, cells in lines if line >= table.first_line - 1 and any(cells))
    columns = [column for column in range(len(table.header)) if column != table.column(PATH_COLUMNS)]
    marks = [cells[column] for cells in rows for column in columns if column < len(cells)]
    is_marked = ONES.intersection(marks) and sum(mark in ONES | ZEROS for mark in marks) > 0.8 * len(marks)
    return {column: names[column] for column in columns} if is_marked and len(columns) > 1 else {}


def _entries(table: Table, default_role: str) -> Iterator[Entry]:
    column, folder = table.column(PATH_COLUMNS) or 0, table.path.parent
    index = cache(lambda: ImageIndex(folder, image_files(folder)))
    for where, cells in table.rows():
        role, name = table.split_and_class(where, cells, default_role)
        given = Path(os.path.expanduser(cells[column].replace("\\", "/")))
        if not (path := folder / given).is_file():
            if len(found := index().find(cells[column], role)) > 1:
                raise UserError(
                    f"{where} names {cells[column]!r}, which could be {found[0]} or {found[1]}. Give paths"
                    " from the CSV's folder."
                )
            path = found[0] if found else path
        if path.suffix.lower() not in SUFFIXES:
            raise UserError(f"{where} names {cells[column]!r}, which is no image file in or below {folder}.")
        yield role, path, name


def _pixel_rows(
    table: Table, default_role: str, options: ImageOptions
) -> Iterator[tuple[str, np.ndarray, str]]:
    numbered = {i: name for i, name in enumerate(table.header) if PIXEL_COLUMN.fullmatch(name)}
    columns = sorted(numbered, key=lambda i: [int(number) for number in re.findall(r"\d+", numbered[i])])
    count = len(columns)
    size = _image_size(table.path, count, options) if columns else None
    for where, cells in table.rows():
        role, name = table.split_and_class(where, cells, default_role)
        values = [cells[column] for column in columns]
        if not columns:
            values = cells[table.header.index(PACKED_COLUMN)].split()
            if len(values) != (count := count or len(values)):
                raise UserError(
                    f"{where} has {len(values)} pixels where others have {count}. Mend that line."
                )
        if table.delimiter != ",":
            values = [value.replace(",", ".") for value in values]
        try:
            pixels = np.array(values, np.float32)
        except ValueError as error:
            raise UserError(f"{where} has a pixel that is no number ({error}). Mend that line.") from None
        size = size or _image_size(table.path, count, options)
        yield role, pixels.reshape(*size, -1).transpose(2, 0, 1), name


def _image_size(path: Path, values: int, options: ImageOptions) -> tuple[int, int]:
    """Pixels run row by row, with red, green and blue side by side if there are three channels."""
    squares = [(math.isqrt(values // channels),) * 2 for channels in (1, 3)]
    for height, width in ([options.size] if options.size else []) + squares:
        if values and values in (height * width, 3 * height * width):
            return height, width
    raise UserError(
        f"{path} has {values} pixels a row, which make no square. Give --image-size HEIGHTxWIDTH."
    )
