"""Fitting on a pretrained network."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from sklearn.linear_model import Ridge
from torch import nn

import layerwise
import probes
from layerwise import UserError
from layerwise.base.seeds import seeded
from layerwise.network.program import Program, Step
from layerwise.solving.rbf_readout import RbfReadout
from probes.cuts.recording import record

CODE = """
from torch import nn

def make():
    return nn.Sequential(*(nn.Sequential(nn.Conv2d(c, 6, 3, 1, 1), nn.ReLU()) for c in (1, 6, 6)))
"""


def cnn():
    with seeded("backbone"):
        exec(CODE, made := {})
        return made["make"]()


@pytest.fixture(scope="module")
def on_cnn(garments):
    return layerwise.fit(garments, backbone=cnn())


class Doing(nn.Module):
    def __init__(self, step):
        super().__init__()
        with seeded("doing"):
            self.first, self.last, self.step = nn.Conv2d(1, 4, 3), nn.Linear(4, 5), step

    def forward(self, images):
        return self.last(self.step(self.first(images))).reshape(len(images), -1).tanh()


STEPS = {
    "batch in a size": lambda x: x.reshape(x.shape[0] * 4, -1).amax(1).view(len(x), 4),
    "a literal changed in place": lambda x: x.mean((2, 3)) * torch.tensor([1.0, 2, 3, 4]).add_(1),
    "a slice assigned to": lambda x: (y := x.mean((2, 3)), y.__setitem__((slice(None), 0), 1.0))[0],
    "several results": lambda x: x.flatten(2).max(2).values + sum(x.mean(3).unbind(2)),
    "infinity and a type": lambda x: x.masked_fill(x < 0, -torch.inf).double().exp().mean((2, 3)).float(),
}


@pytest.mark.parametrize("step", STEPS.values(), ids=STEPS)
def test_a_recorded_model_gives_what_the_model_gives_for_any_batch(step):
    model, images = Doing(step).requires_grad_(False), torch.rand(7, 1, 8, 8)
    made = record(model, images[:6])
    program = Program.parsed(made.text(), list(made.buffers()))
    for n in (1, 4, 7):
        torch.testing.assert_close(program(images[:n]), model(images[:n]))


@pytest.mark.parametrize(
    ("step", "cause"),
    [
        (lambda x: x.mean((2, 3)) * (2 if x.sum() > 0 else 1), "may branch"),
        (lambda x: torch.from_numpy(x.numpy().mean((2, 3))), "outside torch"),
        (lambda x: torch.stack([each.mean((1, 2)) for each in x]), "other steps"),
        (lambda x: x.mean((2, 3)) + torch.randn(len(x), 4), "is random"),
    ],
)
def test_a_model_that_a_recording_would_get_wrong_is_refused(step, cause):
    with pytest.raises(UserError, match=cause):
        record(Doing(step).requires_grad_(False), torch.rand(6, 1, 8, 8))


@pytest.mark.parametrize(
    "step", [Step("from_file.default", ["a"], {}, [1]), Step("__class__.mro", [], {}, [1])]
)
def test_a_stored_program_holds_tensor_operations_alone(step):
    with pytest.raises(ValueError, match=r"text|no operation"):
        Program([step], [])


@pytest.mark.parametrize("n", [60, 600], ids=["fewer images than features", "more"])
def test_the_readout_is_ridge_on_the_models_own_features(n):
    model, garments = cnn(), layerwise.load_data("sample", train_size=n, validation_size=40, test_size=50)
    network = layerwise.fit(garments, backbone=model, cut="1", readout="linear", penalties=(0.1,), refit=True)
    (chosen,) = (each for each in network.candidates if each.chosen)

    def features(split):
        first = model[0](split.images / 255).detach()
        second = model[1](first).detach()
        groups = {"1": second.mean((2, 3)), "0": first.mean((2, 3))}
        groups["1 on a 4×4 grid"] = nn.functional.adaptive_avg_pool2d(second, 4).flatten(1)
        return torch.cat([groups[name] for name in chosen.cuts], 1).double().numpy()

    both = np.concatenate([features(garments.train), features(garments.validation)])
    labels = torch.cat([garments.train.labels, garments.validation.labels])
    scale = np.concatenate([(part + part.mean()) / 2 for part in np.split(both.std(0), [6, 12])])
    ridge = Ridge(0.1 * len(both)).fit(both / scale, np.eye(10)[labels])
    expected = ridge.predict(features(garments.test) / scale)
    np.testing.assert_allclose(network(garments.test.images), expected, atol=2e-3)
    assert len(chosen.cuts) == 3 and network.costs()["1"][1] == sum(p.numel() for p in model[:2].parameters())


def test_validation_chooses_the_candidate_of_least_loss(on_cnn, garments):
    (chosen,) = (each for each in on_cnn.candidates if each.chosen)
    assert chosen.validation_loss == min(each.validation_loss for each in on_cnn.candidates)
    assert {each.readout for each in on_cnn.candidates} == {"linear", "rbf"}
    assert isinstance(on_cnn.readout, RbfReadout) == (chosen.readout == "rbf")
    right = on_cnn(garments.validation.images).argmax(1) == garments.validation.labels
    assert right.double().mean() == pytest.approx(chosen.validation_accuracy, abs=0.006)


@pytest.mark.parametrize("readout", ["linear", "rbf"])
def test_cuts_that_say_nothing_are_left_out(stripes, readout):
    class Telling(nn.Module):
        def forward(self, maps):
            return torch.stack([maps[:, 0].diff(dim=axis).abs().mean((1, 2)) for axis in (1, 2)], 1)

    with seeded("noise"):
        model = nn.Sequential(
            nn.Conv2d(1, 64, 1), nn.Conv2d(64, 64, 1), nn.Sequential(Telling(), nn.Linear(2, 8))
        )
    images, labels = stripes(80, 2)
    images = np.stack([np.roll(image, index, (0, 1)) for index, image in enumerate(images)])
    network = layerwise.fit((images, labels), backbone=model, readout=readout)
    used = network.readout.weight.any(1)
    assert (
        0 < used.sum() < len(used)
        and (network(torch.tensor(images[:, None])).argmax(1).numpy() == labels).all()
    )


@pytest.mark.parametrize("flags", [[], ["--cut", "1", "--widths", "8", "--refit"]], ids=["plain", "grown"])
def test_each_image_passes_once_and_the_folder_needs_no_code(command, monkeypatch, flags):
    Path("own.py").write_text(CODE)
    passed, forward = [], Program.forward
    monkeypatch.setattr(Program, "forward", lambda self, x: passed.append(len(x)) or forward(self, x))
    data = layerwise.load_data("sample", train_size=400, test_size=150)
    np.savez("clothes.npz", x=data.train.images, y=data.train.labels)
    words = "fit", "--data", "clothes.npz", "--backbone", "own.py:make", "--out", "m", "--json", *flags
    record = json.loads(command(*words).out)
    assert 400 <= sum(passed) <= 405 and record["test_accuracy"] > 0.5
    assert "already holds" in command(*words).err
    Path("own.py").unlink()
    scored = json.loads(command("evaluate", "m", "--data", "clothes.npz", "--json").out)
    assert [cut["test_accuracy"] for cut in (scored, *scored["cuts"])] == [
        cut["test_accuracy"] for cut in (record, *record["cuts"])
    ]


def test_grown_blocks_read_what_an_early_cut_does_not_show(stripes):
    with seeded("pixels"):
        settings = {"backbone": nn.Sequential(nn.Conv2d(1, 4, 1)), "readout": "linear"}
    # With their phases shuffled, stripes have the same mean everywhere.
    images, labels = stripes(240)
    images = np.stack([np.roll(image, 7 * index // 3, index % 2) for index, image in enumerate(images)])
    data = layerwise.load_data(images, labels)
    plain, grown = layerwise.fit(data, **settings), layerwise.fit(data, **settings, widths=(8,), kernels=(3,))
    assert plain.readout.validation_accuracy < 0.85 and grown.readout.validation_accuracy > 0.95
    grown.truncate("0").save("cut")
    assert layerwise.load("cut").cut_names == ["0"]
    grown.save("whole")
    torch.testing.assert_close(layerwise.load("whole")(data.test.images), grown(data.test.images))


def test_a_backbones_maps_are_whitened_as_a_blocks_are_and_not_as_pixels(garments, monkeypatch):
    whitener, seen = layerwise.PatchSpace.whitener, []

    def watched(space):
        seen.append((space.covariance, whitener(space)))
        return seen[-1][1]

    monkeypatch.setattr(layerwise.PatchSpace, "whitener", watched)
    layerwise.fit(garments, backbone=cnn(), widths=(4,), readout="linear")
    ((covariance, found),) = seen
    damped = covariance + 0.5 * covariance.diagonal().mean() * torch.eye(6)
    torch.testing.assert_close(found.T @ damped @ found, torch.eye(6), atol=1e-4, rtol=0)


def test_a_killed_fit_goes_on_from_the_images_that_it_has_passed(garments, monkeypatch, on_cnn):
    monkeypatch.setattr("layerwise.network.kept_features.SHARD_BYTES", 2**14)
    totals = []

    def progress(doing, done, total):
        if doing == "passing images":
            totals.append(total)
            if done > 400 and total == 800:
                raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        layerwise.fit(garments, backbone=cnn(), checkpoints="work", progress=progress)
    network = layerwise.fit(garments, backbone=cnn(), checkpoints="work", progress=progress)
    assert totals[-1] < 450
    torch.testing.assert_close(network(garments.test.images), on_cnn(garments.test.images))


def test_blocks_trained_together_on_a_backbone_resume_after_the_first(garments):
    settings = {"rule": "backprop", "widths": (4, 5), "descent": {"epochs": 1}, "checkpoints": "work"}
    whole = layerwise.fit(garments, backbone=cnn(), cut="1", **settings)
    (last,) = Path("work").rglob("block2-*")
    last.unlink()
    resumed = layerwise.fit(garments, backbone=cnn(), cut="1", **settings)
    torch.testing.assert_close(resumed.block2.state_dict(), whole.block2.state_dict())


def test_one_of_our_own_networks_is_a_backbone_too(network, garments):
    grown = layerwise.fit(garments, backbone=network, cut="block2", widths=(4,))
    assert grown.cut_names == ["backbone.block2", "block1"] and grown.readout.validation_accuracy > 0.6


def test_a_model_that_squeezes_takes_one_image_and_exports(garments):
    network = layerwise.fit(garments, backbone=Doing(lambda x: x.mean((2, 3), keepdim=True).squeeze()))
    images = garments.test.images[:5]
    layerwise.export(network, "m.onnx")
    for n in (1, 5):
        (found,) = onnxruntime.InferenceSession("m.onnx").run(
            None, {"images": images[:n].numpy() / np.float32(255)}
        )
        np.testing.assert_allclose(found, network(images)[:n], atol=1e-3)
        torch.testing.assert_close(network(images[:n]), network(images)[:n], atol=1e-3, rtol=0)


def test_the_folder_opens_with_layerwise_alone_and_can_be_probed(on_cnn, garments):
    on_cnn.save("m")
    shutil.rmtree("m/.layerwise")
    code = "import sys, layerwise; layerwise.load('m'); print('probes' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"
    assert probes.probe(layerwise.load("m"), garments).best.test_accuracy > 0.5


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--cut", "1"], "Give --backbone too"),
        (["--readout", "auto"], "only a fit on a backbone"),
        (["--backbone", "own.py:make", "--cut", "3"], "no cut named '3'"),
        (["--backbone", "own.py:make", "--rule", "local"], "unless you give --widths"),
        (["--backbone", "own.py:make", "--precision", "int8"], "runs in float32"),
        (["--backbone", "resnet"], "cannot find the model"),
    ],
)
def test_flags_that_do_not_go_together_are_refused(command, npz, flags, cause):
    Path("own.py").write_text(CODE)
    assert cause in command("fit", "--data", npz, "--out", "m", *flags, status=2).err
    assert not Path("m").exists()
