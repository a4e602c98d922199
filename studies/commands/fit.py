"""`layerwise fit`."""

import time
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any

import layerwise
import probes
from layerwise.base.errors import UserError
from layerwise.base.files import checksum, read_document
from layerwise.compute.resources import Resources
from layerwise.data import Dataset
from layerwise.network.backbone import Backbone
from layerwise.network.kept_features import forget_features
from layerwise.network.network import Network
from layerwise.network.plan import BACKBONE_PLAN, Plan
from layerwise.network.storage import MANIFEST
from layerwise.rules.shared.rule import find_rule
from layerwise.training.checks import check_plan
from layerwise.training.diagnosis import Diagnosis, diagnose
from layerwise.training.fit import fit
from layerwise.training.on_backbone import check_on_backbone
from probes.models.loading import model_path
from probes.probing.backbones import recorded_backbone
from probes.probing.images import PHOTO_SIDE, reading_for
from studies.analysis.outcomes import Outcome
from studies.commands.fitted import SCORES, Scores, about, point_to_evaluate, show_scores
from studies.commands.options import Machine, Output, Source, load_plugins
from studies.commands.terminal import describe, json_output, progress_bar, public, say, show, working
from studies.runs.config import configured
from studies.runs.folder import predates, stored_input
from studies.runs.job import Files, Job, Workplace, carry_out
from studies.runs.records import Record, measure

# On fewer colour photos than this, and below this accuracy, a pretrained network is likely to do far better.
FEW_PHOTOS, WEAK = 10_000, 0.9
SUGGESTED = "--backbone hf:facebook/dinov2-small"


@dataclass(frozen=True)
class Pretrained:
    """The flags that say what to build on."""

    model: str | None = None
    cut: str | None = None
    channel_axis: str | None = None

    def stem_and_data(self, source: Source, seed: int, resources: Resources) -> tuple[Backbone, Dataset]:
        axis = probes.ProbePlan().but(channel_axis=self.channel_axis).channel_axis
        loaded = probes.load_model(str(self.model))
        reading = reading_for([(loaded.model, loaded.preprocess)])
        data = source.load(seed, PHOTO_SIDE, reading.image_size, resources.memory, reading.framing)
        with working(f"Checking {loaded.name}"):
            stem, notes = recorded_backbone(loaded, data, self.cut, axis, resources)
        for note in notes:
            say(note)
        return stem, data


def run(
    source: Source,
    output: Output,
    machine: Machine,
    config: Path | None,
    flags: dict[str, Any],
    seed: int,
    plugins: Sequence[Path],
    pretrained: Pretrained | None = None,
    keep_features: bool | None = None,
) -> None:
    pretrained = pretrained or Pretrained()
    if pretrained.model is None and (pretrained.cut or pretrained.channel_axis):
        raise UserError(
            "--cut and --channel-axis are about a backbone. Give --backbone too, or leave them out."
        )
    with machine.resources() as resources, json_output(output.json) as printed:
        fingerprints, team = load_plugins(plugins), resources.team
        out = output.folder_or("fit")
        # The first release had only linear readouts, and its command still means that in its own folder.
        as_released = team.broadcast(team.leads and not output.overwrite and predates(out, "readout"))
        defaults = BACKBONE_PLAN if pretrained.model else Plan.stored({}) if as_released else Plan()
        plan = configured(defaults, config, **flags)
        tracker, started, stem = output.tracker(team), time.perf_counter(), None
        if pretrained.model:
            plan = plan.on_backbone()
            stem, data = pretrained.stem_and_data(source, seed, resources)
            check_on_backbone(plan, stem, data, resources)
        else:
            data = source.load(seed, memory=resources.memory)
            data = data.as_stored(stored_input(out, "data", output.overwrite, team))
            check_plan(plan, data, resources)
        for part in describe(data):
            say(part)
        drawn = {"seed": seed, "training images": len(data.train)}
        trained: list[Network] = []

        def train(workplace: Workplace | None) -> Files:
            work = workplace.folder.work if workplace else None
            fitting = partial(
                fit, plan=plan, seed=seed, backbone=stem, keep_features=keep_features, checkpoints=work
            )
            network, record = _train(fitting, data, resources)
            if workplace:
                network.save_features(out)
            trained.append(network)
            scores = Scores(record=record | {"seconds": time.perf_counter() - started})
            return {**network.files(), SCORES: scores.model_dump_json(indent=1)}

        def track(workplace: Workplace) -> None:
            if not trained:
                layerwise.load(out)
                say(f"{out} already holds this model.")
            for checkpoint in workplace.folder.work.glob("*.safetensors"):
                checkpoint.unlink()
            forget_features(workplace.folder.work)
            record = read_document(out / SCORES, Scores).record
            outcome = Outcome(arm=plan.rule, seed=seed, seconds=record["seconds"], record=record)
            workplace.group.trial(outcome, plan.model_dump(mode="json") | drawn, workplace.folder.written)
            _summarise(record, plan, out)
            if not stem and _wants_backbone(record, data):
                say(f"On so few colour photos, a pretrained network usually does better: add {SUGGESTED}")
            point_to_evaluate(out, source.data, plugins)
            printed.update(record)

        inputs = {"command": "fit", **drawn, "data": data.fingerprint, "plugins": fingerprints}
        reads = [*source.paths, *filter(None, [config]), *plugins]
        if stem:
            inputs |= {"backbone weights": checksum(stem.buffers()), "cut": stem.spec.cut}
            reads += filter(None, [model_path(str(pretrained.model))])
        job = Job("fit", data.name, plan, inputs, [MANIFEST, SCORES], train, track, reads=reads)
        carry_out(job, out, output.overwrite, tracker, team)


def _train(fitting: Callable[..., Network], data: Dataset, resources: Resources) -> tuple[Network, Record]:
    started = time.perf_counter()
    with progress_bar() as progress:
        network = fitting(data, resources=resources, progress=progress)
        fitted = about(network) | {"fit_seconds": time.perf_counter() - started}
        record = public(dict(measure(network, data, resources, progress))) | fitted
    return network, record | {"diagnosis": asdict(diagnose(network, data, resources))}


def _wants_backbone(record: Record, data: Dataset) -> bool:
    return data.shape[0] == 3 and len(data.train) < FEW_PHOTOS and record["validation_accuracy"] < WEAK


def _summarise(record: Record, plan: Plan, folder: Path) -> None:
    show_scores(record)
    if filled := [f"{cut['filled']} in {cut['name']}" for cut in record["cuts"] if cut["filled"]]:
        show(f"The rule ran out of distinct filters, and filled up with patches: {', '.join(filled)}.")
    if record["views"] > 1:
        flipped = "every second one flipped" if record["mirror"] else "none flipped"
        show(f"Features are averaged over {record['views']} shifted views of each image, {flipped}.")
    if lowered := sorted(set(record.get("fitted_in", ())) - {"float32"}):
        show(
            f"Fitting and validation ran in {lowered[0]}. The test images ran in float32, as the model does."
        )
    if (rule := find_rule(plan.rule)).uses_gradients and rule.feedback == "gradients":
        show(f"All blocks were trained at once, by {plan.rule}. That is a reference, not forward learning.")
    show(str(Diagnosis(**record["diagnosis"])))
    show(f"Fitted in {record['seconds']:.0f} s, and saved in {folder}")
