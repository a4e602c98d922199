"""Two workers on loopback against one process."""

import io
import json
import multiprocessing
import os
import runpy
import subprocess
import sys
from contextlib import redirect_stdout
from pathlib import Path

import numpy as np
import pytest
import torch

import layerwise
from layerwise import Moments
from layerwise.solving.rbf_fitter import DIRECT_UP_TO
from studies.runs.results import read_results

MERGE = """
import torch
from layerwise import Moments, solve
from layerwise.compute.team import torchrun_team

with torchrun_team(torch.device("cpu")) as team:
    merged = []
    for shards in torch.load("shards.pt"):
        moments = team.merge(Moments().update(*shards[team.rank]))
        merged.append((moments.samples, moments.covariance(), solve(moments, [0.1])[0].weight))
    torch.save(merged, f"merged-{team.rank}.pt")
"""
DESCEND = """
import weakref, torch
from layerwise.compute.team import torchrun_team

with torchrun_team(torch.device("cpu")):
    group = weakref.ref(torch.distributed.group.WORLD)
    torch.optim.AdamW([torch.nn.Parameter(torch.ones(1))]).step()
print("alive" if group() else "gone")
"""


@pytest.fixture
def torchrun(free_port):
    def run(*words):
        launcher = ["--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={free_port}"]
        arguments = [sys.executable, "-m", "torch.distributed.run", *launcher, *map(str, words)]
        ran = subprocess.run(arguments, capture_output=True, text=True, timeout=240)
        assert ran.returncode == 0, ran.stderr
        return ran.stdout

    return run


def work(rank, port, folder, environment, words):
    """Runs a script, or `-m` and a module, in the environment that `torchrun` gives a worker."""
    team = {"RANK": rank, "LOCAL_RANK": rank, "WORLD_SIZE": 2, "LOCAL_WORLD_SIZE": 2, "MASTER_PORT": port}
    os.environ.update(environment, MASTER_ADDR="127.0.0.1", **{k: str(v) for k, v in team.items()})
    os.chdir(folder)
    run, sys.argv = (runpy.run_module, words[1:]) if words[0] == "-m" else (runpy.run_path, words)
    with redirect_stdout(io.StringIO()) as printed:
        try:
            run(sys.argv[0], run_name="__main__")
        except SystemExit as stopped:
            assert not stopped.code
    return printed.getvalue()


@pytest.fixture(scope="module")
def workers():
    with multiprocessing.get_context("spawn").Pool(2) as pool:
        yield pool


@pytest.fixture
def in_pair(workers, free_port):
    """As `torchrun`, in two processes that are kept: starting them takes longer than most of these jobs."""

    def run(*words):
        job = free_port, Path.cwd(), dict(os.environ), list(map(str, words))
        return "".join(workers.starmap_async(work, [(rank, *job) for rank in (0, 1)], 1).get(timeout=240))

    return run


def test_a_teams_threads_end_with_it_even_after_descent(torchrun):
    Path("descend.py").write_text(DESCEND)
    assert torchrun("descend.py").count("gone") == 2


def test_unequal_shards_with_different_means_merge_to_one_pass(in_pair):
    source = torch.Generator().manual_seed(0)
    features, targets = torch.randn(500, 20, generator=source), torch.randn(500, 3, generator=source)
    features[70:] += 5
    cases = [[(features[rows], targets[rows]) for rows in (slice(end), slice(end, None))] for end in (70, 0)]
    torch.save(cases, "shards.pt")
    Path("merge.py").write_text(MERGE)
    in_pair("merge.py")
    whole = Moments().update(features, targets)
    for samples, covariance, weight in (each for rank in "01" for each in torch.load(f"merged-{rank}.pt")):
        assert samples == 500
        torch.testing.assert_close(covariance, whole.covariance(), atol=1e-5, rtol=0)
        torch.testing.assert_close(weight, layerwise.solve(whole, [0.1])[0].weight, atol=1e-5, rtol=0)


@pytest.mark.parametrize("rule, readout", [("obv", "rbf"), ("patches", "linear"), ("local", "rbf")])
def test_two_workers_fit_the_network_that_one_process_does(command, in_pair, rule, readout):
    Path("short.toml").write_text("descent = {epochs = 1}")
    arguments = (
        "fit",
        "--rule",
        rule,
        f"--readout={readout}",
        "--widths",
        "6,8",
        "--train-size",
        700,
        "--config",
        "short.toml",
        "--json",
    )
    alone = json.loads(command(*arguments, "--out", "one").out)
    shared = json.loads(in_pair("-m", "studies", *arguments, "--out", "two"))
    images = layerwise.load_data("sample").test.images
    torch.testing.assert_close(*(layerwise.load(name)(images) for name in ("one", "two")), atol=0.02, rtol=0)
    # Rounding tips the few images whose best two scores are nearly tied.
    assert shared["test_accuracy"] == pytest.approx(alone["test_accuracy"], abs=0.01)


@pytest.mark.parametrize("flags", [(), ("--nodes", 1500)], ids=["every image", "fewer nodes"])
def test_two_workers_share_an_iterative_solve(command, in_pair, stripes, flags):
    images, labels = stripes(5200, side=6)
    labels[::3] = np.random.default_rng(0).integers(3, size=len(labels[::3]))
    np.savez(
        "many.npz", x_train=images[:5000], y_train=labels[:5000], x_test=images[5000:], y_test=labels[5000:]
    )
    Path("exact.toml").write_text("solver_tolerance = 0.002")
    arguments = (
        "fit",
        "--data",
        "many.npz",
        "--rule",
        "random",
        "--widths",
        4,
        "--config",
        "exact.toml",
        *flags,
    )
    command(*arguments, "--out", "one")
    in_pair("-m", "layerwise", *arguments, "--out", "two")
    alone, shared = (layerwise.load(name) for name in ("one", "two"))
    assert len(shared.readout.nodes) == 1500 if flags else len(shared.readout.nodes) > DIRECT_UP_TO
    test = torch.tensor(images[5000:, None])
    torch.testing.assert_close(shared(test), alone(test), atol=0.03, rtol=0)


def test_two_workers_probe_as_one_process_does(command, in_pair):
    arguments = "probe", "layerwise:LeNet5", "--train-size", 300, "--test-size", 300, "--json"
    alone = json.loads(command(*arguments, "--out", "one").out)["cuts"]
    shared = json.loads(in_pair("-m", "layerwise", *arguments, "--out", "two"))["cuts"]
    assert [cut["test_accuracy"] for cut in shared] == pytest.approx(
        [c["test_accuracy"] for c in alone], abs=0.004
    )


def test_a_study_shares_out_its_trials(torchrun, npz):
    example = Path(__file__).parents[2] / "examples" / "own_ideas.py"
    arguments = "study", "pca-against-obv", "--plugin", example, "--data", npz, "--seeds", 2
    printed = torchrun("-m", "studies", *arguments, "--out", "two")
    results = read_results(Path("two"))
    assert printed.count("Report:") == 1
    assert [(t.arm, t.seed, t.status) for t in results.trials] == [
        (arm, seed, "done") for seed in (0, 1) for arm in ("obv", "pca")
    ]
