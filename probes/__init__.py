"""Measures any torch network: where it can be cut, and what each cut knows and costs."""

from functools import partial

from layerwise.base.released import submodule
from probes.cuts.subject import Subject
from probes.cuts.truncated import Truncated
from probes.measures.fusion import fuse_subsets, shapley
from probes.measures.geometry import cka, cka_matrix, class_separation, effective_rank, first_right
from probes.measures.latency import latencies
from probes.measures.receptive_fields import receptive_field, top_patches
from probes.models.loading import load_model, untrained
from probes.probing.backbones import backbone
from probes.probing.result import ProbedCut, ProbeResult, earliest_within, recommended_cut
from probes.probing.run import ProbePlan, probe, probe_draws
from probes.probing.storage import load_truncated

__all__ = [
    "ProbePlan",
    "ProbeResult",
    "ProbedCut",
    "Subject",
    "Truncated",
    "backbone",
    "cka",
    "cka_matrix",
    "class_separation",
    "earliest_within",
    "effective_rank",
    "first_right",
    "fuse_subsets",
    "latencies",
    "load_model",
    "load_truncated",
    "probe",
    "probe_draws",
    "receptive_field",
    "recommended_cut",
    "shapley",
    "top_patches",
    "untrained",
]

__getattr__ = partial(submodule, __name__)
