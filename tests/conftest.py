import os
import random
import runpy
import socket
import subprocess
import sys
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from unittest.mock import patch

import hypothesis
import numpy as np
import pytest
from PIL import Image

import layerwise
from layerwise.rules.shared.rule import RULES, TRAINERS
from layerwise.solving.codes import CODES
from studies import cli

hypothesis.settings.register_profile("quick", derandomize=True, deadline=None, max_examples=25, database=None)
hypothesis.settings.load_profile("quick")


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    """No test sees the user's data, accounts or working folder."""
    for name in [name for name in os.environ if name.startswith("WANDB_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("LAYERWISE_DATA", str(tmp_path / "cache"))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def garments():
    return layerwise.load_data("sample", train_size=600, validation_size=200, test_size=300)


@pytest.fixture(scope="session")
def tiny():
    return layerwise.Plan(widths=(6, 8, 8), patches=8, directions=32).but(descent={"epochs": 1})


@pytest.fixture(scope="session")
def network(garments, tiny):
    return layerwise.fit(garments, plan=tiny)


@pytest.fixture(scope="session")
def stripes():
    """Makes noisy uint8 images (n, side, side) whose class is the angle of their stripes."""

    def make(n=90, k=3, side=12, seed=0):
        source, labels = np.random.default_rng(seed), np.arange(n) % k
        angles, (down, across) = np.pi * labels[:, None, None] / k, np.mgrid[:side, :side]
        waves = np.sin(1.5 * (down * np.cos(angles) + across * np.sin(angles)) + source.random((n, 1, 1)))
        return (128 + 80 * waves + source.normal(0, 12, waves.shape)).clip(0, 255).astype(np.uint8), labels

    return make


@pytest.fixture(scope="session")
def write_folders(stripes):
    def write(root, names=("a", "b", "c"), each=10, seed=0, suffixes=(".png",)):
        for index, (image, label) in enumerate(
            zip(*stripes(each * len(names), len(names), seed=seed), strict=True)
        ):
            path = root / names[label] / f"{index}{suffixes[index // len(names) % len(suffixes)]}"
            path.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(image).save(path)
        return root

    return write


@pytest.fixture
def npz(tmp_path, stripes):
    (x, y), (x_test, y_test) = stripes(), stripes(30, seed=1)
    np.savez(tmp_path / "stripes.npz", x_train=x, y_train=y, x_test=x_test, y_test=y_test)
    return tmp_path / "stripes.npz"


@dataclass
class Ran:
    status: int
    out: str
    err: str


@pytest.fixture
def command(monkeypatch, capsys):
    """Runs the real command line in this process, and checks its exit status."""

    def run(*words, status=0):
        capsys.readouterr()
        monkeypatch.setattr(sys, "argv", ["layerwise", *map(str, words)])
        with pytest.raises(SystemExit) as stopped:
            cli.main()
        ran = Ran(stopped.value.code or 0, *capsys.readouterr())
        assert ran.status == status, ran.err
        return ran

    return run


@pytest.fixture(scope="session")
def mismatches():
    """Where a report's answer differs from what a script with none of our code computes."""
    return runpy.run_path(Path(__file__).parents[1] / "reports" / "recompute.py")["mismatches"]


@pytest.fixture
def forget_plugins():
    """Afterwards, the rules and codes that a test has registered are gone again."""
    with patch.dict(RULES), patch.dict(TRAINERS), patch.dict(CODES):
        yield


@pytest.fixture
def free_port():
    # Below the ports that the system hands out, which another test's workers could take before ours start.
    for port in random.SystemRandom().sample(range(20_000, 32_768), 20):
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port
    pytest.fail("No port on loopback was free.")


@pytest.fixture
def start():
    """Starts the command line as a process of its own."""
    started = []

    def popen(*words, env=(), **options):
        arguments = [sys.executable, "-m", "layerwise", *map(str, words)]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        started.append(subprocess.Popen(arguments, env=os.environ | dict(env), **pipes, **options))
        return started[-1]

    yield popen
    for process in started:
        process.kill()
        process.communicate()
