"""What `train`, `export` and the report say of a voice, also in runs judged by retired models."""

import logging
import shlex
import sys
from dataclasses import replace

import pytest
import typer

import tenuto
from tenuto import cli
from tenuto.quality.history import read_history
from tenuto.quality.scorecard import Scorecard
from tenuto.quality.verdict import verdict_on
from tenuto.workflows.ranking import CheckpointRanker
from tests.quality.scripted import GOOD, JUDGED, script_the_judge
from tests.support import QUICK, summary

pytestmark = pytest.mark.usefixtures("free")

DRONING = replace(GOOD, pitch_range=0.2)


def test_the_train_command_ends_with_the_verdict_and_prints_only_the_run(
    dataset, tmp_path, monkeypatch, capsys
):
    script_the_judge(monkeypatch, [0.9])
    options = [f"--set={key}={value}" for key, value in (QUICK | JUDGED).items()]
    command = ["train", str(dataset), "--out", str(tmp_path), "--preset=tiny", "--steps=1"]
    monkeypatch.setattr(sys, "argv", ["tenuto", *command, *options])
    for name in ("handlers", "propagate", "level"):
        value = getattr(logger := logging.getLogger("tenuto"), name)
        monkeypatch.setattr(logger, name, [] if name == "handlers" else value)
    with pytest.raises(SystemExit, match="0"):
        cli.main()
    out, err = capsys.readouterr()
    assert out == f"{tmp_path}\n"
    headline, figures, *_, next_command = err.splitlines()[-5:]
    assert headline.startswith("The voice is ready")
    assert figures.startswith("Likeness 0.90 (the recordings: 1.00), by a script.")
    assert shlex.split(next_command)[:5] == ["tenuto", "export", str(tmp_path), "--format", "piper"]
    assert headline in (tmp_path / "train.log").read_text()


def test_export_repeats_the_verdict_on_the_very_checkpoint(dataset, tmp_path, monkeypatch, caplog):
    script_the_judge(monkeypatch, [DRONING, 0.9])
    run = tmp_path / "run"
    tenuto.train(dataset, run, preset="tiny", steps=1, settings=QUICK | JUDGED)
    assert caplog.records[-1].levelname == "WARNING"
    assert caplog.messages[-1].startswith("The voice buzzes or drones on one note.\n")
    tenuto.train(dataset, run, steps=2)
    for voice, is_bad in {run: False, run / "checkpoints/step-1": True}.items():
        caplog.clear()
        assert tenuto.export(voice, "piper", tmp_path / str(is_bad)).is_file()
        assert ("drones on one note" in caplog.text) == is_bad


@pytest.mark.parametrize(
    ("voice", "base", "command"),
    [
        (DRONING, "x", "--out /r-2 --from auto --language de --minutes=5 --set learning_rate=0.1"),
        (DRONING, None, "tenuto train DATA --out /r --minutes 10"),
        (replace(GOOD, likeness=0.3), "x", "tenuto train DATA --out /r --minutes 10"),
        (replace(GOOD, cer=0.3), "x", "tenuto check DATA --transcripts --language de"),
        (replace(GOOD, cer=0.9), "x", "tenuto train DATA --out /r --minutes 10"),
        (replace(GOOD, naturalness=None), "x", "tenuto evaluate /r"),
    ],
)
def test_each_outcome_has_its_next_command(tmp_path, voice, base, command):
    config = {"model": "vits", "base": base, "language": "de", "minutes": 5, "learning_rate": 0.2}
    judged = Scorecard(voice, GOOD, {"likeness": "a", "naturalness": "b"})
    found = verdict_on(tmp_path / "/r", {"status": "finished", "step": 9}, config, judged)
    assert found.command.endswith(command)
    _, name, *arguments = shlex.split(found.command)
    typer.main.get_command(cli.app).commands[name].make_context(name, arguments)


def test_a_revoicer_that_has_learned_its_data_is_not_told_to_train_for_longer(tmp_path):
    config = {"model": "vits", "base": "x", "recipe": "revoice", "minutes": 5}
    judged = Scorecard(replace(GOOD, likeness=0.3), GOOD, {"likeness": "a", "naturalness": "b"})
    for reason, advice in (("last stage complete", "More minutes"), ("time", "Train for longer")):
        ended = {"status": "finished", "step": 9, "stop_reason": reason}
        assert verdict_on(tmp_path, ended, config, judged).next_step.startswith(advice)


def test_a_run_judged_by_retired_models_is_never_compared_with_new_scores(
    dataset, tmp_path, monkeypatch
):
    with monkeypatch.context() as earlier:
        # Its lines name no judges, and its ranking has this state and a near-perfect best.
        script_the_judge(earlier, [replace(GOOD, likeness=0.99, naturalness=3.91)]).names = {}
        state = {"cost": 0.0, "spent": 0.0, "judged_at": 0.0, "basis": "('base', ['Hi.'], [])"}
        state |= {"best": 0.01, "best_step": 1, "stale": 0}
        earlier.setattr(CheckpointRanker, "state_dict", lambda _: state)
        tenuto.train(dataset, tmp_path, preset="tiny", steps=1, settings=QUICK | JUDGED)
    page = tenuto.report(tmp_path).read_text()
    assert "not been judged by the present judges" in page
    assert "Likeness is by Resemblyzer. Naturalness is by DNSMOS." in page
    assert "<td>3.91 of 5</td>" in page

    # The new voice, and then the earlier one by the same judges.
    script_the_judge(monkeypatch, [0.8, 0.7])
    tenuto.train(dataset, tmp_path, steps=2)
    assert summary(tmp_path)["best"]["checkpoint"] == "checkpoints/step-2"
    page = (tmp_path / "report.html").read_text()
    assert "The voice is ready" in page
    assert "3.91 of 5" not in page
    series = read_history(tmp_path).series
    assert series["validation/likeness"].points == [(2, 0.8)]
    assert [len(series[f"validation/{name}"].points) for name in ("shortfall", "cer")] == [1, 2]


def test_a_pack_that_is_unlike_the_speaker_is_told_to_train_the_weights(tmp_path):
    card = Scorecard(replace(GOOD, likeness=0.5), GOOD, {"likeness": "a", "naturalness": "b"})
    config = {"model": "kokoro", "base": "kokoro", "stages": ["pack"], "minutes": 10}
    found = verdict_on(tmp_path, {"status": "finished", "step": 9}, config, card)
    assert shlex.split(found.command)[-4:] == ["--from", str(tmp_path), "--out", f"{tmp_path}-2"]
