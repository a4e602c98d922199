"""Weights & Biases. Results are on disk before anything is logged, so a failure here loses none."""

import io
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from PIL import Image

from layerwise.base.errors import UserError, unknown_name
from layerwise.base.files import write_atomically
from layerwise.base.seeds import digest
from studies.runs.findings import Panel
from studies.runs.folder import Folder
from studies.runs.records import Outcome
from studies.runs.results import Results

MODES = ("online", "offline", "disabled")
TABLE_ROWS = 10_000
# Without a limit, an outage at the end of a run would be waited out for ever.
FINISH_SECONDS = 120


class Tracker:
    """Off unless `mode` or WANDB_MODE asks for it."""

    def __init__(self, mode: str | None = None, warn: Callable[[str], None] = lambda message: None) -> None:
        if mode is not None and mode not in MODES:
            raise unknown_name("wandb mode", mode, MODES)
        self.given_mode, self.warn = mode, warn
        self.mode = mode or os.environ.get("WANDB_MODE") or "disabled"
        if self.mode != "disabled":
            self._check()

    def group(self, name: str, data: str, folder: Folder) -> Group:
        return Group(self, f"{name}-{data}-{folder.work.name[-6:]}", folder, name == "fit")

    def _check(self) -> None:
        import wandb

        try:
            # Logging in goes by WANDB_MODE, which the flag overrides.
            if self.given_mode == "online":
                wandb.setup(wandb.Settings(mode="online"))
            ready = self.mode in ("offline", "dryrun") or wandb.login(prompt=False)
        except Exception as error:  # wandb raises several kinds for a bad key, mode or server.
            raise UserError(f"wandb refused to start: {error}\nMend that, or pass --wandb offline.") from None
        if not ready:
            raise UserError(
                "wandb has no API key. Run `wandb login`, set WANDB_API_KEY, or pass --wandb offline."
            )


@dataclass(frozen=True)
class Group:
    """The runs of one study, fit or probe."""

    tracker: Tracker
    name: str
    folder: Folder
    is_one_run: bool = False

    def trial(self, outcome: Outcome, settings: dict[str, Any], files: Sequence[str] = ()) -> None:
        config = {**settings, "arm": outcome.arm, "seed": outcome.seed, "options": outcome.options}
        if "plan" in outcome.record:
            config["chosen"] = outcome.record["plan"]

        def log(wandb: Any, run: Any) -> None:
            # Depth is an axis of its own: wandb drops a `step` that is lower than the last.
            run.define_metric("depth")
            run.define_metric("cut/*", step_metric="depth")
            cuts = outcome.record.get("cuts", [])
            for depth, cut in enumerate(cuts, 0 if cuts and cuts[0]["name"] == "input" else 1):
                run.log({"depth": depth, **{f"cut/{key}": value for key, value in _numbers(cut)}})
            if cuts:
                columns = ["name", *dict(_numbers(cuts[0]))]
                run.log({"cuts": wandb.Table(columns, [[cut.get(key) for key in columns] for cut in cuts])})
            run.summary.update(
                {**dict(_numbers(outcome.record)), "status": outcome.status, "seconds": outcome.seconds}
            )
            self._attach(wandb, run, "model", files)

        self._once(f"{outcome.arm}, seed {outcome.seed}", "trial", config, outcome.model_dump(), log)

    def report(self, results: Results, files: Sequence[str], draw: Callable[[Panel, str], bytes]) -> None:
        """`draw` gives a figure's panel as a file of the named format."""
        findings = results.findings

        def log(wandb: Any, run: Any) -> None:
            claims = [
                [c.statement, c.estimate.value, c.estimate.low, c.estimate.high, c.margin, c.verdict]
                for c in findings.all_claims()
            ]
            shown = {"claims": wandb.Table(["claim", "effect", "low", "high", "margin", "verdict"], claims)}
            for number, table in enumerate((t for section in findings.sections for t in section.tables), 1):
                shown[f"tables/{number}"] = wandb.Table(table.columns, table.rows[:TABLE_ROWS])
            for figure in findings.all_figures():
                for number, panel in enumerate(figure.panels, 1):
                    image = Image.open(io.BytesIO(draw(panel, "png")))
                    shown[f"figures/{figure.name}-{number}"] = wandb.Image(image, caption=figure.caption)
            run.log(shown)
            run.summary.update({"question": results.question, "answer": findings.answer})
            self._attach(wandb, run, "report", files)

        self._once("report", "report", results.settings, findings.model_dump(), log)

    def _attach(self, wandb: Any, run: Any, kind: str, files: Sequence[str]) -> None:
        if files:
            artifact = wandb.Artifact(f"{kind}-{digest(self.name)}", type=kind)
            for name in files:
                artifact.add_file(str(self.folder.path / name), name=name)
            run.log_artifact(artifact)

    def _once(
        self, name: str, job: str, config: dict[str, Any], content: Any, log: Callable[[Any, Any], None]
    ) -> None:
        """A resumed study logs only what it has not logged yet."""
        logged = self.folder.work / f"{digest(self.tracker.mode, content)}.tracked"
        if self.tracker.mode == "disabled" or logged.exists():
            return
        import wandb

        try:
            with self._run(wandb, name, job, config) as run:
                log(wandb, run)
            write_atomically(logged, "")
        except Exception as error:  # Whatever wandb does, the work goes on.
            self.tracker.mode = "disabled"
            self.tracker.warn(
                f"wandb failed ({error}), so tracking stops here. The same command logs the rest."
            )

    @contextmanager
    def _run(self, wandb: Any, name: str, job: str, config: dict[str, Any]) -> Iterator[Any]:
        # A mode passed to `init` would override WANDB_MODE, and a project WANDB_PROJECT.
        given = {"mode": self.tracker.given_mode} if self.tracker.given_mode else {}
        given |= {} if os.environ.get("WANDB_PROJECT") else {"project": "layerwise"}
        # A sweep's agent sets the id of the one run that it expects. Any further run needs its own.
        if (asked := os.environ.get("WANDB_RUN_ID")) and not (self.is_one_run or job == "report"):
            given["id"] = f"{asked}-{digest(self.name, name)[:8]}"
        settings = wandb.Settings(
            console="off", silent=True, finish_timeout=FINISH_SECONDS, finish_timeout_raises=True
        )
        with wandb.init(
            name=name, group=self.name, job_type=job, config=config, settings=settings, **given
        ) as run:
            yield run


def _numbers(record: dict[str, Any]) -> Iterator[tuple[str, float]]:
    return ((key, value) for key, value in record.items() if isinstance(value, int | float))
