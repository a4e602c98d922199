"""Output folders, and the limits of a job."""

import json
import os
import subprocess
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from PIL import Image

import layerwise
from layerwise import UserError
from layerwise.compute import allowance
from studies.commands.options import Machine

ROOT = Path(__file__).parents[2]


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


@pytest.fixture
def fit(command, npz):
    return lambda *more, **named: command(
        "fit", "--data", npz, "--out", "m", "--widths", "4,4", *more, **named
    )


@pytest.mark.parametrize("out", ["m", "link", "m/../m"])
def test_a_probe_does_not_write_over_its_model(command, npz, fit, out):
    fit()
    Path("link").symlink_to("m")
    before = contents("m")
    assert "reads m" in command("probe", "m", "--data", npz, "--out", out, "--overwrite", status=2).err
    assert contents("m") == before


def test_no_command_writes_over_its_data(command, npz, fit, write_folders):
    fit()
    npz.rename("m/fit.json.npz")
    state = json.loads((record := Path("m/.layerwise/run.json")).read_text())
    record.write_text(json.dumps(state | {"written": [*state["written"], "fit.json.npz"]}))
    assert (
        "delete it" in command("fit", "--data", "m/fit.json.npz", "--out", "m", "--overwrite", status=2).err
    )
    assert (
        "holds images" in command("fit", "--data", write_folders(Path("set")), "--out", "set/a", status=2).err
    )


@pytest.mark.parametrize("content", ["", "{", '{"format_version": 1}'])
def test_overwrite_mends_a_damaged_record(fit, content):
    fit()
    Path("m/.layerwise/run.json").write_text(content)
    Path("m/mine.txt").write_text("kept")
    assert "--overwrite" in fit(status=2).err
    fit("--overwrite", "--seed", 1)
    assert len(list(Path("m").glob("weights-*"))) == 1 and Path("m/mine.txt").exists() and layerwise.load("m")


@pytest.mark.parametrize("spoil", [lambda content: content[:40], lambda content: content[:-300] + bytes(300)])
def test_overwrite_mends_a_damaged_checkpoint(fit, monkeypatch, spoil):
    with monkeypatch.context() as stopped, pytest.raises(ZeroDivisionError):
        stopped.setattr("layerwise.training.solve.add_rbf_readouts", lambda *_: 1 / 0)
        fit()
    (checkpoint,) = Path("m").glob(".layerwise/work-*/block2-*")
    checkpoint.write_bytes(spoil(checkpoint.read_bytes()))
    assert "--overwrite" in fit(status=2).err
    assert json.loads(fit("--overwrite", "--json").out)["test_accuracy"] > 0.9


def test_settings_are_checked_after_the_flags_apply(fit):
    Path("two.toml").write_text("kernels = [3, 3]")
    fit("--config", "two.toml")
    assert [block.spec.kernel for block in layerwise.load("m").blocks] == [3, 3]


def test_a_sweep_s_flags_are_accepted(command, npz):
    Path("on.toml").write_text("refit = true")
    switches = "--overwrite=True", "--config=on.toml", "--refit=False"
    command("fit", f"--data={npz}", "--out=my_model", "--train_size=30", "--widths=[4, 6]", *switches)
    plan = layerwise.load("my_model").plan
    assert plan.widths == (4, 6) and not plan.refit


def test_an_export_says_all_of_its_preprocessing(command, fit, stripes):
    fit()
    assert "BILINEAR" in command("export", "m", "--out", "m.onnx").out
    session = onnxruntime.InferenceSession("m.onnx")
    stored = {
        key: json.loads(text)
        for key, text in session.get_modelmeta().custom_metadata_map.items()
        if "." not in key
    }
    recipe = stored["preprocessing"]
    Image.fromarray(stripes(1, side=120)[0][0]).save("photo.jpg")
    picture = Image.open("photo.jpg")
    picture.draft(None, (recipe["draft"],) * 2)
    picture = picture.convert(recipe["mode"]).resize(
        recipe["resize"][::-1], Image.Resampling[recipe["resample"].upper()]
    )
    (scores,) = session.run(
        None, {"images": np.asarray(picture, "f4")[None, None] / recipe["scale"]["white"]}
    )
    confidence = float((torch.tensor(scores) / stored["temperature"]).softmax(1).max())
    assert float(command("predict", "m", "photo.jpg").out.split(",")[-1]) == pytest.approx(
        confidence, abs=2e-3
    )


@pytest.mark.parametrize(
    "own, limits",
    [
        ("0::/job/step", {"job/memory.max": 2**30, "job/step/memory.max": "max"}),
        ("0::/", {"memory.max": 2**30}),
        ("3:cpu:/x\n4:memory:/docker/unseen", {"memory/memory.limit_in_bytes": 2**30}),
    ],
)
def test_a_container_s_memory_limit_is_the_job_s(monkeypatch, garments, own, limits):
    Path("own").write_text(own)
    for name, limit in limits.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(f"{limit}\n")
    monkeypatch.setattr(allowance, "OWN_GROUPS", Path("own"))
    monkeypatch.setattr(allowance, "GROUPS", Path())
    with pytest.raises(UserError, match=r"can have 1\.0"):
        layerwise.fit(garments, widths=(512, 512))


def test_slurm_s_limits_are_the_job_s_and_its_workers_share_them(monkeypatch):
    for name, value in {"SLURM_MEM_PER_CPU": 512, "SLURM_CPUS_ON_NODE": 2, "SLURM_CPUS_PER_TASK": 1}.items():
        monkeypatch.setenv(name, str(value))
    assert (allowance.memory_allowed(), allowance.processors_allowed()) == (2**30, 1)
    threads = []
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 64)
    monkeypatch.setattr(torch, "set_num_threads", threads.append)
    with Machine().resources():
        assert threads == [1]
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "2")
    assert allowance.memory_allowed() == 2**29


@pytest.mark.parametrize("set_by_user, expected", [({}, [8]), ({"OMP_NUM_THREADS": "1"}, [])])
def test_torchrun_s_workers_share_the_cores_unless_the_user_has_set_the_threads(
    monkeypatch, set_by_user, expected
):
    for name, value in {"OMP_NUM_THREADS": "1", "TORCHELASTIC_RUN_ID": "x", "LOCAL_WORLD_SIZE": "2"}.items():
        monkeypatch.setenv(name, value)
    threads = []
    monkeypatch.setattr("psutil.Process.environ", lambda self: set_by_user)
    monkeypatch.setattr("psutil.cpu_count", lambda logical: 16)
    monkeypatch.setattr("joblib.cpu_count", lambda: 32)
    monkeypatch.setattr(torch, "set_num_threads", threads.append)
    with Machine().resources():
        assert threads == expected


# Stands in for Python and for pip. It makes a venv of itself, and logs what it is asked to install.
PYTHON = """#!/bin/sh
case "$*" in
  *"-m venv"*) rm -rf .venv; mkdir -p .venv/bin; cp "$0" .venv/bin/python; touch .venv/has-pip;;
  *"import pip"*) test -e .venv/has-pip;;
  *"index versions"*) echo "Available versions: $OFFERED";;
  *install*) test -e .venv/has-pip && echo "$*" >> log;;
esac
"""


TESTED_TORCH = (ROOT / "constraints.txt").read_text().strip().removeprefix("torch==")


def make_install(python, offered=TESTED_TORCH):
    Path(".venv/bin").mkdir(parents=True)
    for path in (Path("python"), Path(".venv/bin/python")):
        path.write_text(PYTHON)
        path.chmod(0o755)
    for name in ("Makefile", "pyproject.toml", "constraints.txt", ".python-version"):
        Path(name).write_bytes((ROOT / name).read_bytes())
    return subprocess.run(
        ["make", f"PYTHON={python}", ".venv/.installed"],
        env=os.environ | {"OFFERED": offered},
        capture_output=True,
        text=True,
    )


def test_make_names_the_python_that_it_needs_and_leaves_the_old_venv():
    ran = make_install("./absent")
    assert ran.returncode and "needs Python 3.14" in ran.stdout and Path(".venv/bin/python").exists()


@pytest.mark.parametrize(
    "offered, is_pinned", [(f"9.0.0, {TESTED_TORCH}", True), (f"{TESTED_TORCH}+cpu", True), ("2.11.0", False)]
)
def test_make_mends_a_failed_venv_says_what_it_fetches_and_takes_a_torch_that_exists(offered, is_pinned):
    ran = make_install("./python", offered)
    assert ran.returncode == 0 and "TORCH=cpu" in ran.stdout, ran.stderr
    assert ("constraints.txt" in Path("log").read_text()) == is_pinned


def test_a_fit_may_live_in_its_own_data_folder(command, write_folders):
    for _ in range(2):
        ran = command("fit", "--data", write_folders(Path("set")), "--out", "set", "--widths", 4)
    assert "already holds" in ran.err


def test_a_probe_is_not_reused_once_the_model_has_other_layers(command, npz):
    model = "from torch import nn\ndef net(): return nn.Sequential(nn.Conv2d(1, 4, 3), nn.{}())"
    for name, layer, status in (("a", "ReLU", 0), ("b", "GELU", 2)):
        Path(f"{name}.py").write_text(model.format(layer))
        ran = command("probe", f"{name}.py:net", "--data", npz, "--out", "p", status=status)
    assert "other settings" in ran.err
