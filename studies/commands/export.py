"""`layerwise export`: a saved model as ONNX or .pt2."""

from pathlib import Path

import layerwise
from layerwise.network.export_example import example
from layerwise.network.exporting import check_export_path, preprocessing
from studies.commands.saved import SavedModel
from studies.commands.terminal import show, signpost, working


def run(saved: SavedModel, out: Path) -> None:
    check_export_path(out)
    model = saved.open()
    with working(f"Exporting to {out}"):
        layerwise.export(model, out)
    show(f"Wrote {out}, which gives {len(model.classes)} class scores. Prepare each image like this:")
    for step in preprocessing(model)["steps"]:
        show(f"  {step}")
    if lines := example(out, preprocessing(model)):
        show(f"\nThis labels a photo, with no Layerwise:\n\n{lines}\n")
    signpost("compare with its labels", "predict", *saved.words, "photo.jpg")
