import gzip
import hashlib
import struct
import tarfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from layerwise import UserError, load_data
from layerwise.data import named


def test_the_sample_is_embedded_and_validation_comes_on_top_of_the_training_size():
    whole, part = load_data(), load_data("sample", train_size=1000)
    assert (len(whole.pool), len(whole.test), whole.shape) == (10_000, 2_000, (1, 28, 28))
    assert len(part.train) == 1000 and len(part.validation) > 0
    assert (part.train.labels.bincount() - whole.pool.labels.bincount() / 10).abs().max() <= 2


def test_an_unknown_name_lists_the_valid_ones():
    with pytest.raises(UserError, match=r"Did you mean 'cifar10'.*sample, mnist"):
        load_data("cifar-10")


def test_cifar100_is_unpacked_from_its_archive_with_its_fine_labels(tmp_path):
    def records(count):  # The coarse label, the fine one, and pixels that repeat the fine one.
        return b"".join(bytes([19, i % 3, i]) + bytes([i % 3]) * 3071 for i in range(count))

    files = {"train.bin": records(30), "test.bin": records(6), "fine_label_names.txt": b"apple\nbee\ncup\n"}
    (folder := tmp_path / "cache/cifar100").mkdir(parents=True)
    with tarfile.open(folder / "cifar-100-binary.tar.gz", "w:gz") as tar:
        for name, content in files.items():
            (tmp_path / name).write_bytes(content)
            tar.add(tmp_path / name, f"cifar-100-binary/{name}")
    data = load_data("cifar100")
    assert (list(data.classes), len(data.pool), len(data.test)) == (["apple", "bee", "cup"], 30, 6)
    assert data.test.images[:][:, 2, 5, 5].tolist() == data.test.labels.tolist()


@pytest.fixture
def server(stripes, monkeypatch):
    """Stands in for MNIST's host, on loopback. Set its `fault` to make it misbehave."""
    images, labels = stripes()
    files = {
        "train-images-idx3-ubyte.gz": gzip.compress(
            struct.pack(">4I", 0x803, *images.shape) + images.tobytes()
        ),
        "train-labels-idx1-ubyte.gz": gzip.compress(struct.pack(">2I", 0x801, 90) + bytes(labels.tolist())),
    }

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            body = files[self.path[1:]]
            if host.fault != "no answer":
                self.send_response(200)
                self.send_header("Content-Length", str(len(body)))
                self.end_headers()
                self.wfile.write({"breaks off": body[:50], "wrong sum": body[::-1]}.get(host.fault, body))

    host = HTTPServer(("127.0.0.1", 0), Handler)
    host.fault = None
    sums = {name: f"md5:{hashlib.md5(body).hexdigest()}" for name, body in files.items()}
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setitem(
        named.DOWNLOADS, "mnist", named.Download((f"http://127.0.0.1:{host.server_port}/",), sums)
    )
    threading.Thread(target=host.serve_forever, args=(0.01,), daemon=True).start()
    yield host
    host.shutdown()
    host.server_close()


@pytest.mark.parametrize("fault", ["breaks off", "wrong sum", "no answer"])
def test_a_bad_download_caches_nothing_and_says_what_to_put_where(server, tmp_path, fault):
    server.fault = fault
    with pytest.raises(UserError, match=r"(?s)cache.mnist.*train-images-idx3-ubyte\.gz"):
        load_data("mnist")
    assert not list((tmp_path / "cache/mnist").iterdir())
    server.fault = None
    downloaded = load_data("mnist")
    server.fault = fault
    assert load_data("mnist").fingerprint == downloaded.fingerprint


def test_a_download_reports_its_progress(server, command):
    assert "downloading train-images-idx3-ubyte.gz" in command("data", "mnist").err


def test_of_two_workers_one_unpacks(tmp_path, monkeypatch):
    def unpack(name, folder):
        unpacked.append(name)
        time.sleep(0.2)
        (folder / "cifar-100-binary").mkdir(parents=True)
        for file in ("train.bin", "test.bin"):
            (folder / "cifar-100-binary" / file).write_bytes(bytes(3074))

    unpacked = []
    monkeypatch.setattr(named, "_fetch", lambda *_: None)
    monkeypatch.setattr(named, "_unpack", unpack)
    with ThreadPoolExecutor(2) as workers:
        assert all(found.splits for found in workers.map(named.read_named, ["cifar100"] * 2))
    assert unpacked == ["cifar100"]
