"""Real processes and real signals."""

import json
import resource
import signal
import time
from pathlib import Path

import pytest
import torch

import layerwise
from studies.runs.results import read_results

# A rule that waits at a chosen call, so that a signal arrives at a known point.
GATE = """
import os, pathlib, time
import layerwise
from layerwise.rules.obv import learn

@layerwise.register_rule("gated", uses_labels=True, shares_work=True)
def gated(spec, lesson):
    with open("calls", "a") as calls:
        print(lesson.seed, lesson.depth, file=calls)
    while os.path.exists(f"wait-{lesson.seed}-{lesson.depth}"):
        pathlib.Path(f"waiting-{os.getpid()}").touch()
        time.sleep(0.02)
    return learn(spec, lesson)
"""
STUDY = """
seeds = 3
rules = ["gated"]
group_size = 1
population_rules = ["random"]
tuning = [{}]
network = {widths = [4, 4]}
"""


@pytest.fixture
def jobs(npz, forget_plugins):
    Path("gate.py").write_text(GATE)
    Path("small.toml").write_text(STUDY)
    common = "--data", npz, "--plugin", "gate.py"
    return {
        "fit": ("fit", *common, "--rule", "gated", "--widths", "4,4,4"),
        "study": ("study", "truncation", *common, "--config", "small.toml"),
    }


def held_at(gate, process, workers=1):
    """The ids of the workers, once they all wait at the gate."""
    deadline = time.monotonic() + 120
    while len(waiting := list(Path().glob("waiting-*"))) < workers:
        assert process.poll() is None and time.monotonic() < deadline, process.stderr.read()
        time.sleep(0.02)
    assert gate.exists()
    return sorted(int(path.name.removeprefix("waiting-")) for path in waiting)


def outcome(job, folder):
    if job == "study":
        return read_results(Path(folder)).findings
    return json.loads(Path(folder, "model.json").read_text())["weights"]


@pytest.mark.parametrize("job, place", [("fit", "0-2"), ("study", "2-0")])
@pytest.mark.parametrize("stop, status", [(signal.SIGINT, 130), (signal.SIGKILL, -9)])
def test_a_stopped_run_resumes_to_the_same_result(command, start, jobs, job, place, stop, status):
    (gate := Path(f"wait-{place}")).touch()
    # A shell's background job ignores Ctrl-C, and its children would inherit that.
    process = start(
        *jobs[job], "--out", "run", preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    )
    held_at(gate, process)
    assert "another run is writing" in command(*jobs[job], "--out", "run", status=2).err
    process.send_signal(stop)
    assert "Traceback" not in process.communicate(timeout=120)[1] and process.returncode == status
    gate.unlink()
    Path("calls").unlink()
    command(*jobs[job], "--out", "run")
    assert Path("calls").read_text().splitlines()[0] == place.replace("-", " ")
    command(*jobs[job], "--out", "undisturbed")
    assert outcome(job, "run") == outcome(job, "undisturbed")


@pytest.mark.parametrize("job, change", [("fit", ("--seed", 1)), ("study", ("--seeds", 2))])
def test_a_full_disk_leaves_the_older_result_whole(command, start, jobs, job, change):
    command(*jobs[job], "--out", "run")
    before, again = outcome(job, "run"), (*jobs[job], "--out", "run", *change, "--overwrite")
    process = start(*again, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (6000, 6000)))
    errors = process.communicate()[1]
    assert process.returncode == 2 and "Finished work is kept" in errors and "Traceback" not in errors
    assert outcome(job, "run") == before and not list(Path("run").rglob("*.partial"))
    command(*again)
    assert outcome(job, "run") != before


def test_a_dead_worker_ends_the_job_with_an_error(start, jobs, free_port):
    # Started by hand, since torchrun itself would stop the survivor.
    (gate := Path("wait-0-1")).touch()
    team = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port), "WORLD_SIZE": "2"}
    leader, helper = (start(*jobs["fit"], "--out", "run", env=team | {"RANK": rank}) for rank in "01")
    held_at(gate, leader, workers=2)
    helper.kill()
    gate.unlink()
    errors = leader.communicate(timeout=120)[1]
    assert (
        leader.returncode == 2 and "lost contact with another worker" in errors and "Traceback" not in errors
    )


@pytest.mark.parametrize("device", ["cuda", "mps"])
def test_an_absent_device_is_a_clear_error(command, monkeypatch, device):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
    assert f"no {device} device" in command("fit", "--out", "m", "--device", device, status=2).err
    assert layerwise.compute.resources.find_device("auto").type == "cpu"
