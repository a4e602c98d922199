import csv
import json
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from PIL import Image

from studies.runs.results import read_results

CUT_KEYS = {"name", "validation_accuracy", "test_accuracy", "flops", "parameters"}
MODELS = """
from torch import nn
print("building")

def small():
    return nn.Sequential(*(nn.Sequential(nn.Conv2d(c, 6, 3), nn.ReLU()) for c in (1, 6, 6)))

def scaled():
    return small(), lambda images: 2 * images - 1
"""


def rows(ran):
    return list(csv.DictReader(ran.out.splitlines()))


def test_codes_prints_one_row_a_line(command):
    assert command("codes", "--classes", 4).out == "1 1 1 1\n1 1 -1 -1\n1 -1 1 -1\n1 -1 -1 1\n"


def test_data_prints_classes_counts_splits_and_size(command, npz):
    out = command("data", npz).out
    assert "3 classes of 12×12 grey images; 72 for training, 18 for validation and 30 for testing" in out


def test_fit_and_evaluate_agree_and_print_only_json(command):
    arguments = "fit", "--out", "m", "--widths", "6,8", "--train-size", 300, "--json"
    ran = command(*arguments)
    fitted = json.loads(ran.out)
    assert "training error" in ran.err and fitted["seconds"] > 0
    assert [cut["name"] for cut in fitted["cuts"]] == ["block1", "block2"] and fitted["cuts"][
        0
    ].keys() >= CUT_KEYS
    whole, cut = (
        json.loads(command("evaluate", "m", "--data", "sample", "--json", *more).out)
        for more in ([], ["--cut", "block1"])
    )
    assert whole["test_accuracy"] == fitted["test_accuracy"] and whole["cuts"][0].keys() >= CUT_KEYS
    assert cut["test_accuracy"] == fitted["cuts"][0]["test_accuracy"]
    again = command(*arguments)
    assert json.loads(again.out) == fitted and "already holds" in again.err
    assert "seed was 0, and is now 1" in command(*arguments, "--seed", 1, status=2).err
    assert json.loads(command(*arguments, "--seed", 1, "--overwrite").out)["cuts"] != fitted["cuts"]


def test_a_users_folder_goes_through_fit_predict_and_export(command, tmp_path, write_folders):
    root = write_folders(tmp_path / "plates", ("京A", "a,b", "=1+1"), each=20, suffixes=(".png", ".JPG"))
    (root / "京A" / "notes.txt").write_text("stray")
    command("fit", "--data", root, "--out", "m", "--widths", "6,6")
    assert "only its held-out images" in command("evaluate", "m", "--data", root).err
    for cut in ([], ["--cut", "block1"]):
        predicted = rows(command("predict", "m", root, *cut))
        assert len(predicted) == 60 and list(predicted[0]) == ["path", "label", "confidence"]
        assert {(Path(row["path"]).parent.name, row["label"]) for row in predicted} == {
            ("京A", "京A"),
            ("a,b", "a,b"),
            ("=1+1", "'=1+1"),
        }
        command("export", "m", "--out", "m.onnx", *cut)
        session = onnxruntime.InferenceSession("m.onnx")
        classes = json.loads(session.get_modelmeta().custom_metadata_map["classes"])
        images = np.stack([np.asarray(Image.open(row["path"]), "f4")[None] / 255 for row in predicted])
        labels = [classes[index] for index in session.run(None, {"images": images})[0].argmax(1)]
        assert labels == [row["label"].removeprefix("'") for row in predicted]


def test_doubtful_images_are_left_unlabelled_on_request(command, npz, stripes):
    command("fit", "--data", npz, "--out", "m", "--widths", "6")
    images, _ = stripes()
    Image.fromarray(images[0]).save("clear.png")
    Image.fromarray(images[:3].mean(0).astype("u1")).save("blend.png")
    clear, blend = (
        float(row["confidence"]) for row in rows(command("predict", "m", "clear.png", "blend.png"))
    )
    assert clear > blend
    ran = command("predict", "m", "clear.png", "blend.png", "--reject-below", (clear + blend) / 2)
    assert [row["label"] for row in rows(ran)] == ["0", ""]


def test_probe_lists_reports_saves_and_ships_a_users_model(command, npz):
    Path("nets.py").write_text(MODELS)
    listed = json.loads(command("probe", "nets.py:small", "--data", npz, "--list", "--json").out)["cuts"]
    assert listed[0] == {"name": "0", "shape": [6, 10, 10], "parameters": 60, "flops": 2 * 600 * 9}
    arguments = "probe", "nets.py:scaled", "--data", npz, "--out", "p", "--test-size", 21
    result = json.loads(command(*arguments, "--json", "--save-features", "--untrained").out)
    assert [cut["name"] for cut in result["cuts"]] == ["input", "0", "1", "2"] and result["cuts"][
        1
    ].keys() >= CUT_KEYS
    assert result["compared"][0]["model"] == "random weights" and result["recommended"] == "0"
    with np.load("p/features.npz") as saved:
        assert saved["x_test/1"].shape == (21, result["cuts"][2]["features"]) and len(saved["y_test"]) == 21
    assert "McNemar" in Path("p/report.md").read_text()
    assert "--model" in command("evaluate", "p", "--data", npz, status=2).err
    scored = json.loads(command("evaluate", "p", "--data", npz, "--model", "nets.py:scaled", "--json").out)
    assert scored["test_accuracy"] > 0.9
    assert (
        "other weights"
        in command("export", "p", "--out", "p.pt2", "--model", "layerwise:LeNet5", status=2).err
    )
    command("export", "p", "--out", "p.pt2", "--model", "nets.py:scaled")
    assert Path("p.pt2").stat().st_size > 0


def test_two_models_are_compared_cut_by_cut(command, npz):
    command("fit", "--data", npz, "--out", "model", "--widths", "6,6")
    assert command("probe", "model", "model", "--data", npz, "--out", "p").err.endswith("--out model-2\n")
    likeness = np.array(read_results(Path("p")).trials[1].record["cka"])
    assert likeness.diagonal() == pytest.approx(1) and likeness[0, 1] < 1
    assert Path("p/figures/cka-1.svg").is_file()


@pytest.mark.parametrize(
    "words, message",
    [
        ("study truncashun", "Did you mean 'truncation'"),
        ("study truncation --size huge", "quick, full"),
        ("study truncation --wandb maybe", "online, offline, disabled"),
        ("study truncation --config absent.toml", "absent.toml"),
        ("fit --out m --rule hebb", "obv, patches"),
        ("fit --out m --preset quick", "'fast', 'balanced' or 'best'"),
        ("fit --out m --widths 8,0", "greater than 0"),
        ("fit --out m --widths 8,x", "whole numbers"),
        ("fit --out m --widths 4,4,4,4,4,4,4,4,4", "too many"),
        ("fit --out m --train-size 99999", "at most 9,000"),
        ("fit --out m --image-size 5000", "1,024"),
        ("fit --out m --data nowhere", "no such file or folder"),
        ("fit", "--out"),
        ("evaluate m --data sample", "model.json"),
        ("report m", "results.json"),
        ("export m --out m.zip", ".onnx or .pt2"),
        ("probe resnet", "hf:ID"),
        ("probe torch.nn:Conv2d", "no arguments"),
        ("codes --classes 100000", "2,048"),
    ],
)
def test_a_mistake_gets_its_remedy_and_status_two_and_writes_nothing(command, tmp_path, words, message):
    assert message in command(*words.split(), status=2).err
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "content, message",
    [
        (b"seeds = ", "not valid TOML"),
        (b"seed = 3", "no setting named 'seed'"),
        (b"[network]\nwidths = [0]", "network.widths"),
        (b"\xff\xfe", "UTF-8"),
        (b"tuning = [{flor = 1}]", "flor"),
    ],
)
def test_a_broken_settings_file_is_refused_before_training(command, content, message):
    Path("bad.toml").write_bytes(content)
    assert message in command("study", "truncation", "--config", "bad.toml", status=2).err
    assert not Path("reports").exists()


def test_a_probe_with_seeds_reports_their_mean_at_one_stored_cut(command, mismatches):
    command("fit", "--out", "m", "--widths", "4,4,4", "--train-size", 100)
    arguments = "probe", "m", "--train-size", 80, "--test-size", 200, "--out", "p"
    printed = json.loads(command(*arguments, "--seeds", 3, "--seed", 4, "--untrained", "--json").out)
    assert [printed["seed"], *(each["seed"] for each in printed["compared"])] == [4, 4]
    results = read_results(Path("p"))
    records = [trial.record for trial in results.trials if trial.arm == "m"]
    assert len({record["correct"] for record in records}) == 3 and len(printed["further_seeds"]) == 4
    assert {record["recommended"] for record in records} == {
        json.loads(Path("p/probe.json").read_text())["recommended"]
    }
    assert f"{100 * np.mean([r['test_accuracy'] for r in records]):.1f}%" in results.findings.answer
    assert "3 draws" in Path("p/report.md").read_text() and not mismatches("p")
    assert "further seeds was 2" in command(*arguments, "--seed", 4, "--untrained", status=2).err
