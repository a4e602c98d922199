"""Folders as people download and save them."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from layerwise import UserError, load_data

ANIMALS = ("cat", "dog")
SIZES = {"train": 8, "test": 3}


def warnings_of(data):
    return " ".join(note for note in data.notes if note.startswith("Warning"))


@pytest.fixture
def write(stripes):
    """Saves the same images under any pattern of names, and returns each one's split, path and class."""

    def save(root, train, test):
        entries = []
        for seed, (split, pattern) in enumerate({"train": train, "test": test}.items()):
            for index, (image, label) in enumerate(
                zip(*stripes(2 * SIZES[split], 2, seed=seed), strict=True)
            ):
                path = Path(root, pattern.format(c=ANIMALS[label], n=f"{100 * seed + index}.png"))
                path.parent.mkdir(parents=True, exist_ok=True)
                Image.fromarray(image).save(path)
                entries.append((split, path, ANIMALS[label]))
        return entries

    return save


@pytest.fixture
def is_clean(write):
    write("clean", "train/{c}/{n}", "test/{c}/{n}")
    clean = load_data("clean")

    def check(data, with_test=True):
        def pairs(*splits):
            return sorted(
                pair for s in splits for pair in zip(s.keys[:, 0].tolist(), s.labels.tolist(), strict=True)
            )

        if not with_test:
            return data.classes == ANIMALS and pairs(data.pool, data.test) == pairs(clean.pool)
        return (data.classes, pairs(data.pool), pairs(data.test)) == (
            ANIMALS,
            pairs(clean.pool),
            pairs(clean.test),
        )

    return check


def table(path, header, rows):
    Path(path).write_text("\n".join(",".join(map(str, row)) for row in [header.split(","), *rows]))


@pytest.mark.parametrize(
    "train, test",
    [
        ("training_set/{c}/{n}", "test_set/{c}/{n}"),
        ("Train Data/{c}/{n}", "TestData/{c}/{n}"),
        ("seg_train/seg_train/{c}/{n}", "seg_test/seg_test/{c}/{n}"),
        ("{c}/train/{n}", "{c}/test/{n}"),
        ("archive/pets/train/{c}/{n}", "archive/pets/test/{c}/{n}"),
        ("train/{c}/images/{n}", "test/{c}/{n}"),
    ],
)
def test_the_real_classes_and_splits_are_found(write, is_clean, train, test):
    write("set", train, test)
    assert is_clean(data := load_data("set")) and not warnings_of(data)


@pytest.mark.parametrize(
    "train, test, cause",
    [
        ("train/{c}.{n}", "test/{n}", "in no class folders"),
        ("train/train/{n}", "test/test/{n}", "in no class folders"),
        ("train/{n}", "eval/{n}", "look like splits"),
        ("seg_train/seg_train/{c}/{n}", "seg_pred/seg_pred/{n}", "look like splits"),
        ("images/{n}", "masks/{n}", "store of images"),
        ("skin_images_part_1/{n}", "skin_images_part_2/{n}", "store of images"),
        ("a/train/{c}/{n}", "b/test/{c}/{n}", "several data sets"),
    ],
)
def test_folders_that_are_no_classes_are_refused_with_the_cause(write, train, test, cause):
    write("set", train, test)
    with pytest.raises(UserError, match=cause):
        load_data("set")


@pytest.mark.parametrize(
    "names", [("bus", "train"), ("bullet_train", "test_tube", "a", "b", "c"), ("x_images", "mask")]
)
def test_a_class_may_sound_like_a_split(tmp_path, write_folders, names):
    assert set(load_data(write_folders(tmp_path, names)).classes) == set(names)


@pytest.mark.parametrize("given", ["set", "set/labels.csv"])
@pytest.mark.parametrize("cell", [lambda p: p.relative_to("set"), lambda p: p.name, lambda p: p.stem])
def test_images_beside_a_table_of_labels_are_read(write, is_clean, given, cell):
    entries = write("set", "images/{n}", "images/{n}")
    table("set/labels.csv", "image_id,label,split", [(cell(p), c, split) for split, p, c in entries])
    assert is_clean(load_data(given))


def test_a_name_that_two_different_files_have_is_refused(write):
    entries = write("set", "images/{n}", "images/{n}")
    shutil.copytree("set/images", "set/small")
    table("set/labels.csv", "file,label", [(p.name, c) for _, p, c in entries])
    assert len(load_data("set/labels.csv").classes) == 2
    Image.new("L", (2, 2)).save("set/small/0.png")
    with pytest.raises(UserError, match="could be"):
        load_data("set/labels.csv")


@pytest.mark.parametrize("header, blank", [("id", ()), ("id,label", ("",))])
def test_a_competition_s_unlabelled_test_set_is_left_out_and_counted(write, is_clean, header, blank):
    entries = write("set", "train_images/{n}", "test_images/{n}")
    table("set/train.csv", "id,label", [(p.name, c) for split, p, c in entries if split == "train"])
    table("set/test.csv", header, [(p.name, *blank) for split, p, _ in entries if split == "test"])
    table("set/sample_submission.csv", "id,label", [(p.name, "cat") for _, p, _ in entries])
    assert is_clean(data := load_data("set"), with_test=False)
    assert "test.csv" in warnings_of(data) and "6 files (images that no table lists)" in warnings_of(data)


def test_npy_files_are_read_beside_a_subfolder(stripes):
    images, labels = stripes()
    Path("set/plots").mkdir(parents=True)
    Image.fromarray(images[0]).save("set/plots/first.png")
    np.save("set/x_train.npy", images)
    np.save("set/y_train.npy", labels)
    assert (data := load_data("set")).fingerprint == load_data(images, labels).fingerprint
    assert "first.png" in warnings_of(data)


def test_every_file_and_folder_that_is_passed_over_is_counted(write, is_clean):
    write("set", "train/{c}/{n}", "test/{c}/{n}")
    for name in ("train/bird/1.cr2", "train/bird/2.cr2", "train/bird/3.cr2", "notes.txt", ".DS_Store"):
        Path("set", name).parent.mkdir(exist_ok=True)
        Path("set", name).touch()
    Path("set/train/fish").mkdir()
    Path("set/train/cat/up").symlink_to("..")
    shutil.copy("set/train/cat/0.png", "set/train/loose.png")
    assert is_clean(data := load_data("set"))
    for words in (
        "4 files (in no image format",
        "3 of train/bird/*.cr2",
        "(empty): train/fish",
        "cat/up",
        "loose.png",
    ):
        assert words in warnings_of(data)
    assert any("1 hidden or system" in note for note in data.notes)


def test_one_s_own_folder_of_a_public_name_is_pointed_out(write_folders):
    write_folders(Path("sample"))
    assert "./sample" in warnings_of(load_data("sample"))
    assert load_data("./sample").classes == ("a", "b", "c")


def test_class_names_with_control_characters_or_stray_bytes_are_inert(write_folders, command):
    write_folders(Path("set"), ("red\x1b[31m", "two\rlines", os.fsdecode(b"caf\xe9")))
    assert load_data("set").classes == ("caf\\udce9", "red\\x1b[31m", "two\\rlines")
    fitted, predicted = (
        command("fit", "--data", "set", "--out", "m", "--widths", 4),
        command("predict", "m", "set"),
    )
    assert len(predicted.out.splitlines()) == 31 and "\x1b" not in fitted.err + predicted.out


def test_a_stray_table_does_not_displace_class_folders(write, is_clean):
    entries = write("set", "train/{c}/{n}", "test/{n}")
    table("set/predictions.csv", "path,label", [(p.relative_to("set"), "cat") for _, p, _ in entries])
    assert is_clean(data := load_data("set"), with_test=False) and "predictions.csv" in warnings_of(data)


def test_a_table_with_a_column_for_each_class_is_read(write, is_clean):
    entries = write("set", "train/{n}", "test/{n}")
    for split in SIZES:
        rows = [(p.name, f" {int(c == 'cat')}", f" {int(c == 'dog')}") for s, p, c in entries if s == split]
        table(f"set/{split}/_classes.csv", "filename, cat, dog", rows)
    assert is_clean(load_data("set"))
    table("set/test/_classes.csv", "filename, cat, dog", [("100.png", 1, 1)])
    with pytest.raises(UserError, match="marks the classes cat, dog"):
        load_data("set")
    table("set/test/_classes.csv", "cat,dog,filename", [(1, 0, "100.png")] * 5 + [(0, "NA", "101.png")])
    with pytest.raises(UserError, match="line 7, has 'NA'"):
        load_data("set")


@pytest.mark.parametrize(
    "train, test, line, listed",
    [
        ("images/{c}/{n}", "images/{c}/{n}", "{c}/{p.stem}", ("train", "test")),
        ("images/{n}", "images/{n}", "{p.name} {c}", ("train", "test")),
        ("train/{c}/images/{n}", "test/images/{n}", "{p.name}\t{c}\t0\t9", ("test",)),
    ],
)
def test_lists_give_the_splits_and_any_classes_that_folders_do_not(
    write, is_clean, train, test, line, listed
):
    entries = write("set", train, test)
    for split in listed:
        Path(f"set/{split}_list.txt").write_text(
            "\n".join(line.format(p=p, c=c) for s, p, c in entries if s == split)
        )
    assert is_clean(data := load_data("set")) and not warnings_of(data)


def test_masks_beside_a_class_s_images_are_left_out_and_counted(write, is_clean):
    write("set", "{c}/images/{n}", "{c}/masks/{n}")
    assert is_clean(data := load_data("set"), with_test=False) and "cat/masks" in warnings_of(data)
