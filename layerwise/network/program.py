"""Someone's network as a list of torch's tensor operations, which can be stored and run without its code."""

import json
from functools import cache
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

# Only these may be given text, so that a stored program cannot name a file.
TAKE_TEXT = {"conv1d", "conv2d", "conv3d", "div", "div_", "einsum", "gelu", "gelu_", "meshgrid", "pad"}
NAMED_CONSTANTS = (torch.dtype, torch.layout, torch.memory_format)


class Step(NamedTuple):
    """An ATen `operation`, such as `conv2d.default`, whose results become the values numbered in `makes`.

    An argument is plain JSON, or else one of {"value": number}, {"weight": number}, {"torch": "float32"},
    {"device": null}, and {"per_image": [a, b]} for a·n + b in a batch of n images.
    """

    operation: str
    positional: list[Any]
    named: dict[str, Any]
    makes: list[int]


class Program(nn.Module):
    """Value 0 is the input, and the last step makes the output."""

    def __init__(self, steps: list[Step], weights: list[Tensor]) -> None:
        super().__init__()
        self.steps = steps
        for number, weight in enumerate(weights):
            self.register_buffer(str(number), weight)
        last_use = {number: index for index, step in enumerate(steps[:-1]) for number in step.makes}
        for index, step in enumerate(steps):
            _operation(step.operation)
            for argument in flat([*step.positional, *step.named.values()]):
                if isinstance(argument, str) and step.operation.partition(".")[0] not in TAKE_TEXT:
                    raise ValueError(f"{step.operation} is given text")
                if isinstance(argument, dict) and "value" in argument:
                    last_use[argument["value"]] = index
        self._spent_after: list[list[int]] = [[] for _ in steps]
        for number, index in last_use.items():
            self._spent_after[index].append(number)

    @classmethod
    def parsed(cls, text: bytes, weights: list[Tensor]) -> Program:
        return cls([Step(*step) for step in json.loads(text)], weights)

    def text(self) -> bytes:
        return json.dumps(self.steps, separators=(",", ":")).encode()

    def forward(self, images: Tensor) -> Tensor:
        values = {0: images}

        def given(argument: Any) -> Any:
            match argument:
                case list():
                    return [given(each) for each in argument]
                case {"value": number}:
                    return values[number]
                case {"weight": number}:
                    return self.get_buffer(str(number))
                case {"per_image": [factor, offset]}:
                    return factor * images.shape[0] + offset
                case {"torch": name} if isinstance(vars(torch).get(name), NAMED_CONSTANTS):
                    return vars(torch)[name]
                case {"device": None}:
                    return images.device
            return argument

        for step, spent in zip(self.steps, self._spent_after, strict=True):
            named = {name: given(argument) for name, argument in step.named.items()}
            result = _operation(step.operation)(*given(step.positional), **named)
            values.update(zip(step.makes, flat(result), strict=True))
            for number in spent:
                del values[number]
        return result


def flat(nested: Any) -> list[Any]:
    return [leaf for part in nested for leaf in flat(part)] if isinstance(nested, list | tuple) else [nested]


@cache
def _operation(name: str) -> Any:
    family, _, overload = name.partition(".")
    found = getattr(getattr(torch.ops.aten, family, None), overload, None)
    if str(found) != f"aten.{name}":
        raise ValueError(f"torch {torch.__version__} has no operation {name}")
    return found
