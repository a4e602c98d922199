"""The page of mistakes, and the labels that it doubts."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from scipy.stats import binomtest
from sklearn.metrics import confusion_matrix, precision_score

import layerwise
from studies.analysis.mistakes import calibration, calibration_error


def sheet(path):
    with open(path, encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def test_the_tables_agree_with_the_predictions(command, network, garments):
    network.save("m")
    np.savez("new.npz", x=garments.test.images, y=np.array(garments.classes)[garments.test.labels])
    record = json.loads(command("evaluate", "m", "--data", "new.npz", "--out", "page", "--json").out)
    confidences, predicted = network.probabilities(garments.test.images).max(1)
    labels = garments.test.labels
    assert record["confusion"] == confusion_matrix(labels, predicted).tolist()
    assert [row["precision"] for row in record["per_class"]] == pytest.approx(
        precision_score(labels, predicted, average=None)
    )
    for row, stored in zip(record["per_class"], sheet("page/per_class.csv"), strict=True):
        ends = binomtest(row["right"], row["images"]).proportion_ci(method="wilson")
        assert [float(stored[key]) for key in ("low", "high")] == pytest.approx(ends)
    worst = int((confidences * (predicted != labels)).argmax())
    assert sheet("page/mistakes.csv")[0]["image"] == record["mistakes"][0]["image"] == f"train[{worst}]"
    assert len(record["mistakes"]) == (predicted != labels).sum()
    assert not record["labels_checked"] and "None was checked" in Path("page/report.html").read_text("utf-8")


def test_calibration_finds_a_planted_gap():
    confidences = torch.tensor([0.55] * 100 + [1.0] * 300)
    bins = calibration(confidences, torch.arange(400) % 100 < torch.tensor([55] * 100 + [80] * 300))
    assert [(row["from"], row["images"], row["accuracy"]) for row in bins] == [
        (0.5, 100, 0.55),
        (0.9, 300, 0.8),
    ]
    assert calibration_error(bins) == pytest.approx(0.15)


def test_moved_files_lead_the_suspects_and_names_stay_text(command, write_folders):
    names = "<b>&", "=1+1", "c"
    photos = write_folders(Path("photos"), names, each=40)
    moved = [
        Path(photos, names[0], f"{3 * n}.png").rename(photos / names[1] / f"<img {n}>.png") for n in range(6)
    ]
    command("fit", "--data", photos, "--widths", "6", "--out", "m")
    for _ in range(2):  # A page replaces an earlier one.
        record = json.loads(command("evaluate", "m", "--data", photos, "--out", "page", "--json").out)
    assert {Path(row["image"]) for row in record["suspects"][:6]} == set(moved) and record[
        "labels_checked"
    ] == 120
    assert {(row["label"], row["predicted"]) for row in sheet("page/suspects.csv")[:6]} == {("'=1+1", "<b>&")}
    page = Path("page/report.html").read_text("utf-8")
    assert "&lt;img 0&gt;.png" in page and "<b>" not in page and page.count("data:image/jpeg") >= 6
    assert "reads m" in command("evaluate", "m", "--data", photos, "--out", "m", "--overwrite", status=2).err


def test_clean_labels_raise_no_suspects(stripes):
    data = layerwise.load_data(*stripes())
    assert not len(layerwise.suspect_labels(layerwise.fit(data, widths=(6,)), data.train).rows)


def test_many_classes_get_their_commonest_pairs(command, garments):
    labels = garments.train.labels * 3 + torch.arange(600) % 3
    np.savez("many.npz", x=garments.train.images, y=labels)
    command("fit", "--data", "many.npz", "--widths", "4", "--out", "m")
    command("evaluate", "m", "--data", "many.npz", "--out", "page")
    assert (
        "commonest mistakes" in Path("page/report.html").read_text("utf-8")
        and len(sheet("page/confusion.csv")) == 30
    )


def test_a_weak_fit_on_few_colour_photos_points_to_a_backbone(command, npz):
    for index, image in enumerate(np.random.default_rng(0).integers(256, size=(60, 8, 8, 3), dtype=np.uint8)):
        Path("my photos", "ab"[index % 2]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(f"my photos/{'ab'[index % 2]}/{index}.png")
    said = command("fit", "--data", "my photos", "--widths", "4", "--out", "m").err
    assert "--backbone" in said and said.strip().endswith(
        "layerwise evaluate m --data 'my photos' --out m-mistakes"
    )
    assert "--backbone" not in command("fit", "--data", npz, "--widths", "4", "--out", "n").err
