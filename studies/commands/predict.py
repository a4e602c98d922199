"""`layerwise predict`: a label for each image file, as CSV."""

import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from pathlib import Path

from layerwise.base.errors import UserError
from layerwise.base.text import inert
from layerwise.data.images import decode_pictures
from layerwise.data.listing import Listing
from layerwise.network.network import FUSED
from studies.commands.saved import SavedModel
from studies.commands.terminal import progress_bar, say, signpost
from studies.report.sheets import csv_text

FILES_AT_ONCE = 256


def run(saved: SavedModel, paths: Sequence[Path], reject_below: float, skip_unreadable: bool) -> None:
    files = [file for path in paths for file in _files(path)]
    model = saved.open()
    for note in model.check_takes_files():
        say(note)
    options, classes = model.image_options(skip_unreadable), list(map(inert, model.classes))
    rows: list[Sequence[str]] = []
    with progress_bar() as progress:
        for start in range(0, len(files), FILES_AT_ONCE):
            progress("labelling images", start, len(files))
            some = files[start : start + FILES_AT_ONCE]
            decoded = decode_pictures(some, options)
            for note in (
                *decoded.notes,
                *(f"Warning: skipped. {fault}" for fault in decoded.faults.values()),
            ):
                say(note)
            if read := [file for index, file in enumerate(some) if index not in decoded.faults]:
                with redirect_stdout(sys.stderr):  # A user's model may print.
                    confidences, labels = model.readout.probabilities(
                        model.scores(decoded.images)[FUSED]
                    ).max(1)
                for file, confidence, label in zip(read, confidences.tolist(), labels.tolist(), strict=True):
                    rows.append(
                        [
                            inert(str(file)),
                            classes[label] if confidence >= reject_below else "",
                            f"{confidence:.4f}",
                        ]
                    )
    # As bytes, so that the output is UTF-8 on any system.
    sys.stdout.buffer.write(csv_text([("path", "label", "confidence"), *rows]).encode())
    if len(rows) < len(files):
        say(f"Skipped {len(files) - len(rows):,} of {len(files):,} images.")
    if reject_below:
        say(f"Rejected {sum(not row[1] for row in rows):,} of {len(rows):,} images as doubtful.")
    signpost("use it without Layerwise", "export", *saved.words, "--out", "model.onnx")


def _files(path: Path) -> list[Path]:
    if not path.exists():
        raise UserError(f"there is no file or folder {path}. Check the path.")
    if not path.is_dir():
        return [path]
    listing = Listing.of(path)
    for note in listing.passed_over(set(files := listing.images), ""):
        say(note)
    if files:
        return files
    raise UserError(f"{path} has no image files in or below it. Give a folder of PNG, JPEG or like files.")
