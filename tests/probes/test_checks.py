"""Someone else's model is checked, and left as it was found."""

import threading
import zipfile
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.nn import functional as F

import layerwise
import probes
from layerwise import Resources, UserError
from probes.probing.storage import probe_files


@pytest.fixture(scope="module")
def data(stripes):
    return layerwise.load_data(*stripes(side=14))


class Then(nn.Module):
    """A convolution to 7×7 maps of one input size only, and then any function of those."""

    def __init__(self, function, channels=7):
        super().__init__()
        self.conv, self.function = nn.Conv2d(1, channels, 2, 2), function

    def forward(self, x):
        return self.function(self.conv(x.view(len(x), 1, 14, 14)))


def with_token_at(place):
    def tokens(maps):
        patches = maps.flatten(2).mT
        return torch.cat([patches[:, :place], patches.mean(1, keepdim=True), patches[:, place:]], 1)

    return tokens


@pytest.mark.parametrize(
    "arrange, channels",
    [
        (lambda maps: maps * 1, 7),
        (lambda maps: maps.permute(0, 2, 3, 1), 7),
        (lambda maps: maps.flatten(2), 49),
        (lambda maps: maps.flatten(2), 16),
        (lambda maps: maps.flatten(2).mT, 49),
        *((with_token_at(place), 16) for place in (0, 24, 49)),
    ],
)
def test_the_true_axes_are_found_where_the_shape_leaves_them_open(data, arrange, channels):
    block = Then(arrange, channels)
    maps = block.conv(data.validation.images / 255)
    features = probes.probe(nn.Sequential(block), data, ["0"]).features["validation"]["0"]
    torch.testing.assert_close(features[:, -16 * channels :], F.adaptive_avg_pool2d(maps, 4).flatten(1))
    if features.shape[1] > 16 * channels:
        torch.testing.assert_close(features[:, :channels], maps.mean((2, 3)))


def test_axes_that_cannot_be_told_are_refused_with_the_setting(data):
    mixing = torch.randn(98, 343)
    model = nn.Sequential(Then(lambda maps: (maps.flatten(1) @ mixing).view(-1, 7, 7, 7), 2))
    with pytest.raises(UserError, match="--channel-axis first or last"):
        probes.probe(model, data, ["0"])
    found = probes.probe(model, data, ["0"], channel_axis="last", pooling="mean").features["validation"]["0"]
    torch.testing.assert_close(found, model(data.validation.images / 255).mean((1, 2)))


@pytest.mark.parametrize(
    "layer, words",
    [
        (Then(lambda maps: F.dropout(maps, training=True)), "from pass to pass"),
        (nn.BatchNorm2d(1, track_running_stats=False), "other images in their batch"),
    ],
)
def test_features_that_do_not_repeat_get_a_warning(data, layer, words):
    state = torch.get_rng_state()
    assert words in probes.Subject.of(nn.Sequential(layer), data.train.images).notes[0]
    assert torch.equal(torch.get_rng_state(), state)
    with pytest.warns(match=words):
        assert probes.probe(nn.Sequential(layer), data).notes[0].startswith("Warning")


class Merging(nn.Conv2d):
    """As LoRA's layers, it folds an update into its weights in eval mode."""

    def __init__(self):
        super().__init__(1, 4, 3)
        self.update, self.merged = nn.Parameter(torch.randn_like(self.weight)), False

    def train(self, mode=True):
        if mode == self.merged:
            self.weight.data += -self.update.data if mode else self.update.data
            self.merged = not mode
        return super().train(mode)


def merging():
    return nn.Sequential(Merging(), nn.ReLU(), nn.Sequential(nn.Conv2d(4, 4, 3), nn.ReLU()))


def test_a_model_whose_train_does_work_is_left_as_found_and_its_folder_reopens(data):
    Path("net.py").write_text(Path(__file__).read_text())
    model = probes.load_model("net.py:merging").model
    before = model[0].weight.clone()
    result = probes.probe(model, data)
    small = result.truncate()
    assert torch.equal(model[0].weight, before) and not model[0].merged and model[0].training
    for name, content in probe_files(result, "net.py:merging", "").items():
        Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    for each in (small, probes.load_truncated(".", model="net.py:merging")):
        assert torch.equal(each(data.test.images).argmax(1), result.recommended.test.predictions)


def test_a_model_that_drops_the_batch_axis_takes_one_image_also_when_exported(data):
    model = nn.Sequential(Then(lambda maps: maps.mean((2, 3), True).squeeze()), nn.Linear(7, 5))
    model[0].forward = lambda x, block=model[0]: block.function(block.conv(x))
    small, one = probes.probe(model, data.with_test_size(1)).truncate("1"), data.test.images[:1]
    layerwise.export(small, "small.pt2")
    for scores in (small(one), torch.export.load("small.pt2").module()(one / 255)):
        torch.testing.assert_close(scores, small(data.test.images)[:1], atol=1e-3, rtol=0)
    with zipfile.ZipFile("small.pt2") as archive:
        content = b"".join(map(archive.read, archive.namelist()))
    assert str(Path(__file__).parents[2]).encode() not in content


def test_a_model_that_deepcopy_cannot_copy_is_truncated_and_made_untrained(data):
    model = nn.Sequential(nn.Conv2d(1, 4, 3), nn.ReLU())
    model.lock, model[0].derived = threading.Lock(), model[0].weight * 2
    result = probes.probe(model, data)
    small, fresh = result.truncate(), probes.untrained(model)
    assert not torch.equal(fresh[0].weight, model[0].weight)
    model[0].weight.data.zero_()
    assert torch.equal(
        small.truncate(small.cut.name)(data.test.images).argmax(1), result.recommended.test.predictions
    )


def test_wide_maps_go_in_small_batches_or_are_refused(data):
    def wide(channels):
        return nn.Sequential(nn.Conv2d(1, channels, 1), nn.ReLU())

    narrow, large = (probes.Subject.of(wide(channels), data.train.images) for channels in (4, 4000))
    assert narrow.batch_size == 128 and large.batch_size * large.image_bytes <= 2**28
    assert large.image_bytes > 2 * 4 * 4000 * 14 * 14
    with pytest.raises(UserError, match=r"--memory allows.*--image-size"):
        probes.probe(wide(4000), data, resources=Resources(memory=720 * 2**20))
