"""Stored files: whole or absent when written, and checked for their format version when read."""

import json
import os
import zlib
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import TypeVar

import safetensors.torch
import torch
from pydantic import BaseModel, ValidationError
from torch import Tensor

from layerwise.base.errors import UserError

Document = TypeVar("Document", bound=BaseModel)


def write_atomically(path: Path, content: bytes | str) -> None:
    """A kill or a full disk leaves the older file as it was."""
    write_together({path: content})


def write_together(files: Mapping[Path, bytes | str]) -> None:
    """No older file is replaced until all the new ones are safely on the disk."""
    partials = {path: path.with_name(f".{path.name}.partial") for path in files}
    with ExitStack() as tidy:
        for path, content in files.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            tidy.callback(partials[path].unlink, missing_ok=True)
            with partials[path].open("wb") as file:
                file.write(content.encode(errors="replace") if isinstance(content, str) else content)
                file.flush()
                os.fsync(file.fileno())
        for path, partial in partials.items():
            partial.replace(path)


class Damaged(UserError):
    """A stored file cannot be read."""


def damaged(path: Path, cause: object) -> UserError:
    return Damaged(f"{path} is damaged ({cause}). Restore it from a copy, or make it again with --overwrite.")


def read_document(path: Path, schema: type[Document]) -> Document:
    """Read JSON whose `format_version` is no newer than the schema's own."""
    supported = schema.model_fields["format_version"].default
    try:
        content = json.loads(path.read_bytes())
        version = int(content["format_version"])
    except (ValueError, KeyError, TypeError, OverflowError) as error:
        raise damaged(path, f"not the expected JSON: {error}") from None
    if version > supported:
        raise UserError(
            f"{path} has format version {version}, and this Layerwise reads up to version {supported}. "
            "Upgrade Layerwise to open it."
        )
    try:
        return schema.model_validate(content)
    except ValidationError as error:
        fault = error.errors()[0]
        raise damaged(path, f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}") from None


def pack_tensors(tensors: Mapping[str, Tensor]) -> bytes:
    return safetensors.torch.save(
        {name: t.detach().cpu().contiguous().clone() for name, t in tensors.items()}
    )


def read_tensors(path: Path) -> dict[str, Tensor]:
    try:
        return safetensors.torch.load(path.read_bytes())
    except safetensors.SafetensorError as error:
        raise damaged(path, error) from None


def checksum(tensors: Iterable[Tensor]) -> int:
    total = 0
    for tensor in tensors:
        total = zlib.crc32(tensor.detach().cpu().contiguous().flatten().view(torch.uint8).numpy().data, total)
    return total
