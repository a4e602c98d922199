"""One forward pass of someone's model."""

from contextlib import ExitStack
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor, nn

from layerwise.compute.rounding import users_autocast


def call(model: nn.Module, inputs: Tensor) -> Any:
    """On the device where the model is, and with all of each image: an MAE would hide three quarters."""
    first = next(model.parameters(), None)
    # A model that is spread over devices moves its input itself.
    if first is not None and inputs.is_cpu and not hasattr(model, "hf_device_map"):
        inputs = inputs.to(first.device)
    with ExitStack() as undo:
        if len({weight.dtype for weight in model.parameters() if weight.is_floating_point()}) > 1:
            undo.enter_context(users_autocast())
        for module in model.modules():
            if type(module).__name__ in ("ViTMAEEmbeddings", "MaskedAutoencoderViT"):
                undo.enter_context(patch.object(module, "random_masking", _unmasked))
        return model(inputs)


def _unmasked(patches: Tensor, *others: Any, **named: Any) -> tuple[Tensor, Tensor, Tensor]:
    """The patches that are kept, the mask, and the order that restores them."""
    mask = torch.zeros_like(patches[:, :, 0])
    return patches, mask, torch.arange(patches.shape[1], device=patches.device).expand_as(mask)
