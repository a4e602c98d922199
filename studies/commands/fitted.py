"""What `fit` and `update` record and show of a finished network."""

from collections.abc import Sequence
from pathlib import Path

from pydantic import BaseModel

from layerwise.network.backbone import ON_GRID, Backbone
from layerwise.network.network import Network
from layerwise.solving.rbf_readout import RbfReadout
from studies.commands.terminal import cuts_table, show, signpost, table
from studies.runs.records import Record

SCORES = "fit.json"


class Scores(BaseModel):
    format_version: int = 1
    record: Record


def about(network: Network) -> Record:
    nodes = len(network.readout.nodes) if isinstance(network.readout, RbfReadout) else None
    record: Record = {"views": network.views, "mirror": network.mirror, "fitted_in": network.fitted_in}
    record |= {"readout": "rbf" if nodes else "linear", "nodes": nodes, "refit": network.plan.refit}
    if isinstance(network.stem, Backbone):
        record["backbone"] = network.stem.spec.model_dump(include={"model", "revision", "cut"})
        record["candidates"] = [each.model_dump() for each in network.candidates]
    return record


def show_scores(record: Record) -> None:
    if candidates := record.get("candidates"):
        rows = [
            [
                _fused(each["cuts"]) + ", and the grown blocks" * each["with_blocks"],
                each["readout"],
                f"{each['validation_accuracy']:.2%}",
                f"{each['validation_loss']:.3f}",
                "chosen" * each["chosen"],
            ]
            for each in candidates
        ]
        show(table([f"cuts of {record['backbone']['model']}", "readout", "validation", "log loss", ""], rows))
    if record["test_accuracy"] is not None:
        show(cuts_table([*record["cuts"], {**record["cuts"][-1], **record, "name": "fused"}]))
    if nodes := record.get("nodes"):
        show(f"The fused readout has {nodes:,} RBF nodes, each the compressed features of a training image.")
    if record.get("refit"):
        show("It was solved again with the validation images. Their accuracy is from before that.")


def _fused(groups: list[str]) -> str:
    """`groups` run from deep to shallow, and a grid comes last."""
    grids = [name for name in groups if ON_GRID in name]
    deepest, *earlier = (name for name in groups if name not in grids)
    return ", and ".join([f"{earlier[-1]} to {deepest}" if earlier else deepest, *grids])


def point_to_evaluate(folder: Path, data: str, plugins: Sequence[Path]) -> None:
    flags = (word for path in plugins for word in ("--plugin", path))
    page = f"{folder if folder.name else folder.resolve()}-mistakes"
    signpost("see what it gets wrong", "evaluate", folder, "--data", data, "--out", page, *flags)
