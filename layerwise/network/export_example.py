"""A few lines that predict with an exported file, and use none of our packages."""

import json
from pathlib import Path
from typing import Any

LOADING = {
    ".onnx": (
        "onnxruntime",
        "model = onnxruntime.InferenceSession({file})",
        'json.loads(model.get_modelmeta().custom_metadata_map["classes"])'
        '[model.run(None, {"images": x})[0].argmax()]',
    ),
    ".pt2": (
        "torch",
        'model = torch.export.load({file}, extra_files=(attached := {{"classes": ""}})).module()',
        'json.loads(attached["classes"])[model(torch.from_numpy(x)).argmax()]',
    ),
}


def example(path: Path, preprocessing: dict[str, Any]) -> str | None:
    """For a picture of 8 bits with no transparency. A model that takes no pictures has none."""
    mode, resize, (height, width) = preprocessing["mode"], preprocessing["resize"], preprocessing["crop"]
    if not (mode and preprocessing["scale"]["white"]):
        return None
    runtime, load, label = LOADING[path.suffix.lower()]
    resample, opened = f"PIL.Image.{preprocessing['resample'].upper()}", 'PIL.Image.open("photo.jpg")'
    if draft := preprocessing["draft"]:
        reading = [f"photo = {opened}", f"photo.draft(None, ({draft}, {draft}))"]
        sized = (
            f'PIL.ImageOps.exif_transpose(photo).convert("{mode}").resize(({width}, {height}), {resample})'
        )
    else:
        shorter = f"({resize} * side // min(photo.size) for side in photo.size)"
        sides = shorter if isinstance(resize, int) else f"{resize[1]}, {resize[0]}"
        reading = [f'photo = PIL.ImageOps.exif_transpose({opened}).convert("{mode}")', f"w, h = {sides}"]
        half = "round(({} - {}) / 2)" if preprocessing["round_margin"] else "({} - {}) // 2"
        corner = f"left := {half.format('w', width)}, top := {half.format('h', height)}"
        sized = f"photo.resize((w, h), {resample}).crop(({corner}, left + {width}, top + {height}))"
    axes = ".transpose(2, 0, 1)[None]" if mode == "RGB" else "[None, None]"
    lines = [
        load.format(file=json.dumps(path.name)),
        *reading,
        f"x = numpy.float32({sized}){axes} / 255",
        f"print({label})",
    ]
    return "\n".join([f"import json, numpy, {runtime}, PIL.Image, PIL.ImageOps", *lines])
