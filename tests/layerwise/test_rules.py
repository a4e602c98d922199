"""The four outside rules against their equations, and `check_rule` against planted faults."""

import random

import pytest
import torch
from torch import nn
from torch.nn import functional as F

import layerwise
from layerwise import BlockSpec, Diverged, Score, UserError, fit, fit_own_head
from layerwise.compute.stream import Cache, Stream
from layerwise.rules import cwcomp, dfa, forward_forward, softhebb
from layerwise.rules.shared.rule import rule_names
from layerwise.testing import RuleFault, check_rule
from layerwise.training.own_head import with_readouts

OUTSIDE = ["forward-forward", "cwcomp", "softhebb", "dfa"]
SHORT = {
    "forward-forward": {"widths": (100, 100), "options": {"epochs": 10, "batch_size": 20}},
    "cwcomp": {"widths": (10, 10), "options": {"epochs": 2, "batch_size": 20, "head_ratio": 1}},
    "softhebb": {"widths": (12, 24), "options": {"head_ratio": 10}},
    "dfa": {"widths": (12, 24), "options": {"epochs": 2, "batch_size": 20, "learning_rate": 0.003}},
    "local": {"widths": (8, 8), "descent": {"epochs": 2.5, "batch_size": 20}},
    "backprop": {"widths": (8, 8), "descent": {"epochs": 2.5, "batch_size": 20}},
}


@pytest.fixture(scope="module")
def bars(stripes):
    return layerwise.load_data(stripes(120))


@pytest.mark.parametrize("rule", rule_names())
def test_each_built_in_rule_is_what_it_declares(rule, bars):
    assert len(check_rule(rule, bars)) == 7


@pytest.mark.parametrize("rule", SHORT)
def test_each_head_learns_from_labels_and_not_from_shuffled_ones(garments, rule):
    state = torch.get_rng_state()
    taught, misled = (fit_own_head(garments, rule, shuffle_targets=s, **SHORT[rule]) for s in (False, True))
    right, chance = (
        Score.of(m(garments.test.images), garments.test.labels).accuracy for m in (taught, misled)
    )
    assert right > 0.5 and chance < 0.3
    assert torch.equal(torch.get_rng_state(), state)
    torch.testing.assert_close(
        taught(garments.test.images[:1]), taught(garments.test.images)[:1], atol=1e-3, rtol=1e-3
    )


@pytest.mark.parametrize("rule", OUTSIDE)
def test_each_is_fitted_probed_and_exported_from_the_command_line(command, npz, rule):
    import numpy as np
    import onnxruntime

    command("fit", "--data", npz, "--rule", rule, "--widths", "8,8,8", "--out", "model")
    network, images = layerwise.load("model"), torch.from_numpy(np.load(npz)["x_test"])[:, None] / 255
    command("export", "model", "--out", "model.onnx")
    (scores,) = onnxruntime.InferenceSession("model.onnx").run(None, {"images": images.numpy()})
    np.testing.assert_allclose(scores, network(images), atol=2e-3)
    assert "block3" in command("probe", "model", "--data", npz).out


@pytest.mark.parametrize("rule", OUTSIDE)
@pytest.mark.parametrize("shape", [(3, 3), (1, 20), (70, 100)])
def test_each_suits_its_default_layout_to_any_image(rule, shape):
    images = torch.rand(24, 3, *shape, generator=torch.Generator().manual_seed(0))
    network = fit(
        torch.utils.data.TensorDataset(images, torch.arange(24) % 3),
        rule,
        widening=0.1,
        options={"epochs": 1},
    )
    assert network(images).isfinite().all() and len(network.blocks) >= 3


def test_a_hebbian_step_is_the_published_sum_over_patches():
    torch.manual_seed(0)
    block = softhebb.HebbianBlock(BlockSpec(channels=2, width=5, kernel=3)).double()
    block.weight /= 10
    maps, before = torch.randn(3, 2, 4, 4).double(), block.weight.flatten(1).clone()
    change = torch.zeros_like(before)
    for x in F.unfold(block.prepared(maps), 3).mT.flatten(0, 1):
        u = before @ x
        y = (0.65 * u).softmax(0) * torch.where(u == u.max(), 1, -1)
        change += y[:, None] * (x - u[:, None] * before)
    rates = 0.08 * (before.norm(dim=1, keepdim=True) - 1).abs().sqrt()
    softhebb.hebbian_step(block, maps, 0.65, 0.08)
    torch.testing.assert_close(block.weight.flatten(1), before + rates * change / change.abs().max())


def test_pooling_before_the_power_changes_nothing():
    block = softhebb.HebbianBlock(BlockSpec(channels=1, width=4, kernel=3), power=0.7)
    u = torch.randn(2, 4, 8, 8, generator=torch.Generator().manual_seed(0))
    torch.testing.assert_close(block.activate(u), F.max_pool2d((u - u.mean(1, True)).relu() ** 0.7, 4, 2, 1))


def test_a_class_s_goodness_is_the_mean_square_of_its_own_channels():
    output = torch.tensor([1.0, -3, 0, 2, 5, 5])[None, :, None, None].expand(1, 6, 2, 2)
    assert cwcomp.goodness(output, 3).tolist() == [[5, 2, 25]]


def test_cwcomp_gives_all_classes_as_many_channels_and_the_record_counts_its_features(command, npz):
    import json

    ran = command("fit", "--data", npz, "--rule", "cwcomp", "--widths", "4,7", "--out", "model", "--json")
    network = layerwise.load("model")
    assert network.plan.widths == (6, 9) and network.block2.conv.groups == 3
    assert [cut["features"] for cut in json.loads(ran.out)["cuts"]] == [6 * 16, 9 * 16]


def test_forward_forward_makes_the_right_label_the_most_active(garments):
    network, test = fit(garments, "forward-forward", **SHORT["forward-forward"]), garments.test
    maps = network.stem(test.images)
    active = [
        network.block1(maps, torch.full_like(test.labels, c)).square().sum((1, 2, 3)) for c in range(10)
    ]
    assert Score.of(torch.stack(active, 1), test.labels).accuracy > 0.25
    with pytest.raises(UserError, match="only 4 values"):
        forward_forward.GoodnessBlock(BlockSpec(channels=1, width=2, kernel=1), (1, 2, 2), classes=4)


def test_under_dfa_each_block_gets_a_fixed_linear_map_of_the_output_error(bars, monkeypatch):
    forward, given = dfa.PlainBlock.forward, {}

    def watched(block, maps):
        if (output := forward(block, maps)).requires_grad:
            output.register_hook(lambda gradient: given.setdefault(block, []).append(gradient.flatten(1)))
        return output

    monkeypatch.setattr(dfa.PlainBlock, "forward", watched)
    fit(bars, "dfa", widths=(6, 8), options={"epochs": 3, "batch_size": 16, "learning_rate": 0.05})
    # Over all steps and both blocks, they span only what the errors of three classes do.
    both = torch.cat([torch.cat(gradients) for gradients in given.values()], 1)
    assert len(given) == 2 and torch.linalg.matrix_rank(both, rtol=1e-4) == 2


def test_maps_that_a_trainer_keeps_hold_no_graph():
    images, block = Stream(torch.ones(8, 1, 4, 4), (), 8, torch.device("cpu")), nn.Conv2d(1, 2, 3)
    with torch.enable_grad():
        kept = images.then(block, Cache(2**20)).kept
    assert kept.shape == (8, 2, 2, 2) and kept.grad_fn is None


def test_a_rate_that_runs_away_is_named(bars):
    with pytest.raises(Diverged, match="learning_rate"):
        fit(bars, "forward-forward", widths=(8,), options={"learning_rate": 1e20})
    with pytest.raises(UserError, match="no head of its own"):
        fit_own_head(bars, "obv")


def test_readouts_solved_afresh_are_those_of_a_fit(bars):
    plan = layerwise.Plan(rule="dfa", widths=(6, 6), views=1, training_views=1)
    again, whole = with_readouts(fit_own_head(bars, plan=plan).trunk, bars, plan), fit(bars, plan=plan)
    torch.testing.assert_close(again(bars.test.images), whole(bars.test.images), atol=1e-2, rtol=0)


class Plain(layerwise.BaseBlock):
    def __init__(self, spec):
        super().__init__(spec)
        self.conv, self.gain = nn.Conv2d(spec.channels, spec.width, 3, padding=1), 1.0

    def forward(self, maps):
        return self.gain * self.conv(maps).relu()


class ByBatch(Plain):
    def forward(self, maps):
        return super().forward(maps - maps.mean(0))


def sound(spec, lesson, kind=Plain):
    with lesson.seeded("start"):
        return kind(spec)


def biased(amount):
    def learn(spec, lesson):
        block = sound(spec, lesson)
        block.conv.bias += amount(lesson)
        return block

    return learn


def forgetful(spec, lesson):
    block = sound(spec, lesson)
    block.gain = 2.0
    return block


def meddling(spec, lesson):
    for step in lesson.stream.steps:
        if isinstance(step, Plain):
            step.conv.bias += 1
    return sound(spec, lesson)


@torch.enable_grad()
def descending(spec, lesson):
    (block := sound(spec, lesson))(lesson.stream[:4]).sum().backward()
    return block


@pytest.mark.parametrize(
    "learn, declared, fault",
    [
        (biased(lambda lesson: random.random()), {}, "is repeatable: no. Two fits"),
        (lambda spec, lesson: Plain(spec), {}, "is repeatable: no. It draws from torch's global"),
        (meddling, {}, "leaves earlier blocks alone"),
        (biased(lambda lesson: lesson.residual[:9, 0] @ torch.arange(9.0)), {}, "uses_labels=True"),
        (sound, {"uses_labels": True}, "uses_labels=False"),
        (descending, {}, "uses_gradients=True"),
        (sound, {"uses_gradients": True}, "uses_gradients=False"),
        (lambda spec, lesson: sound(spec, lesson, ByBatch), {}, "each image by itself"),
        (forgetful, {}, "survives save and load"),
        (sound, {"has_head": True}, "never passed one"),
    ],
)
def test_check_rule_names_a_planted_fault_and_no_other(bars, forget_plugins, learn, declared, fault):
    layerwise.register_rule("faulty", **{"uses_labels": False, "block": Plain} | declared)(learn)
    with pytest.raises(RuleFault, match=fault) as raised:
        check_rule("faulty", bars)
    assert len(str(raised.value).splitlines()) == 2


def test_check_rule_sees_a_gradient_that_crosses_a_block(bars, forget_plugins):
    @layerwise.register_trainer("leaky", uses_labels=False, feedback="direct", block=Plain)
    @torch.enable_grad()
    def train(specs, lesson):
        blocks = [sound(spec, lesson) for spec in specs]
        nn.Sequential(*blocks)(lesson.stream[:4]).sum().backward()
        return blocks

    with pytest.raises(RuleFault, match="open to a gradient"):
        check_rule("leaky", bars)
