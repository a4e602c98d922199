"""Loading the model that a user names."""

import hashlib
import importlib
import os
import sys
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import nn

import layerwise
from layerwise.base.copying import copy_of
from layerwise.base.errors import UserError, unknown_name
from layerwise.base.plugins import import_file
from layerwise.base.seeds import digest, seeded
from probes.models.hugging_face import (
    MISSING,
    REVISION,
    SOURCE,
    is_hugging_face,
    load_hugging_face,
    untrained_parameters,
)
from probes.models.prepare import Preprocess

FORMS = "a folder from `layerwise fit`, hf:ID, package.module:function or file.py:function"


@dataclass(frozen=True)
class LoadedModel:
    """`name` says what the model is without saying where it was on disk."""

    name: str
    model: nn.Module
    preprocess: Preprocess | None = None


def runs_code(spec: str) -> bool:
    return not spec.startswith("hf:") and not Path(spec).is_dir()


def model_path(spec: str) -> Path | None:
    """The folder or file that `spec` names, if it names one."""
    paths = (Path(place) for place in (spec.removeprefix("hf:"), spec.rpartition(":")[0]) if place)
    return next(filter(Path.exists, paths), None)


def load_model(spec: str, revision: str | None = None) -> LoadedModel:
    """The model that `spec` names: a `fit` folder, hf:ID, package.module:function or file.py:function.

    `revision` is a commit of an hf: model.
    """
    if spec.startswith("hf:"):
        source = spec.removeprefix("hf:")
        return LoadedModel(
            Path(source).resolve().name if Path(source).is_dir() else source,
            load_hugging_face(source, revision),
        )
    if Path(spec).is_dir():
        return LoadedModel(Path(spec).resolve().name, layerwise.load(spec))
    place, _, function = spec.rpartition(":")
    if not place or not function.isidentifier():
        raise UserError(f"cannot find the model {spec!r}. Give {FORMS}.")
    module = import_file(Path(place)) if place.endswith(".py") else _import(place)
    if not hasattr(module, function):
        raise unknown_name("function", function, [name for name in vars(module) if not name.startswith("_")])
    made = getattr(module, function)
    try:
        # Seeded, so that a model with random weights is the same one each time that it is named.
        with seeded("model"):
            made = made if isinstance(made, nn.Module) else made()
    except Exception as error:  # The user's own code.
        raise UserError(
            f"{spec} failed when called with no arguments: {type(error).__name__}: {error}"
        ) from error
    model, preprocess = made if isinstance(made, tuple) and len(made) == 2 else (made, None)
    if not isinstance(model, nn.Module):
        raise UserError(
            f"{spec} gave a {type(model).__name__}. Return a torch module, or (module, preprocess)."
        )
    return LoadedModel(f"{Path(place).name}:{function}", model, preprocess)


def _import(name: str) -> object:
    # The user's own probes.py or studies/ cannot be imported under a name that Layerwise has taken.
    if (
        name.partition(".")[0] in ("probes", "studies")
        and (own := Path(f"{name.replace('.', '/')}.py")).is_file()
    ):
        return import_file(own)
    # As `python -m` would: a console script does not see the working folder by itself.
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    try:
        return importlib.import_module(name)
    except Exception as error:  # The user's own code.
        raise UserError(f"cannot import {name!r}: {type(error).__name__}: {error}. Give {FORMS}.") from error


def weights_fingerprint(model: nn.Module) -> str:
    """Of the trained values alone. Their names, order and type may change with a library's version."""
    left_out = untrained_parameters(model)
    tensors: list[torch.Tensor] = [
        weight for name, weight in model.named_parameters() if name not in left_out
    ]
    tensors += (
        buffer for name, buffer in model.named_buffers() if name.endswith(("running_mean", "running_var"))
    )
    values = (tensor.detach().cpu().float().contiguous().flatten().numpy() for tensor in tensors)
    return digest(sorted(hashlib.sha256(each.data).hexdigest() for each in values))


def model_fingerprint(model: nn.Module) -> str:
    """Of its modules' names and all its tensors, as the first release stored it."""
    content = hashlib.sha256(repr([(n, type(m).__name__) for n, m in model.named_modules()]).encode())
    for tensor in (*model.parameters(), *model.buffers()):
        content.update(tensor.detach().cpu().contiguous().flatten().view(torch.uint8).numpy().data)
    return content.hexdigest()[:16]


def untrained(model: nn.Module, seed: int = 0) -> nn.Module:
    """A copy with fresh random weights: the baseline for what training has added."""
    with seeded(seed, "untrained"), torch.no_grad():
        if is_hugging_face(model):
            fresh = type(model)(model.config).to(next(model.parameters()).dtype)
            setattr(fresh, MISSING, untrained_parameters(model))  # So that it has the same cuts.
            vars(fresh).update(
                {name: vars(model)[name] for name in (SOURCE, REVISION) if name in vars(model)}
            )
            return fresh
        fresh = copy_of(model)
        # First for weights whose module has no initialiser, such as position embeddings.
        for parameter in fresh.parameters():
            if parameter.is_floating_point() and parameter.numel() > 1:
                parameter.normal_(float(parameter.mean()), float(parameter.std()))
        for module in fresh.modules():
            if callable(reset := getattr(module, "reset_parameters", None)):
                reset()
        return fresh
