"""`layerwise study`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from studies.catalog import find_study
from studies.commands.options import Machine, Output, Source, load_plugins, typed_command
from studies.commands.terminal import announce, describe, point_to_fit, progress_bar, say, signpost
from studies.runs.config import configured
from studies.runs.folder import stored_input
from studies.study.runner import run_study
from studies.study.sizes import KEPT, as_begun
from studies.study.study import PHOTO_SIDE


def run(
    name: str,
    source: Source,
    output: Output,
    size: str,
    flags: dict[str, Any],
    config: Path | None,
    machine: Machine,
    plugins: Sequence[Path],
) -> int:
    """The exit status: 1 if a trial failed."""
    with machine.resources() as resources:
        fingerprints = load_plugins(plugins)
        kind = find_study(name)

        def configure(defaults: Any) -> Any:
            return configured(defaults, config, **flags)

        settings = configure(kind.defaults(size))
        tracker = output.tracker(resources.team)
        data = source.load(photo_side=PHOTO_SIDE, memory=resources.memory)
        folder = output.folder_or(name, data.name)
        if not output.overwrite and (earlier := as_begun(kind, size, configure, folder, resources.team)):
            settings = earlier
            say(KEPT)
        study = kind(settings, data, resources)
        study.split_as_stored(stored_input(folder, "data", output.overwrite, resources.team))
        for part in describe(study.split(0)):
            say(part)
        with progress_bar() as progress:
            results = run_study(
                study,
                folder,
                command=typed_command(),
                plugins=fingerprints,
                overwrite=output.overwrite,
                tracker=tracker,
                progress=progress,
                reads=[*source.paths, *filter(None, [config]), *plugins],
            )
    if results is None:
        return 0
    announce(results, folder)
    if size == "quick":
        signpost(
            "run it at full size",
            "study",
            name,
            "--data",
            source.data,
            "--size",
            "full",
            "--out",
            f"{folder}-full",
            *(word for path in plugins for word in ("--plugin", path)),
        )
    else:
        point_to_fit("train one network and keep it", "--data", source.data)
    if failed := [trial for trial in results.trials if trial.status == "failed"]:
        say(
            f"Error: {len(failed)} trials failed, the first with {failed[0].cause}\nThe same command tries"
            " them again."
        )
    return int(bool(failed))
