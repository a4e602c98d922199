"""An image is known by its content."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import layerwise
from layerwise import load_data
from layerwise.data.identity import draws

RELEASED = Path(__file__).parents[2] / "fixtures" / "version1"


def keys(split):
    return set(split.keys[:, 0].tolist())


def evaluated(command, *words):
    return json.loads(command("evaluate", *words, "--json").out)


def add_photos(stripes, root, count, side=12):
    for index, (image, label) in enumerate(zip(*stripes(count, side=side, seed=7), strict=True)):
        Image.fromarray(image).save(root / "abc"[label] / f"0-new-{index}.png")


@pytest.mark.parametrize("suffix", [".png", ".jpg"])
def test_evaluate_leaves_out_what_was_learned_after_photos_are_added_and_renamed(
    command, write_folders, stripes, suffix
):
    root = write_folders(Path("set"), each=30, suffixes=(suffix,))
    command("fit", "--data", root, "--out", "m", "--widths", 4, "--image-size", 10)
    held_out = len(load_data(root).test)
    add_photos(stripes, root, 12)
    for path in list(root.glob("a/*")):
        path.rename(path.with_stem(path.stem[::-1] + "x"))
    scored = evaluated(command, "m", "--data", root)
    assert (scored["scored"], scored["left_out"]) == (held_out + 12, 90 - held_out)
    assert evaluated(command, "m", "--data", root, "--include-seen")["scored"] == 102


def test_a_probe_folder_leaves_out_what_was_learned_too(command, write_folders):
    data = load_data(root := write_folders(Path("set"), each=30))
    Path("net.py").write_text("from torch import nn\ndef net(): return nn.Sequential(nn.Conv2d(1, 4, 3))")
    command("probe", "net.py:net", "--data", root, "--out", "p", "--test-size", 6)
    scored = evaluated(command, "p", "--data", root, "--model", "net.py:net")
    assert (scored["scored"], scored["left_out"]) == (len(data.test), len(data.pool))


def test_learned_arrays_are_known_again_as_files(stripes, write_folders):
    images, labels = stripes(30)
    network = layerwise.fit((images / 255, np.array(list("abc"))[labels]), widths=(4,))
    network.truncate("block1").save("m")
    found = layerwise.load("m").unseen(write_folders(Path("set")))
    assert keys(found.split) == keys(load_data(images, labels).test)


def test_a_model_is_not_scored_on_its_training_images_alone(command, write_folders):
    write_folders(Path("set/train"))
    write_folders(Path("set/test"), seed=1)
    command("fit", "--data", "set", "--out", "m", "--widths", 4)
    assert "--include-seen" in command("evaluate", "m", "--data", "set/train", status=2).err


def test_an_image_keeps_its_side_when_others_come_and_go(write_folders, stripes):
    before = load_data(root := write_folders(Path("set"), each=100))
    next(root.glob("a/*")).rename(root / "a" / "renamed.png")
    assert load_data(root).fingerprint == before.fingerprint
    # So many larger photos change the size that all are read at.
    add_photos(stripes, root, 330, side=16)
    for path in sorted(root.glob("b/*"))[-10:]:
        path.unlink()
    after = load_data(root)
    assert after.shape != before.shape and len(keys(before.test) & keys(after.test)) > 40
    assert not keys(before.test) & keys(after.pool) and not keys(before.pool) & keys(after.test)


def test_a_few_more_images_hardly_move_the_validation_split(stripes):
    images, labels = stripes(630)
    before, after = (keys(load_data(images[:n], labels[:n]).validation) for n in (600, 630))
    assert len(before & after) > 0.85 * len(before)


@given(st.lists(st.integers(3, 60), min_size=2, max_size=6), st.integers(0, 99))
def test_each_class_has_near_a_fifth_of_its_images_in_the_test_split(counts, seed):
    labels = np.repeat(np.arange(len(counts)), counts)
    data = load_data(np.random.default_rng(seed).integers(256, size=(len(labels), 5, 5), dtype="u1"), labels)
    for count, tested in zip(counts, data.test.labels.bincount().tolist(), strict=True):
        assert count / 10 <= tested <= max(1, 0.3 * count + 1e-9)


def test_draws_are_even_and_differ_by_purpose():
    first, second = (draws(torch.arange(20_000), purpose) for purpose in "ab")
    assert (first.histc(10, 0, 1) - 2000).abs().max() < 150
    assert abs(np.corrcoef(first, second)[0, 1]) < 0.03


@pytest.mark.parametrize(
    "source, copy, words",
    [
        ("train", "val", "2 of the validation images also occur in training"),
        ("val", "test", "2 of the test images also occur in validation"),
    ],
)
def test_repeats_between_any_two_splits_are_counted(write_folders, source, copy, words):
    for seed, split in enumerate(("train", "val", "test")):
        write_folders(Path("set", split), seed=seed)
    for index in (0, 3):
        shutil.copy(f"set/{source}/a/{index}.png", f"set/{copy}/a/copy{index}.png")
    (warning,) = load_data("set").notes
    assert warning.startswith(f"Warning: {words}")


def test_a_released_model_says_what_cannot_be_checked(command):
    runs = RELEASED / "runs"
    with np.load(runs / "clothes.npz") as arrays:
        images, labels = arrays["x_train"], arrays["y_train"]
    np.savez("fewer.npz", x=images[1:], y=labels[1:])
    ran = command("evaluate", runs / "fit", "--data", "fewer.npz")
    assert "Warning: this model stores no fingerprints" in ran.err


def test_a_folder_of_train_and_val_is_scored_on_the_images_set_aside(command, write_folders):
    write_folders(Path("set/train"), each=20)
    write_folders(Path("set/val"), seed=1)
    fitted = json.loads(command("fit", "--data", "set", "--out", "m", "--widths", 4, "--json").out)
    scored = evaluated(command, "m", "--data", "set")
    assert (scored["scored"], scored["test_accuracy"]) == (
        len(load_data("set").test),
        fitted["test_accuracy"],
    )
    assert len(layerwise.load("m").unseen(load_data("set")).split) == scored["scored"]


def test_images_that_other_code_has_resized_get_a_warning(write_folders):
    paths = sorted(write_folders(Path("set"), suffixes=(".jpg",)).glob("*/*"))
    images = np.stack([Image.open(path).resize((8, 8)) for path in paths])
    network = layerwise.fit((images, [path.parent.name for path in paths]), widths=(4,))
    assert "may not be known again" in network.unseen("set").notes[-1]


@pytest.mark.parametrize(
    ("fit", "settings"),
    [
        (layerwise.fit, {"widths": (4,)}),
        (layerwise.fit_own_head, {"rule": "backprop", "widths": (4,), "descent": {"epochs": 1}}),
        (layerwise.fit_lenet5, {"descent": {"epochs": 1}}),
    ],
)
def test_a_python_fit_passes_on_the_warnings_of_its_data(stripes, fit, settings):
    with pytest.warns(match="also occur in training"):
        fit({"train": stripes(), "test": stripes()}, **settings)
