"""Where a run stands in one sentence, and what to do next."""

import logging
import math
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from tenuto.engine.loop.budget import LAST_STAGE_COMPLETE
from tenuto.errors import InputError
from tenuto.files import read_json_object, read_text
from tenuto.quality.assessment import stored_scorecard
from tenuto.quality.history import History, read_history
from tenuto.quality.scorecard import BY_A_MODEL, Scorecard
from tenuto.quality.scores import LABELS, Scores
from tenuto.shell import command_line
from tenuto.yaml_text import parse_yaml

logger = logging.getLogger(__name__)

_FORMATS = {"vits": "piper", "styletts2": "styletts2", "kokoro": "kokoro-onnx", "xtts": "xtts"}
_READY = "The voice is ready: it measures close to the recordings."
# More of the same training does not end these.
_COLLAPSES = ("voiced", "pitch_range")
_MOST_CER_FROM_WRONG_TEXTS = 0.5


@dataclass(frozen=True)
class Verdict:
    tone: Literal["good", "open", "bad"]
    headline: str
    next_step: str
    command: str | None = None
    figures: str | None = None


def verdict_on(
    run: Path,
    summary: Mapping[str, Any],
    config: Mapping[str, Any],
    card: Scorecard | None,
    data: str = "DATA",
) -> Verdict:
    """`card` is of the checkpoint that `say` takes. The next command names `run` and `data`."""
    status, step = summary["status"], summary["step"]
    if status == "failed":
        return Verdict(
            "bad",
            f"Training gave up at step {step:,}.",
            f"{summary['stop_reason']} train.log has the details.",
        )
    if status == "interrupted":
        headline = f"Training was stopped at step {step:,}."
        return Verdict("open", headline, "Give the same command again to resume.")
    if status != "finished":
        return Verdict(
            "open",
            f"Training is under way, at step {step:,}.",
            "Reload this page for news. If the process has died, the same command resumes it.",
        )
    if idle := summary.get("never_updated"):
        return Verdict(
            "bad",
            f"Training finished, but {', '.join(idle)} never learned.",
            "See train.log for the reason.",
        )
    # A run of the engine alone names none.
    if not isinstance(config.get("model"), str):
        headline = f"Training finished at step {step:,}, but Tenuto cannot judge this model."
        return Verdict("open", headline, "Look over the curves, and try it yourself.")
    return _on_the_voice(str(run), summary, config, card, data)


def announce_the_verdict(run: Path, step: int, data: Path) -> None:
    """On the checkpoint of `step`. The command line shows this message last."""
    try:
        summary, card = read_json_object(run / "summary.json"), scorecard_of(run, step)
        found = verdict_on(run.absolute(), summary, config_of(run), card, str(data))
    except InputError as error:
        logger.warning("The run has no verdict. %s", error)
        return
    page = f"{run / 'report.html'} has samples to listen to."
    lines = [found.headline, found.figures, page, found.next_step]
    lines += [f"  {found.command}"] if found.command else []
    level = logging.WARNING if found.tone == "bad" else logging.INFO
    logger.log(level, "%s", "\n".join(filter(None, lines)), extra={"closes": True})


def repeat_a_bad_verdict(run: Path, step: int) -> None:
    try:
        card, summary = scorecard_of(run, step), read_json_object(run / "summary.json")
    except InputError as error:
        logger.warning("The run's verdict on this voice cannot be read. %s", error)
        return
    if card and card.comparison.flaws:
        bad = f"{card.comparison.complaint} {run / 'report.html'} says what to try."
    elif summary.get("status") == "failed" and not card:
        bad = "This voice's run gave up, and it was never judged. Try `tenuto evaluate`."
    elif idle := summary.get("status") == "finished" and summary.get("never_updated"):
        bad = f"In this voice's run, {', '.join(idle)} never learned. See train.log."
    else:
        return
    logger.warning("%s", bad, extra={"closes": True})


def scorecard_of(run: Path, step: int, history: History | None = None) -> Scorecard | None:
    """`evaluate` hears more sentences, so it counts, unless it lacked a judge that training had."""
    during_training = (history or read_history(run)).scorecards.get(step)
    stored = stored_scorecard(run, step)
    if stored and during_training:
        has_as_much = stored.comparison.kept.keys() >= during_training.comparison.kept.keys()
        return stored if has_as_much else during_training
    return stored or during_training


def config_of(run: Path) -> dict[str, Any]:
    config = parse_yaml(read_text(run / "config.yaml"), run / "config.yaml")
    return config if isinstance(config, dict) else {}


def _on_the_voice(
    run: str,
    summary: Mapping[str, Any],
    config: Mapping[str, Any],
    card: Scorecard | None,
    data: str,
) -> Verdict:
    evaluate = "Listen to it, and measure it:", _command("evaluate", run)
    if not card:
        return Verdict("open", "Training finished, but the voice has not been judged.", *evaluate)
    found, figures = card.comparison, _figures(card)
    if found.flaws:
        advice, command = str(found.advice), _longer(run, summary, config, data)
        if not config.get("base"):
            advice = "A voice from scratch needs long training. Train on, or start from a base."
        elif found.failing[0] in _COLLAPSES:
            command = _anew(run, config, data)
        elif found.failing[0] == "cer" and (card.voice.cer or 0) > _MOST_CER_FROM_WRONG_TEXTS:
            advice = "It has hardly learned to speak yet. Train for longer."
        elif found.failing[0] == "cer":
            command = _command("check", data, "--transcripts", *_language(config))
        elif config.get("stages") == ["pack"]:
            advice = "A voice file alone comes only so near. Train Kokoro's weights from it."
            command = _command("train", data, "--from", run, "--out", f"{run}-2")
        elif config.get("recipe") == "revoice" and summary["stop_reason"] == LAST_STAGE_COMPLETE:
            advice = "More minutes would not help. Add recordings, or try another base."
            command = _command("check", data, *_language(config))
        return Verdict("bad", found.complaint, advice, command, figures)
    traits = {"cer": "words", "naturalness": "sound"}
    if unheard := " or ".join(word for name, word in traits.items() if name not in found.kept):
        what = f"on its {unheard}" if card.is_current else "by the present judges"
        headline = f"Training finished, but the voice has not been judged {what}."
        return Verdict("open", headline, *evaluate, figures)
    advice = "These scores are predicted, so listen to it"
    if format := _FORMATS.get(config["model"]):
        export = _command("export", run, "--format", format, "--out", "voices")
        return Verdict("good", _READY, f"{advice}. Then export it:", export, figures)
    return Verdict("good", _READY, f"{advice}.", None, figures)


def _figures(card: Scorecard) -> str | None:
    theirs = card.recordings or Scores()
    parts = [
        f"{LABELS[name][0]} {card.voice.shown(name)}"
        + f" (the recordings: {theirs.shown(name)})" * (name in theirs.measured())
        + f", by {card.judges.get(name)}." * (name in BY_A_MODEL)
        for name in (*BY_A_MODEL, "wer")
        if name in card.voice.measured()
    ]
    return " ".join(part.removesuffix(".") + "." for part in parts) or None


def _longer(run: str, summary: Mapping[str, Any], config: Mapping[str, Any], data: str) -> str:
    budget = "--steps", str(2 * summary["step"])
    if config.get("minutes"):
        # Changes of the data may have taken the run far past its minutes.
        minutes = max(2 * config["minutes"], 1.5 * summary.get("seconds", 0) / 60)
        budget = "--minutes", str(math.ceil(minutes))
    return _command("train", data, "--out", run, *budget)


def _anew(run: str, config: Mapping[str, Any], data: str) -> str:
    base = "auto" if config["model"] == "vits" else str(config["base"])
    budget = [f"--{key}={config[key]}" for key in ("steps", "minutes") if config.get(key)]
    rate = ["--set", f"learning_rate={config['learning_rate'] / 2:.2g}"]
    options = "--from", base, *_language(config), *budget, *rate
    return _command("train", data, "--out", f"{run}-2", *options)


def _language(config: Mapping[str, Any]) -> list[str]:
    return ["--language", str(config["language"])] if config.get("language") else []


def _command(*words: str) -> str:
    return command_line("tenuto", *words)
