"""Telling the user how a run's voice turned out."""

import logging
from pathlib import Path

from tenuto.errors import InputError
from tenuto.files import read_json_object
from tenuto.models.interface import Voice
from tenuto.quality.judgement import Judgement, judgement_of
from tenuto.quality.report.history import read_history
from tenuto.quality.report.verdict import verdict_on
from tenuto.workflows.configuration import read_config

logger = logging.getLogger(__name__)


def announce_the_verdict(run: Path, step: int, data: Path) -> None:
    """On the checkpoint of `step`. The command line shows this message last."""
    try:
        summary, config = read_json_object(run / "summary.json"), read_config(run / "config.yaml")
        found = verdict_on(run.absolute(), summary, config, _judgement(run, step), str(data))
    except InputError as error:
        logger.warning("The run has no verdict. %s", error)
        return
    page = f"{run / 'report.html'} has samples to listen to."
    lines = [found.headline, found.figures, page, found.next_step]
    lines += [f"  {found.command}"] if found.command else []
    level = logging.WARNING if found.tone == "bad" else logging.INFO
    logger.log(level, "%s", "\n".join(filter(None, lines)), extra={"closes": True})


def place_of(voice: Voice) -> tuple[Path, int] | None:
    """The run and the step of a voice that was opened from a run's checkpoint."""
    if not voice.stored_at:
        return None
    path = voice.stored_at.absolute()
    step = path.name.removeprefix("step-")
    in_a_run = path.parent.name == "checkpoints" and (path.parents[1] / "summary.json").is_file()
    return (path.parents[1], int(step)) if in_a_run and step.isdecimal() else None


def repeat_a_bad_verdict(voice: Voice) -> None:
    if not (place := place_of(voice)):
        return
    run, step = place
    try:
        judged, summary = _judgement(run, step), read_json_object(run / "summary.json")
    except InputError as error:
        logger.warning("The run's verdict on this voice cannot be read. %s", error)
        return
    if judged and (found := judged.comparison).flaws:
        bad = f"The voice {'; '.join(found.flaws)}. {run / 'report.html'} says what to try."
    elif summary.get("status") == "failed" and not judged:
        bad = "This voice's run gave up, and it was never judged. Try `tenuto evaluate`."
    elif idle := summary.get("status") == "finished" and summary.get("never_updated"):
        bad = f"In this voice's run, {', '.join(idle)} never learned. See train.log."
    else:
        return
    logger.warning("%s", bad, extra={"closes": True})


def _judgement(run: Path, step: int) -> Judgement | None:
    return judgement_of(run, step, read_history(run / "metrics.jsonl").judged.get(step))
