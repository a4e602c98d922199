"""A real GPU against the CPU. Where there is none, these are skipped."""

import json
import os
import runpy
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from torch import nn

import layerwise
import probes
from layerwise import Score, fit
from layerwise.base.seeds import seeded
from layerwise.rules.shared.rule import find_rule, rescheduled, rule_names, schedule_of
from studies.catalog import questions
from studies.catalog.rules.memory import MemoryWatch

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
GPU = layerwise.Resources(device=torch.device("cuda"))


def short(tiny, rule):
    plan = tiny.but(rule=rule, widths=(20, 20))
    return rescheduled(plan, epochs=1, batch_size=20) if schedule_of(plan) else plan


def accuracy(model, data):
    return Score.of(model(data.test.images[:]), data.test.labels).accuracy


def close(found, expected, within=2e-3):
    torch.testing.assert_close(found.cpu(), expected, atol=within, rtol=0)


def cnn():
    with seeded("cnn"):
        return nn.Sequential(*(nn.Sequential(nn.Conv2d(c, 32, 3, 2, 1), nn.ReLU()) for c in (1, 32, 32)))


def transformer():
    import transformers

    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
    with seeded("transformer"):
        return transformers.ViTModel(
            transformers.ViTConfig(image_size=28, patch_size=7, num_channels=1, **sizes)
        )


@pytest.mark.parametrize("rule", rule_names())
def test_each_rule_learns_as_on_the_cpu_and_repeats_exactly(garments, tiny, rule):
    plan, state = short(tiny, rule), torch.cuda.get_rng_state()
    first, again = (fit(garments, plan=plan, resources=GPU) for _ in range(2))
    assert all(each.is_cpu for each in first.state_dict().values())
    assert torch.equal(torch.cuda.get_rng_state(), state)
    assert accuracy(first, garments) == pytest.approx(accuracy(fit(garments, plan=plan), garments), abs=0.04)
    images = garments.test.images
    close(first.scores(images, GPU)["fused"], first(images[:]))
    torch.testing.assert_close(first.state_dict(), again.state_dict(), atol=0, rtol=0)


@pytest.mark.parametrize("rule", [rule for rule in rule_names() if find_rule(rule).has_head])
def test_each_head_learns_as_on_the_cpu(garments, tiny, rule):
    plan = short(tiny, rule)
    found, expected = (
        accuracy(layerwise.fit_own_head(garments, plan=plan, resources=resources), garments)
        for resources in (GPU, layerwise.Resources())
    )
    assert found == pytest.approx(expected, abs=0.05)


@pytest.mark.parametrize(
    "settings",
    [
        {"readout": "linear"},
        {"nodes": 300, "solver_tolerance": 1e-3},
        {"solver_tolerance": 1e-3},
        {"training_views": 2, "class_weight": "balanced", "refit": True, "solver_tolerance": 1e-3},
    ],
    ids=str,
)
def test_each_readout_gives_the_cpu_s_scores(garments, tiny, monkeypatch, settings):
    monkeypatch.setattr("layerwise.solving.rbf_fitter.DIRECT_UP_TO", 0)
    plan, images = tiny.but(rule="random", **settings), garments.test.images[:]
    close(fit(garments, plan=plan, resources=GPU)(images), fit(garments, plan=plan)(images), 0.02)


def test_bfloat16_costs_little_and_int8_is_refused(garments, tiny, network):
    rounded = fit(garments, plan=tiny, precision="bfloat16", resources=GPU)
    assert accuracy(rounded, garments) == pytest.approx(accuracy(network, garments), abs=0.04)
    with pytest.raises(layerwise.UserError, match="it needs the CPU"):
        fit(garments, plan=tiny, precision="int8", resources=GPU)


def test_the_user_s_tf32_changes_no_weight_and_stays_set(garments, tiny, monkeypatch):
    expected = fit(garments, plan=tiny, resources=GPU)
    monkeypatch.setattr(torch.backends.cuda.matmul, "allow_tf32", True)
    found = fit(garments, plan=tiny, resources=GPU)
    assert torch.backends.cuda.matmul.allow_tf32
    torch.testing.assert_close(found.state_dict(), expected.state_dict(), atol=0, rtol=0)


def test_the_user_s_autocast_changes_no_weight(garments, tiny):
    expected = fit(garments, plan=tiny, resources=GPU)
    with torch.autocast("cuda"):
        found = fit(garments, plan=tiny, resources=GPU)
    torch.testing.assert_close(found.state_dict(), expected.state_dict(), atol=0, rtol=0)


@pytest.mark.parametrize("keep_features", [False, True])
def test_an_update_gives_the_cpu_s_scores(garments, tiny, keep_features):
    fewer = layerwise.load_data("sample", train_size=300, validation_size=200, test_size=300)
    before, images = fit(fewer, plan=tiny, keep_features=keep_features), garments.test.images[:]
    found = layerwise.update(before, garments, resources=GPU)
    close(found(images), layerwise.update(before, garments)(images), 0.02)


@pytest.fixture(params=["linear", "rbf"])
def fitted(request, garments, tiny):
    return fit(garments, plan=tiny, readout=request.param)


def test_a_network_moves_like_any_module(garments, fitted):
    images = garments.test.images[:]
    expected = fitted.probabilities(images)
    close(fitted.cuda().probabilities(images.cuda()), expected, 0.01)


USES = {
    "scores": lambda network, data: network.scores(data.test.images)["fused"],
    "scores on it": lambda network, data: network.scores(data.test.images, GPU)["fused"],
    "save": lambda network, data: network.save("model") or layerwise.load("model")(data.test.images[:]),
    "export": lambda network, data: (
        layerwise.export(network, "model.pt2"),
        torch.export.load("model.pt2").module()(data.test.images[:] / 255),
    )[1],
    "update": lambda network, data: layerwise.update(network, data).cpu()(data.test.images[:]),
    "probe": lambda network, data: torch.tensor(probes.probe(network, data).test_accuracy),
    "suspects": lambda network, data: layerwise.suspect_labels(network, data.train).of_label,
    "table": lambda network, data: torch.tensor(network.table()["flops"].to_numpy()),
}


@pytest.mark.parametrize("use", USES.values(), ids=USES)
def test_a_network_that_was_moved_there_still_works_and_stays(garments, fitted, use):
    expected = use(fitted, garments)
    close(use(fitted.cuda(), garments), expected, 0.01)
    assert all(each.is_cuda for each in fitted.state_dict().values())


GIVEN = {
    "pair": lambda images, labels: (images, labels),
    "dataset": torch.utils.data.TensorDataset,
}


@pytest.mark.parametrize("given", GIVEN.values(), ids=GIVEN)
def test_images_that_are_there_already_load_alike(garments, given):
    images, labels = garments.train.images[:] / 255, garments.train.labels
    found, expected = (layerwise.load_data(given(images.to(at), labels.to(at))) for at in ("cuda", "cpu"))
    assert torch.equal(found.train.images[:], expected.train.images[:])
    assert torch.equal(found.train.labels, expected.train.labels)


def test_images_that_are_there_already_score_alike(garments, network):
    images = garments.test.images[:]
    close(network.scores(images.cuda(), GPU)["fused"], network(images))


@pytest.mark.parametrize("make", [cnn, transformer])
@pytest.mark.parametrize("home, resources", [("cpu", GPU), ("cuda", GPU), ("cuda", layerwise.Resources())])
def test_a_probe_agrees_with_the_cpu_and_leaves_the_model_where_it_was(garments, make, home, resources):
    expected, model = probes.probe(make(), garments), make().to(home)
    found = probes.probe(model, garments, resources=resources)
    assert [cut.test_accuracy for cut in found.cuts] == pytest.approx(
        [cut.test_accuracy for cut in expected.cuts], abs=0.01
    )
    assert {each.device.type for each in model.parameters()} == {home}


@pytest.mark.parametrize("make", [cnn, transformer])
@pytest.mark.parametrize("home, resources", [("cpu", GPU), ("cuda", GPU), ("cuda", layerwise.Resources())])
def test_a_fit_on_a_backbone_is_stored_for_the_cpu(garments, make, home, resources):
    fit(garments, backbone=make().to(home), readout="rbf", resources=resources).save("model")
    found, expected = layerwise.load("model"), fit(garments, backbone=make(), readout="rbf")
    # Any rounding, on the CPU too, can change a node's 7-bit code or the penalty that is chosen.
    assert accuracy(found, garments) == pytest.approx(accuracy(expected, garments), abs=0.02)
    close(*(next(iter(each.scores(garments.test.images).values())) for each in (found, expected)))


def test_a_cut_of_a_model_that_is_there_runs_on_either(garments):
    images, cut = garments.test.images[:], probes.probe(cnn().cuda(), garments).truncate()
    expected = cut(images)
    close(cut.scores(images, GPU)["fused"], expected)
    close(cut.cuda()(images.cuda()), expected, 0.05)


def test_a_cut_s_time_is_taken_when_the_gpu_has_reached_it(garments):
    events, model = [], cnn().cuda()
    subject = probes.Subject.of(model, garments.train.images)
    model[1][0].register_forward_hook(lambda *_: torch.cuda._sleep(10**8))
    model[2][0].register_forward_pre_hook(lambda *_: events.append(torch.cuda.current_stream().query()))
    probes.latencies(subject, subject.pick(["1", "2"]), garments.train.images)
    assert events and all(events)


def test_a_rule_s_memory_counts_the_gpu_s():
    with MemoryWatch(GPU.device) as watch:
        torch.empty(2**32, dtype=torch.uint8, device="cuda")
    assert watch.rise >= 2**32


def test_caches_leave_room_on_the_gpu():
    assert GPU.room_on_device(2**50) < torch.cuda.get_device_properties(0).total_memory
    assert GPU.room_on_device(1000) == 1000


@pytest.mark.parametrize("name", questions())
def test_each_study_runs_there(command, name):
    small = runpy.run_path(Path(__file__).parents[1] / "studies" / "test_studies.py")
    small["SMALL"]["rules"] = {"seeds": 1, "budget": 1, "shares": [1], "tries": 1, "reruns": 0}
    command(*small["configure"](name), "--device", "cuda", "--out", "report")
    results = json.loads(Path("report/results.json").read_text())
    assert {trial["status"] for trial in results["trials"]} == {"done"}
    assert torch.cuda.get_device_name() in results["provenance"]["hardware"]


def test_more_workers_than_gpus_give_one_worker_s_result(command, free_port):
    words = ["fit", "--widths", "8,8", "--train-size", "600", "--rule", "random", "--device", "cuda"]
    command(*words, "--out", "one")
    launcher = ["--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={free_port}"]
    ran = subprocess.run(
        [sys.executable, "-m", "torch.distributed.run", *launcher, "-m", "layerwise", *words, "--out", "two"],
        env=os.environ | {"CUDA_VISIBLE_DEVICES": "0", "NCCL_SOCKET_IFNAME": "lo"},
        capture_output=True,
        text=True,
        timeout=100,
    )
    assert ran.returncode == 0, ran.stderr[:2500]
    images = layerwise.load_data().test.images[:100]
    close(layerwise.load("two")(images), layerwise.load("one")(images), 0.02)


def test_a_full_gpu_is_a_clear_error(command):
    torch.cuda.empty_cache()
    torch.cuda.set_per_process_memory_fraction(1e-5)
    try:
        assert "--device cpu" in command("fit", "--device", "cuda", "--out", "model", status=2).err
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
