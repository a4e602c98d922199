import shutil
import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from layerwise import UserError, load_data
from layerwise.data.images import ImageOptions, read_pictures
from layerwise.data.listing import image_files


@pytest.mark.parametrize("names", [("train", "val", "test"), ("Train", "VALID", "Test")])
def test_given_splits_are_kept(tmp_path, write_folders, names):
    for seed, (name, each) in enumerate(zip(names, (5, 2, 3), strict=True)):
        write_folders(tmp_path / name, each=each, seed=seed)
    data = load_data(tmp_path)
    assert (len(data.train), len(data.validation), len(data.test), data.notes) == (15, 6, 9, ())


def test_missing_splits_are_stratified_seeded_and_announced(tmp_path, write_folders):
    data = load_data(write_folders(tmp_path, each=25))
    counts = [split.labels.bincount().tolist() for split in (data.train, data.validation, data.test)]
    assert all(3 <= count <= 7 for count in counts[2]) and max(counts[1]) - min(counts[1]) <= 1
    assert "No test split" in data.notes[0] and "No validation split" in data.notes[1]
    assert data.fingerprint == load_data(tmp_path).fingerprint != load_data(tmp_path, seed=1).fingerprint
    every = torch.cat([data.train.images, data.validation.images, data.test.images])
    assert len(every.flatten(1).unique(dim=0)) == 75


def test_mixed_formats_modes_and_sizes_give_one_tensor(tmp_path):
    kinds = {"a.JPG": "CMYK", "b.jpeg": "L", "c.webp": "RGBA", "d.bmp": "P", "e.tif": "RGB", "f.png": "LA"}
    for folder in ("x", "y"):
        (tmp_path / folder).mkdir()
        for index, (name, mode) in enumerate(kinds.items()):
            Image.new("RGB", (20 + index, 16), (102,) * 3).convert(mode).save(tmp_path / folder / name)
    data = load_data(tmp_path)
    assert data.shape == (3, 16, 22) and len(data.pool) + len(data.test) == 12
    assert (torch.cat([data.pool.images, data.test.images]).int() - 102).abs().max() <= 2


@pytest.mark.parametrize("suffix", ["png", "tif"])
def test_sixteen_bit_images_are_scaled_not_clipped(tmp_path, suffix):
    Image.fromarray(np.array([[0, 300, 32768, 65535]], np.uint16)).save(tmp_path / f"deep.{suffix}")
    images = read_pictures([tmp_path / f"deep.{suffix}"], ImageOptions())[0]
    assert images.flatten().tolist() == pytest.approx([0, 300 / 65535, 0.5, 1], abs=1e-4)


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif"])
def test_a_photo_with_an_exif_rotation_is_upright(tmp_path, suffix):
    upright = np.zeros((32, 16), np.uint8)
    upright[:8] = 255
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(upright)).save(tmp_path / f"photo.{suffix}", exif=exif)
    (image,) = read_pictures([tmp_path / f"photo.{suffix}"], ImageOptions())[0]
    np.testing.assert_allclose(image[0].int(), upright, atol=8)


def test_clutter_is_neither_a_class_nor_an_image(tmp_path, write_folders):
    clean = load_data(write_folders(tmp_path))
    for name in (
        ".DS_Store",
        "a/._x.jpg",
        "a/Thumbs.db",
        "__MACOSX/a/0.png",
        "notes.txt",
        "b/notes.txt",
        "a/.ipynb_checkpoints/0.png",
        ".ipynb_checkpoints/0.png",
    ):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(b"clutter")
    assert load_data(tmp_path).fingerprint == clean.fingerprint


@pytest.mark.parametrize("kept", [0, 90])
def test_a_broken_image_is_named_or_skipped_and_counted(tmp_path, write_folders, kept):
    broken = write_folders(tmp_path) / "a" / "3.png"
    broken.write_bytes(broken.read_bytes()[:kept])
    with pytest.raises(UserError, match=r"3\.png.*--skip-unreadable"):
        load_data(tmp_path)
    data = load_data(tmp_path, skip_unreadable=True)
    assert len(data.pool) + len(data.test) == 29 and "skipped 1 unreadable" in data.notes[0]


def test_classes_are_matched_by_name_not_by_position(tmp_path, write_folders):
    names = tuple(map(str, range(12)))
    write_folders(tmp_path / "train", names, each=3)
    write_folders(tmp_path / "test", ("2", "10"), each=1, seed=1)
    data = load_data(tmp_path)
    assert data.classes == names and sorted(data.test.labels.tolist()) == [2, 10]


def test_a_class_only_in_test_is_named(tmp_path, write_folders):
    write_folders(tmp_path / "train")
    write_folders(tmp_path / "test", ("a", "zebra"))
    with pytest.raises(UserError, match="'zebra'"):
        load_data(tmp_path)


def test_images_in_both_train_and_test_are_counted(tmp_path, write_folders):
    write_folders(tmp_path / "train")
    write_folders(tmp_path / "test", seed=1)
    for index in (0, 3):
        shutil.copy(tmp_path / f"train/a/{index}.png", tmp_path / f"test/a/copy{index}.png")
    assert any(note.startswith("Warning: 2 of the test images") for note in load_data(tmp_path).notes)


def test_an_image_that_declares_billions_of_pixels_is_refused(tmp_path, write_folders):
    path = write_folders(tmp_path) / "a" / "0.png"
    content = path.read_bytes()
    header = b"IHDR" + struct.pack(">II", 90_000, 90_000) + content[24:29]
    path.write_bytes(content[:12] + header + struct.pack(">I", zlib.crc32(header)) + content[33:])
    with pytest.raises(UserError, match=r"0\.png.*limit"):
        load_data(tmp_path)


def test_large_photographs_keep_their_proportions_unless_a_size_is_given(tmp_path):
    for index in range(6):
        (tmp_path / str(index % 2)).mkdir(exist_ok=True)
        Image.new("RGB", (1600, 400), (index * 40, 0, 0)).save(tmp_path / f"{index % 2}/{index}.jpg")
    assert load_data(tmp_path).shape == (3, 32, 128)
    assert load_data(tmp_path, image_size=(20, 30)).shape == (3, 20, 30)


def test_a_phone_photo_in_heic_is_read(tmp_path):
    (tmp_path / "photo.HEIC").write_bytes((Path(__file__).parent / "orange.heic").read_bytes())
    (image,) = read_pictures(image_files(tmp_path), ImageOptions())[0]
    assert image.shape == (3, 16, 24) and image[:, 8, 8].tolist() == pytest.approx([240, 120, 0], abs=4)


def png_of_deep_colour(path):
    def chunk(kind, content):
        return (
            struct.pack(">I", len(content)) + kind + content + struct.pack(">I", zlib.crc32(kind + content))
        )

    header, rows = struct.pack(">IIBBBBB", 2, 2, 16, 2, 0, 0, 0), zlib.compress(bytes(26))
    path.write_bytes(
        b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", rows) + chunk(b"IEND", b"")
    )


@pytest.mark.parametrize(
    "name, save, words",
    [
        (
            "stack.tif",
            lambda p: (x := Image.new("L", (4, 4))).save(p, save_all=True, append_images=[x]),
            "pages",
        ),
        ("infrared.tif", lambda p: Image.new("RGBA", (4, 4)).save(p), "more than three bands"),
        ("deep.png", png_of_deep_colour, "16-bit colour"),
    ],
)
def test_what_decoding_loses_is_named(tmp_path, write_folders, name, save, words):
    save(write_folders(tmp_path) / "a" / name)
    note = load_data(tmp_path).notes[0]
    assert note.startswith("Warning: 1 of") and words in note and name in note


def test_a_rotated_jpeg_with_a_malformed_tag_is_upright(tmp_path):
    upright = np.zeros((32, 16), np.uint8)
    upright[:8] = 255
    # An orientation of 6, and text where the resolution's fraction belongs.
    tags = struct.pack("<HHHIHH", 2, 0x0112, 3, 1, 6, 0) + struct.pack("<HHI4sI", 0x011A, 2, 4, b"abc", 0)
    Image.fromarray(np.rot90(upright)).save(tmp_path / "photo.jpg", exif=b"Exif\0\0II*\0\x08\0\0\0" + tags)
    (image,) = read_pictures([tmp_path / "photo.jpg"], ImageOptions())[0]
    np.testing.assert_allclose(image[0].int(), upright, atol=8)


def test_a_picture_too_large_for_the_budget_is_refused_before_it_is_decoded(
    tmp_path, write_folders, monkeypatch
):
    Image.new("1", (8000, 8000)).save(write_folders(tmp_path) / "a" / "poster.png")
    monkeypatch.setattr("layerwise.data.images.decode", lambda *_: pytest.fail("it was decoded"))
    with pytest.raises(UserError, match=r"poster\.png.*--memory allows"):
        load_data(tmp_path, memory=2**30)
