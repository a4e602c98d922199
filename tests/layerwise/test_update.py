"""Updating a model, and solving again with the validation images."""

import json
import pickle
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from sklearn.linear_model import Ridge
from torch import nn

import layerwise
from layerwise import Split, UserError, fit, update
from layerwise.base.seeds import seeded
from layerwise.compute import int8
from layerwise.network.kept_features import IN_MODEL_FOLDER, SHARDS
from layerwise.solving import rbf_fitter

VERSION1 = Path(__file__).parents[1] / "fixtures" / "version1" / "runs"


def ridge_scores(network, split, test, penalty):
    features, held_out = (
        torch.cat(network.features(each.images), 1).double().numpy() for each in (split, test)
    )
    ridge = Ridge(penalty * len(split)).fit(features / features.std(0), np.eye(10)[split.labels])
    return ridge.predict(held_out / features.std(0))


def only(data, k):
    splits = {name: getattr(data, name) for name in ("train", "validation", "test", "pool")}
    some = {name: split[(split.labels < k).nonzero()[:, 0]] for name, split in splits.items()}
    return replace(data, classes=data.classes[:k], **some)


def shard_keys(folder):
    return {key for path in (folder / IN_MODEL_FOLDER).glob(SHARDS) for key in np.load(path)["key"].tolist()}


@pytest.mark.parametrize("refit", [False, True])
def test_new_classes_give_the_readout_of_a_fresh_solve(garments, tiny, refit):
    first = only(garments, 6)
    before = fit(first, plan=tiny, readout="linear", views=1, refit=refit)
    after = update(before, garments)
    both = Split.joined([garments.train, garments.validation], 2**30)
    expected = ridge_scores(
        before, both if refit else garments.train, garments.test, float(after.readout.penalty)
    )
    np.testing.assert_allclose(after(garments.test.images), expected, atol=3e-3)
    assert after.changes.new_classes == garments.classes[6:] and len(before.classes) == 6
    assert after.changes.added == 1100 - len(before.ledger)
    assert after.changes.passed == 800 - len(first.train) - len(first.validation)


@pytest.mark.parametrize("readout", ["linear", "rbf"])
def test_refit_keeps_what_validation_chose_and_learns_its_images(garments, tiny, readout):
    plain, again = (fit(garments, plan=tiny, readout=readout, refit=refit) for refit in (False, True))
    for name, value in plain.state_dict().items():
        if name.endswith(("penalty", "temperature", "validation_accuracy")):
            assert torch.equal(value, again.state_dict()[name]), name
    targets = nn.functional.one_hot(garments.validation.labels)
    errors = [(each(garments.validation.images) - targets).square().sum() for each in (plain, again)]
    assert errors[1] < 0.95 * errors[0]
    assert readout == "linear" or len(again.readout.nodes) == 800


@pytest.mark.parametrize(
    "precision",
    ["float32", pytest.param("int8", marks=pytest.mark.skipif(not int8.works(), reason="no int8"))],
)
def test_kept_features_change_nothing_but_the_work(garments, tiny, precision, monkeypatch):
    # Rounding can tip one validation image, and with it the choice between two penalties.
    monkeypatch.setattr("layerwise.training.rbf_readouts.node_penalties", lambda samples: [0.5])
    fit(only(garments, 6), plan=tiny, precision=precision).save("m")
    quick = update(layerwise.load("m"), garments)
    again = update(quick, garments)
    assert not again.changes.passed and torch.equal(again.readout.node_weight, quick.readout.node_weight)
    shutil.rmtree("m/.layerwise")
    slow = update(layerwise.load("m"), garments)
    assert quick.changes.passed < 400 and slow.changes.passed == 800 and precision in quick.fitted_in
    difference = (quick(garments.test.images) - slow(garments.test.images)).abs().mean()
    assert difference < (0.02 if precision == "int8" else 0.002)


@pytest.fixture
def model():
    with seeded("steps"):
        return nn.Sequential(nn.Conv2d(1, 8, 3), nn.ReLU(), nn.Conv2d(8, 8, 3, 2), nn.ReLU())


def test_learning_in_steps_on_a_backbone_ends_as_learning_at_once(garments, model):
    network = fit(only(garments, 2), backbone=model, refit=True)
    for k in (6, 10):
        network = update(network, only(garments, k))
    whole = fit(garments, backbone=model, refit=True)
    torch.testing.assert_close(network(garments.test.images), whole(garments.test.images), atol=2e-3, rtol=0)


@pytest.mark.parametrize("on_backbone", [False, True])
def test_a_float32_model_is_updated_in_float32_however_large_the_job(
    garments, tiny, model, on_backbone, monkeypatch
):
    settings = {"backbone": model} if on_backbone else {"plan": tiny, "precision": "float32"}
    network = fit(only(garments, 6), readout="rbf", **settings)
    formats, real = [], rbf_fitter.KernelMatrix

    def noting(nodes, number_format, *rest):
        formats.append(number_format)
        return real(nodes, number_format, *rest)

    monkeypatch.setattr(rbf_fitter, "KernelMatrix", noting)
    monkeypatch.setattr(rbf_fitter, "DIRECT_UP_TO", 100)
    monkeypatch.setattr("layerwise.compute.precision.WORTH_LOWERING", 0)
    update(network, garments)
    assert set(formats) == {"float32"}


def test_the_command_finds_each_kind_of_change(command, write_folders):
    photos = write_folders(Path("photos"), "abcd", each=20)
    command("fit", "--data", photos, "--widths", "6", "--out", "m")
    unchanged = json.loads(command("update", "m", "--data", photos, "--json").out)
    assert [unchanged[key] for key in ("added", "removed", "relabelled", "passed")] == [0, 0, 0, 0]
    kept = shard_keys(Path("m"))
    shutil.rmtree(photos / "d")
    Path(photos, "a/0.png").rename(photos / "a/renamed.png")
    for name in ("4.png", "8.png"):
        Path(photos, "a", name).rename(photos / "b" / name)
    shutil.move(write_folders(Path("more"), "vwxyz", each=9, seed=1) / "z", photos / "z")
    ran = command("update", "m", "--data", photos, "--json")
    record = json.loads(ran.out)
    assert [record[key] for key in ("added", "removed", "relabelled")] == [9, 20, 2] and record["passed"] < 9
    assert (record["new_classes"], record["dropped_classes"]) == (["z"], ["d"]) and "have not" in ran.err
    assert layerwise.load("m").classes == ("a", "b", "c", "z") and len(kept - shard_keys(Path("m"))) == 20
    scored = json.loads(command("evaluate", "m", "--data", photos, "--json").out)
    assert (scored["test_accuracy"], scored["scored"]) == (record["test_accuracy"], record["scored"])
    assert len(list(Path("m").glob("weights-*"))) == 1
    assert "has changed" in command("fit", "--data", photos, "--widths", "6", "--out", "m", status=2).err
    command("fit", "--data", photos, "--widths", "6", "--out", "m", "--overwrite", "--no-keep-features")
    assert not shard_keys(Path("m")) and len(list(Path("m").glob("weights-*"))) == 1


def test_a_kill_at_any_write_leaves_the_old_model_or_the_new(command, write_folders, monkeypatch):
    fit(write_folders(Path("photos"), "ab"), widths=(4,)).save("first")
    write_folders(Path("photos"), "abc", seed=1)
    images, left, outcomes = torch.zeros(1, 1, 12, 12), [0], set()

    def counted(act):
        def acting(*given, **named):
            left[0] -= 1
            if left[0] == -1:
                shutil.copytree("m", "killed")
            return act(*given, **named)

        return acting

    for name in ("replace", "unlink"):
        monkeypatch.setattr(Path, name, counted(getattr(Path, name)))
    for moment in range(100):
        shutil.copytree("first", "m")
        left[0] = moment
        command("update", "m", "--data", "photos")
        if left[0] >= 0:
            break
        outcomes.add(layerwise.load("killed")(images).shape[1])
        command("update", "killed", "--data", "photos")
        torch.testing.assert_close(layerwise.load("killed")(images), layerwise.load("m")(images))
        assert len(list(Path("killed").glob("weights-*"))) == 1
        for folder in ("m", "killed"):
            shutil.rmtree(folder)
    assert outcomes == {2, 3}


def test_damaged_or_foreign_features_are_computed_again(network, garments):
    network.save("m")
    (shard, *_) = Path("m", IN_MODEL_FOLDER).glob(SHARDS)
    changed = layerwise.load("m")
    assert update(changed, garments).changes.passed == 0
    changed.blocks[0].bias += 0.1
    assert update(changed, garments).changes.passed == 800
    content = bytearray(shard.read_bytes())
    content[-2] ^= 1
    shard.write_bytes(content)
    assert update(layerwise.load("m"), garments).changes.passed > 0


def test_a_cut_and_a_pickled_network_are_updated_as_they_are(network, garments):
    small = update(pickle.loads(pickle.dumps(network)).truncate("block2"), only(garments, 4))
    assert not small.is_fused and small(garments.test.images).shape == (300, 4)
    assert small.changes.dropped_classes == garments.classes[4:] and small.readout.validation_accuracy > 0.6


def test_a_model_of_the_first_release_is_updated_in_one_pass(command):
    shutil.copytree(VERSION1 / "unsplit-fit", "m")
    stored = json.loads(Path("m/fit.json").read_text())["record"]
    first, second = (command("update", "m", "--data", VERSION1 / "unsplit.npz", "--json") for _ in range(2))
    assert "does not list its images" in first.err and "too high" not in first.err
    first, second = json.loads(first.out), json.loads(second.out)
    assert first["passed"] + first["scored"] == first["added"] and second["passed"] == second["added"] == 0
    assert (
        first["scored"] == second["scored"] and abs(first["test_accuracy"] - stored["test_accuracy"]) < 0.15
    )
    arrays = dict(np.load(VERSION1 / "unsplit.npz"))
    np.savez("fewer.npz", **{name: values[3:] for name, values in arrays.items()})
    shutil.copytree(VERSION1 / "unsplit-fit", "n")
    assert "too high" in command("update", "n", "--data", "fewer.npz").err
    assert "too high" in command("evaluate", "n", "--data", "fewer.npz").err


def test_an_image_that_was_learned_never_becomes_a_test_image(stripes):
    images, labels = stripes(60)
    data = layerwise.load_data({"train": (images, labels), "test": stripes(6, seed=1)})
    more, more_labels = stripes(30, seed=2)
    after = update(
        fit(data, widths=(4,)), (np.concatenate([images, more]), np.concatenate([labels, more_labels]))
    )
    tested = after.ledger[after.ledger[:, 2] == 1, 0]
    assert len(tested) and not torch.isin(tested, data.seen).any() and len(after.ledger) == 90


def test_images_that_the_model_cannot_take_are_refused(network, stripes, command):
    images, labels = stripes()
    with pytest.raises(UserError, match="shape"):
        update(network, layerwise.load_data(images, labels))
    with pytest.raises(UserError, match="was fitted on values"):
        update(network, (images / 50 - 2, labels))
    assert "has no model.json" in command("update", "nothing", "--data", "sample", status=2).err
    assert not Path("nothing").exists()
