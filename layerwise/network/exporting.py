"""Writing a classifier as ONNX or as a torch `.pt2` program."""

import io
import json
import logging
import os
import tempfile
import warnings
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch

from layerwise.base.copying import copy_of
from layerwise.base.errors import UserError
from layerwise.base.files import write_together
from layerwise.data.decoding import DRAFT
from layerwise.data.framing import Framing
from layerwise.data.scale import Scale
from layerwise.network.export_example import example
from layerwise.network.network import Network

SUFFIXES = (".onnx", ".pt2")
# Pinned, so that a newer torch does not write what the user's runtime cannot read.
OPSET = 18
# An ONNX file cannot pass 2 GiB, so larger weights go into a second one.
ONE_FILE_BYTES = 3 * 2**29


def check_export_path(path: Path) -> None:
    if path.suffix.lower() not in SUFFIXES:
        raise UserError(f"cannot tell what to write to {path}. End the name with .onnx or .pt2.")
    if path.suffix.lower() == ".onnx" and not (find_spec("onnx") and find_spec("onnxscript")):
        raise UserError("ONNX export needs onnx and onnxscript. Run `pip install 'layerwise[onnx]'`.")


def export(classifier: Network, path: str | os.PathLike[str]) -> None:
    """Write a network, or a probed cut, to a `path` that ends in .onnx or .pt2.

    The file takes float32 images (n, channels, height, width) from 0 to 1, and gives scores (n, k).
    `classes`, `temperature`, `preprocessing` and an `example` in Python go with it as JSON: in ONNX's
    metadata, or as the `.pt2`'s extra files.
    """
    path = Path(path)
    check_export_path(path)
    classifier = classifier.on_cpu()
    attached = {
        "classes": json.dumps(list(classifier.classes)),
        "temperature": json.dumps(float(classifier.readout.temperature)),
        "preprocessing": json.dumps(preprocessing(classifier)),
        "example": json.dumps(example(path, preprocessing(classifier))),
    }
    if (stem := classifier.stem.in_float32()) is not classifier.stem:
        classifier = copy_of(classifier, {id(classifier.stem): stem})
    inputs = (torch.zeros(3, *classifier.image_shape),)
    noisy = logging.getLogger("torch.onnx")
    level = noisy.level
    noisy.setLevel(logging.ERROR)  # It lists the torchvision operators that it will not need.
    try:
        with warnings.catch_warnings(action="ignore"), torch.no_grad():
            batch = ({0: torch.export.Dim.DYNAMIC},)
            program = torch.export.export(classifier, inputs, dynamic_shapes=batch, strict=False)
            for module in program.graph_module.modules():
                for node in module.graph.nodes if isinstance(module, torch.fx.GraphModule) else ():
                    node.meta.pop("stack_trace", None)  # It has the paths of the exporting machine.
            is_onnx = path.suffix.lower() == ".onnx"
            files = _onnx(program, attached, path) if is_onnx else {path: _pt2(program, attached)}
    except UserError, OSError:
        raise
    except Exception as error:  # A foreign model's code can defeat the exporter in many ways.
        raise UserError(
            f"torch cannot export this model: {str(error).strip().splitlines()[0]}\n"
            "Try an earlier --cut, or use the truncated module from Python."
        ) from error
    finally:
        noisy.setLevel(level)
    write_together(files)


def preprocessing(network: Network) -> dict[str, Any]:
    """What an exported file leaves to its user: as values, and as `steps` in words."""
    channels, height, width = network.image_shape
    framing = network.framing or Framing(resize=(height, width), crop=(height, width))
    draft, mode = None if network.framing else DRAFT * max(height, width), {1: "L", 3: "RGB"}.get(channels)
    steps = [
        f"Open the picture with Pillow{f', and call draft(None, ({draft}, {draft}))' * bool(draft)}.",
        f"Turn it upright by its EXIF tag, lay any transparency on white, and convert it to {mode}.",
        str(framing),
        "Divide by 255, or by 65,535 if it has 16 bits.",
    ]
    scale = network.scale or Scale()
    if not scale.white:
        steps = [f"Scale the values as those that it was fitted on, which ran {scale}."]
    elif not mode:
        steps = [f"Divide the values by {scale.white:,.0f}."]
    steps.append(f"Give float32 of shape (n, {channels}, {height}, {width}).")
    values = {"shape": network.image_shape, "mode": mode, "draft": draft, "scale": scale.model_dump()}
    return values | framing.model_dump(exclude={"mode"}) | {"resample": framing.mode, "steps": steps}


def _onnx(program: torch.export.ExportedProgram, attached: dict[str, str], path: Path) -> dict[Path, bytes]:
    converted = torch.onnx.export(
        program,
        dynamo=True,
        input_names=["images"],
        output_names=["scores"],
        opset_version=OPSET,
        verbose=False,
    )
    assert converted is not None
    converted.model.metadata_props.update(attached)
    for node in converted.model.graph:
        node.metadata_props.clear()
    if sum(tensor.nbytes for tensor in program.state_dict.values()) <= ONE_FILE_BYTES:
        return {path: converted.model_proto.SerializeToString()}
    with tempfile.TemporaryDirectory() as folder:
        converted.save(Path(folder, path.name), external_data=True)
        return {path.with_name(file.name): file.read_bytes() for file in sorted(Path(folder).iterdir())[::-1]}


def _pt2(program: torch.export.ExportedProgram, attached: dict[str, str]) -> bytes:
    content = io.BytesIO()
    torch.export.save(program, content, extra_files=attached)
    return content.getvalue()
