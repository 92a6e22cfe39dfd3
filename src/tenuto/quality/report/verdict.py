"""Where a run stands in one sentence, and what to do next."""

import math
import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from tenuto.engine.loop.budget import LAST_STAGE_COMPLETE
from tenuto.quality.judgement import BY_A_MODEL, Judgement
from tenuto.quality.scores import LABELS, Scores

_FORMATS = {"vits": "piper", "styletts2": "styletts2", "xtts": "xtts"}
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
    judged: Judgement | None,
    data: str = "DATA",
) -> Verdict:
    """`judged` is of the checkpoint that `say` takes. The next command names `run` and `data`."""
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
    if config.get("model") not in list(_FORMATS):
        headline = f"Training finished at step {step:,}, but Tenuto cannot judge this model."
        return Verdict("open", headline, "Look over the curves, and try it yourself.")
    return _on_the_voice(str(run), summary, config, judged, data)


def _on_the_voice(
    run: str,
    summary: Mapping[str, Any],
    config: Mapping[str, Any],
    judged: Judgement | None,
    data: str,
) -> Verdict:
    evaluate = "Listen to it, and measure it:", _command("evaluate", run)
    if not judged:
        return Verdict("open", "Training finished, but the voice has not been judged.", *evaluate)
    found, figures = judged.comparison, _figures(judged)
    if found.flaws:
        advice, command = str(found.advice), _longer(run, summary, config, data)
        if not config.get("base"):
            advice = "A voice from scratch needs long training. Train on, or start from a base."
        elif found.failing[0] in _COLLAPSES:
            command = _anew(run, config, data)
        elif found.failing[0] == "cer" and (judged.voice.cer or 0) > _MOST_CER_FROM_WRONG_TEXTS:
            advice = "It has hardly learned to speak yet. Train for longer."
        elif found.failing[0] == "cer":
            command = _command("check", data, "--transcripts", *_language(config))
        elif config.get("recipe") == "revoice" and summary["stop_reason"] == LAST_STAGE_COMPLETE:
            advice = "More minutes would not help. Add recordings, or try another base."
            command = _command("check", data, *_language(config))
        return Verdict("bad", f"The voice {'; '.join(found.flaws)}.", advice, command, figures)
    traits = {"cer": "words", "naturalness": "sound"}
    if unheard := " or ".join(word for name, word in traits.items() if name not in found.kept):
        what = f"on its {unheard}" if judged.is_current else "by the present judges"
        headline = f"Training finished, but the voice has not been judged {what}."
        return Verdict("open", headline, *evaluate, figures)
    return Verdict(
        "good",
        "The voice is ready: it measures close to the recordings.",
        "These scores are predicted, so listen to it. Then export it:",
        _command("export", run, "--format", _FORMATS[config["model"]], "--out", "voices"),
        figures,
    )


def _figures(judged: Judgement) -> str | None:
    theirs = judged.recordings or Scores()
    parts = [
        f"{LABELS[name][0]} {judged.voice.shown(name)}"
        + f" (the recordings: {theirs.shown(name)})" * (name in theirs.measured())
        + f", by {judged.judges.get(name)}." * (name in BY_A_MODEL)
        for name in (*BY_A_MODEL, "wer")
        if name in judged.voice.measured()
    ]
    return " ".join(part.removesuffix(".") + "." for part in parts) or None


def _longer(run: str, summary: Mapping[str, Any], config: Mapping[str, Any], data: str) -> str:
    budget = "--steps", str(2 * summary["step"])
    if config.get("minutes"):
        budget = "--minutes", str(math.ceil(2 * config["minutes"]))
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
    return shlex.join(["tenuto", *words])
