"""Each reader meets cut and altered files, in a process whose memory and processor time are capped."""

import multiprocessing
import random
import resource
import struct
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import psutil
import pytest
import torch

import layerwise

ROUNDS = 150


def write_idx(folder, images, labels):
    (folder / "train-images-idx3-ubyte").write_bytes(
        struct.pack(">4I", 0x803, *images.shape) + images.tobytes()
    )
    (folder / "train-labels-idx1-ubyte").write_bytes(
        struct.pack(">2I", 0x801, len(labels)) + bytes(labels.tolist())
    )
    return folder


def write_cifar(folder, images, labels):
    (folder / "data_batch_1.bin").write_bytes(
        np.c_[labels, np.resize(images, (len(labels), 3072))].astype("u1").tobytes()
    )
    return folder


def write_npz(folder, images, labels):
    np.savez_compressed(folder / "set.npz", x=images, y=labels)
    return folder / "set.npz"


def write_npy(folder, images, labels):
    np.save(folder / "x.npy", images / 255)
    np.save(folder / "y.npy", labels)
    return folder


def write_csv(folder, images, labels):
    header = ",".join(["label", *(f"pixel{n}" for n in range(images[0].size))])
    np.savetxt(
        folder / "set.csv",
        np.c_[labels, images.reshape(len(labels), -1)],
        "%d",
        ",",
        header=header,
        comments="",
    )
    return folder / "set.csv"


def write_model(folder, images, labels):
    layerwise.fit((images, labels), widths=(2, 2)).save(folder)
    return folder


def damage(content, source):
    # Half the faults go to the start, where the headers are.
    place = source.randrange(min(len(content), source.choice([100, len(content)])))
    patch = source.choice([source.randbytes(1), source.randbytes(4), b"\xff" * 4, b"\0", b"9", b"-", b'"'])
    before, after = content[:place], content[place:]
    return source.choice([before, before + patch + after, *[before + patch + after[len(patch) :]] * 2])


def refusals(folder, source_path, is_model):
    torch.set_num_threads(1)
    resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + 2**30,) * 2)
    resource.setrlimit(resource.RLIMIT_CPU, (60, 60))
    source, refused = random.Random(0), 0
    for _ in range(ROUNDS):
        path = source.choice(sorted(filter(Path.is_file, folder.iterdir())))
        sound = path.read_bytes()
        path.write_bytes(damage(sound, source))
        try:
            if is_model:
                network = layerwise.load(source_path)
                assert network(torch.zeros(1, *network.image_shape)).isfinite().all()
            else:
                assert layerwise.load_data(source_path).train.images[:].isfinite().all()
        except layerwise.UserError:
            refused += 1
        path.write_bytes(sound)
    return refused


@pytest.mark.parametrize("write", [write_idx, write_cifar, write_npz, write_npy, write_csv, write_model])
def test_a_damaged_file_gives_a_result_or_a_clear_error(tmp_path, stripes, write):
    (folder := tmp_path / "files").mkdir()
    source_path = write(folder, *stripes(30, side=6))
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as capped:
        assert capped.submit(refusals, folder, source_path, write is write_model).result() > ROUNDS // 10
