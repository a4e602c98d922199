"""Tiny models of each family that the docs name, saved with their processors."""

import json
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
import transformers
from PIL import Image

import layerwise
import probes
from layerwise import UserError, load_data
from layerwise.base.seeds import seeded
from probes.cuts.hooks import tap
from probes.models.declared import declared_recipe, first_release_recipe
from probes.models.recipe import Recipe

SMALL = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
VIT = SMALL | {"image_size": 32, "patch_size": 8}
TWO_TOWERS = {"vision_config": VIT, "text_config": SMALL | {"vocab_size": 8}}
SQUARE, CROP = {"size": {"height": 32, "width": 32}}, {"crop_size": {"height": 32, "width": 32}}
CROPPED = {"size": {"shortest_edge": 37}} | CROP
CONVNEXT = {"size": {"shortest_edge": 32}, "crop_pct": 0.875}
# The model's class and settings, and its processor's.
FAMILIES = {
    "ResNet": ({"embedding_size": 4, "hidden_sizes": [8], "depths": [2]}, "ConvNext", CONVNEXT),
    "ConvNext": ({"num_stages": 1, "hidden_sizes": [8], "depths": [2]}, "ConvNext", CONVNEXT),
    "ViT": (VIT, "ViT", SQUARE),
    "ViTMAE": (VIT, "ViT", SQUARE),
    "DeiT": (VIT, "DeiT", {"size": {"height": 37, "width": 37}} | CROP),
    "Dinov2": (VIT, "Bit", CROPPED),
    "Swin": (
        {"image_size": 32, "embed_dim": 8, "depths": [2], "num_heads": [2], "window_size": 4},
        "ViT",
        SQUARE,
    ),
    "CLIP": (TWO_TOWERS, "CLIP", CROPPED),
    "Siglip": (TWO_TOWERS, "Siglip", SQUARE),
    "MobileViT": (
        {"image_size": 32, "hidden_sizes": [8] * 3, "neck_hidden_sizes": [8] * 7},
        "MobileViT",
        CROPPED,
    ),
    "Levit": (
        {"image_size": 32, "hidden_sizes": [16] * 3, "num_attention_heads": [1] * 3, "depths": [1] * 3},
        "Levit",
        {"size": {"shortest_edge": 32}} | CROP,
    ),
}


def saved(family, model=None, **changes):
    settings, kind, steps = FAMILIES[family]
    with seeded(family):
        model = model or getattr(transformers, f"{family}Model")(
            getattr(transformers, f"{family}Config")(**settings)
        )
    model.save_pretrained(family)
    # As the hub has it: with what the processor does by default left unsaid.
    stated = {"image_processor_type": f"{kind}ImageProcessor"} | steps | changes
    Path(family, "preprocessor_config.json").write_text(json.dumps(stated))
    return f"hf:{family}"


def own_input(family, pictures):
    processor = transformers.AutoImageProcessor.from_pretrained(family, use_fast=False)
    return processor(list(pictures), return_tensors="pt")["pixel_values"]


@pytest.fixture(scope="module")
def colours():
    return torch.randint(256, (3, 3, 45, 58), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))


@pytest.fixture
def photos():
    """Of many shapes."""
    source = np.random.default_rng(0)
    for index in range(16):
        Path("photos", "ab"[index % 2]).mkdir(parents=True, exist_ok=True)
        pixels = source.integers(256, size=(*source.integers(30, 90, 2), 3), dtype="u1")
        Image.fromarray(pixels).save(f"photos/{'ab'[index % 2]}/{index}.jpg")
    return "photos"


def test_the_docs_name_these_families():
    page = (Path(__file__).parents[2] / "docs" / "probing.md").read_text("utf-8").lower().replace("-", "")
    assert all(family.lower() in page for family in FAMILIES)


@pytest.mark.parametrize("family", FAMILIES)
def test_the_input_is_that_of_the_model_s_own_processor(family, colours):
    subject = probes.Subject.of(probes.load_model(saved(family)).model, colours)
    expected = own_input(family, map(Image.fromarray, colours.permute(0, 2, 3, 1).numpy()))
    torch.testing.assert_close(subject.prepare(colours), expected, atol=1e-4, rtol=0)
    assert not subject.notes and not subject.prepare.recipe.by_processor
    assert not any(cut.choices for cut in subject.pick())


@pytest.mark.parametrize("family", FAMILIES)
def test_each_family_can_be_stored_as_a_backbone(family, photos):
    stem, data = probes.backbone(spec := saved(family), photos)
    subject = probes.Subject.of(probes.load_model(spec).model, data.train.images, framing=data.framing)
    cut, images = subject.cut(stem.spec.cut), data.train.images[:5]
    with torch.no_grad():
        expected = tap(subject.model, subject.prepare(images), {cut.site: cut.layout.maps})[cut.site]
    torch.testing.assert_close(stem.maps(stem(images)), expected, atol=1e-4, rtol=1e-4)


def test_each_photo_is_cropped_as_the_processor_crops_it_in_python_and_by_the_command(command, photos):
    model = probes.load_model(spec := saved("Dinov2")).model
    given = []
    model.register_forward_pre_hook(lambda module, inputs: given.extend(inputs[0].flatten(1)))
    result = probes.probe(model, photos)
    expected = own_input("Dinov2", map(Image.open, Path(photos).glob("*/*"))).flatten(1)
    whole = torch.stack([row for row in given if row.shape == expected[0].shape])
    assert (expected[:, None] - whole).abs().amax(2).amin(1).max() < 1e-4
    again = probes.probe(result.subject, photos).features["validation"]
    torch.testing.assert_close(again, result.features["validation"])
    printed = json.loads(command("probe", spec, "--data", photos, "--out", "p", "--json").out)
    assert [cut["test_accuracy"] for cut in printed["cuts"]] == [cut.test_accuracy for cut in result.cuts]
    scored = json.loads(command("evaluate", "p", "--data", photos, "--json").out)
    assert scored["test_accuracy"] == printed["test_accuracy"] and scored["left_out"] > 8


def test_a_processor_with_a_step_that_is_not_understood_is_called_with_a_warning(colours):
    subject = probes.Subject.of(probes.load_model(saved("ViT", resample=Image.LANCZOS)).model, colours)
    expected = own_input("ViT", map(Image.fromarray, colours.permute(0, 2, 3, 1).numpy()))
    assert torch.equal(subject.prepare(colours), expected) and "does not understand" in subject.notes[0]


def test_timm_s_settings_are_followed_with_torchvision_s_crop():
    model = torch.nn.Identity()
    model.pretrained_cfg = {"input_size": (3, 224, 224), "crop_pct": 0.95, "interpolation": "bicubic"}
    framing = declared_recipe(model).framing
    assert (framing.resized(300, 400), framing.margin(235 - 224)) == ((235, 313), 6)


def test_a_model_that_needs_timm_says_so(command):
    if transformers.utils.is_timm_available():
        pytest.skip("timm is installed")
    Path("net").mkdir()
    Path("net/config.json").write_text('{"architecture": "resnet18", "num_classes": 2, "pretrained_cfg": {}}')
    assert "pip install timm" in command("probe", "hf:net", "--list", status=2).err


def test_a_pooler_that_the_checkpoint_lacks_is_no_cut(colours):
    classifier = transformers.ViTForImageClassification(transformers.ViTConfig(**VIT))
    for name, weight in classifier.named_parameters():
        weight.data += 0.01 * name.endswith("bias")
    spec = saved("ViT", classifier)
    for model in (probes.load_model(spec).model, transformers.AutoModel.from_pretrained("ViT")):
        subject = probes.Subject.of(model, colours)
        assert subject.cuts[-1].name == "layernorm" and "no weights for pooler" in subject.notes[0]


def test_an_mae_sees_every_patch_and_keeps_its_settings(colours):
    subject = probes.Subject.of(model := probes.load_model(saved("ViTMAE")).model, colours)
    assert subject.cuts[-1].shape == (17, 16) and model.config.mask_ratio == 0.75


def test_a_probe_folder_opens_after_the_modules_are_renamed_and_the_processor_is_gone(
    command, photos, monkeypatch
):
    command("probe", saved("ResNet"), "--data", photos, "--out", "p")
    before = command("predict", "p", photos).out

    def renamed(source, revision):
        model = load(source, revision)
        model._modules = {
            name.replace("encoder", "trunk").replace("embedder", "stem"): m
            for name, m in model._modules.items()
        }
        vars(model).update(encoder=model.trunk, embedder=model.stem)
        return model

    load = probes.models.loading.load_hugging_face
    monkeypatch.setattr(probes.models.loading, "load_hugging_face", renamed)
    Path("ResNet/preprocessor_config.json").unlink()
    assert command("predict", "p", photos).out == before


def test_standardised_arrays_are_not_normalised_twice(stripes):
    images, labels = stripes()
    with pytest.raises(UserError, match="normalises its images itself"):
        probes.probe(probes.load_model(saved("ViT")).model, (images / 127.5 - 1, labels))


def test_a_bfloat16_checkpoint_exports_to_a_file_that_runs(stripes, monkeypatch):
    monkeypatch.setattr("layerwise.network.exporting.ONE_FILE_BYTES", 0)
    data = load_data(*stripes())
    small = probes.probe(probes.load_model(saved("ResNet")).model.bfloat16(), data).truncate()
    layerwise.export(small, "small.onnx")
    (scores,) = onnxruntime.InferenceSession("small.onnx").run(
        None, {"images": (data.test.images / 255).numpy()}
    )
    assert torch.equal(torch.from_numpy(scores).argmax(1), small(data.test.images).argmax(1))
    assert Path("small.onnx.data").is_file() and small.prepare.dtype == torch.bfloat16


def test_a_folder_of_the_first_release_gets_the_input_that_it_was_probed_on():
    model = probes.load_model(saved("CLIP", image_mean=[0.5] * 3, image_std=[0.5] * 3)).model
    assert first_release_recipe(model) == Recipe(channels=3, resize=(32, 32))
    assert declared_recipe(probes.untrained(model)) == declared_recipe(model)
