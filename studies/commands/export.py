"""`layerwise export`: a saved model as ONNX or .pt2."""

from pathlib import Path

import layerwise
from layerwise.network.exporting import check_export_path, preprocessing
from studies.commands.saved import SavedModel
from studies.commands.terminal import show


def run(saved: SavedModel, out: Path) -> None:
    check_export_path(out)
    model = saved.open()
    layerwise.export(model, out)
    show(f"Wrote {out}, which gives {len(model.classes)} class scores. Prepare each image like this:")
    for step in preprocessing(model)["steps"]:
        show(f"  {step}")
