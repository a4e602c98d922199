"""A real `layerwise` command, timed and weighed from outside, and large inputs for it."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

import layerwise
from benchmarks.side import PEAK_UNIT, Run

# A child starts with its parent's peak, so a small process stands between this one and the command.
WEIGH = """
import resource, subprocess, sys
status = subprocess.run(sys.argv[1:]).returncode
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
sys.exit(status)
"""


def run_command(folder: Path, words: Sequence[str], launcher: Sequence[str] = (), threads: int = 0) -> Run:
    """Memory is the largest resident size of any one process, mapped files included."""
    command = [
        sys.executable,
        "-m",
        *launcher,
        "layerwise",
        *words,
        "--out",
        tempfile.mkdtemp(dir=folder),
        "--json",
    ]
    settings = os.environ | ({"OMP_NUM_THREADS": str(threads)} if threads else {})
    ran = subprocess.run(
        [sys.executable, "-c", WEIGH, *command], env=settings, capture_output=True, text=True
    )
    *printed, peak = ran.stdout.splitlines()
    run = {"peak_gib": int(peak) * PEAK_UNIT / 2**30}
    if ran.returncode == 2 and "--memory allows" in ran.stderr:
        return run | {"refused": True}
    if ran.returncode:
        raise RuntimeError(ran.stderr)
    return run | {key: json.loads(printed[0])[key] for key in ("seconds", "test_accuracy")}


def many_images(folder: Path, n: int, k: int = 10) -> list[str]:
    """CIFAR-10 repeated with fresh noise. Past ten classes, each is split further by a faint colour cast."""
    data, source = layerwise.load_data("cifar10"), np.random.default_rng(0)
    casts = source.integers(-40, 41, (k, 3, 2, 2)).repeat(16, 2).repeat(16, 3) * (k > 10)
    folder.mkdir()
    for name, split, count in (("train", data.pool, n), ("test", data.test, len(data.test))):
        pixels, rows = split.images[:].numpy(), np.arange(count) % len(split)
        labels = split.labels.numpy()[rows] + 10 * source.integers(k // 10, size=count)
        images = np.lib.format.open_memmap(folder / f"x_{name}.npy", "w+", np.uint8, (count, 3, 32, 32))
        for part in np.array_split(np.arange(count), count // 2000):
            noise = source.integers(-4, 5, (len(part), 1, 32, 32), np.int16)
            images[part] = (pixels[rows[part]] + noise + casts.astype(np.int16)[labels[part]]).clip(0, 255)
        images.flush()
        np.save(folder / f"y_{name}.npy", labels)
    return ["--data", str(folder)]
