import copy
import json
from pathlib import Path

import onnxruntime
import pytest
import torch
from PIL import Image

import layerwise
from layerwise import UserError
from layerwise.data.framing import Framing
from layerwise.data.images import decode_pictures


def test_uint8_and_unit_floats_give_the_same_scores(network, garments):
    images = garments.test.images
    torch.testing.assert_close(network(images), network(images / 255))


def test_an_image_scores_the_same_alone_as_in_a_batch(network, garments):
    images = garments.test.images
    torch.testing.assert_close(network(images[:1]), network(images)[:1], atol=1e-4, rtol=0)


@pytest.mark.parametrize("cut", ["block1", "block2", "block3"])
def test_a_truncated_network_saved_and_loaded_gives_its_cuts_predictions(network, garments, cut):
    network.truncate(cut).save("small")
    small = layerwise.load("small")
    assert small.cut_names[-1] == cut and small.classes == garments.classes
    torch.testing.assert_close(
        small(garments.test.images), network.scores(garments.test.images)[cut], atol=1e-4, rtol=0
    )


@pytest.mark.parametrize("readout", ["linear", "rbf"])
def test_a_fused_truncation_is_the_linear_readout_of_a_network_trained_that_short(garments, tiny, readout):
    deep, short = (
        layerwise.fit(garments, plan=tiny, readout=readout, widths=tiny.widths[:n]) for n in (3, 2)
    )
    deep.truncate("block2", fused=True).save("small")
    images = garments.test.images
    expected = (
        short(images) if readout == "linear" else short.readout.linear(torch.cat(short.features(images), 1))
    )
    torch.testing.assert_close(layerwise.load("small")(images), expected, atol=1e-3, rtol=0)


def test_confidence_is_close_to_accuracy_on_new_images(network, garments):
    confidence, labels = network.probabilities(garments.test.images).max(1)
    assert abs(confidence.mean() - (labels == garments.test.labels).float().mean()) < 0.07


def test_a_wrong_cut_or_shape_is_explained(network):
    with pytest.raises(UserError, match="block1, block2, block3"):
        network.truncate("layer2")
    with pytest.raises(UserError, match=r"\(n, 1, 28, 28\)"):
        network(torch.zeros(2, 28, 28, 1))


def test_a_newer_format_names_both_versions(network, tmp_path):
    network.save(tmp_path)
    manifest = json.loads((tmp_path / "model.json").read_text())
    (tmp_path / "model.json").write_text(json.dumps(manifest | {"format_version": 99}))
    with pytest.raises(UserError, match=r"version 99.*version 4"):
        layerwise.load(tmp_path)


@pytest.mark.parametrize("pattern", ["model.json", "weights-*"])
def test_a_damaged_file_is_named(network, tmp_path, pattern):
    network.save(tmp_path)
    (path,) = tmp_path.glob(pattern)
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(UserError, match=f"{path.name} is damaged"):
        layerwise.load(tmp_path)


@pytest.mark.parametrize("suffix", ["onnx", "pt2"])
def test_an_export_takes_any_batch_size_and_names_its_classes(network, garments, suffix):
    layerwise.export(network, f"net.{suffix}")
    if suffix == "onnx":
        session = onnxruntime.InferenceSession("net.onnx")
        attached = session.get_modelmeta().custom_metadata_map

        def run(images):
            return torch.from_numpy(session.run(None, {"images": images.numpy()})[0])
    else:
        attached = {"classes": ""}
        run = torch.export.load("net.pt2", extra_files=attached).module()
    assert tuple(json.loads(attached["classes"])) == garments.classes
    for n in (1, 2, 37):
        images = garments.test.images[:n] / 255
        torch.testing.assert_close(run(images), network(images), atol=1e-3, rtol=0)


@pytest.mark.parametrize("framing", [None, Framing(resize=(30, 31), crop=(28, 28), round_margin=True)])
def test_the_lines_in_an_export_give_the_input_that_predict_gives(network, framing, capsys):
    network = copy.deepcopy(network)
    network.framing, attached = framing, {"example": ""}
    layerwise.export(network, "it's.pt2")
    torch.export.load("it's.pt2", extra_files=attached)
    Image.effect_mandelbrot((500, 700), (-2, -1, 1, 1), 30).save("photo.jpg")
    exec(json.loads(attached["example"]), names := {})
    images = decode_pictures([Path("photo.jpg")], network.image_options()).images
    torch.testing.assert_close(torch.from_numpy(names["x"]), images / 255)
    assert capsys.readouterr().out.strip() == network.classes[network(images).argmax()]
