"""A simulated accelerator: it computes on the CPU, and refuses what CUDA or MPS would refuse."""

import subprocess
import sys

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode, return_and_correct_aliasing
from torch.utils._pytree import tree_leaves, tree_map_only

import layerwise
import probes
from layerwise.base.seeds import seeded
from layerwise.training.own_head import with_readouts

aten = torch.ops.aten
DEVICE = torch.device("meta")
ON_DEVICE = layerwise.Resources(device=DEVICE)
INDEXING = (aten.index.Tensor, aten.index_put_.default, aten.index_put.default)


class Remote(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, values):
        assert values.dtype != torch.float64, "MPS has no float64"
        layout = {"strides": values.stride(), "storage_offset": values.storage_offset()}
        remote = cls._make_wrapper_subclass(cls, values.shape, dtype=values.dtype, device=DEVICE, **layout)
        remote.values = values
        return remote

    @classmethod
    def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
        raise AssertionError("a tensor was left on the device")


class Accelerator(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.ran = set()

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
        remote = any(isinstance(tensor, Remote) for tensor in tensors)
        stays = kwargs["device"] == DEVICE if kwargs.get("device") else remote
        if not remote and not stays:
            return func(*args, **kwargs)
        may_mix = func is aten.copy_.default or (func in INDEXING and isinstance(args[0], Remote))
        if remote and not may_mix:
            assert all(isinstance(t, Remote) or t.ndim == 0 for t in tensors), f"{func} mixes devices"
        if func is aten._adaptive_avg_pool2d.default:
            sides = zip(args[0].shape[2:], args[1], strict=True)
            assert all(side % cells == 0 for side, cells in sides), "MPS pools only into equal cells"
        self.ran.add(func)
        plain, named = tree_map_only(Remote, lambda tensor: tensor.values, (args, kwargs))
        output = func(*plain, **named | ({"device": torch.device("cpu")} if "device" in named else {}))
        if func is aten.copy_.default:
            return args[0]
        if not stays:
            return output
        return return_and_correct_aliasing(func, args, kwargs, tree_map_only(torch.Tensor, Remote, output))


@pytest.fixture(scope="module")
def few():
    return layerwise.load_data("sample", train_size=200, validation_size=100, test_size=100)


def test_the_simulation_refuses_mixed_devices_and_float64():
    with Accelerator():
        with pytest.raises(AssertionError, match="mixes devices"):
            torch.ones(2).to(DEVICE) + torch.ones(2)
        with pytest.raises(AssertionError, match="float64"):
            torch.ones(2).to(DEVICE).double()


@pytest.mark.parametrize(
    "settings",
    [
        *({"rule": rule} for rule in ("obv", "random", "patches", "projection", "local", "backprop")),
        {"rule": "local", "head": False, "descent": {"epochs": 1, "flip": True, "shift": 1}},
        {"training_views": 2, "class_weight": "balanced", "grids": (1, 1)},
    ],
    ids=str,
)
def test_a_fit_on_a_device_agrees_with_the_cpu(few, tiny, settings, monkeypatch):
    # Both pool alike, since other rounding can change a picked filter.
    monkeypatch.setattr("layerwise.network.quick_pooling.POOL_UNEVENLY", ())
    plan = tiny.but(widths=(8, 8), **settings)
    with Accelerator() as accelerator:
        network = layerwise.fit(few, plan=plan, resources=ON_DEVICE)
        scores = network.scores(few.test.images, resources=ON_DEVICE)["fused"]
    assert aten.convolution.default in accelerator.ran
    torch.testing.assert_close(scores, layerwise.fit(few, plan=plan)(few.test.images[:]), atol=0.02, rtol=0)


def test_an_own_head_on_a_device_still_scores_after_its_trunk_was_given_readouts(few, tiny):
    plan, images = tiny.but(rule="local", widths=(8, 8)), few.test.images
    with Accelerator():
        model = layerwise.fit_own_head(few, plan=plan, resources=ON_DEVICE)
        before = model(images)
        network = with_readouts(model.trunk, few, plan, ON_DEVICE)
        assert torch.equal(model(images), before)
    assert all(each.is_cpu for each in network.state_dict().values())


@pytest.mark.parametrize("nodes", [200, 120])
def test_an_iterative_solve_on_a_device_agrees_with_the_cpu(few, tiny, monkeypatch, nodes):
    monkeypatch.setattr("layerwise.solving.rbf_fitter.DIRECT_UP_TO", 0)
    plan = tiny.but(rule="random", widths=(8,), nodes=nodes, solver_tolerance=1e-3)
    with Accelerator() as accelerator:
        network = layerwise.fit(few, plan=plan, resources=ON_DEVICE)
    assert aten.exp_.default in accelerator.ran
    images = few.test.images[:]
    torch.testing.assert_close(network(images), layerwise.fit(few, plan=plan)(images), atol=0.02, rtol=0)


@pytest.mark.parametrize("classifier", ["ridge", "knn"])
def test_a_probe_on_a_device_agrees_with_the_cpu(few, classifier):
    model = torch.nn.Sequential(torch.nn.Conv2d(1, 4, 3, 2), torch.nn.ReLU(), torch.nn.Conv2d(4, 4, 3, 2))
    expected = probes.probe(model, few, classifier=classifier)
    with Accelerator() as accelerator:
        found = probes.probe(model, few, classifier=classifier, resources=ON_DEVICE)
    assert aten.convolution.default in accelerator.ran
    assert [cut.test_accuracy for cut in found.cuts] == [cut.test_accuracy for cut in expected.cuts]
    assert all(parameter.is_cpu for parameter in model.parameters())


def test_a_model_that_is_already_on_a_device_is_probed_there(few):
    model = torch.nn.Sequential(torch.nn.Conv2d(1, 4, 3, 2), torch.nn.ReLU())
    expected = probes.probe(model, few)
    with Accelerator():
        found = probes.probe(model.to(DEVICE), few)
    assert found.test_accuracy == expected.test_accuracy and model[0].weight.device == DEVICE


SETTINGS_KEPT = """
import torch
from layerwise.compute.rounding import unrounded
backends = torch.backends
def state():
    operations = backends.cuda.matmul, backends.cudnn.conv, backends.mkldnn.matmul
    return [each.fp32_precision for each in operations]
for setting in (
    lambda: torch.set_float32_matmul_precision("medium"),
    lambda: setattr(backends.cudnn.conv, "fp32_precision", "ieee"),
    lambda: setattr(backends, "fp32_precision", "tf32"),
):
    setting()
    before = state()
    with unrounded():
        assert set(state()) <= {"ieee", "none"} and backends.cudnn.deterministic
    assert state() == before and not backends.cudnn.deterministic
"""


def test_products_are_unrounded_whatever_the_user_has_set_and_their_settings_come_back():
    ran = subprocess.run([sys.executable, "-c", SETTINGS_KEPT], capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr


def small_cnn():
    with seeded("cnn"):
        return torch.nn.Sequential(
            torch.nn.Conv2d(1, 16, 3, 2), torch.nn.ReLU(), torch.nn.Conv2d(16, 16, 3, 2)
        )


def probed(data, **settings):
    result = probes.probe(small_cnn(), data, **settings)
    return [
        (cut.validation_accuracy, cut.test_accuracy) for cut in result.cuts
    ], result.truncate().state_dict()


def pixels(data):
    return data.train.images[:].flatten(1) / 255, torch.eye(10)[data.train.labels]


JOBS = {
    "fit": lambda data, net: layerwise.fit(data, plan=net.plan).state_dict(),
    "backbone": lambda data, net: layerwise.fit(data, backbone=small_cnn()).state_dict(),
    "own head": lambda data, net: layerwise.fit_own_head(data, "local", plan=net.plan)(data.test.images),
    "update": lambda data, net: layerwise.update(net, data).state_dict(),
    "scores": lambda data, net: net.scores(data.test.images),
    "suspects": lambda data, net: vars(layerwise.suspect_labels(net, data.train)),
    "ridge probe": lambda data, net: probed(data),
    "knn probe": lambda data, net: probed(data, classifier="knn"),
    "lenet": lambda data, net: layerwise.fit_lenet5(data, descent={"epochs": 1}).state_dict(),
    "solve": lambda data, net: layerwise.solve(layerwise.Moments().update(*pixels(data)), [1.0])[0].weight,
    "least squares": lambda data, net: layerwise.least_squares(*pixels(data)).weight,
}


@pytest.mark.parametrize("job", JOBS.values(), ids=JOBS)
def test_the_user_s_autocast_changes_no_result_and_stays_on(garments, network, job):
    expected = job(garments, network)
    with torch.autocast("cpu"):
        torch.testing.assert_close(job(garments, network), expected, atol=0, rtol=0)
        assert torch.is_autocast_enabled("cpu")


def test_a_model_that_needs_the_user_s_autocast_has_it(few):
    model = small_cnn()
    expected = probes.probe(model, few).cuts[-1].test_accuracy
    model[2].bfloat16()
    with torch.autocast("cpu"):
        assert probes.probe(model, few).cuts[-1].test_accuracy == pytest.approx(expected, abs=0.05)


def test_a_cut_is_scored_though_its_model_s_state_is_not_all_tensors(few):
    class Noted(torch.nn.ReLU):
        def get_extra_state(self):
            return {"version": 2}

    result = probes.probe(torch.nn.Sequential(Noted(), *small_cnn()), few, cuts=["3"])
    cut, images = result.truncate("3"), few.test.images[:]
    torch.testing.assert_close(cut.scores(images)["fused"], cut(images), atol=1e-4, rtol=0)
