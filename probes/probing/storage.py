"""A probed model's readouts on disk: `probe.json` and `probe.safetensors`. See `docs/formats.md`."""

import hashlib
from dataclasses import replace
from pathlib import Path

import torch
from pydantic import BaseModel, PositiveInt
from torch import Tensor

from layerwise.base.errors import UserError, unknown_name
from layerwise.base.files import damaged, pack_tensors, read_document, read_tensors
from layerwise.base.seeds import generator
from layerwise.data.framing import Framing
from layerwise.data.scale import Scale
from layerwise.network.storage import SEEN
from layerwise.solving.readout import BaseReadout, Readout
from probes.cuts.checks import HALF_ROUNDING, ROUNDING
from probes.cuts.finding import Cut
from probes.cuts.pooling import Pool, PoolSpec
from probes.cuts.subject import Subject
from probes.cuts.truncated import Truncated
from probes.models.declared import first_release_recipe
from probes.models.hugging_face import REVISION
from probes.models.loading import load_model, model_fingerprint, runs_code, weights_fingerprint
from probes.models.recipe import Recipe
from probes.probing.classifiers import Neighbours
from probes.probing.result import ProbeResult

MANIFEST, WEIGHTS = "probe.json", "probe.safetensors"
SIGNATURE_VALUES = 32


class Manifest(BaseModel):
    format_version: int = 2
    model: str
    model_fingerprint: str
    image_shape: tuple[PositiveInt, PositiveInt, PositiveInt]
    classes: list[str]
    held_out: str
    cuts: dict[str, PoolSpec]
    recommended: str
    weights_sha256: str
    revision: str | None = None
    preprocessing: Recipe | None = None
    scale: Scale | None = None
    framing: Framing | None = None
    signatures: dict[str, list[float]] = {}
    """A few of each cut's features on a seeded image. They find the cut again if its module is renamed."""


def probe_files(
    result: ProbeResult, spec: str, held_out: str, cut: str | None = None
) -> dict[str, bytes | str]:
    """The model's own weights are not among them: `spec` says where to load it from.

    `cut` is recommended in place of the result's own choice.
    """
    cuts = result.cuts[1:]
    tensors = {f"{c.name}/{key}": t for c in cuts for key, t in c.readout.state_dict().items()}
    weights, subject = (
        pack_tensors(tensors | ({} if result.seen is None else {SEEN: result.seen})),
        result.subject,
    )
    folder = Path(spec.removeprefix("hf:"))
    channels, height, width = result.cuts[0].shape
    manifest = Manifest(
        model="hf:" * spec.startswith("hf:") + str(folder.resolve()) if folder.is_dir() else spec,
        model_fingerprint=weights_fingerprint(subject.model),
        image_shape=(channels, height, width),
        classes=list(result.classes),
        held_out=held_out,
        cuts={cut.name: cut.pool.spec for cut in cuts},
        recommended=cut or result.recommended.name,
        weights_sha256=hashlib.sha256(weights).hexdigest(),
        revision=getattr(subject.model, REVISION, None),
        preprocessing=subject.prepare.recipe,
        scale=result.scale,
        framing=result.framing,
        signatures=_signatures(subject, {c.name: c.pool for c in cuts}) if subject.is_steady else {},
    )
    return {WEIGHTS: weights, MANIFEST: manifest.model_dump_json(indent=1)}


def load_truncated(folder: str | Path, cut: str | None = None, model: str | None = None) -> Truncated:
    """The model of a `layerwise probe` folder, cut at `cut` or where it recommended.

    A model that is Python code must be named again as `model`: a stored file never starts code.
    """
    path, weights = Path(folder) / MANIFEST, Path(folder) / WEIGHTS
    manifest = read_document(path, Manifest)
    cut = cut or manifest.recommended
    if cut not in manifest.cuts:
        raise unknown_name("probed cut", cut, manifest.cuts)
    if not weights.is_file() or hashlib.sha256(weights.read_bytes()).hexdigest() != manifest.weights_sha256:
        raise damaged(weights, "it is missing, or its checksum is wrong")
    if model is None and runs_code(manifest.model):
        raise UserError(
            f"{folder} was probed on {manifest.model}, and code that a stored file names is never run"
            " unasked. Name the model again with --model."
        )
    is_stored_model, is_first_release = model in (None, manifest.model), manifest.format_version == 1
    loaded = load_model(model or manifest.model, manifest.revision if is_stored_model else None)
    fingerprint, notes = (model_fingerprint if is_first_release else weights_fingerprint)(loaded.model), []
    if fingerprint != manifest.model_fingerprint:
        # The first release's fingerprint had the names of modules in it, which transformers changes.
        if not (is_first_release and is_stored_model and manifest.model.startswith("hf:")):
            raise UserError(
                f"{loaded.name} has other weights than the model probed in {folder}. Probe it again."
            )
        notes.append(
            f"Warning: {loaded.name} or transformers has changed since {folder} was written, and it cannot be"
            " checked which. If the weights have, these results are wrong. Probe it again to be sure."
        )
    recipe = first_release_recipe(loaded.model) if is_first_release and not loaded.preprocess else None
    subject = Subject.of(
        loaded.model,
        _seeded_images(manifest.image_shape),
        loaded.preprocess,
        recipe=manifest.preprocessing or recipe,
        trained_only=not is_first_release,
    )
    tensors = read_tensors(weights)
    named = ((*name.rpartition("/"), tensor) for name, tensor in tensors.items())
    state = {key: tensor for owner, _, key, tensor in named if owner == cut}
    readout: BaseReadout
    if "bank" in state:
        readout = Neighbours(state["bank"], state["votes"], int(state["penalty"]))
    else:
        readout = Readout.blank(*state["weight"].shape)
    readout.load_state_dict(state)
    pool = Pool(manifest.cuts[cut])
    found = _found_again(subject, cut, pool, manifest.signatures.get(cut))
    truncated = Truncated(subject, replace(found, name=cut), pool, readout, manifest.classes)
    truncated.held_out, truncated.notes = manifest.held_out, (*notes, *subject.notes)
    truncated.seen, truncated.scale, truncated.framing = tensors.get(SEEN), manifest.scale, manifest.framing
    return truncated


def _seeded_images(shape: tuple[int, ...]) -> Tensor:
    return torch.rand(3, *shape, generator=generator("dry run"))


def _signatures(subject: Subject, pools: dict[str, Pool]) -> dict[str, list[float]]:
    features = subject.features(_seeded_images(subject.cuts[0].shape), pools)
    return {
        name: rows[0, :: len(rows[0]) // SIGNATURE_VALUES + 1].tolist() for name, rows in features.items()
    }


def _found_again(subject: Subject, name: str, pool: Pool, signature: list[float] | None) -> Cut:
    """The cut that gives the stored features: the one of that name, or else the nearest of its shape."""
    if not signature:
        return subject.cut(name)
    layout, wanted = pool.spec.layout, torch.tensor(signature)
    alike = {cut.name: pool for cut in subject.cuts[1:] if layout in (cut.layout, *cut.choices.values())}
    errors = {
        other: float((torch.tensor(values) - wanted).norm() / (wanted.norm() + 1e-12))
        for other, values in _signatures(subject, alike).items()
    }
    tolerance = HALF_ROUNDING if subject.prepare.dtype.itemsize < 4 else ROUNDING
    if not (matching := [other for other, error in errors.items() if error <= tolerance]):
        raise UserError(
            f"the model no longer gives the features that were probed at {name!r}. Its code or its"
            " preprocessing has changed. Probe it again."
        )
    return subject.cut(name if name in matching else min(matching, key=errors.__getitem__))
