import csv
import json
import re
import shlex
import shutil
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest
from PIL import Image

import layerwise
import probes
import studies
from layerwise.base.seeds import seeded
from studies.catalog import find_study
from studies.runs.config import configured

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
TUTORIAL, FIRST_STUDY = ROOT / "docs" / "photos.md", ROOT / "docs" / "first-study.md"
QUICKER = {"fit": ["--widths", "8,8"], "study": ["--seeds", "1", "--config", "quicker.toml"]}


def examples(language):
    pattern = rf"```{language}\n(.*?)```"
    return [
        pytest.param(code, id=page.name)
        for page in PAGES
        if page != TUTORIAL
        for code in re.findall(pattern, page.read_text("utf-8"), re.S)
    ]


@pytest.mark.parametrize("code", examples("python"))
def test_python_examples_run_and_show_or_save_something(code, capsys, forget_plugins):
    exec(code, {})
    assert capsys.readouterr().out or Path("small/model.json").is_file()


def command_examples():
    pages = ((page, re.findall(r"^layerwise .*", page.read_text("utf-8"), re.M)) for page in PAGES)
    return [
        pytest.param(lines, id=page.name)
        for page, lines in pages
        if lines and page not in (TUTORIAL, FIRST_STUDY)
    ]


@pytest.mark.parametrize("lines", command_examples())
def test_command_examples_run_on_stand_ins(lines, command, write_folders, forget_plugins):
    from transformers import ResNetConfig, ResNetModel

    for name in ("my-photos", "new-photos", "plates", "big"):
        write_folders(Path(name), each=12)
    # Transformers prefers a folder of the model's name to a download.
    ResNetModel(ResNetConfig(embedding_size=4, hidden_sizes=[16], depths=[2])).save_pretrained(
        "microsoft/resnet-50"
    )
    for name in ("examples", "reports/published/sensitivity-cifar10"):
        shutil.copytree(ROOT / name, name)
    Path("quicker.toml").write_text("train_size = 300\ntest_size = 300")
    for line in lines:
        words = shlex.split(line.replace("--data cifar10", "--data sample"), comments=True)[1:]
        words += QUICKER.get(words[0], [])
        if words[0] == "fit" and "--train-size" not in words and ("sample" in words or "--data" not in words):
            words += ["--train-size", "300"]
        ran = command(*words)
        assert ran.out or ran.err


def test_the_tutorial_runs_from_photos_to_an_export_on_a_tiny_backbone(command, stripes, capsys):
    from transformers import Dinov2Config, Dinov2Model

    with seeded("tutorial"):
        tiny = Dinov2Config(hidden_size=24, num_hidden_layers=2, num_attention_heads=2, patch_size=56)
        Dinov2Model(tiny).save_pretrained(backbone := "facebook/dinov2-small")
    steps = {"image_processor_type": "BitImageProcessor", "size": {"shortest_edge": 256}, "crop_size": 224}
    Path(backbone, "preprocessor_config.json").write_text(json.dumps(steps))

    def add_photos(folder, n, seed):
        for index, (image, label) in enumerate(zip(*stripes(n, seed=seed), strict=True)):
            Path(folder, "rgb"[label]).mkdir(parents=True, exist_ok=True)
            tinted = Image.fromarray(np.dstack([image // (1 if hue == label else 2) for hue in range(3)]))
            tinted.resize((90 + index, 131)).save(f"{folder}/{'rgb'[label]}/{seed}-{index}.jpg")

    add_photos("my-photos", 30, 0)
    add_photos("new-photos", 6, 1)
    page, printed = TUTORIAL.read_text("utf-8"), {}
    for _, name, *words in map(shlex.split, re.findall(r"^layerwise .*", page, re.M)):
        if name == "update":
            add_photos("my-photos", 6, 2)
        ran = command(name, *words)
        printed[name] = ran.out
        shutil.rmtree(backbone, ignore_errors=True)
        assert ran.err.splitlines()[-1].startswith("Next, to ")
    (lines,) = re.findall(r"```python\n(.*?)```", page, re.S)
    assert "6 added" in printed["update"] and lines in printed["export"]
    for path, label, _ in list(csv.reader(printed["predict"].splitlines()))[1:]:
        shutil.copy(path, "photo.jpg")
        exec(lines, {})
        assert capsys.readouterr().out.strip() == label == Path(path).parent.name


@pytest.mark.parametrize("text", examples("toml"))
def test_settings_examples_are_read(text):
    Path("example.toml").write_text(text)
    assert configured(layerwise.Plan(), Path("example.toml")) != layerwise.Plan()


@pytest.mark.parametrize("kind", [layerwise.Plan, layerwise.Descent, layerwise.LeNetPlan, probes.ProbePlan])
def test_every_setting_is_explained(kind):
    page = (ROOT / "docs" / "settings.md").read_text("utf-8")
    assert not [name for name in kind.model_fields if f"`{name}`" not in page]


@pytest.mark.parametrize(
    "name", ["truncation", "obv-midtargets", "granularity", "sensitivity", "loss-spikes"]
)
def test_every_setting_of_a_study_is_explained(name):
    page = (ROOT / "docs" / "settings.md").read_text("utf-8")
    assert not [field for field in type(find_study(name).quick).model_fields if f"`{field}`" not in page]


@pytest.mark.parametrize("package", [layerwise, probes, studies])
def test_every_public_name_is_on_the_api_page(package):
    page = (ROOT / "docs" / "api.md").read_text("utf-8")
    assert not [name for name in package.__all__ if not re.search(rf"`{package.__name__}\.{name}\b", page)]


def test_the_first_study_runs_with_its_settings_file(command, write_folders):
    page = FIRST_STUDY.read_text("utf-8")
    (settings,) = re.findall(r"```ini\n(.*?)```", page, re.S)
    Path("wider.toml").write_text(settings)
    write_folders(Path("my-photos"))
    with patch("studies.commands.study.run_study", return_value=None) as started:
        for _, *words in map(shlex.split, re.findall(r"^layerwise .*", page, re.M)):
            command(*words)
    plain, wider, own = (call.args[0] for call in started.call_args_list)
    assert 50 < len(list(plain.trials())) < 60 and own.data.classes == ("a", "b", "c")
    assert wider.settings.seeds == 8 and list(wider.trials())


@pytest.mark.parametrize("page", [*PAGES, ROOT / "reports" / "README.md"], ids=lambda page: page.name)
def test_links_lead_to_files(page):
    targets = re.findall(r"\]\(([^)#]+)", page.read_text("utf-8"))
    assert not [target for target in targets if not (page.parent / target).exists()]
