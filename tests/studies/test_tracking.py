import json
import struct
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
import wandb
from wandb.proto.wandb_internal_pb2 import Record

from studies.runs.results import read_results

CONFIG = """
seeds = 1
rules = ["obv"]
population_rules = ["random"]
population_shares = [1.0]
group_size = 1
tuning = [{}]
network.widths = [4, 4]
"""


@pytest.fixture(autouse=True)
def private_wandb(isolated, tmp_path, monkeypatch):
    for name in ("HOME", "WANDB_DIR", "WANDB_CACHE_DIR", "WANDB_CONFIG_DIR", "WANDB_DATA_DIR"):
        monkeypatch.setenv(name, str(tmp_path))
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    monkeypatch.setenv("WANDB_BASE_URL", "http://127.0.0.1:9")
    yield
    wandb.teardown()


def records(path):
    """A .wandb file is a LevelDB log: 32 KiB blocks of pieces, each with a header of 7 bytes."""
    content, at, pending = path.read_bytes(), 7, b""
    while at + 7 <= len(content):
        if (room := -at % 32768) and room < 7:
            at += room
            continue
        _, size, kind = struct.unpack_from("<IHB", content, at)
        pending, at = pending + content[at + 7 : at + 7 + size], at + 7 + size
        if kind in (1, 4):
            yield Record.FromString(pending)
            pending = b""


def offline_runs():
    def values(items):
        return {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in items}

    wandb.teardown()
    runs = {}
    for path in Path("wandb").glob("offline-run-*/*.wandb"):
        kinds = {}
        for record in records(path):
            kinds.setdefault(kind := record.WhichOneof("record_type"), []).append(getattr(record, kind))
        runs[kinds["run"][0].display_name] = kinds | {
            "group": kinds["run"][0].run_group,
            "config": values(kinds["run"][0].config.update),
            "history": [values(each.item) for each in kinds.get("history", [])],
            "summary": values(item for each in kinds["summary"] for item in each.update),
        }
    return runs


def test_an_offline_study_holds_the_numbers_of_its_results(command, npz):
    Path("small.toml").write_text(CONFIG)
    command(
        "study", "truncation", "--data", npz, "--config", "small.toml", "--out", "r", "--wandb", "offline"
    )
    results, runs = read_results(Path("r")), offline_runs()
    assert len(runs) == len(results.trials) + 1 and len({run["group"] for run in runs.values()}) == 1
    assert all("exit" in run for run in runs.values())
    for trial in results.trials:
        run = runs[f"{trial.arm}, seed {trial.seed}"]
        assert run["summary"]["test_accuracy"] == trial.record["test_accuracy"]
        assert run["config"]["network"]["widths"] == [4, 4]
        by_depth = [(row["depth"], row["cut/test_accuracy"]) for row in run["history"] if "depth" in row]
        assert by_depth == [
            (n, cut["test_accuracy"]) for n, cut in enumerate(trial.record.get("cuts", []), 1)
        ]
        assert any(metric.step_metric == "depth" for metric in run["metric"])
    report = runs["report"]
    assert report["summary"]["answer"] == results.findings.answer
    assert {key.split("/")[0] for key in report["history"][0]} >= {"figures", "tables"}
    (artifact,) = [each for each in report["artifact"] if each.type == "report"]
    assert {"report.html", "results.json"} <= {entry.path for entry in artifact.manifest.contents}


def test_tracking_is_off_unless_the_flag_or_the_environment_asks(command, npz, monkeypatch):
    fit = "fit", "--data", npz, "--out", "m", "--widths", "4"
    command(*fit)
    monkeypatch.setenv("WANDB_MODE", "offline")
    command(*fit, "--wandb", "disabled")
    assert not Path("wandb").exists()
    command(*fit)
    command("probe", "m", "--data", npz)
    assert offline_runs().keys() == {"obv, seed 0", "m, seed 0", "report"}


def test_online_without_a_key_fails_before_training(command, npz):
    assert "API key" in command("fit", "--data", npz, "--out", "m", "--wandb", "online", status=2).err
    assert not Path("m").exists()


def test_a_tracking_failure_finishes_the_run_and_loses_no_result(command, npz, monkeypatch):
    monkeypatch.setattr(wandb, "Table", lambda *arguments: 1 / 0)
    ran = command("fit", "--data", npz, "--out", "m", "--widths", "4", "--wandb", "offline")
    assert "wandb failed" in ran.err and wandb.run is None
    assert json.loads(command("evaluate", "m", "--data", npz, "--json").out)["test_accuracy"] > 0.9


def test_each_trial_is_a_run_of_its_own_under_a_given_run_id(command, npz, monkeypatch):
    monkeypatch.setenv("WANDB_RUN_ID", "given")
    Path("small.toml").write_text(CONFIG)
    command(
        "study", "truncation", "--data", npz, "--config", "small.toml", "--out", "r", "--wandb", "offline"
    )
    ids = {name: run["run"][0].run_id for name, run in offline_runs().items()}
    assert len(set(ids.values())) == len(read_results(Path("r")).trials) + 1 and ids["report"] == "given"


@pytest.fixture
def server(monkeypatch):
    """Stands in for wandb's, on loopback. It knows the user and makes a run, and is down for all else."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            asked = self.rfile.read(int(self.headers["Content-Length"]))
            project = {"id": "1", "name": "layerwise", "entity": {"id": "1", "name": "me"}}
            data = {
                "viewer": {"id": "1", "entity": "me", "username": "me", "teams": {"edges": []}},
                "upsertBucket": {"bucket": {"id": "1", "name": "run", "project": project}},
            }
            self.send_response(200 if self.path == "/graphql" and b"createRunFiles" not in asked else 503)
            self.send_header("Content-Length", str(len(body := json.dumps({"data": data}).encode())))
            self.end_headers()
            self.wfile.write(body)

    host = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=host.serve_forever, args=(0.01,), daemon=True).start()
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("WANDB_BASE_URL", f"http://127.0.0.1:{host.server_port}")
    monkeypatch.setenv("WANDB_API_KEY", "k" * 40)
    yield
    host.shutdown()
    host.server_close()


def test_the_flag_wins_over_the_environment_and_an_outage_is_not_waited_out(
    command, npz, server, monkeypatch
):
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setattr("studies.runs.tracking.FINISH_SECONDS", 1)
    ran = command("fit", "--data", npz, "--out", "m", "--widths", "4", "--wandb", "online")
    assert "Timed out" in ran.err and list(Path("wandb").glob("run-*")) and Path("m/model.json").is_file()
