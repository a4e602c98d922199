"""`fit --backbone --refit` on CIFAR-10, which neither backbone was trained on, beside two peers.

Every side gets the same labelled images, and its time runs from loading the model to the finished classifier.
All are scored on 2,000 test images. Each seed draws other labelled images, and leads are paired by seed.

The logistic probe is scikit-learn's, on the model's pooled output, with its penalty chosen from five.
Fine-tuning gets as long as we take, which is too short for it to converge. It trains the last block or the
whole network, at a learning rate of 0.002 or 0.01. That is the head's rate: the last block gets a tenth of
it, and the whole network a hundredth. Validation images choose the part and the rate, and that time is not
charged. Only these two rates were tried, and another might have done better.

A *pass* is the time in which transformers loads the model and passes the labelled images once. Checking and
recording the backbone takes us a few seconds more, whatever the number of images.
"""

import time
from functools import partial
from itertools import product
from pathlib import Path
from statistics import mean

import layerwise
from benchmarks.backbone_peers import BACKBONES, fine_tuning, labelled, logistic_probe
from benchmarks.race import best_recipe
from benchmarks.side import SUMMARY, Run, kept_side, lead, spread, summary, table
from layerwise.compute.resources import ONE_CPU_PROCESS
from layerwise.data.dataset import Split
from layerwise.network.network import FUSED, Network
from layerwise.solving.metrics import Score
from layerwise.training.recall import Recall, start_keeping

IMAGES_A_CLASS, SEEDS = (10, 100, 500), 3
RECIPES = [{"whole": whole, "rate": rate} for whole, rate in product((False, True), (0.002, 0.01))]
PEERS = ("logistic probe", "fine-tuning")


def scored_on(split: Split, network: Network, kept: str) -> float:
    """The images' features stay in the folder `kept`, for the next network on this backbone."""
    recall = Recall(network, start_keeping(network, kept, ONE_CPU_PROCESS), ONE_CPU_PROCESS)
    return Score.of(recall.scores(split)[FUSED], split.labels).accuracy


def backbone_fit(backbone: str, each: int, seed: int, kept: str) -> Run:
    data, started = labelled(each, seed), time.perf_counter()
    network = layerwise.fit(data, backbone=f"hf:{BACKBONES[backbone]}", seed=seed, refit=True)
    run = {"seconds": time.perf_counter() - started, "test_accuracy": scored_on(data.test, network, kept)}
    return run | {"chosen": next(one.model_dump() for one in network.candidates if one.chosen)}


def measure(backbone: str, each: int, work: Path) -> dict[str, list[Run]]:
    side, name = (
        partial(kept_side, work, backbone=backbone, each=each),
        f"{BACKBONES[backbone]}, {each} a class",
    )
    ours, probed = list[Run](), list[Run]()
    for seed in range(SEEDS):  # In turns, so that a drift in the machine's speed slows both sides.
        ours.append(side(backbone_fit, seed=seed, kept=str(work)))
        probed.append(side(logistic_probe, seed=seed, kept=str(work)))
    budget = mean(run["seconds"] for run in ours)
    tuning = [side(fine_tuning, seed=0, seconds=budget, test=False, **recipe) for recipe in RECIPES]
    tuned = [
        side(fine_tuning, seed=seed, seconds=run["seconds"], test=True, **best_recipe(tuning))
        for seed, run in enumerate(ours)
    ]
    sides = {"Layerwise": ours, **dict(zip(PEERS, (probed, tuned), strict=True)), "tuning": tuning}
    return {f"{kind}: {name}": runs for kind, runs in sides.items()}


JOBS = {
    f"backbone-{name}-{each}": partial(measure, name, each) for name in BACKBONES for each in IMAGES_A_CLASS
}


def present(runs: dict[str, list[Run]]) -> str:
    rows = []
    for name in (side.removeprefix("Layerwise: ") for side in runs if side.startswith("Layerwise: ")):
        ours, probed, tuned = (runs[f"{side}: {name}"] for side in ("Layerwise", *PEERS))
        passes = [a["seconds"] / b["pass_seconds"] for a, b in zip(ours, probed, strict=True)]
        recipe = tuned[0]["recipe"]
        part = "all" if recipe["whole"] else "last block"
        trained = f"{part}, {recipe['rate']:g}, {mean(run['epochs'] for run in tuned):.1f}"
        rows.append([name, lead(ours, probed), lead(ours, tuned), spread(passes, ".2f"), trained])
    columns = ["Backbone", *(f"Lead over {peer} [95% interval]" for peer in PEERS), "Our time in passes"]
    columns.append("Fine-tuned part, rate, epochs")
    tested = [[name, *summary(some)] for name, some in runs.items() if not name.startswith("tuning")]
    return f"{table(['Side', *SUMMARY], tested)}\n{table(columns, rows)}"
