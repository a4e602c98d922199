"""Loading a Hugging Face vision model, and knowing which of its weights were trained."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from torch import nn

from layerwise.base.errors import UserError
from layerwise.base.seeds import seeded

# Our own attributes on a model that we have loaded.
MISSING, SOURCE, REVISION = "untrained_parameters", "loaded_from", "loaded_revision"


def is_hugging_face(model: nn.Module) -> bool:
    return getattr(model, "main_input_name", None) == "pixel_values"


@contextmanager
def quiet_transformers() -> Iterator[Any]:
    """It would warn that the classifier's weights go unused."""
    try:
        import transformers
    except ImportError:
        raise UserError("hf: models need transformers. Run `pip install 'layerwise[hf]'`.") from None
    verbosity = transformers.logging.get_verbosity()
    transformers.logging.set_verbosity_error()
    try:
        yield transformers
    finally:
        transformers.logging.set_verbosity(verbosity)


def load_hugging_face(source: str, revision: str | None = None) -> nn.Module:
    with quiet_transformers() as transformers, seeded("model"):
        try:
            whole, loading = transformers.AutoModel.from_pretrained(
                source,
                revision=revision,
                use_safetensors=True,
                trust_remote_code=False,
                output_loading_info=True,
            )
        except (OSError, ValueError, ImportError, RuntimeError) as error:
            raise UserError(f"cannot load hf:{source}: {_cause(error)}") from None
    model = getattr(whole, "vision_model", whole)
    if not is_hugging_face(model):
        raise UserError(f"hf:{source} takes {whole.main_input_name}, not images. Name a vision model.")
    missing = {id(weight) for name, weight in whole.named_parameters() if name in loading["missing_keys"]}
    setattr(
        model, MISSING, frozenset(name for name, weight in model.named_parameters() if id(weight) in missing)
    )
    setattr(model, REVISION, revision or _cached_revision(source))
    setattr(model, SOURCE, source)  # A part of a model does not know where its processor is.
    return model


def untrained_parameters(model: nn.Module) -> frozenset[str]:
    """Those that its checkpoint lacked, and that were drawn at random."""
    if hasattr(model, MISSING) or not is_hugging_face(model):
        return getattr(model, MISSING, frozenset())
    # The user has loaded it. Biases start at exactly zero, and no training leaves them all there.
    biased = {n: m.bias for n, m in model.named_modules() if isinstance(m, nn.Linear) and m.bias is not None}
    blank = [name for name, bias in biased.items() if not bias.any()]
    return frozenset(f"{name}.weight" for name in blank if 2 * len(blank) < len(biased) and "pooler" in name)


def _cached_revision(source: str) -> str | None:
    from huggingface_hub import try_to_load_from_cache

    path = None if Path(source).is_dir() else try_to_load_from_cache(source, "config.json")
    return Path(path).parent.name if isinstance(path, str) else None


def _cause(error: Exception) -> str:
    text = " ".join(str(error).split())
    if needed := " ".join(re.findall(r"requires the (\w+) library", text)).lower():
        return f"it needs {needed}. Run `pip install {needed}`, from the same index as your torch."
    if isinstance(error, ImportError):
        while isinstance(error.__cause__, Exception):
            error = error.__cause__
        return f"a library that it needs fails to import ({error}). Install it again, built for your torch."
    return (
        f"{str(error).strip().splitlines()[0]} Check the ID and the network. The model must have safetensors"
        " weights and need no code of its own."
    )
