"""Recording a model's tensor operations as a `Program`, and checking that it gives what the model gives."""

from collections.abc import Callable
from contextlib import ExitStack
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor
from torch.utils.weak import WeakTensorKeyDictionary

from layerwise.base.errors import UserError
from layerwise.network.program import NAMED_CONSTANTS, Program, Step, flat
from probes.cuts.footprint import Watcher

# A view may need other strides than another device or batch gives, and a literal may be changed in place.
STAND_INS = {"view.default": "reshape.default", "lift_fresh.default": "clone.default"}
SAME_WITHIN = 1e-3
IMAGES = 6


class _Recorder(Watcher):
    def __init__(self, images: Tensor) -> None:
        super().__init__()
        self.steps: list[Step] = []
        self.weights: list[Tensor] = []
        self._known = WeakTensorKeyDictionary({images: {"value": 0}})
        self._made, self._from_images = 1, {0}

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        positional, named = self._noted(args), {name: self._noted(v) for name, v in (kwargs or {}).items()}
        result, name = func(*args, **(kwargs or {})), str(func).removeprefix("aten.")
        read = {each.get("value") for each in flat([positional, *named.values()]) if isinstance(each, dict)}
        if not any(isinstance(leaf, Tensor) for leaf in flat(result)):
            if result is not None and read & self._from_images:
                raise _Unrecordable(
                    f"it reads a number out of its activations ({name}), and may branch on it"
                )
            return result
        makes = list(range(self._made, self._made + len(flat(result))))
        self._made += len(makes)
        for number, leaf in zip(makes, flat(result), strict=True):
            if isinstance(leaf, Tensor):
                self._known[leaf] = {"value": number}
        if read & self._from_images:
            self._from_images.update(makes)
        self.steps.append(Step(STAND_INS.get(name, name), positional, named, makes))
        return result

    def _noted(self, argument: Any) -> Any:
        if isinstance(argument, list | tuple):
            return [self._noted(each) for each in argument]
        if isinstance(argument, Tensor):
            if argument not in self._known:
                self._known[argument] = {"weight": len(self.weights)}
                self.weights.append(argument.detach().cpu().clone(memory_format=torch.contiguous_format))
            return self._known[argument]
        if isinstance(argument, NAMED_CONSTANTS):
            return {"torch": str(argument).removeprefix("torch.")}
        if isinstance(argument, torch.device):
            return {"device": None}
        if not isinstance(argument, int | float | str | None):
            raise _Unrecordable(f"it hands torch a {type(argument).__name__}")
        return argument


class _Unrecordable(BaseException):
    """It is no Exception, so that a model's own `except` cannot swallow it."""


def record(function: Callable[[Tensor], Tensor], images: Tensor) -> Program:
    """What `function` does to any batch. It is recorded on five of these six `images`, and tried on the last.

    Its last operation must make its result. `torch.export` would do this too, but its files hold pickles.
    """
    with ExitStack() as undo:
        # A model that believes it is being exported keeps to tensor operations where it can.
        undo.enter_context(patch.object(torch.compiler, "is_compiling", lambda: True))
        undo.callback(torch.backends.mha.set_fastpath_enabled, torch.backends.mha.get_fastpath_enabled())
        torch.backends.mha.set_fastpath_enabled(False)
        expected = function(images[5:].clone()).cpu()
        try:
            two = _recorded(function, images[:2]).steps
            three = _recorded(function, images[2:5])
            weights = [weight.clone() for weight in three.weights]  # Out of inference mode.
            program = Program([Step(*step) for step in _for_any_batch(two, three.steps)], weights)
            found = program(images[5:].clone())
            if found.shape != expected.shape or (found - expected).norm() > SAME_WITHIN * expected.norm():
                raise _Unrecordable("it is random, or does some of its work outside torch")
        except (_Unrecordable, ValueError, RuntimeError) as cause:
            raise UserError(
                f"this model cannot be stored without its code: {str(cause).splitlines()[0]}. Try an earlier"
                " --cut, or use `layerwise probe`, which runs the model itself."
            ) from None
    return program


def _recorded(function: Callable[[Tensor], Tensor], images: Tensor) -> _Recorder:
    # In inference mode torch reports its public operations, and not one device's kernels.
    with torch.inference_mode():
        batch = images.clone()
        with _Recorder(batch) as recorder:
            function(batch)
    return recorder


def _for_any_batch(two: Any, three: Any) -> Any:
    """From what was recorded on two images and on three. A size that differs is taken to grow in step."""
    if isinstance(two, list | tuple) and isinstance(three, list | tuple) and len(two) == len(three):
        return list(map(_for_any_batch, two, three, strict=True))
    if two == three:
        return two
    if type(two) is type(three) is int:
        return {"per_image": [three - two, 3 * two - 2 * three]}
    if isinstance(two, dict) and two.keys() == three.keys() and not two.keys() & {"value", "weight"}:
        return {name: _for_any_batch(two[name], three[name]) for name in two}
    raise _Unrecordable("it takes other steps for other images, or for another number of them")
