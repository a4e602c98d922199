"""`fit`: check a plan, pick its trainer, and keep finished blocks so that a stopped run resumes."""

import os
from pathlib import Path
from typing import Any

import psutil
import torch

import layerwise.rules  # noqa: F401  (registers the built-in rules)
from layerwise.backprop import EndToEnd
from layerwise.block import Block, BlockSpec
from layerwise.codes import code_book
from layerwise.data import load_data
from layerwise.data.dataset import Dataset
from layerwise.errors import UserError, unknown_name
from layerwise.files import pack_tensors, read_tensors, write_atomically
from layerwise.network import Network
from layerwise.plan import Plan
from layerwise.progress import Progress, silent
from layerwise.rule import RULES, Learn, Lesson
from layerwise.seeds import digest
from layerwise.stream import CACHE_BYTES
from layerwise.training import train

BACKPROP = "backprop"
# Raised whenever the same settings would give other numbers, so that stored work is not reused.
METHOD_VERSION = 1


def fit(
    data: Any,
    rule: str | None = None,
    seed: int = 0,
    *,
    plan: Plan | None = None,
    checkpoints: str | os.PathLike[str] | None = None,
    progress: Progress = silent,
    **settings: Any,
) -> Network:
    """Train a network on anything that `load_data` takes.

    `rule` and `settings` change fields of `plan`, as in `fit(data, widths=(32, 64))`. With a
    `checkpoints` folder, each block is stored as it finishes and the same call picks up from there.
    """
    plan = (plan or Plan()).but(**settings, **({"rule": rule} if rule else {}))
    data = load_data(data, seed=seed)
    check_plan(plan, data)
    learn: Learn = EndToEnd(plan.blocks(data.shape)) if plan.rule == BACKPROP else RULES[plan.rule].learn
    if checkpoints is not None:
        run = digest(METHOD_VERSION, plan.model_dump(), seed, data.fingerprint)
        learn = _resumable(learn, Path(checkpoints), run)
    return train(data, plan, learn, seed, progress)


def rule_names() -> list[str]:
    return [*RULES, BACKPROP]


def check_plan(plan: Plan, data: Dataset) -> None:
    """Refuse at once what would otherwise fail in the middle of training."""
    if plan.rule not in rule_names():
        raise unknown_name("rule", plan.rule, rule_names())
    code_book(plan.code, len(data.classes), plan.m)
    needed, installed = memory_needed(plan, data), psutil.virtual_memory().total
    if needed > installed:
        raise UserError(
            f"this network needs about {needed / 2**30:,.1f} GiB to train, and the machine has "
            f"{installed / 2**30:,.1f}. Lower --widths or --train-size."
        )


def memory_needed(plan: Plan, data: Dataset) -> int:
    """Bytes at the peak: features, kept activations, and the larger of the solve and the whitening."""
    specs, shape = plan.blocks(data.shape), data.shape
    n, d = len(data.train) + len(data.validation), sum(spec.features for spec in specs)
    activations = [0]
    for spec in specs[:-1]:
        shape = spec.output_shape(shape)
        activations.append(min(CACHE_BYTES, 4 * n * torch.Size(shape).numel()))
    solving = 28 * d * min(d, len(data.train))
    whitening = 28 * max(spec.patch_size for spec in specs) ** 2
    return 4 * n * d + sum(sorted(activations)[-2:]) + max(solving, whitening)


def _resumable(learn: Learn, folder: Path, run: str) -> Learn:
    def learn_once(spec: BlockSpec, lesson: Lesson) -> Block:
        path = folder / f"block{lesson.depth + 1}-{run}.safetensors"
        if not path.is_file():
            block = learn(spec, lesson)
            filters = block.weight.permute(0, 2, 3, 1).flatten(1)
            parts = {"filters": filters, "bias": block.bias, "filled": torch.tensor(block.filled)}
            write_atomically(path, pack_tensors(parts))
        parts = read_tensors(path)
        return Block(spec, parts["filters"], parts["bias"], int(parts["filled"]))

    return learn_once
