"""Measures any torch network: where it can be cut, and what each cut knows and costs."""

from probes.fields import receptive_field, top_patches
from probes.fusion import fuse_subsets, shapley
from probes.geometry import cka, cka_matrix, class_separation, effective_rank, first_right
from probes.models import load_model, untrained
from probes.probing import ProbePlan, probe, probe_draws
from probes.result import ProbedCut, ProbeResult, recommended_cut
from probes.storage import load_truncated
from probes.subject import Subject
from probes.truncated import Truncated, latencies

__all__ = [
    "ProbePlan",
    "ProbeResult",
    "ProbedCut",
    "Subject",
    "Truncated",
    "cka",
    "cka_matrix",
    "class_separation",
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
