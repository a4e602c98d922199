from dataclasses import dataclass

import onnxruntime
import pytest
import torch
from torch import nn
from torch.nn import functional as F

import layerwise
import probes
from layerwise import UserError


@pytest.fixture(scope="module")
def data(stripes):
    return layerwise.load_data(*stripes())


class Model(nn.Module):
    """These modules, run by this function."""

    def __init__(self, run, **modules):
        super().__init__()
        self.run = run
        for name, module in modules.items():
            self.add_module(name, module)

    def forward(self, x):
        return self.run(self, x)


def conv(inputs=1, outputs=5):
    return nn.Conv2d(inputs, outputs, 3, padding=1)


def features(model, data, cut, **settings):
    return probes.probe(model, data, [cut], **{"pooling": "mean"} | settings).features["validation"][cut]


@pytest.mark.parametrize("change", [torch.relu_, lambda out: out.add_(7)])
@pytest.mark.parametrize("make", [conv, lambda: nn.Sequential(nn.Flatten(), nn.Linear(144, 5))])
def test_features_are_those_before_a_later_in_place_change(data, change, make):
    model = Model(lambda m, x: m.last(change(m.first(x))), first=make(), last=nn.Tanh())
    result = probes.probe(model, data, ["first", "last"], pooling="mean")
    expected = model.first(data.validation.images / 255).reshape(len(data.validation), 5, -1).mean(2)
    torch.testing.assert_close(result.features["validation"]["first"], expected)


def test_a_module_called_twice_gives_two_cuts(data):
    model = Model(lambda m, x: m.shared(m.shared(x).relu()), shared=conv(1, 1))
    _, first, second = probes.probe(model, data).cuts
    assert (first.name, second.name) == ("shared", "shared#2")
    assert (second.flops, second.parameters) == (2 * first.flops, first.parameters)


@dataclass
class Output:
    count: int
    maps: torch.Tensor


@pytest.mark.parametrize(
    "wrap",
    [
        lambda maps: (maps, None),
        lambda maps: {"loss": maps.sum(), "out": maps},
        lambda maps: Output(1, maps),
        lambda maps: maps.flatten(2).transpose(1, 2),
        lambda maps: maps.flatten(2).permute(2, 0, 1),
        lambda maps: maps.permute(0, 2, 3, 1),
        lambda maps: maps.contiguous(memory_format=torch.channels_last),
    ],
)
@pytest.mark.parametrize("channels", [5, 12])
def test_the_main_tensor_is_pooled_along_the_right_axes(data, wrap, channels):
    block = Model(lambda m, x: wrap(m.conv(x)), conv=conv(1, channels))
    expected = F.adaptive_avg_pool2d(block.conv(data.validation.images / 255), 4).flatten(1)
    torch.testing.assert_close(features(nn.Sequential(block), data, "0", pooling="grid"), expected)


def test_control_flow_that_cannot_be_traced_works(data):
    model = Model(
        lambda m, x: m.last(y if (y := m.first(x)).sum() > -1e9 else -y), first=conv(), last=conv(5)
    )
    with pytest.raises(torch.fx.proxy.TraceError):
        torch.fx.symbolic_trace(model)
    assert probes.probe(model, data)["last"].test_accuracy > 0.9


@pytest.mark.parametrize("interrupted", [False, True])
def test_a_model_in_training_mode_is_probed_in_eval_mode_and_left_as_it_was(data, interrupted):
    model = nn.Sequential(conv(), nn.BatchNorm2d(5), nn.Dropout(0.5), nn.BatchNorm2d(5).eval())
    model[0].register_forward_hook(lambda *arguments: None)

    def state():
        hooks = [(m.training, len(m._forward_hooks), len(m._forward_pre_hooks)) for m in model.modules()]
        return hooks, {name: value.tolist() for name, value in model.state_dict().items()}

    before = state()
    if interrupted:
        with pytest.raises(ZeroDivisionError):
            probes.probe(model, data, progress=lambda *step: 1 / 0)
        assert state() == before
    else:
        found = features(model, data, "3")
        assert state() == before
        torch.testing.assert_close(found, model.eval()(data.validation.images / 255).mean((2, 3)))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
def test_half_and_double_precision_work(data, dtype):
    model = nn.Sequential(conv(), nn.ReLU())
    expected = features(model, data, "1")
    torch.testing.assert_close(features(model.to(dtype), data, "1"), expected, atol=0.02, rtol=0)


def test_a_colour_model_of_224_pixels_takes_small_grey_images(data):
    model = nn.Sequential(nn.Conv2d(3, 4, 16, 16), nn.Flatten(), nn.Linear(4 * 14 * 14, 3))
    assert probes.probe(model, data, ["0"])["0"].shape == (4, 14, 14)


def test_declared_preprocessing_is_followed(data):
    model = nn.Sequential(nn.Identity())
    model.pretrained_cfg = {"input_size": (3, 24, 24), "mean": (0.1, 0.2, 0.3), "std": (0.5, 0.5, 0.5)}
    brightness = (data.validation.images / 255).mean((2, 3))
    expected = (brightness - torch.tensor([0.1, 0.2, 0.3])) / 0.5
    torch.testing.assert_close(features(model, data, "0"), expected, atol=1e-2, rtol=0)


def test_a_misspelt_cut_gets_the_nearest_names(data):
    model = Model(lambda m, x: m.layer4(m.stem(x)), stem=conv(), layer4=conv(5))
    with pytest.raises(UserError, match="Did you mean 'layer4'"):
        probes.probe(model, data, ["layer5"])


def test_nan_in_a_cut_names_it(data):
    model = Model(lambda m, x: m.last(m.first(x) / 0 * 0), first=conv(), last=conv(5))
    with pytest.raises(UserError, match="NaN or infinity in cut 'last'"):
        probes.probe(model, data)


def resnet():
    from transformers import ResNetConfig, ResNetModel

    return ResNetModel(ResNetConfig(embedding_size=8, hidden_sizes=[64, 128], depths=[2, 1]))


def vit():
    from transformers import ViTConfig, ViTModel

    sizes = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 3, "num_attention_heads": 2}
    return ViTModel(ViTConfig(image_size=16, patch_size=4, **sizes), add_pooling_layer=False)


def test_default_cuts_are_the_ends_of_blocks_and_stages(data):
    names = [cut.name for cut in probes.probe(resnet(), data).cuts]
    assert names == ["input", "embedder", "encoder.stages.0.layers.0", "encoder.stages.0", "encoder.stages.1"]


def test_a_transformer_can_be_read_by_class_token_mean_or_grid(data):
    model = vit().eval()
    result = probes.probe(model, data)
    tokens = model(result.subject.prepare(data.validation.images)).last_hidden_state
    torch.testing.assert_close(features(model, data, "layernorm", pooling="cls"), tokens[:, 0])
    torch.testing.assert_close(features(model, data, "layernorm"), tokens[:, 1:].mean(1))
    assert len(result.cuts) == 1 + 1 + 3 and result.cuts[-1].features == 16 * (1 + 4 * 4)
    with pytest.raises(UserError, match="class token"):
        probes.probe(resnet(), data, pooling="cls")


@pytest.mark.parametrize("make", [resnet, vit])
def test_a_truncated_model_stands_alone_and_exports(data, make):
    model = make()
    result = probes.probe(model, data)
    cut = result.cuts[2]
    small = result.truncate(cut.name)
    for parameter in model.parameters():
        parameter.detach().zero_()
    assert sum(parameter.numel() for parameter in small.parameters()) == cut.parameters
    small.model.get_submodule(result.cuts[-1].name).register_forward_hook(
        lambda *_: pytest.fail("ran too far")
    )
    assert torch.equal(small(data.test.images).argmax(1), cut.test.predictions)
    layerwise.export(small, "small.onnx")
    (scores,) = onnxruntime.InferenceSession("small.onnx").run(
        None, {"images": (data.test.images / 255).numpy()}
    )
    torch.testing.assert_close(torch.from_numpy(scores), small(data.test.images), atol=1e-2, rtol=0)


def test_a_compiled_model_that_has_already_run_probes_like_the_plain_one():
    data = layerwise.load_data("sample", train_size=100, test_size=50)
    plain = nn.Sequential(nn.Conv2d(1, 4, 3), nn.ReLU(), nn.Conv2d(4, 4, 3), nn.ReLU()).eval()
    compiled = torch.compile(plain, backend="eager")
    with torch.no_grad():
        compiled(torch.rand(3, 1, 28, 28))
    expected, found = (
        [(cut.flops, cut.test_accuracy) for cut in probes.probe(model, data).cuts]
        for model in (plain, compiled)
    )
    assert found == expected
