"""The dashboards' real clients, offline. Each test reads back what its client stored."""

import json
import socket
import sqlite3
import struct
from contextlib import closing
from io import BytesIO
from zipfile import ZipFile

import pytest
import soundfile
from PIL import Image

from tests.support import run_python

pytestmark = pytest.mark.full

# By step. One batch of 2 an epoch, at rate 1, takes the weight to -2 and to -4.
LOSSES = {1: -4, 2: -8}


def train(dashboard, folder, **environment):
    script = ["-m", "tests.compat.dashboard_script", dashboard, folder / "runs"]
    run_python(*script, HOME=str(folder), MPLBACKEND="agg", DO_NOT_TRACK="true", **environment)


def assert_tones(paths):
    assert {tuple(soundfile.read(path)[0].round(2)) for path in paths} == {(0.5,) * 100}


def assert_plots(paths):
    assert {Image.open(path).size for path in paths} == {(100, 100)}


def records_in(path):
    """W&B's log is LevelDB's: blocks of 32 KB, in which each piece has a header of 7 bytes."""
    from wandb.proto.wandb_internal_pb2 import Record

    content, at, pieces = path.read_bytes(), 7, b""
    while at + 7 <= len(content):
        length, kind = struct.unpack_from("<4xHB", content, at)
        pieces, at = pieces + content[at + 7 : at + 7 + length], at + 7 + length
        if kind in (1, 4):  # A whole record, or its last piece.
            yield Record.FromString(pieces)
            pieces = b""
        at += left if (left := -at % 32768) < 7 else 0


def test_wandb(tmp_path):
    # Its core is not Python, so the script cannot watch it. Every address that it knows is ours.
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = f"http://127.0.0.1:{server.getsockname()[1]}"
        off = ("STATS", "META", "MACHINE_INFO", "VIEWER")
        train(
            "wandb",
            tmp_path,
            WANDB_MODE="offline",
            WANDB_ERROR_REPORTING="false",
            WANDB_DIR=str(tmp_path),
            WANDB_BASE_URL=address,
            WANDB__STATS_COREWEAVE_METADATA_BASE_URL=address,
            **{f"WANDB__DISABLE_{each}": "true" for each in off},
        )
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()
    (log,) = tmp_path.glob("wandb/offline-run-*/*.wandb")
    records = list(records_in(log))
    rows = [
        {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in items}
        for items in (record.history.item for record in records)
    ]
    losses = {row["global_step"]: row[key] for row in rows if (key := "EvalStats/avg_loss") in row}
    assert losses == LOSSES
    assert any(name.startswith("layer2-table/param") for row in rows for name in row)
    stored = {entry.path for record in records for entry in record.artifact.manifest.contents}
    assert {"best_model.pth", "config.json", "dashboard_script.py"} <= stored
    assert [record.exit.exit_code for record in records if record.HasField("exit")] == [0]
    assert_tones(log.parent.rglob("tone*.wav"))
    assert_plots(log.parent.rglob("plot*.png"))


def test_mlflow(tmp_path):
    train("mlflow", tmp_path, MLFLOW_DISABLE_TELEMETRY="true")
    (run,) = (tmp_path / "runs").iterdir()
    with closing(sqlite3.connect(run / "mlruns.db")) as store:
        losses = store.execute("select step, value from metrics where key = 'EvalStats/avg_loss'")
        assert dict(losses.fetchall()) == LOSSES
        assert store.execute("select status from runs").fetchall() == [("FINISHED",)]
    (files,) = run.glob("mlruns/*/artifacts")
    assert json.loads((files / "model-config/0.txt").read_text())["project_name"] == "voices"
    assert (files / "checkpoint/best_model.pth").is_file()
    assert (files / "dashboard_script.py").is_file()
    assert_tones(files.glob("EvalAudios/tone/*"))
    assert_plots(files.glob("EvalFigures/plot/*"))


READ_AIM = """
import json, sys
from aim import Repo, Run
from aim.sdk.index_manager import RepoIndexManager
from aim.storage.context import Context

repository = Repo(sys.argv[1])
(stored,) = repository.list_all_runs()
# As its page does when it starts.
RepoIndexManager.get_index_manager(repository).index(stored)
run, context = Run(stored, repo=repository, read_only=True), Context({"subset": "eval"})
losses = run.get_metric("EvalStats/avg_loss", context).data.items()
plot = run.get_image_sequence("EvalFigures/plot", context).values.last_value()
tone = run.get_audio_sequence("EvalAudios/tone", context).values.last_value()
found = {
    "losses": [(step, value) for step, (value, *_) in losses],
    "plot": plot.size,
    "tone": tone.get().read().hex(),
    "is_closed": bool(run.end_time),
}
print(json.dumps(found))
"""


def test_aim(tmp_path):
    train("aim", tmp_path)
    (run,) = (tmp_path / "runs").iterdir()
    found = json.loads(run_python("-c", READ_AIM, run, HOME=str(tmp_path)).splitlines()[-1])
    assert (dict(found["losses"]), found["plot"], found["is_closed"]) == (LOSSES, [100, 100], True)
    assert_tones([BytesIO(bytes.fromhex(found["tone"]))])


def test_clearml(tmp_path):
    train("clearml", tmp_path, CLEARML_OFFLINE_MODE="1", CLEARML_CACHE_DIR=str(tmp_path))
    # It packs the session when the task is closed.
    (packed,) = tmp_path.glob("offline/*.zip")
    session = packed.with_suffix("")
    lines = (session / "metrics.jsonl").read_text().splitlines()
    events = [event for line in lines for event in json.loads(line)]
    losses = {e["iter"]: e["value"] for e in events if e["metric"] == "EvalStats/avg_loss"}
    assert losses == LOSSES
    plots = {event["metric"] for event in events if event["type"] == "plot"}
    assert {"EvalFigures/plot", "layer2-table/param"} <= plots
    assert_tones(session.rglob("*.wav"))
    assert "model_config" in json.loads((session / "task.json").read_text())["configuration"]
    with ZipFile(next(session.rglob("checkpoint.zip"))) as files:
        assert "best_model.pth" in files.namelist()
