"""A model applies the scale that it was fitted on, or refuses."""

import warnings
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from torch.utils.data import Subset, TensorDataset

import layerwise
from layerwise import Split, UserError, load_data

CENTRINGS = {"-1 to 1": lambda x: x / 127.5 - 1, "standardised": lambda x: (x - x.mean()) / x.std()}


def fitted(images, labels):
    layerwise.fit((images, labels), widths=(4,)).save("m")
    return layerwise.load("m")


def accuracy(scores, labels):
    return float((scores.argmax(1).numpy() == labels).mean())


@pytest.mark.parametrize("centring", CENTRINGS)
def test_a_model_of_centred_arrays_takes_those_and_refuses_files(command, stripes, write_folders, centring):
    images, labels = stripes()
    network, (new, _) = fitted(CENTRINGS[centring](images), labels), stripes(seed=1)
    assert accuracy(network(torch.tensor(CENTRINGS[centring](new))[:, None]), labels) > 0.9
    assert len(network.unseen((CENTRINGS[centring](new), labels)).split) == 90
    root = write_folders(Path("set"), "012")
    for words in (("predict", "m", root), ("evaluate", "m", "--data", root)):
        assert "fitted on values from -" in command(*words, status=2).err
    with pytest.raises(UserError, match="bytes"):
        network(torch.tensor(new)[:, None])
    with pytest.raises(UserError, match="scaled alike"):
        network.unseen((new / 255, labels))
    with pytest.warns(match="scaled alike"):
        network(torch.tensor(new)[:, None] / 255)


@pytest.mark.parametrize(
    "stored",
    [lambda x: x.astype("f4"), lambda x: x.astype("i8"), lambda x: x.astype("u2") * 257, lambda x: x / 16],
)
def test_a_network_scores_the_arrays_that_it_was_fitted_on_as_it_scores_its_data(stripes, stored):
    images, labels = stripes()
    network, given = fitted(stored(images), labels), torch.tensor(stored(images))[:, None]
    expected = network(
        load_data({"train": (stored(images), labels), "test": (stored(images), labels)}).test.images
    )
    with warnings.catch_warnings(action="error"):
        torch.testing.assert_close(network(given), expected, atol=1e-3, rtol=0)
        torch.testing.assert_close(network.scores(given)["fused"], expected, atol=1e-3, rtol=0)


def test_a_model_of_values_up_to_one_refuses_others(stripes):
    images, labels = stripes()
    network = fitted(images / 255, labels)
    with pytest.raises(UserError, match="floats from 0 to 1"):
        network(torch.tensor(images)[:, None].float())
    with pytest.raises(UserError, match="floats from 0 to 1"):
        network.unseen((images / 127.5 - 1, labels))


@pytest.mark.parametrize("stray, clipped", [(256, 255), (60_000, 255), (-9999, 0)])
def test_one_stray_value_does_not_change_the_scale(stripes, stray, clipped):
    images, labels = stripes()
    floats = images.astype("f4")
    floats[5, 5, 5], images[5, 5, 5] = stray, clipped
    data = load_data(floats, labels)
    assert data.fingerprint == load_data(images, labels).fingerprint
    assert data.notes[0].startswith("Warning: 1 of the images have values outside 0 to 255")


@pytest.mark.parametrize("factor, white", [(1 / 16, "255"), (16, "65,535")])
def test_a_doubtful_scale_is_said(stripes, factor, white):
    images, labels = stripes()
    note = load_data(images.astype("f4") * factor, labels).notes[0]
    assert note.startswith("Warning") and f"taken to be {white}" in note


def test_each_dataset_is_named_by_its_own_classes(stripes):
    images, labels = map(torch.tensor, stripes())
    train, test = TensorDataset(images, labels), TensorDataset(images[labels > 0], labels[labels > 0] - 1)
    train.classes, test.classes = ["ant", "bee", "cow"], ["bee", "cow"]
    train.tensors, test.tensors = ((x[:, None], y) for x, y in (train.tensors, test.tensors))
    data = load_data({"train": Subset(train, range(60)), "test": test})
    assert data.classes == ("ant", "bee", "cow") and torch.equal(data.test.labels, labels[labels > 0])


def test_a_model_of_dim_values_warns_of_bright_ones(command, stripes, write_folders):
    images, labels = stripes()
    network = fitted(images.astype("u2") * 16, labels)
    assert "Unless they are as bright" in command("predict", "m", write_folders(Path("set"))).err
    for others in (images, images / 255, images.astype("f4") / 4):
        with pytest.warns(match="scaled alike"):
            network(torch.tensor(others)[:, None])


@pytest.mark.parametrize("centring", CENTRINGS)
@pytest.mark.parametrize("white", [1, 255])
def test_a_centred_split_beside_a_plain_one_is_refused(stripes, centring, white):
    images, labels = stripes()
    with pytest.raises(UserError, match="different scales"):
        load_data({"train": (CENTRINGS[centring](images), labels), "test": (images / white, labels)})


def test_images_that_a_program_puts_into_a_data_set_keep_their_scale(stripes):
    data = load_data(*stripes())
    own = {
        name: Split(getattr(data, name).images / 30 - 1, getattr(data, name).labels)
        for name in ("train", "validation", "test")
    }
    network = layerwise.fit(replace(data, **own), widths=(4,))
    assert accuracy(network(own["test"].images), own["test"].labels.numpy()) > 0.9


@pytest.mark.parametrize("factor", [255, 1 / 257])
def test_an_older_model_that_a_stray_value_put_on_another_scale_still_scores(stripes, factor):
    data = load_data(*stripes())
    own = {
        name: Split(getattr(data, name).images / 255 * factor, getattr(data, name).labels)
        for name in ("train", "validation")
    }
    network = layerwise.fit(replace(data, **own, scale=None), widths=(4,))
    expected, network.scale = network(data.test.images / 255 * factor), None
    torch.testing.assert_close(network(data.test.images), expected, atol=1e-2, rtol=0)


def test_a_data_loader_is_refused_with_the_remedy():
    pairs = TensorDataset(torch.zeros(20, 1, 8, 8), torch.arange(20) % 2)
    with pytest.raises(UserError, match=r"gives batches.*`dataset`"):
        load_data(torch.utils.data.DataLoader(pairs, batch_size=8))
