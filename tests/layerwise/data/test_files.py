import gzip
import pickle
import struct
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from layerwise import UserError, load_data


def content(data):
    return [split.fingerprint for split in (data.train, data.validation, data.test)]


@pytest.mark.parametrize(
    "images_as",
    [
        lambda x: x[..., None],
        lambda x: x[:, None],
        lambda x: x / 255,
        lambda x: x.astype("f4"),
        lambda x: x.astype("i8"),
    ],
)
@pytest.mark.parametrize(
    "labels_as", [lambda y: y + 1, lambda y: y[:, None], lambda y: np.array(["a", "b", "c"])[y]]
)
def test_npz_layouts_give_the_same_data_set(npz, images_as, labels_as):
    with np.load(npz) as arrays:
        np.savez("other.npz", **{k: (images_as if k[0] == "x" else labels_as)(v) for k, v in arrays.items()})
    assert content(load_data("other.npz")) == content(load_data(npz))


def test_colour_is_read_with_channels_first_or_last_unless_that_is_ambiguous():
    images, labels = np.random.default_rng(0).integers(256, size=(20, 3, 8, 6), dtype="u1"), np.arange(20) % 2
    assert content(load_data(images, labels)) == content(load_data(images.transpose(0, 2, 3, 1), labels))
    with pytest.raises(UserError, match=r"\(20, 3, 8, 3\)"):
        load_data(images[..., :3], labels)


def test_a_torch_dataset_of_tensors_or_pictures_equals_its_arrays(stripes):
    images, labels = stripes()
    tensors = torch.utils.data.TensorDataset(torch.tensor(images[:, None]) / 255, torch.tensor(labels))
    pictures = torch.utils.data.StackDataset(list(map(Image.fromarray, images)), labels.tolist())
    assert content(load_data(tensors)) == content(load_data(pictures)) == content(load_data(images, labels))


class Trap:
    def __reduce__(self):
        return Path.touch, (Path("unpickled"),)


def test_no_pickle_is_ever_loaded(tmp_path):
    np.savez("objects.npz", x=np.array([Trap()]), y=np.zeros(1))
    (tmp_path / "cifar").mkdir()
    (tmp_path / "cifar/data_batch_1").write_bytes(pickle.dumps(Trap()))
    for source in ("objects.npz", "cifar"):
        with pytest.raises(UserError, match="pickle"):
            load_data(source)
    assert not Path("unpickled").exists()


SAVED_AS = {
    "clean": lambda text: text,
    "BOM": lambda text: "\ufeff" + text,
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "semicolons": lambda text: text.replace(",", ";"),
    "blank rows": lambda text: text.replace("\n", "\n\n", 5) + "\n,,\n",
    "title": lambda text: "Stripes, by class; May\n" + text,
    "all at once": lambda text: "\ufeffStripes\r\n\r\n" + text.replace(",", ";").replace("\n", "\r\n"),
}


@pytest.mark.parametrize("style", SAVED_AS)
@pytest.mark.parametrize("kind", ["pixels", "paths"])
def test_a_csv_as_people_save_it_gives_the_clean_result(tmp_path, stripes, kind, style):
    images, labels = stripes(30)
    if kind == "pixels":
        rows = [
            ["label", *(f"pixel{i}" for i in range(144))],
            *np.column_stack([labels, images.reshape(30, -1)]),
        ]
    else:
        rows = [["path", "label"], *([f"{i}.png", label] for i, label in enumerate(labels))]
        for index, image in enumerate(images):
            Image.fromarray(image).save(f"{index}.png")
    text = "".join(",".join(map(str, row)) + "\n" for row in rows)
    (tmp_path / "data.csv").write_bytes(SAVED_AS[style](text).encode())
    assert load_data("data.csv").fingerprint == load_data(images, labels).fingerprint


@pytest.mark.parametrize(
    "row, words",
    [("1,2,3", "line 3, has 3 cells"), ("1,2,x,4,5", "line 3.*no number"), (",1,2,3,4", "no label")],
)
def test_a_bad_csv_row_is_named(row, words):
    Path("data.csv").write_text(f"label,p0,p1,p2,p3\n0,1,2,3,4\n{row}\n")
    with pytest.raises(UserError, match=words):
        load_data("data.csv")


@pytest.mark.parametrize("ending, pack", [("", bytes), (".gz", gzip.compress)])
def test_idx_files_are_read_and_a_short_one_is_named(tmp_path, stripes, ending, pack):
    images, labels = stripes()
    path = tmp_path / f"train-images-idx3-ubyte{ending}"
    path.write_bytes(pack(struct.pack(">4I", 0x803, *images.shape) + images.tobytes()))
    (tmp_path / f"train-labels-idx1-ubyte{ending}").write_bytes(
        pack(struct.pack(">2I", 0x801, 90) + bytes(labels.tolist()))
    )
    assert content(load_data(tmp_path)) == content(load_data(images, labels))
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(UserError, match=path.name):
        load_data(tmp_path)
    path.write_bytes(pack(struct.pack(">4I", 0x803, 10**9, 10**5, 10**5)))
    with pytest.raises(UserError, match="declares"):
        load_data(tmp_path)


def test_cifar_batches_are_read_and_a_short_one_is_named(tmp_path):
    images, labels = (
        np.random.default_rng(0).integers(256, size=(20, 3, 32, 32), dtype="u1"),
        np.arange(20) % 2,
    )
    records = np.column_stack([labels, images.reshape(20, -1)]).astype("u1").tobytes()
    (tmp_path / "data_batch_1.bin").write_bytes(records)
    assert content(load_data(tmp_path)) == content(load_data(images, labels))
    (tmp_path / "data_batch_1.bin").write_bytes(records[:-1])
    with pytest.raises(UserError, match=r"data_batch_1\.bin is cut short"):
        load_data(tmp_path)


@pytest.mark.parametrize("stray", ["CAT", "cat.", "ｃａｔ", "Total"])
def test_a_label_that_looks_like_a_slip_is_pointed_out(stripes, stray):
    images, labels = stripes(k=2)
    names = [("cat", "dog")[label] for label in labels]
    assert not [note for note in load_data(images, names).notes if note.startswith("Warning")]
    notes = " ".join(load_data(images, [*names[:-1], stray]).notes)
    assert f"one image each: {stray!r}" in notes
    assert (f"'cat' and {stray!r}" in notes) == (stray != "Total")


def test_pixels_in_one_cell_are_read_with_their_own_splits(tmp_path):
    images = np.random.default_rng(0).integers(256, size=(18, 36))
    usages = ["Training"] * 10 + ["PublicTest"] * 4 + ["PrivateTest"] * 4
    rows = [f"{row % 2},{' '.join(map(str, images[row]))},{usage}" for row, usage in enumerate(usages)]
    (path := tmp_path / "faces.csv").write_text("\n".join(["emotion,pixels,Usage", *rows]))
    data = load_data(path)
    for split, some in zip(
        (data.train, data.validation, data.test), np.split(np.arange(18), [10, 14]), strict=True
    ):
        found = zip(split.images[:].flatten(1).tolist(), split.labels.tolist(), strict=True)
        assert sorted(found) == sorted((images[row].tolist(), row % 2) for row in some)
    path.write_text(path.read_text() + "\n0,1 2 3 4,Training")
    with pytest.raises(UserError, match="line 20, has 4 pixels where others have 36"):
        load_data(path)


def test_a_count_of_pixels_beside_a_column_of_files_is_no_image(tmp_path, stripes):
    images, labels = stripes(30)
    for row, image in enumerate(images):
        Image.fromarray(image).save(tmp_path / f"a{row}.png")
    rows = [f"a{row},{label},144" for row, label in enumerate(labels)]
    (path := tmp_path / "labels.csv").write_text("\n".join(["image_id,label,pixels", *rows]))
    assert load_data(path).shape == (1, 12, 12)
