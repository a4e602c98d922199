"""The module paths and names of the first release, which programs and pickles may still use.

Nothing in Layerwise imports them. A name that moves or changes gets a row here, and no stub elsewhere.
"""

import pkgutil
import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import find_spec
from types import ModuleType
from typing import Any

# Each old module, and the modules of its package that hold its names now. A leading dot means within it.
MOVED = {
    "layerwise.backprop": "rules.backprop",
    "layerwise.block": "network.block network.conv_block data.dataset",
    "layerwise.codes": "solving.codes",
    "layerwise.data.disk": "compute.disk",
    "layerwise.data.found": "data.splits",
    "layerwise.data.folders": "data.listing",
    "layerwise.data.images": "data.decoding data.sizing",
    "layerwise.data.loading": "data.sources",
    "layerwise.descent": "rules.shared.descent",
    "layerwise.diagnosis": "training.diagnosis",
    "layerwise.elm": "elm.estimators elm.learner",
    "layerwise.errors": "base.errors",
    "layerwise.exporting": "network.exporting",
    "layerwise.files": "base.files",
    "layerwise.fitting": "training.fit training.checks rules.shared.rule rules.backprop",
    "layerwise.hidden": "elm.hidden_layer",
    "layerwise.lenet": "lenet.model",
    "layerwise.lenet_training": "lenet.fit",
    "layerwise.losses": "rules.shared.losses",
    "layerwise.metrics": "solving.metrics",
    "layerwise.moments": "solving.moments",
    "layerwise.network": "network.network network.stem data.levels",
    "layerwise.patches": "rules.shared.patch_space",
    "layerwise.plan": "network.plan network.presets",
    "layerwise.plugins": "base.plugins",
    "layerwise.products": "solving.products",
    "layerwise.progress": "base.progress",
    "layerwise.readout": "solving.readout",
    "layerwise.readouts": "training.cut_readouts training.features training.targets",
    "layerwise.resources": "compute.resources",
    "layerwise.ridge": "solving.ridge",
    "layerwise.rule": "rules.shared.rule rules.shared.lesson",
    "layerwise.rules.local": "rules.shared.code_head",
    "layerwise.rules.obv": "network.plan",
    "layerwise.seeds": "base.seeds",
    "layerwise.selection": "solving.selection",
    "layerwise.settings": "base.settings",
    "layerwise.storage": "network.storage network.loading",
    "layerwise.stream": "compute.stream",
    "layerwise.team": "compute.team",
    "layerwise.trainable": "rules.shared.trainable",
    "layerwise.training": "training.loop training.teacher network.conv_block",
    "layerwise.views": "network.views",
    "probes.classifiers": "probing.classifiers",
    "probes.cuts": "cuts.finding",
    "probes.fields": "measures.receptive_fields",
    "probes.fusion": "measures.fusion",
    "probes.geometry": "measures.geometry",
    "probes.hooks": "cuts.hooks cuts.borrowing",
    "probes.layout": "cuts.axes",
    "probes.models": "models.loading",
    "probes.passes": "probing.passes",
    "probes.pooling": "cuts.pooling",
    "probes.prepare": "models.prepare models.declared",
    "probes.probing": "probing.run",
    "probes.result": "probing.result",
    "probes.storage": "probing.storage",
    "probes.subject": "cuts.subject",
    "probes.trace": "cuts.trace",
    "probes.truncated": "cuts.truncated measures.latency",
    "studies.catalog.granularity": ".trials .settings .plans",
    "studies.catalog.lenet5": ".trials",
    "studies.catalog.loss_spikes": ".trials .settings .curves .sections",
    "studies.catalog.obv_midtargets": ".trials .settings .code_arms",
    "studies.catalog.sensitivity": ".trials .settings .findings",
    "studies.catalog.truncation": ".trials .settings",
    "studies.charts": "report.charts",
    "studies.code_views": "catalog.obv_midtargets.code_views",
    "studies.config": "runs.config",
    "studies.degrade": "study.damage",
    "studies.findings": "runs.findings",
    "studies.folder": "runs.folder",
    "studies.importance": "catalog.sensitivity.importance",
    "studies.measure": "runs.records",
    "studies.ordinary_cnn": "catalog.loss_spikes.ordinary_cnn",
    "studies.outcomes": "analysis.outcomes runs.records",
    "studies.population": "catalog.truncation.population",
    "studies.probe_report": "report.probe_findings runs.probe_records",
    "studies.rejection": "catalog.lenet5.rejection",
    "studies.results": "runs.results",
    "studies.robustness": "study.robustness",
    "studies.runner": "study.runner",
    "studies.spikes": "catalog.loss_spikes.spikes",
    "studies.statistics": "analysis.intervals",
    "studies.study": "study.study catalog",
    "studies.tracking": "runs.tracking",
    "studies.tuning": "study.tuning",
    "studies.verdicts": "analysis.verdicts",
}
RENAMED = {
    "layerwise.data.found.Found": "layerwise.data.splits:RawSplits",
    "layerwise.data.images.Wanted": "layerwise.data.images:ImageOptions",
    "layerwise.data.images.wanted_like": "layerwise.data.images:options_like",
    "layerwise.elm._Learner": "layerwise.elm.learner:Learner",
    "layerwise.elm._draw": "layerwise.elm.learner:draw_layer",
    "layerwise.storage.model_files": "layerwise.network.network:Network.files",
    "layerwise.storage.save": "layerwise.network.network:Network.save",
    "layerwise.stream.HAND": "layerwise.compute.stream:IMAGES_PER_TURN",
    "probes.models.Loaded": "probes.models.loading:LoadedModel",
    "probes.passes.Kept": "probes.probing.passes:FeaturesBySplit",
    "probes.passes.Passes": "probes.probing.passes:FeaturePasses",
    "probes.truncated.Classifier": "layerwise.solving.readout:BaseReadout",
    "studies.charts.looks": "studies.report.charts:arm_style",
    "studies.findings.Part": "studies.runs.findings:FindingsPart",
    "studies.outcomes.Missing": "studies.analysis.outcomes:MissingArm",
    "studies.verdicts.lead": "studies.analysis.verdicts:verdict_words",
}


class _OldModule(ModuleType):
    """Looks up what it lacks in the modules that took its place."""

    def __getattr__(self, name: str) -> Any:
        if renamed := RENAMED.get(whole := f"{self.__name__}.{name}"):
            return pkgutil.resolve_name(renamed)
        if name == "__all__":
            return [key for home in self._homes() for key in vars(home) if not key.startswith("_")]
        # `from package import module` asks for the attribute first.
        is_old = not name.startswith("__") and not (hasattr(self, "__path__") and find_spec(whole))
        for home in self._homes() if is_old else ():
            if name in vars(home):
                return vars(home)[name]
        raise AttributeError(f"module {self.__name__!r} has no attribute {name!r}")

    def _homes(self) -> list[ModuleType]:
        package = self.__name__.partition(".")[0]
        homes = MOVED[self.__name__].split()
        return [
            import_module(home if home[0] == "." else f"{package}.{home}", self.__name__) for home in homes
        ]


class _Loader(SourceFileLoader):
    """Also runs the file at the old path, where that is still a module or has become a folder."""

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return _OldModule(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        if self.path:
            super().exec_module(module)


class _Finder:
    @staticmethod
    def find_spec(name: str, path: Sequence[str] | None = None, target: object = None) -> ModuleSpec | None:
        if name not in MOVED:
            return None
        spec = PathFinder.find_spec(name, path) or ModuleSpec(name, None)
        spec.loader = _Loader(name, spec.origin or "")
        return spec


def keep_released_paths() -> None:
    sys.meta_path.insert(0, _Finder())


def submodule(package: str, name: str) -> ModuleType:
    """For a package's `__getattr__`, since importing a package used to import its modules too."""
    if name.startswith("_") or not find_spec(f"{package}.{name}"):
        raise AttributeError(f"module {package!r} has no attribute {name!r}")
    return import_module(f"{package}.{name}")
