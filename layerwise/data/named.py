"""The data sets that go by name: the embedded sample, and public ones in the cache folder."""

import os
import tarfile
from dataclasses import dataclass
from pathlib import Path

import platformdirs
from filelock import FileLock

from layerwise.base.errors import UserError
from layerwise.base.files import write_atomically
from layerwise.base.progress import Progress, silent
from layerwise.data.arrays import read_npz
from layerwise.data.cifar import read_cifar
from layerwise.data.idx import idx_files, read_idx_set
from layerwise.data.splits import RawSplits

FASHION_CLASSES = (
    "T-shirt/top", "Trouser", "Pullover", "Dress", "Coat", "Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot",
)  # fmt: skip
CIFAR_FOLDER = "cifar-10-batches-bin"
CIFAR_BATCHES = (*(f"data_batch_{number}.bin" for number in range(1, 6)), "test_batch.bin")
# Each archive's folder, its list of class names, and its batches.
CIFAR_ARCHIVES = {
    "cifar10": (CIFAR_FOLDER, "batches.meta.txt", CIFAR_BATCHES),
    "cifar100": ("cifar-100-binary", "fine_label_names.txt", ("train.bin", "test.bin")),
}


@dataclass(frozen=True)
class Download:
    mirrors: tuple[str, ...]
    checksums: dict[str, str]


DOWNLOADS = {
    "mnist": Download(
        (
            "https://ossci-datasets.s3.amazonaws.com/mnist/",
            "https://storage.googleapis.com/cvdf-datasets/mnist/",
        ),
        {
            "train-images-idx3-ubyte.gz": "md5:f68b3c2dcbeaaa9fbdd348bbdeb94873",
            "train-labels-idx1-ubyte.gz": "md5:d53e105ee54ea40749a09fcbcd1e9432",
            "t10k-images-idx3-ubyte.gz": "md5:9fb629c4189551a2d022fa330f9573f3",
            "t10k-labels-idx1-ubyte.gz": "md5:ec29112dd5afa0611ce80d1b7f02629c",
        },
    ),
    "fashion-mnist": Download(
        ("http://fashion-mnist.s3-website.eu-central-1.amazonaws.com/",),
        {
            "train-images-idx3-ubyte.gz": "md5:8d4fb7e6c68d591d4c3dfef9ec88bf0d",
            "train-labels-idx1-ubyte.gz": "md5:25c81989df183df01b3e8a0aad5dffbe",
            "t10k-images-idx3-ubyte.gz": "md5:bef4ecab320f06d8554ea6380940ec79",
            "t10k-labels-idx1-ubyte.gz": "md5:bb300cfdad3c16e7a12a480ee83cd310",
        },
    ),
    "cifar10": Download(
        ("https://www.cs.toronto.edu/~kriz/",),
        {"cifar-10-binary.tar.gz": "sha256:c4a38c50a1bc5f3a1c5537f2155ab9d68f9f25eb1ed8d9ddda3db29a59bca1dd"},
    ),
    "cifar100": Download(
        ("https://www.cs.toronto.edu/~kriz/",),
        {"cifar-100-binary.tar.gz": "md5:03b5dce01913d631647c71ecec9e9cb8"},
    ),
}
NAMES = ("sample", *DOWNLOADS)


def cache_folder() -> Path:
    return Path(os.environ.get("LAYERWISE_DATA") or platformdirs.user_cache_dir("layerwise")).expanduser()


def read_named(name: str, progress: Progress = silent) -> RawSplits:
    folder = cache_folder() / name
    if name in CIFAR_ARCHIVES:
        return read_cifar(_cifar_batches(name, folder, progress))
    if name == "sample":
        found = read_npz(Path(__file__).parent / "sample" / "fashion-mnist.npz")
    else:
        if _missing(name, folder):
            with _alone_in(folder):
                _fetch(name, folder, progress)
        found = read_idx_set(idx_files(folder))
    if name != "mnist":
        name_of = {str(number): garment for number, garment in enumerate(FASHION_CLASSES)}
        found.splits = {role: (x, [name_of.get(n, n) for n in y]) for role, (x, y) in found.splits.items()}
        found.classes = FASHION_CLASSES
    return found


def _alone_in(folder: Path) -> FileLock:
    """Of several workers, one downloads and unpacks while the others wait."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    return FileLock(folder.with_name(f".{folder.name}.lock"))


def _cifar_batches(name: str, folder: Path, progress: Progress) -> list[Path]:
    inner, _, files = CIFAR_ARCHIVES[name]
    batches = [folder / inner / file for file in files]
    if not all(map(Path.is_file, batches)):
        with _alone_in(folder):
            if not all(map(Path.is_file, batches)):
                _fetch(name, folder, progress)
                _unpack(name, folder)
    return batches


def _unpack(name: str, folder: Path) -> None:
    inner, class_names, files = CIFAR_ARCHIVES[name]
    archive = folder / next(iter(DOWNLOADS[name].checksums))
    try:
        with tarfile.open(archive) as tar:
            for file in (class_names, *files):
                if member := tar.extractfile(f"{inner}/{file}"):
                    write_atomically(folder / inner / file, member.read())
    except (tarfile.TarError, EOFError, KeyError) as error:
        raise UserError(f"cannot unpack {archive}: {error}. Delete it and run again.") from None


def _missing(name: str, folder: Path) -> list[str]:
    """Files already there are trusted, since repacking changes their sums."""
    paths = (folder / file for file in DOWNLOADS[name].checksums)
    return [path.name for path in paths if not path.is_file() and not path.with_suffix("").is_file()]


def _fetch(name: str, folder: Path, progress: Progress) -> None:
    download, missing = DOWNLOADS[name], _missing(name, folder)
    for index, file in enumerate(missing):
        if (fault := _retrieve(download, file, folder, progress)) is not None:
            addresses = "".join(f"\n  {download.mirrors[0]}{rest}" for rest in missing[index:])
            raise UserError(
                f"{name} is not in {folder}, and downloading it failed ({fault}). Put these files in that"
                f" folder, or point LAYERWISE_DATA at the folder above yours:{addresses}"
            )


@dataclass
class _Kilobytes:
    """What pooch asks of a progress bar."""

    file: str
    progress: Progress
    total: int = 0
    done: int = 0

    def update(self, count: int) -> None:
        self.done += count
        self.progress(f"downloading {self.file} (kB)", self.done // 1000, max(self.total, self.done) // 1000)

    def reset(self) -> None:
        self.done = 0

    close = reset


def _retrieve(download: Download, file: str, folder: Path, progress: Progress) -> str | None:
    """Try each mirror. Returns what went wrong with the last, or None once the file is there."""
    import pooch  # Slow to import, and most runs download nothing.

    fault = None
    for mirror in download.mirrors:
        try:
            getter = pooch.HTTPDownloader(progressbar=_Kilobytes(file, progress), chunk_size=2**16)
            pooch.retrieve(mirror + file, download.checksums[file], file, folder, downloader=getter)
        except ValueError:
            fault = f"{file} arrived with the wrong checksum"
        except OSError as error:
            fault = f"{type(error).__name__} on {file}"
        else:
            return None
    return fault
