"""Knowing an image by its content. A key is 64 bits of a hash, and says nothing of the image's name."""

import hashlib

import numpy as np
import torch
from torch import Tensor

from layerwise.base.seeds import derive_seed
from layerwise.compute.disk import Images, in_batches


def key_of(content: bytes | np.ndarray) -> int:
    return int.from_bytes(hashlib.sha1(memoryview(content)).digest()[:8], "little", signed=True)  # type: ignore[arg-type]


def pixel_keys(images: Images) -> Tensor:
    """(n). Floats that are whole steps of 1/255 have the key of their bytes."""
    keys: list[int] = []
    for batch in in_batches(images):
        rows = batch.permute(0, 2, 3, 1).flatten(1).contiguous().cpu()
        if rows.dtype == torch.uint8:
            keys += map(key_of, rows.numpy())
        else:
            steps = (255 * (rows := rows.float())).round().clamp(0, 255)
            whole = torch.isclose(255 * rows, steps, rtol=1e-6, atol=0).all(1)
            keys += (key_of((steps[i].byte() if whole[i] else rows[i]).numpy()) for i in range(len(rows)))
    return torch.tensor(keys, dtype=torch.int64)


def among(keys: Tensor, known: Tensor) -> Tensor:
    """(n): whether any of an image's `keys` (n, 2) is a known one."""
    return torch.isin(keys, known).any(1)


def draws(keys: Tensor, *purpose: object) -> Tensor:
    """For each key, a number from 0 to 1 that depends on nothing else but the `purpose` (SplitMix64)."""
    mixed = keys.contiguous().numpy().view(np.uint64) ^ np.uint64(derive_seed(*purpose))
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
        mixed = (mixed ^ (mixed >> np.uint64(shift))) * np.uint64(factor)
    return torch.from_numpy((mixed >> np.uint64(11)) / 2**53)
